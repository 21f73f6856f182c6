"""Running a command's job, with or without Prefect.

Prefect's server loads while the job is checked and the workers start, and the work does not wait
for it to answer.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from inspect import signature
from pkgutil import resolve_name
from typing import Any

import httpx
import typer

from shotmill.cluster.pool import Stopped, WorkerPool
from shotmill.errors import ShotmillError
from shotmill_flows.cli.jobs import Job
from shotmill_flows.cli.recorder import Recorder
from shotmill_flows.cli.signals import INTERRUPTED, stopping_with
from shotmill_flows.terminal import PlainConsole

_POLL_SECONDS = 0.02


def run_job(job: Job, *options: Any, recorder: Recorder | None) -> Any:
    """Run a job on `WorkerPool(*options)`, and return its result. With a `recorder`, it is a
    flow run.

    Ctrl-C, SIGTERM, or Cancel in Prefect's UI ends it between two commits, and exits.
    """
    console = PlainConsole(stderr=True)

    def start() -> None:
        signals.enter_context(stopping_with(pool.stopping.set))  # Workers may be starting by now.
        console.print("Starting...", style="dim")
        if recorder:
            recorder.start()

    def is_ready() -> bool:
        if pool.stopping.is_set():
            raise Stopped
        return recorder is None or recorder.has_started()

    try:
        with ExitStack() as signals, WorkerPool(*options) as pool, ExitStack() as stack:
            pool.notify = console.out
            work = stack.enter_context(job.open(pool, start))
            with job.show(work, console):
                # These imports are slow, and the workers start meanwhile.
                import dask.array  # noqa: F401 - which xarray would load for the first result

                if not recorder:
                    job.begin(work, lambda: True)
                    return job.finish(work)
                from shotmill_flows.prefect_internals import run_flow
                from shotmill_flows.session import Session

                flow = resolve_name(job.flow)
                job.begin(work, is_ready)
                while not is_ready():
                    pool.stopping.wait(_POLL_SECONDS)
                stack.enter_context(recorder.in_use())
                session = Session(pool, arguments := job.arguments(work), work)
                parameters = signature(flow.fn).bind(*arguments, *options, session).arguments
                # On the main thread, Prefect would take SIGTERM for itself, as a crash.
                thread = stack.enter_context(ThreadPoolExecutor(1))
                state = thread.submit(copy_context().run, run_flow, flow, parameters).result()
                if identity := state.state_details.flow_run_id:
                    recorder.await_task_runs(identity, session.task_runs)
                if state.is_cancelled():
                    raise Stopped
                return state.result()
    except httpx.HTTPError as error:
        raise ShotmillError(f"Prefect's server was lost ({error!r}). {job.farewell}") from None
    except (Stopped, RuntimeError) as error:
        # SIGTERM to the whole process group also kills any worker that is still starting.
        if isinstance(error, RuntimeError) and not pool.stopping.is_set():
            raise
        console.out(job.farewell)
        raise typer.Exit(INTERRUPTED) from None
