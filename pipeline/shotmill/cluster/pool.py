"""The workers that one run may use. They may join and leave, and each is checked before use."""

from __future__ import annotations

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.metadata import version
from queue import SimpleQueue
from typing import Any, NamedTuple, cast

import dask.config
from dask.base import annotate
from dask.delayed import delayed
from distributed import Client, Future, get_worker
from distributed.client import ClosedClientError

from shotmill.cluster.certificates import read_certificates
from shotmill.cluster.hosting import CLIENT_CONFIG, dask_silenced, local_backend, local_cluster
from shotmill.decoding import devices
from shotmill.decoding.cards import visible_gpus
from shotmill.decoding.devices import BackendChoice
from shotmill.decoding.precision import BackendName
from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath

_JOIN_SECONDS = 10
_REFUSED_SECONDS = 10  # how long to wait for a sound worker, if the first to join are refused
_REFRESH_SECONDS = 0.5
# A check costs the scheduler some milliseconds. In a large cluster they take turns with the tasks
# of the workers that have passed.
_CHECKS_PER_REFRESH = 64
_POLL_SECONDS = 0.02
_SILENT_SECONDS = 10  # Dask's heartbeats are at most 5 s apart, up to 800 workers.
_TOP_PRIORITY = 1 << 30
_MATCHED_PACKAGES = ("shotmill", "stim")  # those that decide the counts


class Stopped(Exception):
    """Raised in a run whose pool has been told to stop. What it had finished is stored."""


class WorkerInfo(NamedTuple):
    backend: BackendName
    device: str  # the name of its GPU or CPU
    identity: str  # Unlike its address, this stays the same when the worker is restarted.


