"""How the engine copes with many workers, and with many points.

`workers N` runs a sweep on N simulated workers, which only wait, and prints how busy they were.
`points N...` runs sweeps of that many small points, and prints what is added to their decoding.
"""

import argparse
import asyncio
import importlib.metadata
import logging
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import dask.config
import distributed.comm.utils
import numpy as np
import psutil
from distributed import Client, Worker, WorkerPlugin

from shotmill import Sweep, load
from shotmill.cluster.certificates import make_certificates, read_certificates
from shotmill.cluster.pool import WorkerPool
from shotmill.cluster.worker import plugin_name
from shotmill.sampling.blocks import block_edges
from shotmill.sampling.experiment import Batch, BlockCounts
from shotmill.sweep.run import open_run
from shotmill_flows.garbage import collect_less_often

SHOTS_PER_SECOND = 1e6  # of a simulated worker
WORKERS_PER_PROCESS = 256


class Waiting(WorkerPlugin):
    name = plugin_name("cpu")

    def __init__(self):
        self.batches = []  # when each began, and its seconds

    def decode(self, point, job, start, stop):
        self.batches.append((time.time(), seconds := (stop - start) / SHOTS_PER_SECOND))
        time.sleep(seconds)
        shots = np.diff(block_edges(start, stop))
        counts = {"shots": shots, "errors": 0 * shots, "iterations": 0 * shots}
        counts["iteration_histogram"] = 0 * shots[:, None]
        return Batch(start, stop, BlockCounts(counts, np.empty(0, int)), seconds, "simulated")


def simulate(address, certs, count):
    """Real workers have cores of their own, and these share the scheduler's. So they do nothing
    that it does not see."""
    dask.config.set({"distributed.worker.profile.enabled": False})
    distributed.comm.utils.OFFLOAD_THRESHOLD = False  # Each message would be measured.
    importlib.metadata.version = cache(importlib.metadata.version)
    collect_less_often()

    async def start():
        options = {"security": read_certificates(certs), "silence_logs": True, "memory_limit": 0}
        worker = await Worker(address, nthreads=1, plugins=[Waiting()], **options)
        for name, callback in worker.periodic_callbacks.items():
            if name not in ("heartbeat", "keep-alive"):
                callback.stop()
        return worker

    async def run():
        workers = [await start() for _ in count]
        await asyncio.gather(*(worker.finished() for worker in workers))

    logging.disable()
    asyncio.run(run())


@contextmanager
def simulated_cluster(count, certs):
    """`shotmill scheduler` with this many workers. Gives its process, and a client."""
    command = [sys.executable, "-m", "shotmill_flows", "scheduler", "--certs", certs, "--port", "0"]
    with ExitStack() as stack:
        scheduler = stack.enter_context(psutil.Popen(command, stderr=subprocess.PIPE, text=True))
        stack.callback(scheduler.kill)
        address = scheduler.stderr.readline().split()[-1]
        for first in range(0, count, WORKERS_PER_PROCESS):
            share = range(count)[first : first + WORKERS_PER_PROCESS]
            context = multiprocessing.get_context("spawn")
            (process := context.Process(target=simulate, args=(address, certs, share))).start()
            stack.callback(process.kill)
        client = stack.enter_context(Client(address, security=read_certificates(certs)))
        while len(client.nthreads()) < count:
            time.sleep(1)
        yield scheduler, client


def many_workers(count, seconds, folder):
    collect_less_often()  # as `shotmill run` does
    make_certificates(certs := folder / "certs")
    problems = {"code": "surface", "distance": 3, "p": [0.001, 0.002, 0.003, 0.004]}
    shots = int(count * seconds * SHOTS_PER_SECOND / 4)
    sweep = Sweep(stop={"max_shots": shots}, problems=problems, decoders={"kind": "min_sum"})
    with simulated_cluster(count, certs) as (scheduler, client):

        def clocks():
            return np.array([time.time(), time.process_time(), sum(scheduler.cpu_times()[:2])])

        began = clocks()
        with (
            WorkerPool("cpu", None, client.scheduler.address, certs) as pool,
            open_run(sweep, folder / "a", pool) as run,
        ):
            run.finish_all()
        wall, run_cpu, scheduler_cpu = clocks() - began
        batches = client.run(lambda dask_worker: dask_worker.plugins[Waiting.name].batches)
    starts, lengths = np.concatenate([each for each in batches.values() if each]).T
    edges = began[0] + np.linspace(0, wall, 21)
    busy = np.clip(edges[:, None] - starts, 0, lengths).sum(axis=1) / count / wall
    print(
        f"{count} workers were busy for {busy[-1]:.1%} of {wall:.0f} s, with {len(starts):,} "
        f"batches. The run took {run_cpu:.0f} s of CPU time and the scheduler "
        f"{scheduler_cpu:.0f} s, at a load of {os.getloadavg()[0]:.1f}.\nIn each twentieth of it:",
        *(f"{share:.0%}" for share in 20 * np.diff(busy)),
    )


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
        f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU time in all; "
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
