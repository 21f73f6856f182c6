"""The sweep as a Prefect flow, with a task run for each point.

Batches are not Prefect tasks, which cost forty times what a Dask future does.
"""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from functools import partial
from statistics import fmean
from typing import Any

from prefect import flow
from prefect.runtime import flow_run

from shotmill.cluster.pool import WorkerPool
from shotmill.decoding.devices import BackendChoice
from shotmill.errors import ShotmillError
from shotmill.sweep.plan import Point
from shotmill.sweep.run import Run, open_run
from shotmill.sweep.spec import Sweep
from shotmill_flows.reporting import publish_sweep, reporting_progress, share_done
from shotmill_flows.steps import as_state, as_task, log, stopping_on_cancel
from shotmill_flows.terminal import printable

_MOST_TASK_RUNS = 100
_NAME_LENGTH = 60

# A run that the caller opened while Prefect was starting. A flow's parameters must be plain data.
opened_run: ContextVar[Run | None] = ContextVar("opened_run", default=None)


def name_run() -> str:
    sweep, out = flow_run.parameters["sweep"], flow_run.parameters["out"]
    return f"{describe(sweep)}, into {str(out).rpartition('/')[2]}"


def describe(sweep: Sweep) -> str:
    """Such as "bb72, bb144 with relay"."""
    problems = [
        str(name).rpartition("/")[2]
        for entry in sweep.problems
        for name in entry.named_paths() or getattr(entry, "code", [type(entry).__name__.lower()])
    ]
    decoders = [decoder.name or decoder.kind for decoder in sweep.decoders]
    first, second = (", ".join(dict.fromkeys(each))[:_NAME_LENGTH] for each in (problems, decoders))
    return printable(f"{first} with {second}")


@flow(name="sweep", flow_run_name=name_run, persist_result=False)
def sweep_flow(
    sweep: Sweep,
    out: str,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    certs: str | None = None,
) -> Any:
    """Run or resume a sweep.

    Args:
        sweep: The problems, the decoders, and when to stop.
        out: The Zarr store. It is made if need be, and only missing shots are added.
        backend: Where to decode. Auto is GPUs, if there are any.
        workers: How many processes to start. The default is one for each GPU or core.
        scheduler: The address of a Dask scheduler to use, in place of starting any.
        certs: The folder that holds that scheduler's certificates.
    """

    def work() -> str:
        with ExitStack() as stack:
            if not (run := opened_run.get()):
                pool = stack.enter_context(WorkerPool(backend, workers, scheduler, certs))
                run = stack.enter_context(open_run(sweep, out, pool))
            stack.enter_context(stopping_on_cancel(run.pool))
            finish_sweep(run)
        return out

    return as_state(work)


def task_groups(points: Sequence[Point]) -> list[Sequence[Point]]:
    """A task run costs more than a small point does, so the points of a large sweep share them."""
    size = math.ceil(len(points) / _MOST_TASK_RUNS)
    return [points[start : start + size] for start in range(0, len(points), size)]


def finish_sweep(run: Run) -> None:
    """Inside a flow. The table and the plot are published however it ends."""

    def finish(points: Sequence[Point]) -> None:
        statuses = [run.finish(point) for point in points]
        errors, shots = sum(s.errors for s in statuses), sum(s.shots for s in statuses)
        log(f"{errors} errors in {shots} shots")
        if failed := [status for status in statuses if status.failure]:
            raise _PointFailed(f"{failed[0].point.name}: {failed[0].failure}")

    def progress() -> float:
        return fmean(share_done(run.status(point)) for point in run.plan.points)

    try:
        run.begin()
        with reporting_progress([run], progress):
            for group in task_groups(run.plan.points):
                name = group[0].name + f", and {len(group) - 1} more" * (len(group) > 1)
                with suppress(_PointFailed):
                    as_task("point", name, partial(finish, group))
    finally:
        run.abandon()
        publish_sweep(run)
    run.raise_failures()


class _PointFailed(ShotmillError):
    """Fails a task run, and not yet the flow."""
