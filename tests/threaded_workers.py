"""Real Dask workers that run as threads of the test's process, and so start at once."""

import asyncio
import logging
import threading
from collections import Counter

import dask.config
import pytest
from distributed import LocalCluster, Worker, get_worker

from shotmill.cluster import pool as pool_module
from shotmill.cluster.pool import WorkerPool

OFFLINE = {"dashboard": False, "dashboard_address": "127.0.0.1:0", "memory_limit": 0}


class Lab:
    """A worker's name, without its number, says how it behaves, and its device follows
    any "@". One that dies comes back at a new address under the same identity,
    as it does under a nanny."""

    def __init__(self, cluster):
        self.cluster, self.workers, self.notices = cluster, [], []
        self.calls, self.thaw = Counter(), threading.Event()

    async def _start(self, name):
        worker = Worker(self.cluster.scheduler_address, nthreads=1, host="127.0.0.1", **OFFLINE)
        worker.kind, worker.lab = name, self
        self.workers.append(worker)
        await worker

    def add(self, *names):
        for name in names:
            self.cluster.sync(self._start, name)

    async def _restart(self, worker):
        await worker.close(executor_wait=False)
        if not self.thaw.is_set():
            await self._start(worker.kind)

    def die(self, worker):
        loop = self.cluster.loop.asyncio_loop
        asyncio.run_coroutine_threadsafe(self._restart(worker), loop).result()

    def pool(self):
        pool = WorkerPool("cpu", scheduler=self.cluster.scheduler_address)
        pool.notify = self.notices.append
        return pool

    def set_aside(self):
        kinds = {worker.address: worker.kind for worker in self.workers}
        return sorted(
            kinds[text.split()[3]] for text in self.notices if "is set aside, since" in text
        )


@pytest.fixture(scope="module")
def scheduler():
    with (
        dask.config.set({"distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=0,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@pytest.fixture
def lab(scheduler, monkeypatch):
    def describe(choice):
        if (name := get_worker().kind) == "refused":
            raise ValueError("it has another version")
        return pool_module.WorkerInfo("cpu", name.partition("@")[2], name)

    monkeypatch.setattr(pool_module, "describe_worker", describe)
    monkeypatch.setattr(pool_module, "_REFRESH_SECONDS", 0.02)
    yield (lab := Lab(scheduler))
    lab.thaw.set()
    for worker in lab.workers:
        scheduler.sync(worker.close)
