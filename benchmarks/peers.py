"""shotmill beside relay-bp, ldpc and tridec, on the same shots, from and to host memory.

Each peer that is installed decodes the basis detectors for about --seconds, and shotmill decodes
all the shots that it has time for, with the same settings. Its errors are also counted on just
the shots that the peer reached. On a CPU, each has one core.
"""

import argparse
import time
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from scipy import sparse

from shotmill import Auto, Decoder, MinSum, Model, Relay
from shotmill.decoding.cards import visible_gpus
from shotmill.decoding.devices import cpu_name

RELAY = Relay(detectors="basis")
MIN_SUM = MinSum(detectors="basis", max_iterations=80)
BP_OSD = MinSum(detectors="basis", max_iterations=80, osd_order=10)
RELAY_OPTIONS = {
    "gamma0": RELAY.gamma0,
    "gamma_dist_interval": (RELAY.gamma_min, RELAY.gamma_max),
    "pre_iter": RELAY.first_iterations,
    "num_sets": RELAY.legs,
    "set_max_iter": RELAY.leg_iterations,
    "stop_nconv": RELAY.solutions,
}


def relay_bp(package, checks, priors, flips):
    decoder = package.RelayDecoderF32(checks, priors, **RELAY_OPTIONS)
    return lambda rows: (flips @ decoder.decode_batch(rows).T).T % 2


def ldpc(package, checks, priors, flips):
    options = {"bp_method": "ms", "ms_scaling_factor": 1.0, "osd_method": "osd_cs", "osd_order": 10}
    decoder = package.BpOsdDecoder(checks, error_channel=list(priors), max_iter=80, **options)
    return lambda rows: (flips @ np.transpose([decoder.decode(row) for row in rows])).T % 2


def tridec_relay(package, checks, priors, flips):
    options = {"backend": "triton", "dtype": "float32", **RELAY_OPTIONS}
    return package.RelayBpDecoder(checks, priors, flips, **options).decode_batch


def tridec_min_sum(package, checks, priors, flips):
    options = {"backend": "triton", "max_iter": 80, "ms_scaling_factor": 1.0}
    return package.BpDecoder(checks, priors, flips, **options).decode_batch


# The name, the backend, the package, its decoder, ours, and its batch. tridec compiles afresh for
# each size of batch, so it is given just one.
PEERS = [
    ("Relay", "cpu", "relay_bp", relay_bp, RELAY, None),
    ("BP+OSD", "cpu", "ldpc", ldpc, BP_OSD, None),
    ("Relay", "gpu", "tridec", tridec_relay, RELAY, 8192),
    ("Min-sum", "gpu", "tridec", tridec_min_sum, MIN_SUM, 8192),
]


def measure(decode, rows, truth, seconds, batch=None):
    """Shots a second in a warm call, and whether each of its shots failed. Unless their size is
    given, calls grow until one takes a fair share of the time."""
    count, most = min(batch or 8, len(rows)), min(batch or len(rows), len(rows))
    while True:
        decode(rows[:count])  # a larger batch may reach a stage that has yet to be compiled
        began = time.perf_counter()
        predicted = decode(rows[:count])
        took = time.perf_counter() - began
        if took > seconds / 2 or count == most:
            return count / took, (predicted != truth[:count]).any(axis=1)
        count = min(most, int(count * min(16, seconds / took)))


def report(path, shots, seconds):
    model = Model.from_circuit(path)
    sampler = model.circuit.compile_detector_sampler(seed=0)
    events, truth = sampler.sample(shots, separate_observables=True, bit_packed=True)
    basis, most = model.basis_model, 50_000  # shots, for a peer

    def unpacked(rows, count):
        return np.unpackbits(rows[:most], axis=1, count=count, bitorder="little")

    rows = np.ascontiguousarray(unpacked(events, model.num_detectors)[:, model.basis_detectors])
    flips = unpacked(truth, model.num_observables)

    def ours(name, settings, backend):
        decoder = Decoder(model, settings, backend=backend, threads=1)
        speed, failed = measure(
            lambda rows: decoder.decode(rows, bit_packed=True).observables, events, truth, seconds
        )
        line = f"{speed:,.0f} shots/s, {failed.sum()} errors in {len(failed):,}"
        print(f"{path.stem}, {name}, {backend}: shotmill {line}")
        return speed, decoder

    backends = ["cpu", "gpu"] if visible_gpus() else ["cpu"]
    for name, backend, package, build, settings, batch in PEERS:
        if backend in backends and find_spec(package):
            our_speed, decoder = ours(name, settings, backend)
            matrices = sparse.csr_matrix(basis.checks), basis.priors, basis.observables
            theirs = build(import_module(package), *matrices)
            speed, failed = measure(theirs, rows, flips, seconds, batch)
            same = decoder.decode(events[: len(failed)], bit_packed=True).observables
            print(
                f"  {package} {version(package)} {speed:,.1f} shots/s ({our_speed / speed:,.0f} "
                f"times slower), {failed.sum()} errors in {len(failed):,}, where shotmill makes "
                f"{(same != truth[: len(failed)]).any(axis=1).sum()}"
            )
    ours("default", Auto(), backends[-1])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("circuits", nargs="+", type=Path)
parser.add_argument("--shots", type=int, default=1_000_000)
parser.add_argument("--seconds", type=float, default=10)
arguments = parser.parse_args()
print(cpu_name(), *(gpu.name for gpu in visible_gpus()[:1]), sep="; ")
for circuit in arguments.circuits:
    report(circuit, arguments.shots, arguments.seconds)
