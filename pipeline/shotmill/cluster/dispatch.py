"""Keeping workers busy with tasks, and getting every task done whatever happens to a worker.

A *job* is a function and the data that it needs. A *task* is one call of that function with an
*index*, such as a range of shots. Any worker may do any task, and may do it twice, so a task that
fails, is lost or is overdue is sent to another worker, and the first answer counts.

That also shows who is at fault. If another worker finishes the task, the one that failed it is
set aside. If every worker fails it, its job has failed, and no worker is blamed.
"""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from distributed import Future

from shotmill.cluster.health import WorkerHealth
from shotmill.cluster.pool import WorkerPool

Index = tuple[Any, ...]

_LEAST_FAILURES = 3  # of one task before its job fails, however few the workers are
_GRACE_SECONDS = 15.0  # how long a job's failure waits for a worker that may be about to join
_LEAST_PATIENCE_SECONDS = 10.0  # before a task is overdue
_PATIENCE_SECONDS_PER_WORKER = 0.08  # at least, since more workers are given longer tasks
_PATIENCE_FACTOR = 4  # on the longest that a task has taken to come back
_COMPILING_FACTOR = 12  # on the patience, before a worker's first task of a job is called slow
_FROZEN_FACTOR = 60  # on the patience, before a job's failure stops waiting for a worker
_ROUND_SECONDS_PER_WORKER = 2e-4


class Job(NamedTuple):
    """A worker calls `function(key, payload, *index)`.

    The payload is large, so a worker is sent it once, and after that is passed None. If it has
    not kept the payload, the function returns None, and the task is sent again with it.
    """

    key: str
    function: Callable[..., Any]
    payload: Callable[[], Any]


class Answer(NamedTuple):
    """What a task returned, or else the `error` for which its whole job was given up."""

    job: str
    task: Index
    value: Any = None
    error: Exception | None = None


class WorkerDiedError(Exception):
    """Stands for the error of a task whose worker died while it held no other."""


class _Failure(NamedTuple):
    health: WorkerHealth
    address: str
    error: Exception
    when: float


@dataclass(eq=False)
class _Task:
    job: Job
    index: Index
    attempts: list[_Attempt] = field(default_factory=list)  # those that are still out
    failures: list[_Failure] = field(default_factory=list)
    failed_everywhere_at: float = math.inf


@dataclass(eq=False)
class _Worker:
    address: str
    health: WorkerHealth
    attempts: list[_Attempt] = field(default_factory=list)  # the oldest first
    jobs: set[str] = field(default_factory=set)  # those whose payloads it has been sent
    compiled: set[str] = field(default_factory=set)  # the jobs that it has done a task of
    overtaken: bool = False  # whether, since it last answered, another has done a task of its


@dataclass(eq=False)
class _Attempt:
    task: _Task
    worker: _Worker
    future: Future[Any]
    sent: float


