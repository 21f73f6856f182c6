"""The commands that run flows: start Prefect's server and the workers side by side; stop both."""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from rich.console import Console

from shotmill.bench.studies import StudyName, built_in_study
from shotmill.engine.run import Run, open_run
from shotmill.errors import ShotmillError
from shotmill_flows.embedded import EmbeddedServer, await_task_runs
from shotmill_flows.progress import showing_progress


def run_sweep(spec: str, out: str, log: Console, where: dict[str, Any], *, prefect: bool) -> None:
    """`where` has the backend, workers and scheduler. Raises KeyboardInterrupt if cut short."""
    with _Launch(log, prefect) as launch:
        run = launch.enter_context(open_run(spec, out, **where, on_planned=launch.start))
        with showing_progress(run, log):
            launch.wait()
            with _stopping_on_signal(run):
                if prefect:
                    from shotmill_flows.sweep import opened_run, sweep_flow

                    launch.call(
                        sweep_flow,
                        opened_run,
                        run,
                        len(run.plan.points),
                        run.plan.sweep,
                        out,
                        **where,
                    )
                else:
                    for point in run.plan.points:
                        run.finish(point)
        if not all(run.status(point).finished for point in run.plan.points):
            raise KeyboardInterrupt


def run_study(
    name: StudyName, out: str, figure: Path, log: Console, where: dict[str, Any], *, prefect: bool
) -> list[str]:
    """Returns the study's findings."""
    from shotmill.bench.figures import check_figure_path, save_figure
    from shotmill.bench.run import open_study

    check_figure_path(figure)
    study = built_in_study(name)
    with _Launch(log, prefect) as launch:
        run = launch.enter_context(open_study(study, out, **where, on_planned=launch.start))
        launch.wait()
        with log.status("Measuring...", refresh_per_second=1):
            if prefect:
                from shotmill_flows.study import opened_study, study_flow

                launch.call(study_flow, opened_study, run, len(run.curves), name, out, **where)
            dataset = run.conclude()
    save_figure(study.draw, dataset, figure)
    return list(dataset.findings)


class _Launch(ExitStack):
    """Holds all that a command starts, among them a Prefect server if the user has none."""

    def __init__(self, log: Console, prefect: bool) -> None:
        super().__init__()
        self._log, self._prefect = log, prefect
        self._server: EmbeddedServer | None = None
        # The command shows what Prefect's log would, and reports an error once.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")

    def start(self) -> None:
        self._log.print("Starting...", style="dim")
        if self._prefect and not _has_own_server():
            self._server = self.enter_context(EmbeddedServer())

    def wait(self) -> None:
        if self._server:
            self.enter_context(self._server.in_use())

    def call(
        self,
        flow: Any,
        opened: ContextVar[Any],
        run: Any,
        tasks: int,
        *arguments: Any,
        **options: Any,
    ) -> None:
        """Run a flow of that many tasks on a run that is already open."""
        token = opened.set(run)
        try:
            state = flow(*arguments, **options, return_state=True)
        finally:
            opened.reset(token)
        if state.is_completed() and self._server:
            await_task_runs(state.state_details.flow_run_id, tasks)
        if not state.is_cancelled():
            state.result()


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
