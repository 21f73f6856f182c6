"""Keeping every worker busy with batches, whatever becomes of it.

Batches are bare Dask futures, each tied to one worker. One that raises, or whose worker is lost,
goes to another worker; one that is long overdue is copied to another, and the first answer counts.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import NamedTuple

from distributed import Future

from shotmill.cluster.pool import WorkerPool
from shotmill.cluster.worker import decode_batch
from shotmill.sampling.experiment import Batch

_BATCHES_PER_WORKER = 3  # a GPU runs two at a time, and one more waits so that it never idles
_MOST_MISHAPS = 4  # of one batch, before its point is given up
_LEAST_PATIENCE_SECONDS = 10.0
_PATIENCE_FACTOR = 4  # on the longest that a batch has taken to come back


@dataclass(eq=False)
class _Order:
    point: str
    start: int
    stop: int
    tried: set[str] = field(default_factory=set)  # the workers that it has gone to
    mishaps: int = 0
    sent: float | None = None  # when it last went out; None while it waits for a worker


class _Attempt(NamedTuple):
    order: _Order
    worker: str
    future: Future[Batch | None]
    sent: float


class Dispatcher:
    """Points are known here by their ids. `job` gives what a worker needs to decode one."""

    def __init__(self, pool: WorkerPool, job: Callable[[str], bytes]) -> None:
        self._pool, self._job = pool, job
        self._orders: dict[_Order, None] = {}  # unanswered, the oldest first
        self._held: dict[str, list[_Attempt]] = {}  # by worker, the oldest first
        self._told: defaultdict[str, set[str]] = defaultdict(set)  # who has each point's job
        self._inbox: SimpleQueue[tuple[_Attempt, Batch | Exception | None]] = SimpleQueue()
        self._answers: list[tuple[str, Batch | str]] = []
        self._patience = _LEAST_PATIENCE_SECONDS

    @property
    def worker_count(self) -> int:
        return len(self._held)

    def is_waiting_for(self, point: str) -> bool:
        return any(order.point == point for order in self._orders)

    def openings(self) -> list[str]:
        """A worker's name for each new batch that it has room for, the idlest first. Batches that
        must go out again are served before."""
        self._call_roll()
        depths, held = range(_BATCHES_PER_WORKER), self._held
        openings = [worker for depth in depths for worker in held if len(held[worker]) <= depth]
        now = time.monotonic()
        for order in self._orders:
            if order.sent is None or now > order.sent + self._patience * len(order.tried):
                again = order.sent is None and order.tried.issuperset(held)
                if worker := next((w for w in openings if again or w not in order.tried), None):
                    openings.remove(worker)
                    self._send(order, worker)
        return openings

    def submit(self, worker: str, point: str, start: int, stop: int) -> None:
        self._orders[order := _Order(point, start, stop)] = None
        self._send(order, worker)

    def forget(self, point: str) -> None:
        """Its batches that are still out are no longer wanted."""
        self._orders = {order: None for order in self._orders if order.point != point}
        self._told.pop(point, None)

    def recall(self) -> None:
        """No batch that is out is wanted."""
        self._orders.clear()
        for attempts in self._held.values():
            while attempts:
                attempts.pop().future.release()

    def collect(self, timeout: float) -> list[tuple[str, Batch | str]]:
        """Points, each with a batch or with why it cannot be decoded. Waits a while for one."""
        try:
            self._receive(*self._inbox.get(timeout=timeout))
            for _ in range(self._inbox.qsize()):
                self._receive(*self._inbox.get())
        except Empty:
            pass
        answers, self._answers = self._answers, []
        return answers

    def _send(self, order: _Order, worker: str) -> None:
        job = None if worker in self._told[order.point] else self._job(order.point)
        self._told[order.point].add(worker)
        future = self._pool.submit(
            decode_batch,
            *(self._pool.backend, order.point, job, order.start, order.stop),
            workers=[worker],
            fifo_timeout=0,  # a worker takes batches as they came, so runs share it evenly
        )
        order.tried.add(worker)
        order.sent = time.monotonic()
        self._held[worker].append(attempt := _Attempt(order, worker, future, order.sent))
        self._pool.deliver(future, self._inbox, attempt)

    def _receive(self, attempt: _Attempt, answer: Batch | Exception | None) -> None:
        order, worker, future, sent = attempt
        future.release()
        if attempt not in self._held.get(worker, ()):
            return
        self._held[worker].remove(attempt)
        if order not in self._orders:
            return
        if isinstance(answer, Batch):
            self._patience = max(self._patience, _PATIENCE_FACTOR * (time.monotonic() - sent))
            del self._orders[order]
            self._answers.append((order.point, answer))
            return
        self._told[order.point].discard(worker)
        order.sent = None
        if answer is None or isinstance(answer, CancelledError):  # it lost the job, or we lost it
            order.tried.discard(worker)
        else:
            self._blame(order, f"{type(answer).__name__}: {answer}")

    def _call_roll(self) -> None:
        workers, before = self._pool.workers(), self._held
        self._held = {worker: before.pop(worker, []) for worker in workers}
        for worker, attempts in before.items():
            if attempts:
                self._pool.notify(f"The worker at {worker} is gone. Its batches go to others.")
                self._blame(attempts[0].order, "each worker died, perhaps for lack of memory")
            for attempt in attempts:
                attempt.order.sent = None
                attempt.future.release()

    def _blame(self, order: _Order, cause: str) -> None:
        order.mishaps += 1
        if order.mishaps == _MOST_MISHAPS and order in self._orders:
            shots = f"shots {order.start:,} to {order.stop - 1:,}"
            self._answers.append((order.point, f"{shots} failed {order.mishaps} times: {cause}"))