class Dispatcher:
    """Call `send` and `collect` in turn. Nothing happens between the calls.

    Args:
        pool: The workers. The user's messages go to its `notify`.
        depth: How many tasks a worker may hold at once.
        width: How many tasks all the workers may hold at once. A frozen worker's do not count.
        device: If given, only workers with a device of this name are used.
    """

    def __init__(
        self, pool: WorkerPool, *, depth: int, width: int | None = None, device: str | None = None
    ) -> None:
        self._pool, self._depth, self._width, self._device = pool, depth, width, device
        self._tasks: dict[_Task, None] = {}  # unanswered, the oldest first
        self._workers: dict[str, _Worker] = {}  # by address
        self._health: defaultdict[str, WorkerHealth] = defaultdict(WorkerHealth)  # by identity
        self._inbox: SimpleQueue[tuple[_Attempt, Any]] = SimpleQueue()
        self._patience = _LEAST_PATIENCE_SECONDS
        self._collected_at = -math.inf
        self._first_failure, self._has_succeeded = math.inf, False
        self.worker_count = 0  # of those that take new tasks

    def is_waiting_for(self, job: str) -> bool:
        return any(task.job.key == job for task in self._tasks)

    def send(self, jobs: Iterable[Job], next_index: Callable[[Job], Index | None]) -> None:
        """Fill the workers that have room: first with tasks that must go out again, and then with
        new tasks of `jobs`, in their order. `next_index` gives None if a job has none for now."""
        self._update_workers()
        active = [worker for worker in self._workers.values() if not worker.health.is_set_aside]
        aside = [worker for worker in self._workers.values() if worker.health.is_set_aside]
        if not active:
            active, aside = aside, []
        self.worker_count = len(active)
        self._patience = max(self._patience, _PATIENCE_SECONDS_PER_WORKER * len(self._workers))
        # A worker that is set aside may still be the only one that can do a task that others fail.
        openings, spare, room = self._openings(active), self._openings(aside), self._room()
        for task in self._tasks:
            for slots in (openings, spare) if task.failures else (openings,):
                while room and slots and (worker := self._worker_to_repeat(task, slots)):
                    slots.remove(worker)
                    self._submit(task, worker)
                    room -= 1
        for job in jobs:
            while room and (worker := _worker_to_start(job, openings)):
                if (index := next_index(job)) is None:
                    break
                openings.remove(worker)
                self._tasks[task := _Task(job, index)] = None
                self._submit(task, worker)
                room -= 1
            if not openings or not room:
                return

    def collect(self, timeout: float) -> list[Answer]:
        """The answers that have come in. If there is none, wait up to `timeout` seconds.

        A round of `send` and `collect` looks at every worker. So with many workers, answers are
        left to gather for part of that time, and one round deals with them all.
        """
        due = self._collected_at + _ROUND_SECONDS_PER_WORKER * len(self._workers)
        time.sleep(pause := min(timeout, max(0, due - time.monotonic())))
        received = []
        with suppress(Empty):
            received.append(self._inbox.get(timeout=timeout - pause))
        self._collected_at = time.monotonic()
        received += [self._inbox.get() for _ in range(self._inbox.qsize())]
        answers = [answer for each in received if (answer := self._receive(*each))]
        self._report_slow_workers()
        for task in [task for task in self._tasks if len(task.failures) >= _LEAST_FAILURES]:
            if task in self._tasks and self._is_hopeless(task):
                answers.append(Answer(task.job.key, task.index, error=_likeliest_cause(task)))
                self.forget(task.job.key)
        return answers

    def forget(self, job: str) -> None:
        """Drop a job's tasks. Those that are out will run, but their answers are not wanted."""
        self._tasks = {task: None for task in self._tasks if task.job.key != job}
        for worker in self._workers.values():
            worker.jobs.discard(job)
            worker.compiled.discard(job)
        for health in self._health.values():
            health.unexplained.pop(job, None)

    def recall(self) -> None:
        """Drop every task, and cancel those that are out."""
        for job in {task.job.key for task in self._tasks}:
            self.forget(job)
        for worker in self._workers.values():
            for attempt in list(worker.attempts):
                _end(attempt)

    def _update_workers(self) -> None:
        before, self._workers, now = self._workers, {}, time.monotonic()
        for address, info in self._pool.workers().items():
            if self._device in (None, info.device):
                worker = before.pop(address, None) or _Worker(address, self._health[info.identity])
                self._workers[address], worker.health.last_seen = worker, now
        for worker in before.values():
            if not (lost := list(worker.attempts)):
                continue
            if not worker.health.failing:
                self._pool.notify(f"The worker at {worker.address} is gone. Others get its tasks.")
            worker.health.failing = True
            for attempt in lost:
                _end(attempt)
            if len(lost) == 1:
                cause = "the worker died, perhaps for lack of memory or because a decoder crashed"
                self._fail(lost[0], WorkerDiedError(cause))

    def _openings(self, workers: list[_Worker]) -> list[_Worker]:
        """Each worker once for every task that it has room for: the idlest first, and those that
        have just failed last. While many wait to be checked, none is given a task to queue, since
        sending those would hold up the checks."""
        depth = 1 if self._pool.unchecked else self._depth
        working = [worker for worker in workers if not worker.health.failing]
        return [
            *(w for level in range(depth) for w in working if len(w.attempts) <= level),
            *(w for w in workers if w.health.failing and not w.attempts),
        ]

    def _room(self) -> float:
        """How many more tasks `width` allows."""
        if self._width is None:
            return math.inf
        held = sum(
            len(worker.attempts)
            for worker in self._workers.values()
            if not (self._is_overdue(worker) and self._pool.is_silent(worker.address))
        )
        return max(0, self._width - held)

    def _is_overdue(self, worker: _Worker, factor: float = 1) -> bool:
        limit = time.monotonic() - factor * self._patience
        return bool(worker.attempts) and worker.attempts[0].sent < limit

    def _worker_to_repeat(self, task: _Task, openings: list[_Worker]) -> _Worker | None:
        """The worker that should get another attempt at a task, if it needs one now."""
        # A task that many have failed goes to many at once, so that all have soon tried it.
        out, wanted = len(task.attempts), max(1, len(task.failures) // 2)
        if out >= wanted and time.monotonic() < task.attempts[-1].sent + out * self._patience:
            return None
        failed = {failure.health for failure in task.failures}
        if len(task.failures) < _LEAST_FAILURES and not out and self._all_have_failed(task):
            failed.clear()  # There is nobody else, and the failure may have been a passing one.
        tried = failed | {attempt.worker.health for attempt in task.attempts}
        return next((worker for worker in openings if worker.health not in tried), None)

    def _all_have_failed(self, task: _Task) -> bool:
        failed = {failure.health for failure in task.failures}
        return all(
            worker.health in failed or self._is_overdue(worker, _FROZEN_FACTOR)
            for worker in self._workers.values()
        )

    def _is_hopeless(self, task: _Task) -> bool:
        """Whether every worker has failed the task, and no other is worth waiting for."""
        if not self._all_have_failed(task):
            return False
        recently = (now := time.monotonic()) - _GRACE_SECONDS
        task.failed_everywhere_at = min(task.failed_everywhere_at, now)
        known = {f.health for f in task.failures} | {w.health for w in self._workers.values()}
        restarting = any(h.last_seen > recently and h not in known for h in self._health.values())
        if (restarting or self._pool.is_checking) and task.failed_everywhere_at > recently:
            return False
        # If no task has succeeded yet, the first workers to join may all be broken ones.
        return self._has_succeeded or not self._pool.is_joinable or self._first_failure < recently

    def _submit(self, task: _Task, worker: _Worker) -> None:
        key, function, payload = task.job
        future = self._pool.submit(
            function,
            *(key, None if key in worker.jobs else payload(), *task.index),
            workers=[worker.address],
            fifo_timeout=0,  # A worker then takes tasks as they came, so runs share it evenly.
        )
        worker.jobs.add(key)
        attempt = _Attempt(task, worker, future, time.monotonic())
        worker.attempts.append(attempt)
        task.attempts.append(attempt)
        self._pool.deliver(future, self._inbox, attempt)

    def _receive(self, attempt: _Attempt, result: Any) -> Answer | None:
        task, worker = attempt.task, attempt.worker
        if attempt not in worker.attempts:  # It was recalled, or its worker is gone.
            return None
        _end(attempt)
        if result is None or isinstance(result, CancelledError):
            worker.jobs.discard(task.job.key)
            return None
        if isinstance(result, Exception):
            worker.jobs.discard(task.job.key)
            self._fail(attempt, result)
            return None
        worker.health.succeed()
        self._has_succeeded, worker.overtaken = True, False
        worker.compiled.add(task.job.key)
        if task not in self._tasks:
            return None
        del self._tasks[task]
        self._blame_others(task)
        self._patience = max(self._patience, _PATIENCE_FACTOR * (time.monotonic() - attempt.sent))
        return Answer(task.job.key, task.index, result)

    def _fail(self, attempt: _Attempt, error: Exception) -> None:
        task, worker, now = attempt.task, attempt.worker, time.monotonic()
        worker.health.failing = True
        if task in self._tasks:
            task.failures.append(_Failure(worker.health, worker.address, error, now))
            worker.health.unexplained[task.job.key] += 1
            self._first_failure = min(self._first_failure, now)

    def _blame_others(self, task: _Task) -> None:
        """A task has been done, so the workers that failed it or sat on it were at fault."""
        for health, address, error, when in task.failures:
            health.unexplained -= Counter([task.job.key])
            if health.last_success < when and health.set_aside():
                self._pool.notify(
                    f"The worker at {address} is set aside, since it fails tasks that others can "
                    f"do: {describe(error)}. It will be tried again from time to time."
                )
        for attempt in task.attempts:
            attempt.worker.overtaken = True

    def _report_slow_workers(self) -> None:
        for worker in self._workers.values():
            if worker.health.reported_slow or not (worker.overtaken and worker.attempts):
                continue
            compiled = worker.attempts[0].task.job.key in worker.compiled
            if self._is_overdue(worker, 1 if compiled else _COMPILING_FACTOR):
                worker.health.reported_slow = True
                self._pool.notify(
                    f"The worker at {worker.address} is slow or frozen. Others get its tasks."
                )


def describe(error: Exception) -> str:
    """A task's error as text, with its type unless that is one of ours."""
    ours = type(error).__module__.startswith("shotmill.")
    return (str(error) if ours else f"{type(error).__name__}: {error}").rstrip(".")


def _worker_to_start(job: Job, openings: list[_Worker]) -> _Worker | None:
    return next((worker for worker in openings if worker.health.may_start(job.key)), None)


def _likeliest_cause(task: _Task) -> Exception:
    """The error of a worker that has done other tasks, if there is one: a broken one's misleads."""
    return max(reversed(task.failures), key=lambda failure: failure.health.last_success).error


def _end(attempt: _Attempt) -> None:
    attempt.worker.attempts.remove(attempt)
    attempt.task.attempts.remove(attempt)
    attempt.future.release()
