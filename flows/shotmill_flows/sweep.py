"""The sweep as a Prefect flow, with a task run for each point.

Batches are not Prefect tasks, which cost forty times what a Dask future does.
"""

from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled

from shotmill.decoding.devices import BackendChoice
from shotmill.engine.run import Run, open_run
from shotmill.engine.spec import Sweep

# A run that the caller opened while Prefect was starting. A flow's parameters must be plain data.
opened_run: ContextVar[Run | None] = ContextVar("opened_run", default=None)


@flow(name="sweep", persist_result=False)
def sweep_flow(
    sweep: Sweep,
    out: str,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
) -> Any:
    """Run or resume a sweep.

    Args:
        sweep: The problems, the decoders, and when to stop.
        out: The Zarr store. It is made if need be, and only missing shots are added.
        backend: Where to decode. Auto is GPUs, if there are any.
        workers: How many processes to start. The default is one for each GPU or core.
        scheduler: The address of a Dask scheduler to use, in place of starting any.
    """
    opened = opened_run.get()
    with (
        nullcontext(opened)
        if opened
        else open_run(sweep, out, backend=backend, workers=workers, scheduler=scheduler)
    ) as run:

        @task(name="point", task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False)
        def finish_point(index: int, name: str) -> Any:
            status = run.finish(run.plan.points[index])
            get_run_logger().info("%d errors in %d shots", status.errors, status.shots)
            return None if status.finished else Cancelled(message="Interrupted")

        for index, point in enumerate(run.plan.points):
            state = finish_point(index, point.name, return_state=True)
            if state.is_cancelled():
                return Cancelled(message="Interrupted. Run it again to resume.")
            state.result()
    return out
