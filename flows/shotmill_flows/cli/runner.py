"""Running a command's job, with or without Prefect.

The workers and Prefect's server start side by side, and the work begins as soon as it can.
"""

import os
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from contextvars import copy_context
from inspect import signature
from pkgutil import resolve_name
from typing import Any

import httpx
import typer

from shotmill.cluster.pool import Stopped, WorkerPool
from shotmill.errors import ShotmillError
from shotmill_flows.cli.jobs import Job
from shotmill_flows.cli.signals import INTERRUPTED, stopping_with
from shotmill_flows.prefect_home import redirect_unwritable_home
from shotmill_flows.service.server import Server, await_task_runs, configured_server
from shotmill_flows.terminal import PlainConsole

_POLL_SECONDS = 0.02


def run_job(job: Job, *options: Any, prefect: bool) -> Any:
    """Run a job on `WorkerPool(*options)`, and return its result.

    Ctrl-C, SIGTERM, or Cancel in Prefect's UI ends it between two commits, and exits.
    """
    # The command shows what Prefect's log would, and reports an error once.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    if prefect:
        redirect_unwritable_home()
    console = PlainConsole(stderr=True)
    server: Server | None = None

    def start() -> None:
        nonlocal server
        console.print("Starting...", style="dim")
        needs_server = prefect and not configured_server()
        signals.enter_context(stopping_with(pool.stopping.set))
        if needs_server:
            server = stack.enter_context(Server(f"shotmill:{secrets.token_urlsafe()}"))

    def is_ready() -> bool:
        if pool.stopping.is_set():
            raise Stopped
        return server is None or server.has_started()

    try:
        with ExitStack() as signals, WorkerPool(*options) as pool, ExitStack() as stack:
            pool.notify = console.out
            work = stack.enter_context(job.open(pool, start))
            with job.show(work, console):
                job.begin(work, lambda: True)
                flow = prefect and resolve_name(job.flow)  # a slow import, while workers warm up
                job.begin(work, is_ready)
                while not is_ready():
                    pool.stopping.wait(_POLL_SECONDS)
                if not flow:
                    return job.finish(work)
                from shotmill_flows.prefect_internals import run_flow
                from shotmill_flows.session import Session

                stack.enter_context(server.in_use() if server else nullcontext())
                session = Session(pool, arguments := job.arguments(work), work)
                parameters = signature(flow.fn).bind(*arguments, *options, session).arguments
                # On the main thread, Prefect would take SIGTERM for itself, as a crash.
                thread = stack.enter_context(ThreadPoolExecutor(1))
                state = thread.submit(copy_context().run, run_flow, flow, parameters).result()
                if server and (identity := state.state_details.flow_run_id):
                    await_task_runs(identity, session.task_runs)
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
