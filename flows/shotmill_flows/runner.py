"""`shotmill run`: starts Prefect's server and the workers side by side, and stops both cleanly."""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from rich.console import Console

from shotmill.decoding.devices import BackendChoice
from shotmill.engine.run import Run, open_run
from shotmill.errors import ShotmillError
from shotmill_flows.embedded import EmbeddedServer
from shotmill_flows.progress import showing_progress


def run_sweep(
    spec: str,
    out: str,
    console: Console,
    *,
    backend: BackendChoice,
    workers: int | None,
    scheduler: str | None,
    prefect: bool,
) -> bool:
    """Returns whether the sweep finished, rather than being interrupted."""
    # The table says what Prefect's log would, and an error is reported once, by the command.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    where: dict[str, Any] = {"backend": backend, "workers": workers, "scheduler": scheduler}
    with ExitStack() as stack:
        servers: list[EmbeddedServer] = []

        def start() -> None:
            console.print("Starting...", style="dim")
            if prefect and not _has_own_server():
                servers.append(stack.enter_context(EmbeddedServer()))

        run = stack.enter_context(open_run(spec, out, **where, on_planned=start))
        with showing_progress(run, console):
            for server in servers:
                stack.enter_context(server.in_use())
            with _stopping_on_signal(run):
                if prefect:
                    _as_flow(run, out, where)
                else:
                    for point in run.plan.points:
                        run.finish(point)
        return all(run.status(point).finished for point in run.plan.points)


def _has_own_server() -> bool:
    """Whether PREFECT_API_URL, or the user's Prefect profile, names a server. It must answer."""
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    if not (url := get_current_settings().api.url):
        return False
    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise ShotmillError(
                f"Prefect's server at {url} does not answer: {error}. Start it, unset "
                "PREFECT_API_URL, or run with --no-prefect."
            )
    return True


def _as_flow(run: Run, out: str, where: dict[str, Any]) -> None:
    from shotmill_flows.sweep import opened_run, sweep_flow

    token = opened_run.set(run)
    try:
        state = sweep_flow(run.plan.sweep, out, **where, return_state=True)
    finally:
        opened_run.reset(token)
    if not state.is_cancelled():
        state.result()


@contextmanager
def _stopping_on_signal(run: Run) -> Iterator[None]:
    """The first Ctrl-C ends the run between two commits. A second does not wait."""

    def stop(*_: Any) -> None:
        run.stopping = True
        signal.signal(signal.SIGINT, before)

    before = signal.signal(signal.SIGINT, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
