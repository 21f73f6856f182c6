"""The sweep as a Prefect flow, with a task run for each point.

Batches are not Prefect tasks, since a task costs forty times what a Dask future does.
"""

import math
import threading
from collections import deque
from collections.abc import Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

from prefect import flow
from prefect.runtime import flow_run
from prefect.states import Completed

from shotmill.cluster.pool import Stopped
from shotmill.decoding.devices import BackendChoice
from shotmill.errors import ShotmillError, printable
from shotmill.sweep.plan import Point
from shotmill.sweep.run import Run, open_run
from shotmill.sweep.spec import Sweep
from shotmill_flows.logs import log, log_ending
from shotmill_flows.names import describe
from shotmill_flows.reporting import publish_sweep, reporting_progress, sweep_progress
from shotmill_flows.session import Session, if_stopped, in_session

_MOST_TASK_RUNS = 100
_WATCH_SECONDS = 0.05


def _name_run() -> str:
    sweep, out = flow_run.parameters["sweep"], flow_run.parameters["out"]
    return f"{describe(sweep)}, into {printable(PurePath(out).name)}"


@flow(name="sweep", flow_run_name=_name_run, persist_result=False)
def sweep_flow(
    sweep: Sweep,
    out: str,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    certs: str | None = None,
    session: Session | None = None,
) -> Any:
    """Run or resume a sweep, and return `out`. A table and a figure are published however it ends.

    Args:
        sweep: The problems, the decoders, and when to stop.
        out: The Zarr store. It is made if need be, and only missing shots are added.
        backend: Where to decode. Auto is GPUs, if there are any.
        workers: How many processes to start. The default is one for each GPU or core.
        scheduler: The address of a Dask scheduler to use, in place of starting any.
        certs: The folder that holds that scheduler's certificates.
        session: Workers that the caller has started, in place of the four options above.
    """

    def work(session: Session) -> object:
        with session.open(open_run, sweep, out) as run:
            log(f"Storing in {run.path}")
            statuses = [run.status(point) for point in run.plan.points]
            try:
                with if_stopped(partial(_what_is_stored, run)):
                    _decode(run, session)
            finally:
                run.abandon()
                endings = publish_sweep(session.cards(run.path), run)
            run.raise_failures()
        if all(status.finished and not status.started for status in statuses):
            endings = f"Nothing was added, since {endings} To go on, run it with a higher limit."
        log_ending(endings)
        return Completed(message=endings, data=out)

    return in_session(work, session, backend, workers, scheduler, certs)


def _what_is_stored(run: Run) -> str:
    shots = sum(run.status(point).shots for point in run.plan.points)
    return f"The store has {shots:,} shots of this sweep, and a new run resumes from them."


def _decode(run: Run, session: Session) -> None:
    """Decode on this thread, and start each point's task run when its first batch goes out.

    A task run costs more than a small point does, so the points of a large sweep share them.
    """
    points, ended, task_runs = run.plan.points, threading.Event(), []
    size = math.ceil(len(points) / _MOST_TASK_RUNS)
    waiting = deque(points[start : start + size] for start in range(0, len(points), size))

    def start_task_runs() -> None:
        while waiting and ((first := run.status(waiting[0][0])).started or first.finished):
            group = waiting.popleft()
            name = group[0].name + (f", and {len(group) - 1} more" if len(group) > 1 else "")
            task_runs.append(
                session.task("point", name, partial(_watch, run, group, ended)).submit()
            )

    try:
        run.begin()
        with reporting_progress(session.cards(run.path), [run], partial(sweep_progress, run)):
            for point in points:
                while not run.status(point).finished:
                    start_task_runs()
                    run.step()
            start_task_runs()
    finally:
        ended.set()
        for task_run in task_runs:
            task_run.wait()


def _watch(run: Run, points: Sequence[Point], ended: threading.Event) -> None:
    """The body of a task run, which lasts until its points are finished or the sweep has ended."""
    for point in points:
        while not run.status(point).finished:
            if ended.wait(_WATCH_SECONDS) and not run.status(point).finished:
                raise Stopped
    statuses = [run.status(point) for point in points]
    log(f"{sum(s.errors for s in statuses)} errors in {sum(s.shots for s in statuses)} shots")
    if failed := [status for status in statuses if status.failure]:
        raise ShotmillError(f"{failed[0].point.name}: {failed[0].failure}")
