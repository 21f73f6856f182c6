"""A sweep under way: batches go out to the workers, and counts come back into the store."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import UTC, datetime
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from distributed import Client

from shotmill.decoding.devices import BackendChoice
from shotmill.engine.cluster import find_backend, local_cluster
from shotmill.engine.dispatch import Dispatcher
from shotmill.engine.ledger import Ledger
from shotmill.engine.pace import Pace
from shotmill.engine.plan import Plan, Point
from shotmill.engine.spec import Sweep
from shotmill.engine.versions import installed_versions
from shotmill.errors import located
from shotmill.problems.files import FilePath
from shotmill.results.store import Contents, Store, writing

if TYPE_CHECKING:
    import xarray as xr

_WAIT_SECONDS = 0.1


class Status(NamedTuple):
    """Where a point stands. The last two are None until they can be estimated."""

    point: Point
    shots: int
    errors: int
    finished: bool
    shots_per_second: float | None
    seconds_left: float | None


class Run:
    """Get one from `open_run`. It works only while `finish` is being called."""

    def __init__(self, plan: Plan, store: Store, client: Client | None) -> None:
        self.plan, self.stopping = plan, False
        self._store, self._points = store, {point.id: point for point in plan.points}
        self._ledgers = {point.id: _ledger(plan, point, store) for point in plan.points}
        self._paces = {
            i: Pace(each, plan.backend) for i, each in self._ledgers.items() if not each.finished
        }
        self._worker_count = 0
        self._record()
        if client is not None:
            job = lru_cache(maxsize=4)(lambda identity: plan.job(self._points[identity]))
            self._dispatcher = Dispatcher(client, plan.backend, job)
            self._hand_out()  # workers compile while the caller gets ready

    def finish(self, point: Point) -> Status:
        """Work until this point has reached a limit, or `stopping` is set. Workers that it has
        no use for go on to later points meanwhile."""
        while point.id in self._paces and not self.stopping:
            self._step()
        return self.status(point)

    def status(self, point: Point) -> Status:
        ledger, pace = self._ledgers[point.id], self._paces.get(point.id)
        speed = left = None
        if pace and pace.speed and self._worker_count:
            speed = pace.speed * self._worker_count
            left = pace.shots_left() / speed
        return Status(point, ledger.shots, ledger.errors, pace is None, speed, left)

    def _step(self) -> None:
        changed = set()
        for identity, batch in self._dispatcher.collect(_WAIT_SECONDS):
            if batch.device not in (devices := self._store.runs[-1]["devices"]):
                devices.append(batch.device)
                self._store.save_runs()
            if identity in self._paces:
                self._paces[identity].observe(batch)
                if self._ledgers[identity].add(batch):
                    changed.add(identity)
        self._store.commit({identity: self._ledgers[identity].counts() for identity in changed})
        for identity in changed:
            if self._ledgers[identity].finished:
                del self._paces[identity]
        self._hand_out()

    def _hand_out(self) -> None:
        """Earlier points first, so that few models are in use at a time."""
        openings = self._dispatcher.openings()
        self._worker_count = len(self._dispatcher.workers)
        for identity, pace in self._paces.items():
            while openings and (shots := pace.take(self._worker_count)):
                self._dispatcher.submit(openings.pop(0), identity, *shots)
            if not openings:
                return

    def _record(self) -> None:
        points = self.plan.points
        counters = chain.from_iterable(point.counters for point in points)
        self._store.declare([point.labels for point in points], counters)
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
    *,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    on_planned: Callable[[], object] = lambda: None,
) -> Iterator[Run]:
    """Check a sweep; then, and only if all is well, lock its store and start its cluster.

    `on_planned` is called between the two, for whatever else should start then.
    """
    where = nullcontext() if isinstance(sweep, Sweep) else located(sweep)
    sweep = sweep if isinstance(sweep, Sweep) else Sweep.from_file(sweep)
    with ExitStack() as stack:
        stored = Contents(out)
        client, name = stack.enter_context(find_backend(backend, workers, scheduler))
        with where:
            plan = Plan(sweep, name, stored)

        on_planned()
        store = stack.enter_context(writing(out, max(len(p.counters) for p in plan.points)))
        if client is None and not all(_ledger(plan, p, store).finished for p in plan.points):
            client = stack.enter_context(local_cluster(name, workers))
        yield Run(plan, store, client)


def collect(
    sweep: Sweep | FilePath,
    out: FilePath,
    *,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
) -> xr.Dataset:
    """Run or resume a sweep, without Prefect, and return everything in its store.

    Args:
        sweep: A `Sweep`, a TOML file, or the name of a packaged example.
        out: The Zarr store. It is made if need be, and only missing shots are added.
        backend: "gpu", "cpu", or "auto" for GPUs if there are any.
        workers: How many processes to start. The default is one for each GPU or core.
        scheduler: The address of a Dask scheduler to use, in place of starting any.
    """
    from shotmill.results.dataset import load  # a run has no need of xarray

    with open_run(sweep, out, backend=backend, workers=workers, scheduler=scheduler) as run:
        for point in run.plan.points:
            run.finish(point)
    return load(out)


def _ledger(plan: Plan, point: Point, stored: Contents) -> Ledger:
    observables = point.labels["num_observables"]
    return Ledger(plan.sweep.stop, point.settings, observables, stored.counts_of(point.id))
