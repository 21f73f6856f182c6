"""Keeping every worker busy with batches. They are bare Dask futures, which cost about 3 ms."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import NamedTuple

from distributed import Client, Future, KilledWorker

from shotmill.decoding.devices import BackendName
from shotmill.decoding.experiment import Job
from shotmill.engine.ledger import Batch
from shotmill.engine.worker import DevicePlugin, decode_batch
from shotmill.errors import ShotmillError

# A CPU runs one batch at a time and a GPU two. One more waits, so that neither idles.
_BATCHES_PER_WORKER: dict[BackendName, int] = {"cpu": 2, "gpu": 3}
_ROSTER_SECONDS = 1.0


class _Order(NamedTuple):
    worker: str
    point: str
    start: int
    stop: int


class Dispatcher:
    """Points are known here by their ids. `job` makes what a worker needs to decode one."""

    def __init__(self, client: Client, backend: BackendName, job: Callable[[str], Job]) -> None:
        self._client, self._backend, self._job = client, backend, job
        self._out: dict[Future[Batch | None], _Order] = {}
        self._done: SimpleQueue[Future[Batch | None]] = SimpleQueue()
        self._told: defaultdict[str, set[str]] = defaultdict(set)  # who has each point's job
        self._workers: list[str] = []
        self._listed = -_ROSTER_SECONDS
        self._submitted = 0
        client.register_plugin(DevicePlugin(backend))

    @property
    def workers(self) -> list[str]:
        if time.monotonic() > self._listed + _ROSTER_SECONDS:
            self._workers, self._listed = list(self._client.nthreads()), time.monotonic()
        return self._workers

    def openings(self) -> list[str]:
        """A worker's name for each batch that it has room for, the idlest first."""
        load, workers = Counter(order.worker for order in self._out.values()), self.workers
        depths = range(_BATCHES_PER_WORKER[self._backend])
        return [worker for depth in depths for worker in workers if load[worker] <= depth]

    def submit(self, worker: str, point: str, start: int, stop: int) -> None:
        job = None if worker in self._told[point] else self._job(point)
        self._told[point].add(worker)
        self._submitted += 1
        future = self._client.submit(
            decode_batch,
            *(self._backend, point, job, start, stop),
            workers=[worker],
            allow_other_workers=True,  # if it dies
            priority=-self._submitted,
            pure=False,
        )
        self._out[future] = _Order(worker, point, start, stop)
        future.add_done_callback(self._done.put)

    def collect(self, timeout: float) -> list[tuple[str, Batch]]:
        """The batches that have come back, with their points. Waits a while for the first."""
        try:
            futures = [self._done.get(timeout=timeout)]
        except Empty:
            return []
        futures += [self._done.get() for _ in range(self._done.qsize())]
        try:
            results = self._client.gather(futures)
        except KilledWorker:
            raise ShotmillError(
                "one batch has killed several workers in a row. They may be short of memory: "
                "try fewer workers. The shots so far are stored."
            ) from None

        batches = []
        for future, batch in zip(futures, results, strict=True):
            order = self._out.pop(future)
            future.release()
            if batch is not None:
                batches.append((order.point, batch))
            else:  # the worker has lost the job, or is standing in for one that had it
                worker = order.worker if order.worker in self.workers else "any"
                self._told[order.point].discard(worker)
                self.submit(worker, *order[1:])
        return batches
