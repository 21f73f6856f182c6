"""How the default's costs grow with a memory's rounds, in CPU time on one core.

Each number of rounds has a process of its own, and about as many rounds to decode in all. With
`--run`, a sweep's worker decodes the shots instead, and its peak memory is printed.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from shotmill import Decoder, Model, Sweep, memory_circuit
from shotmill.cluster.pool import WorkerPool
from shotmill.sweep.run import open_run


def peak_mib(process="self"):
    """Unlike `ru_maxrss`, this does not count the process that started that one."""
    return int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) // 1024


def timed(call):
    began = time.process_time()
    return call(), time.process_time() - began


def decode(problem, shots, options):
    Decoder(Model.from_circuit(memory_circuit("bb72", 0.001, rounds=1)), backend="cpu")  # imports
    circuit, before = memory_circuit(**problem), peak_mib()
    model, building = timed(lambda: Model.from_circuit(circuit))
    grown = peak_mib() - before
    events = circuit.compile_detector_sampler(seed=options.seed).sample(shots, bit_packed=True)
    decoder, choosing = timed(lambda: Decoder(model, backend="cpu", threads=1))
    _, preparing = timed(lambda: decoder.decode(events[:1], bit_packed=True))
    _, decoding = timed(lambda: decoder.decode(events, bit_packed=True))
    return (
        f"{decoding / shots / problem['rounds'] * 1e6:.1f} µs a round in {shots:,} shots. The "
        f"model took {building:.1f} s and {grown:,} MiB, choosing the decoder {choosing:.1f} s, "
        f"and its first shot {preparing:.1f} s. The process peaked at {peak_mib():,} MiB."
    )


def run(problem, shots, options):
    sweep = Sweep(seed=options.seed, stop={"max_shots": shots}, problems=problem)
    with tempfile.TemporaryDirectory() as folder, WorkerPool(options.backend, 1) as pool:
        began = time.process_time()
        with open_run(sweep, f"{folder}/a.zarr", pool) as running:
            running.finish_all()
            running.raise_failures()
        (worker,) = map(peak_mib, pool.client.run(os.getpid).values())
        return (
            f"the run took {time.process_time() - began:.1f} s and peaked at {peak_mib():,} MiB, "
            f"and its {pool.backend} worker at {worker:,} MiB."
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", type=int, nargs="+")
    parser.add_argument("--code", default="bb72")
    parser.add_argument("--distance", type=int)
    parser.add_argument("--p", type=float, default=0.002)
    parser.add_argument("--work", type=int, default=40_000, help="shots × rounds")
    parser.add_argument("--seed", type=int, default=20270102)
    parser.add_argument("--run", action="store_true", help="on --backend")
    parser.add_argument("--backend", choices=["auto", "cpu", "gpu"], default="auto")
    arguments = parser.parse_args()
    for rounds in arguments.rounds:
        given = {"code": arguments.code, "distance": arguments.distance, "p": arguments.p}
        memory = {name: value for name, value in given.items() if value} | {"rounds": rounds}
        measure = partial(run if arguments.run else decode, memory, -(-arguments.work // rounds))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(f"{rounds:,} rounds:", process.submit(measure, arguments).result(), flush=True)
