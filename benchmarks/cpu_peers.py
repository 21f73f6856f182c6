"""shotmill beside relay-bp and ldpc on one core: the same shots, settings and basis detectors."""

import argparse
import time
from pathlib import Path

import ldpc
import numpy as np
import relay_bp
from scipy import sparse

from shotmill import Decoder, MinSum, Model, Relay
from shotmill.decoding.devices import cpu_name

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("circuits", nargs="+", type=Path)
parser.add_argument("--shots", type=int, default=2000)
arguments = parser.parse_args()


def contenders(model):
    """Pairs of ours and a peer's, each a function from events to observables."""
    graph = model.basis_model
    checks = sparse.csr_matrix(graph.checks)

    def ours(settings):
        decoder = Decoder(model, settings, backend="cpu", threads=1)
        return lambda events: decoder.decode(events).observables

    def theirs(decode):
        def run(events):
            faults = decode(np.ascontiguousarray(events[:, model.basis_detectors], np.uint8))
            return (graph.observables @ np.transpose(faults)).T % 2

        return run

    relay = Relay(detectors="basis")
    peer = relay_bp.RelayDecoderF32(
        checks,
        graph.priors,
        gamma0=relay.gamma0,
        gamma_dist_interval=(relay.gamma_min, relay.gamma_max),
        pre_iter=relay.first_iterations,
        num_sets=relay.legs,
        set_max_iter=relay.leg_iterations,
        stop_nconv=relay.solutions,
    )
    yield "Relay", ours(relay), "relay-bp", theirs(peer.decode_batch)

    osd = ldpc.BpOsdDecoder(
        checks,
        error_channel=list(graph.priors),
        bp_method="ms",
        ms_scaling_factor=1.0,
        max_iter=80,
        osd_method="osd_cs",
        osd_order=10,
    )
    settings = MinSum(detectors="basis", max_iterations=80, osd_order=10)
    yield "BP+OSD", ours(settings), "ldpc", theirs(lambda rows: [osd.decode(r) for r in rows])


def measure(decode, events, truth):
    decode(events[:2])
    began = time.perf_counter()
    predicted = decode(events)
    return len(events) / (time.perf_counter() - began), (predicted != truth).any(axis=1).sum()


print(f"{cpu_name()}, {arguments.shots:,} shots")
for path in arguments.circuits:
    model = Model.from_circuit(path)
    sampler = model.circuit.compile_detector_sampler(seed=0)
    shots = sampler.sample(arguments.shots, separate_observables=True)
    for kind, ours, peer, theirs in contenders(model):
        (speed, errors), (peer_speed, peer_errors) = measure(ours, *shots), measure(theirs, *shots)
        print(
            f"{path.stem}, {kind}: {speed:,.0f} shots/s, {errors} errors; {peer} "
            f"{peer_speed:,.1f} shots/s, {peer_errors} errors; {speed / peer_speed:.1f} times"
        )
