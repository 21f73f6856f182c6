"""A sweep under way: batches go out to the workers, and counts come back into the store."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from functools import lru_cache, partial
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from shotmill.cluster.dispatch import Dispatcher, Index, Job, describe
from shotmill.cluster.payloads import pack
from shotmill.cluster.pool import WorkerPool
from shotmill.cluster.worker import decode_batch
from shotmill.decoding.devices import BackendChoice
from shotmill.errors import ShotmillError, located, printable
from shotmill.formats.text_files import FilePath
from shotmill.store.locations import locate
from shotmill.store.sweeps import Contents, Store, writing
from shotmill.sweep.batch_sizes import BatchSizer
from shotmill.sweep.plan import ModelCache, Plan, Point
from shotmill.sweep.rare_totals import RareTotals
from shotmill.sweep.spec import Sweep
from shotmill.sweep.versions import installed_versions

if TYPE_CHECKING:
    import xarray as xr

_WAIT_SECONDS = 0.1
_BATCHES_PER_WORKER = 3  # A GPU runs two at a time, and one more waits so that it never idles.


class Status(NamedTuple):
    """A point's progress. Its speed and time left are None until they can be estimated."""

    point: Point
    shots: int
    errors: int
    discards: int
    seconds: float
    finished: bool
    shots_per_second: float | None
    seconds_left: float | None
    failure: str | None  # why it was given up
    started: bool = False  # whether its first batch of this run has gone out
    ended_by: str = ""  # the limit that it has reached
    estimate: float | None = None  # of the rate, where `shots` are root shots and errors are none
    share_of_errors: float = 0  # how near it is to `max_errors` or `relative_error`


class Run:
    """A sweep that is open on its store. Get one from `open_run`.

    It has no thread of its own: batches are sent and stored only during calls of its methods.
    """

    def __init__(self, plan: Plan, store: Store, pool: WorkerPool) -> None:
        self.plan, self.path, self.pool = plan, store.address, pool
        self._store, self._points = store, {point.id: point for point in plan.points}
        self._totals = {point.id: plan.totals(point, store) for point in plan.points}
        self._sizers = {
            identity: BatchSizer(totals, plan.backend, self._points[identity].work)
            for identity, totals in self._totals.items()
            if not totals.finished
        }
        self._failures: dict[str, str] = {}
        self._started: set[str] = set()
        pickled = lru_cache(maxsize=4)(lambda key: pack(plan.job(self._points[key])))
        decode = partial(decode_batch, plan.backend)
        self._jobs = {key: Job(key, decode, partial(pickled, key)) for key in self._sizers}
        self._dispatcher = Dispatcher(pool, depth=_BATCHES_PER_WORKER)
        self._record()

    def begin(self, is_ready: Callable[[], bool] = lambda: True) -> None:
        """Send out the first batches, and go on working until `is_ready` returns true."""
        if self._sizers:
            self.pool.wait_for_first_workers()
            self._send_batches(self._sizers)
        while self._sizers and not is_ready():
            self.step()

    def step(self) -> None:
        """Do one round of work on all unfinished points: send batches to the workers that have
        room, wait up to a tenth of a second for answers, and store them."""
        if self._sizers:
            self._step(self._sizers)

    def finish(self, point: Point) -> Status:
        """Work until this point has reached a limit or failed. Workers that it does not need work
        on other points meanwhile."""
        while point.id in self._sizers:
            self._step(self._sizers)
        return self.status(point)

    def finish_all(self) -> None:
        while self._sizers:
            self.step()

    def spend(self, point: Point, seconds: float) -> Status:
        """Give every worker to this point for a while, and then wait for its batches."""
        until = time.monotonic() + seconds
        while point.id in self._sizers and time.monotonic() < until:
            self._step([point.id])
        while self._dispatcher.is_waiting_for(point.id):
            self._step([])
        return self.status(point)

    def abandon(self) -> None:
        """Take back the batches that are out, which frees the workers."""
        self._dispatcher.recall()

    def status(self, point: Point) -> Status:
        totals, sizer = self._totals[point.id], self._sizers.get(point.id)
        speed = left = None
        if sizer and sizer.speed and (workers := self._dispatcher.worker_count):
            speed = sizer.speed * workers
            left = sizer.shots_left() / speed
        failure = self._failures.get(point.id)
        counts = totals.shots, totals.errors, totals.discards, totals.seconds
        started = point.id in self._started
        estimate = totals.rate if isinstance(totals, RareTotals) and totals.is_estimated else None
        ending = totals.ended_by, estimate, totals.worth / (totals.worth_wanted or math.inf)
        return Status(point, *counts, sizer is None, speed, left, failure, started, *ending)

    def raise_failures(self) -> None:
        for identity, cause in self._failures.items():
            raise ShotmillError(
                f"{len(self._failures):,} of {len(self._points):,} points failed, and are marked "
                f"so in {self.path}. The first is ({self._points[identity].name}): {cause}"
            )

    def _step(self, wanted: Collection[str]) -> None:
        self._send_batches(wanted)
        changed = set()
        for identity, (start, stop, *_), answer, error in self._dispatcher.collect(_WAIT_SECONDS):
            if identity not in self._sizers:
                continue
            if error:
                task = f"shots {start:,} to {stop - 1:,}" if stop else "the pilot"
                cause = f"{task} failed on every worker: {describe(error)}"
                self._store.mark_failed(identity, cause)
                self._failures[identity] = cause
                self._end(identity)
                continue
            if answer.device not in (devices := self._store.runs[-1]["devices"]):
                devices.append(answer.device)
                self._store.save_runs()
            if isinstance(totals := self._totals[identity], RareTotals) and not stop:
                totals.add_pilot(answer)
                changed.add(identity)
                continue
            self._sizers[identity].observe(answer)
            if totals.add(answer):
                changed.add(identity)
        lists = self._store.failure_lists
        self._store.save_failure_lists(
            {key: self._totals[key].failure_list(lists.get(key, b"")) for key in changed}
        )
        self._store.commit({identity: self._totals[identity].counts() for identity in changed})
        for identity in changed:
            if self._totals[identity].finished:
                self._end(identity)

    def _end(self, identity: str) -> None:
        self._sizers.pop(identity, None)
        self._dispatcher.forget(identity)

    def _send_batches(self, wanted: Collection[str]) -> None:
        """Send batches of the earlier points first, so that few models are in use at a time."""
        points = len(wanted)  # that may still have batches to share the workers with

        def next_batch(job: Job) -> Index | None:
            nonlocal points
            if index := self._next_index(job.key, points):
                self._started.add(job.key)
            else:
                points -= 1
            return index

        self._dispatcher.send((self._jobs[identity] for identity in wanted), next_batch)

    def _next_index(self, identity: str, points: int) -> Index | None:
        """A range of shots, and the ladder if they are to be root shots. A pilot has no shots."""
        totals = self._totals[identity]
        if isinstance(totals, RareTotals) and not totals.ladder.levels:
            return None if self._dispatcher.is_waiting_for(identity) else (0, 0, totals.ladder)
        # Batches that suit only the first workers to be checked would swamp a large cluster.
        workers = self._dispatcher.worker_count + self.pool.unchecked
        shots = self._sizers[identity].take(workers, points)
        if shots and isinstance(totals, RareTotals) and totals.is_estimated:
            return *shots, totals.ladder
        return shots

    def _record(self) -> None:
        points = self.plan.points
        counters = chain.from_iterable(point.counters for point in points)
        if replaced := self.plan.newly_superseded:
            self.pool.notify(f"Older points that this sweep supersedes, and keeps: {replaced:,}")
        self._store.declare([point.labels for point in points], counters)
        self._store.commit({key: totals.ending() for key, totals in self._totals.items()})
        self._store.runs.append(
            {
                "started": datetime.now(UTC).isoformat(timespec="seconds"),
                "spec": self.plan.sweep.model_dump(mode="json"),
                "versions": installed_versions(),
                "backend": self.plan.backend,
                "devices": [],
            }
        )
        self._store.save_runs()