class WorkerPool(ExitStack):
    """A context manager. It starts or joins a cluster when one is first needed, and leaves it at
    the end of the block.

    Attributes:
        stopping: Set this, from any thread, to make the run raise `Stopped`.
        notify: Is called with a message when a worker is refused, lost, set aside or awaited.
        unchecked: While a large cluster is checked in turns, how many workers are in the last
            turn that began, or wait for a later one. Otherwise it is 0.
    """

    def __init__(
        self,
        backend: BackendChoice = "auto",
        workers: int | None = None,
        scheduler: str | None = None,
        certs: FilePath | None = None,
    ) -> None:
        super().__init__()
        if scheduler and workers is not None:
            raise ShotmillError(
                "workers is for a cluster that shotmill starts, not for a scheduler"
            )
        if certs and not scheduler:
            raise ShotmillError("certs is for joining a scheduler. Give a scheduler too.")
        self.requested_workers, self._workers, self.stopping = workers, workers, threading.Event()
        self.notify: Callable[[str], object] = lambda text: print(text, file=sys.stderr)
        self._choice, self._scheduler, self._certs = backend, scheduler, certs
        self._backend: BackendName | None = None
        self._connecting: futures.Future[Client] | None = None
        self._checks: dict[str, Future[WorkerInfo]] = {}
        self._check, self.unchecked = _worker_check(), 0
        self._answers: SimpleQueue[tuple[str, WorkerInfo | BaseException]] = SimpleQueue()
        self._admitted: dict[str, WorkerInfo] = {}
        self._heartbeats: dict[str, tuple[float, float]] = {}  # the last, and when we noticed it
        self._refused: dict[str, str] = {}
        self._give_up_at = math.inf
        self._refreshed_at, self._was_empty, self._has_admitted = -_REFRESH_SECONDS, False, False

    # These two properties may block. Python 3.11's `cached_property` has one lock for all
    # instances, so it would block every other pool too.
    @property
    def backend(self) -> BackendName:
        if self._backend is None:
            self._backend = self._choice = self._find_backend()
        return self._backend

    @property
    def client(self) -> Client:
        return self.start().result()

    def start(self) -> futures.Future[Client]:
        """Begin to start or join the cluster, if that is still to do. It takes seconds, so it has
        a thread of its own. A cluster that is half started cannot be closed, so the end of the
        block waits for that thread."""
        if self._connecting is None:
            opened = self.enter_context(ExitStack())
            thread = self.enter_context(futures.ThreadPoolExecutor(1))
            self._connecting = thread.submit(self._connect, opened)
        return self._connecting

    def _find_backend(self) -> BackendName:
        """With a scheduler, "auto" means the GPU if any of its workers has one."""
        if not self._scheduler:
            return local_backend(self._choice, self._workers)
        self._wait(lambda info: self._choice != "auto" or info.backend == "gpu")
        backends = {worker: info.backend for worker, info in self._admitted.items()}
        found: BackendName = "gpu" if "gpu" in backends.values() else "cpu"
        for worker in [worker for worker, backend in backends.items() if backend != found]:
            self._refuse(worker, "it has no GPU, and other workers do")
        return found

    def _connect(self, opened: ExitStack) -> Client:
        if not self._scheduler:
            cluster = opened.enter_context(local_cluster(self.backend, self._workers))
            return cast(Client, opened.enter_context(Client(cluster, set_as_default=False)))
        security = read_certificates(self._certs) if self._certs else None
        dask.config.set(CLIENT_CONFIG)
        opened.enter_context(dask_silenced())
        try:
            client = Client(
                self._scheduler, timeout=_JOIN_SECONDS, set_as_default=False, security=security
            )
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise ShotmillError(
                f"no Dask scheduler can be joined at {self._scheduler}: {error}. Check the "
                "address, and that certs names the scheduler's own certificates."
            ) from None
        return cast(Client, opened.enter_context(client))

    @property
    def is_joinable(self) -> bool:
        """Whether more workers may join at any time, because the scheduler is not our own."""
        return bool(self._scheduler)

    @property
    def is_checking(self) -> bool:
        """Whether a worker has joined, and has not yet been admitted or refused."""
        return bool(self._checks or self.unchecked)

    def is_silent(self, worker: str) -> bool:
        """Whether the worker's heartbeat has stopped, as far as earlier calls of this show."""
        with self._reachable():
            info = self.client.scheduler_info(n_workers=-1)["workers"].get(worker)
        beat, now = info["last_seen"] if info else 0, time.monotonic()
        if self._heartbeats.setdefault(worker, (beat, now))[0] != beat:
            self._heartbeats[worker] = beat, now
        return now > self._heartbeats[worker][1] + _SILENT_SECONDS

    def workers(self) -> dict[str, WorkerInfo]:
        """The workers that have passed their check, by address.

        Call it often, since this is where a run notices `stopping` and workers that come or go.
        """
        if self.stopping.is_set():
            raise Stopped
        if (now := time.monotonic()) > self._refreshed_at + _REFRESH_SECONDS:
            self._refresh()
        while not self._answers.empty():
            worker, answer = self._answers.get()
            if not self._checks.pop(worker, None) or isinstance(answer, futures.CancelledError):
                continue  # The worker has left.
            if isinstance(answer, BaseException):
                self._refuse(worker, str(answer))
            elif self._backend in (None, answer.backend):  # If not, it is checked again.
                self._admitted[worker] = answer
        self._has_admitted |= bool(self._admitted)
        has_hope = self.is_checking or self._has_admitted or now < self._give_up_at
        if self._refused and not has_hope:
            worker, cause = next(iter(self._refused.items()))
            raise ShotmillError(f"no worker can be used. The one at {worker}: {cause}")
        return dict(self._admitted)

    def wait_for_workers(self, enough: int | None = None) -> list[str]:
        """Wait for one worker, and briefly for others that are being checked. Returns their
        addresses. If it starts a cluster, that has `enough` workers unless a number was given."""
        self._workers = self._workers or enough
        self._wait(lambda _: False)
        return list(self._admitted)

    def wait_for_first_workers(self) -> None:
        """Like `wait_for_workers`, but in a large cluster it waits only for the first dozens."""
        self._wait(lambda _: True)

    def _wait(self, suffices: Callable[[WorkerInfo], bool]) -> None:
        """It ends early once a round of checks' worth of workers satisfy `suffices`."""
        deadline = time.monotonic() + _JOIN_SECONDS
        while not (found := self.workers()) or (
            self.is_checking
            and time.monotonic() < deadline
            and sum(map(suffices, found.values())) < _CHECKS_PER_REFRESH
        ):
            time.sleep(_POLL_SECONDS)

    def submit(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Future[Any]:
        client = self.client
        with self._reachable():
            return client.submit(function, *arguments, pure=False, **options)

    def deliver(self, future: Future[Any], inbox: SimpleQueue[Any], tag: object) -> None:
        """Put `tag` and the future's result or exception in `inbox`, once there is one. Fetching
        it in the caller's thread would block that for as long as the worker was frozen."""

        async def fetch() -> None:
            try:
                inbox.put((tag, await self.client.gather(future, asynchronous=True)))
            except Exception as error:
                inbox.put((tag, error))

        cast(Any, self.client.loop).add_callback(fetch)

    def _refresh(self) -> None:
        """Ask the scheduler which workers it has, and start checking the new ones."""
        client = self.client
        with self._reachable():
            present = client.nthreads()
        self._refreshed_at = time.monotonic()
        for known in (self._checks, self._admitted, self._refused):
            for worker in known.keys() - present:
                del known[worker]
        new = list(present.keys() - {*self._checks, *self._admitted, *self._refused})
        self.unchecked = len(new) if self.unchecked or len(new) > _CHECKS_PER_REFRESH else 0
        if turn := new[:_CHECKS_PER_REFRESH]:
            self._start_checks(turn)
        empty = not self._admitted and not self._checks
        if empty and not self._was_empty and self._scheduler:
            self.notify(f"Waiting for a worker to join {self._scheduler}")
        self._was_empty = empty

    def _start_checks(self, workers: list[str]) -> None:
        """They go as one graph. The scheduler takes in one at a time, so a graph for each would
        keep the first batches waiting until every worker had been checked."""
        client, checks = self.client, []
        for worker in workers:
            with annotate(workers=[worker], priority=_TOP_PRIORITY):
                checks.append(delayed(self._check, pure=False)(self._choice))
        with self._reachable():
            started = client.compute(checks, optimize_graph=False)
        for worker, future in zip(workers, started, strict=True):
            self._checks[worker] = future
            self.deliver(future, self._answers, worker)

    def _refuse(self, worker: str, cause: str) -> None:
        self._admitted.pop(worker, None)
        self._refused[worker] = cause
        grace = _REFUSED_SECONDS if self.is_joinable else 0
        self._give_up_at = min(self._give_up_at, time.monotonic() + grace)
        self.notify(f"The worker at {worker} is refused: {cause}")

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ClosedClientError, RuntimeError):
            raise ShotmillError(
                f"the Dask scheduler at {self._scheduler or 'this machine'} is gone. What was "
                "finished is stored: run it again to resume."
            ) from None


def describe_worker(choice: BackendChoice) -> WorkerInfo:
    """Runs on a worker, and raises if it cannot be used."""
    worker, backend = get_worker(), devices.choose_backend(choice)
    device = visible_gpus()[0].name if backend == "gpu" else devices.cpu_name()
    return WorkerInfo(backend, device, str(worker.nanny or worker.address))


@cache
def _our_versions() -> dict[str, str]:
    return {package: version(package) for package in _MATCHED_PACKAGES}


def _worker_check() -> Callable[[BackendChoice], WorkerInfo]:
    """The check is a nested function, which is pickled whole. So it can report a worker that has
    another version of shotmill, or none."""
    ours = _our_versions()

    def check(choice: BackendChoice) -> WorkerInfo:
        for package, wanted in ours.items():
            if version(package) != wanted:
                raise ValueError(
                    f"it has {package} {version(package)}, and the run has {wanted}. Install the "
                    "same version on both."
                )
        from shotmill.cluster.pool import describe_worker

        return describe_worker(choice)

    return check
