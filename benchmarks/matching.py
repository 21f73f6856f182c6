"""The default beside correlated PyMatching, on the same shots of surface-code memories.

Each point has a process of its own. Errors are compared by McNemar's exact test at 1%. Times are
microseconds a shot: PyMatching's and the default's CPU time on one core, the second only up to
p = 0.001; and the default's wall time on the backend, which means little unless --jobs is 1.
The exit status is 1 if the default is worse anywhere, or takes over 3 times as long on one core.
"""

import argparse
import sys
import time
from functools import partial
from itertools import product

import loky
import pymatching

from shotmill import Auto, Decoder, Model, memory_circuit
from shotmill.analysis.paired_errors import PairedErrors

LOW_P, MOST_TIME_RATIO, SIGNIFICANCE = 0.001, 3, 0.01


def timed(decode, events, clock):
    """The predictions, and microseconds a shot. Some shots are decoded first, to set it up."""
    decode(events[: 8 + len(events) // 20])
    began = clock()
    return decode(events), (clock() - began) / len(events) * 1e6


def measure(point, options):
    """A row of the table, and whether it meets the targets."""
    distance, p = point
    circuit = memory_circuit("surface", p, distance=distance)
    shots = min(options.shots, int(options.work / (circuit.num_detectors * p)) + 1)
    sampler = circuit.compile_detector_sampler(seed=options.seed)
    events, truth = sampler.sample(shots, separate_observables=True, bit_packed=True)

    dem = circuit.detector_error_model(decompose_errors=True)
    peer = partial(
        pymatching.Matching.from_detector_error_model(dem, enable_correlations=True).decode_batch,
        bit_packed_shots=True,
        bit_packed_predictions=True,
        enable_correlations=True,
    )
    theirs, their_time = timed(peer, events, time.process_time)

    model, settings = Model.from_circuit(circuit), Auto(effort=options.effort)

    def ours_on(backend, threads, clock):
        decoder = Decoder(model, settings, backend=backend, threads=threads)
        decoder.decode(events[:0], bit_packed=True)  # This compiles every stage.
        return timed(partial(decoder.decode, bit_packed=True), events, clock)

    ours, our_time = ours_on(options.backend, loky.cpu_count() // options.jobs or 1, time.time)
    ratio = ours_on("cpu", 1, time.process_time)[1] / their_time if p <= LOW_P else None

    first, second = ((each != truth).any(axis=1) for each in (ours.observables, theirs))
    chance = PairedErrors.of(first, second).p_worse
    faults = ["WORSE"] * int(chance <= SIGNIFICANCE) + ["SLOW"] * ((ratio or 0) > MOST_TIME_RATIO)
    cells = (
        *(distance, p, f"{shots:,}", first.sum(), second.sum(), f"{chance:.2g}"),
        *(f"{their_time:.3g}", "" if ratio is None else f"{ratio:.2f}", f"{our_time:.3g}"),
        *(f"{(ours.stage > 1).mean():.2%}", " ".join(faults) or "met"),
    )
    return f"| {' | '.join(map(str, cells))} |", not faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--distances", type=int, nargs="+", default=[3, 5, 7, 11, 15, 21])
    parser.add_argument("--p", type=float, nargs="+", default=[0.001, 0.003, 0.005, 0.007])
    parser.add_argument("--shots", type=int, default=1_000_000, help="the most of one point")
    parser.add_argument("--work", type=float, default=1e5, help="shots × detectors × p of a point")
    parser.add_argument("--seed", type=int, default=20270102)
    parser.add_argument("--effort", choices=["normal", "high"], default="normal")
    parser.add_argument("--backend", choices=["auto", "cpu", "gpu"], default="auto")
    parser.add_argument("--jobs", type=int, default=loky.cpu_count(), help="points at a time")
    options = parser.parse_args()

    print(
        "| d | p | Shots | Our errors | PyMatching's | P | PyMatching's µs | Our time over its "
        "| Our µs | Past two stages | Targets |\n" + "|---" * 11 + "|"
    )
    met = True
    with loky.ProcessPoolExecutor(options.jobs) as pool:
        points = product(options.distances, options.p)
        for row, is_met in pool.map(partial(measure, options=options), points):
            print(row, flush=True)
            met &= is_met
    sys.exit(not met)


if __name__ == "__main__":
    main()
