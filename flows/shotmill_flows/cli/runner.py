"""The commands that run flows: start Prefect's server and the workers side by side; stop both."""

import os
import secrets
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import httpx
from rich.console import Console

from shotmill.bench.studies import StudyName, built_in_study
from shotmill.cluster.pool import Stopped, WorkerPool
from shotmill.errors import ShotmillError, located
from shotmill.sweep.run import open_run
from shotmill.sweep.spec import OpenSweep
from shotmill_flows.progress import showing_progress
from shotmill_flows.service.server import PrefectServer, await_task_runs, configured_server


def run_sweep(spec: str, out: str, log: Console, where: dict[str, Any], *, prefect: bool) -> None:
    """`where` has the arguments of a `WorkerPool`. Raises KeyboardInterrupt if cut short."""
    with _Launch(log, where, prefect) as launch:
        run = launch.enter_context(open_run(spec, out, launch.pool, on_planned=launch.start))
        with showing_progress(run, log), launch.running(meanwhile=run.begin):
            if prefect:
                from shotmill_flows.sweep import opened_run, sweep_flow, task_groups

                tasks = len(task_groups(run.plan.points))
                launch.call(sweep_flow, opened_run, run, tasks, run.plan.sweep, out)
            else:
                run.finish_all()
                run.raise_failures()


def run_study(
    name: StudyName, out: str, figure: Path, log: Console, where: dict[str, Any], *, prefect: bool
) -> list[str]:
    """Returns the study's findings."""
    from shotmill.analysis.plots.figures import check_figure_path
    from shotmill.bench.figures import save_figure
    from shotmill.bench.run import open_study
    from shotmill.store.studies import load_study

    check_figure_path(figure)
    study = built_in_study(name)
    with _Launch(log, where, prefect) as launch:
        run = launch.enter_context(open_study(study, out, launch.pool, on_planned=launch.start))
        with (
            log.status("Measuring...", refresh_per_second=1),
            launch.running(lambda _: run.begin()),
        ):
            if prefect:
                from shotmill_flows.study import opened_study, study_flow

                launch.call(study_flow, opened_study, run, len(run.curves), name, out)
                dataset = load_study(run.path)  # the flow has stored its findings
            else:
                dataset = run.conclude()
    save_figure(study.draw, dataset, figure)
    return list(dataset.findings)


def run_search(
    spec: str, seconds: float, log: Console, where: dict[str, Any], *, prefect: bool
) -> str:
    """Returns the `[[decoders]]` block."""
    from shotmill.sweep.search import Search

    sweep = OpenSweep.from_file(spec)
    with _Launch(log, where, prefect) as launch:
        with located(spec):
            search = Search(sweep, launch.pool, seconds)
        launch.start()
        with (
            log.status("Searching...", refresh_per_second=1),
            launch.running(lambda _: launch.pool.wait_for_workers()),
        ):
            if not prefect:
                return search.complete().as_toml()
            from shotmill_flows.tune import STEPS, opened_search, tune_flow

            return str(launch.call(tune_flow, opened_search, search, STEPS, sweep, seconds))


class _Launch(ExitStack):
    """Holds all that a command starts, among them a Prefect server if the user has none."""

    def __init__(self, log: Console, where: dict[str, Any], prefect: bool) -> None:
        super().__init__()
        self._log, self._where, self._prefect = log, where, prefect
        self._server: PrefectServer | None = None
        self.pool = self.enter_context(WorkerPool(**where))
        self.pool.notify = log.out
        # The command shows what Prefect's log would, and reports an error once.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")

    def start(self) -> None:
        self._log.print("Starting...", style="dim")
        if self._prefect and not configured_server():
            self._server = self.enter_context(PrefectServer(f"shotmill:{secrets.token_urlsafe()}"))

    @contextmanager
    def running(self, meanwhile: Callable[[Callable[[], bool]], object]) -> Iterator[None]:
        """The first Ctrl-C ends the run between two commits. A second does not wait.

        `meanwhile` is called first, with a test of whether Prefect's server has started.
        """

        def stop(*_: Any) -> None:
            self.pool.stopping.set()
            signal.signal(signal.SIGINT, before)

        before = signal.signal(signal.SIGINT, stop)
        try:
            meanwhile(self._server.has_started if self._server else lambda: True)
            if self._server:
                self.enter_context(self._server.in_use())
            yield
        except Stopped:
            raise KeyboardInterrupt from None
        finally:
            signal.signal(signal.SIGINT, before)

    def call(self, flow: Any, opened: ContextVar[Any], run: Any, tasks: int, *given: Any) -> Any:
        """Run a flow of that many tasks on a run that is already open."""
        token = opened.set(run)
        try:
            state = flow(*given, **self._where, return_state=True)
        except httpx.HTTPError as error:
            raise ShotmillError(
                f"Prefect's server was lost ({error!r}). What was finished is stored, and the "
                "same command resumes."
            ) from None
        finally:
            opened.reset(token)
        if state.is_cancelled():
            raise Stopped
        if state.is_completed() and self._server:
            await_task_runs(state.state_details.flow_run_id, tasks)
        return state.result()
