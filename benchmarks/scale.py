"""How the engine copes with many workers, and with many points.

`workers N` runs a sweep on N simulated workers, which only wait, and prints how busy they were.
`points N...` runs sweeps of that many small points, and prints what is added to their decoding.
"""

import argparse
import asyncio
import logging
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dask.config
import numpy as np
from distributed import Client, Worker, WorkerPlugin

from shotmill import Sweep, load
from shotmill.cluster.certificates import make_certificates, read_certificates
from shotmill.cluster.hosting import local_cluster
from shotmill.cluster.pool import WorkerPool
from shotmill.cluster.worker import plugin_name
from shotmill.sampling.blocks import block_edges
from shotmill.sampling.experiment import Batch, BlockCounts
from shotmill.sweep.run import open_run

SHOTS_PER_SECOND = 1e6  # of a simulated worker
WORKERS_PER_PROCESS = 64
QUIET = {  # or their own housekeeping would take the cores
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.tick.interval": "2s",
}


class Waiting(WorkerPlugin):
    name = plugin_name("cpu")

    def __init__(self):
        self.busy = 0.0

    def decode(self, point, job, start, stop):
        time.sleep(seconds := (stop - start) / SHOTS_PER_SECOND)
        self.busy += seconds
        shots = np.diff(block_edges(start, stop))
        counts = {"shots": shots, "errors": 0 * shots, "iterations": 0 * shots}
        counts["iteration_histogram"] = 0 * shots[:, None]
        return Batch(start, stop, BlockCounts(counts, np.empty(0, int)), seconds, "simulated")


def simulate(addresses, certs, count):
    address = addresses.get()
    dask.config.set(QUIET)

    async def run():
        options = {"security": read_certificates(certs), "silence_logs": True, "memory_limit": 0}
        workers = [await Worker(address, nthreads=1, plugins=[Waiting()], **options) for _ in count]
        await asyncio.gather(*(worker.finished() for worker in workers))

    logging.disable()
    asyncio.run(run())


def many_workers(count, seconds, folder):
    make_certificates(certs := folder / "certs")
    problems = {"code": "surface", "distance": 3, "p": [0.001, 0.002, 0.003, 0.004]}
    shots = int(count * seconds * SHOTS_PER_SECOND / 4)
    sweep = Sweep(stop={"max_shots": shots}, problems=problems, decoders={"kind": "min_sum"})
    context = multiprocessing.get_context("spawn")
    addresses, firsts = context.SimpleQueue(), range(0, count, WORKERS_PER_PROCESS)
    for first in firsts:
        share = range(count)[first : first + WORKERS_PER_PROCESS]
        context.Process(target=simulate, args=(addresses, certs, share), daemon=True).start()
    with local_cluster("cpu", 0, certs=certs) as cluster, Client(cluster) as client:
        for _ in firsts:
            addresses.put(address := cluster.scheduler_address)
        client.wait_for_workers(count)
        began = time.perf_counter()
        with (
            WorkerPool("cpu", None, address, certs) as pool,
            open_run(sweep, folder / "a", pool) as run,
        ):
            run.finish_all()
        wall = time.perf_counter() - began
        busy = client.run(lambda dask_worker: dask_worker.plugins[Waiting.name].busy).values()
    print(f"{count} workers were busy for {sum(busy) / count / wall:.1%} of {wall:.0f} s")


def many_points(count, kind, folder):
    """Each in a process of its own, so that peak memory is that run's."""
    p = np.linspace(0.001, 0.01, count).tolist()
    (spec := folder / f"{count}.toml").write_text(
        f'stop.max_shots = 1000\nproblems = [{{code = "surface", distance = 3, p = {p}}}]\n'
        f'decoders = [{{kind = "{kind}"}}]'
    )
    out, began = spec.with_suffix(".zarr"), time.perf_counter()
    command = [sys.executable, "-m", "shotmill_flows", "run", spec, "--out", out, "--workers", "1"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    usage: resource.struct_rusage = os.wait4(process.pid, 0)[2]
    wall, began = time.perf_counter() - began, time.perf_counter()
    dataset = load(out)
    loading, work = time.perf_counter() - began, float(dataset.seconds.sum())
    assert (dataset.shots == 1000).all()
    print(
        f"{count:,} points: {wall:.1f} s, of which {work:.1f} s is decoding; "
        f"{usage.ru_maxrss / 2**20:.2f} GiB at most in a process; loads in {loading:.2f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["workers", "points"])
    parser.add_argument("counts", type=int, nargs="+")
    parser.add_argument("--seconds", type=float, default=120, help="of work for each worker")
    parser.add_argument("--kind", default="min_sum", help="of the points' decoder")
    arguments = parser.parse_args()
    for count in arguments.counts:
        with tempfile.TemporaryDirectory() as folder:
            if arguments.what == "workers":
                many_workers(count, arguments.seconds, Path(folder))
            else:
                many_points(count, arguments.kind, Path(folder))