@contextmanager
def open_run(
    sweep: Sweep | FilePath,
    out: FilePath,
    pool: WorkerPool,
    *,
    on_planned: Callable[[], object] = lambda: None,
    models: ModelCache | None = None,
) -> Iterator[Run]:
    """Check a sweep; then, and only if all is well, lock its store.

    `on_planned` is called between the two, for whatever else should start then.
    """
    where = nullcontext() if isinstance(sweep, Sweep) else located(sweep)
    sweep = sweep if isinstance(sweep, Sweep) else Sweep.from_file(sweep)
    stored, backend = Contents(locate(out).read()), pool.backend
    with where:
        plan = Plan(sweep, backend, stored, models)
    for note in plan.notes:
        pool.notify(printable(note))
    if not all(plan.totals(point, stored).finished for point in plan.points):
        pool.start()
    on_planned()
    with writing(out, pool.notify) as store:
        yield Run(plan, store, pool)


def collect(
    sweep: Sweep | FilePath,
    out: FilePath,
    *,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    certs: FilePath | None = None,
) -> xr.Dataset:
    """Run or resume a sweep, without Prefect, and return everything in its store.

    Args:
        sweep: A `Sweep`, a TOML file, or the name of a packaged example.
        out: The Zarr store: a folder, or an s3:// URL. It is made if need be, and only missing
            shots are added.
        backend: "gpu", "cpu", or "auto" for GPUs if there are any.
        workers: How many processes to start. The default is one for each GPU or core.
        scheduler: The address of a Dask scheduler to use, in place of starting any.
        certs: The folder that holds that scheduler's certificates.

    Example:
        >>> import shotmill
        >>> sweep = shotmill.Sweep(
        ...     stop={"max_shots": 1000},
        ...     problems={"code": "repetition", "distance": 3, "p": [0.01, 0.02]},
        ...     decoders={"kind": "min_sum"},
        ... )
        >>> dataset = shotmill.collect(sweep, "repetition.zarr", backend="cpu", workers=1)
        >>> dataset.shots.values.tolist()
        [1000, 1000]
    """
    from shotmill.analysis.dataset import load  # Importing xarray is slow.

    with WorkerPool(backend, workers, scheduler, certs) as pool, open_run(sweep, out, pool) as run:
        run.finish_all()
        run.raise_failures()
    return load(out)
