"""How fast the GPU's BP kernels iterate, with early exit off and the events already there."""

import argparse
import resource
import time
from pathlib import Path

import cupy

from shotmill import Decoder, Model, Relay, SumProduct
from shotmill.decoding.gpu.streams import device_name

EDGE_UPDATES = 4e11  # aimed for in one timing
WAVE = 1056  # shots: a whole number for every block of a 132-SM card

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("circuits", nargs="+", type=Path)
parser.add_argument("--detectors", default="all")
parser.add_argument("--precision", default="auto")
parser.add_argument("--tune", action="store_true", help="tune the launch shape first")
parser.add_argument("--sum-product", action="store_true")
arguments = parser.parse_args()

common = {"detectors": arguments.detectors, "precision": arguments.precision, "early_exit": False}
settings = Relay(first_iterations=100, legs=0, **common)
if arguments.sum_product:
    settings = SumProduct(max_iterations=100, **common)

print(device_name(), settings.kind, common)
for path in arguments.circuits:
    model = Model.from_circuit(path)
    edges = (model.basis_model if arguments.detectors == "basis" else model).checks.nnz
    shots = WAVE * max(1, round(EDGE_UPDATES / edges / 100 / WAVE))
    sampler = model.circuit.compile_detector_sampler(seed=0)
    events = cupy.asarray(sampler.sample(shots, bit_packed=True))
    decoder, seconds = Decoder(model, settings, backend="gpu"), []
    if arguments.tune:
        decoder.tune()
    for _ in range(4):
        began = time.perf_counter()
        iterations = int(decoder.decode(events, bit_packed=True).iterations.sum())
        seconds.append(time.perf_counter() - began)
    rate = iterations / sorted(seconds[1:])[1]  # the median of the warm calls
    print(
        f"{path.stem}: {edges:,} edges, {rate / 1e6:.3g} M iterations/s, "
        f"{rate * edges / 1e12:.2f} T edges/s; first call {seconds[0]:.1f} s"
    )
print(f"Host memory, at most: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")
