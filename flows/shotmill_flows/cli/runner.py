"""The commands that run flows: start Prefect's server and the workers side by side; stop both."""

import os
import secrets
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from rich.console import Console

from shotmill.bench.studies import StudyName, built_in_study
from shotmill.cluster.pool import Stopped, WorkerPool
from shotmill.errors import ShotmillError, located
from shotmill.sweep.run import open_run
from shotmill.sweep.spec import OpenSweep
from shotmill_flows.cli.signals import stopping_with
from shotmill_flows.progress import showing_progress
from shotmill_flows.service.server import PrefectServer, await_task_runs, configured_server

_POLL_SECONDS = 0.02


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
    name: StudyName,
    out: str,
    figure: Path | None,
    log: Console,
    where: dict[str, Any],
    *,
    prefect: bool,
) -> tuple[list[str], Path]:
    """Returns the study's findings, and where its figure is."""
    from shotmill.analysis.plots.figures import check_figure_path
    from shotmill.bench.figures import plot_study, save_figure
    from shotmill.bench.run import open_study
    from shotmill.store.studies import load_study
    from shotmill_flows.cli.figures import write_beside

    if figure:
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
    if figure:
        save_figure(study.draw, dataset, figure)
    return list(dataset.findings), figure or write_beside(run.path, plot_study(dataset))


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
        self._signals = self.enter_context(ExitStack())  # first in, so that it covers the tidying
        self.pool = self.enter_context(WorkerPool(**where))
        self.pool.notify = log.out
        # The command shows what Prefect's log would, and reports an error once.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")

    def start(self) -> None:
        """From here on, Ctrl-C or SIGTERM ends the run between two commits."""
        self._log.print("Starting...", style="dim")
        needs_server = self._prefect and not configured_server()
        self._signals.enter_context(stopping_with(self.pool.stopping.set))
        if needs_server:
            self._server = self.enter_context(PrefectServer(f"shotmill:{secrets.token_urlsafe()}"))

    @contextmanager
    def running(self, meanwhile: Callable[[Callable[[], bool]], object]) -> Iterator[None]:
        """`meanwhile` is called first, with a test of whether Prefect's server has started."""
        try:
            meanwhile(has_started := self._server.has_started if self._server else lambda: True)
            while not (self.pool.stopping.is_set() or has_started()):
                time.sleep(_POLL_SECONDS)
            if self.pool.stopping.is_set():
                raise Stopped
            if self._server:
                self.enter_context(self._server.in_use())
            yield
        except Stopped:
            raise KeyboardInterrupt from None

    def call(self, flow: Any, opened: ContextVar[Any], run: Any, tasks: int, *given: Any) -> Any:
        """Run a flow of that many tasks on a run that is already open."""
        from prefect import get_client
        from prefect.exceptions import Abort, ObjectNotFound
        from prefect.states import Cancelled

        token = opened.set(run)
        try:
            # On the main thread, Prefect would take SIGTERM for itself and call the run crashed.
            with ThreadPoolExecutor(1) as thread:
                call = partial(flow, *given, **self._where, return_state=True)
                state = thread.submit(copy_context().run, call).result()
        except httpx.HTTPError as error:
            raise ShotmillError(
                f"Prefect's server was lost ({error!r}). What was finished is stored, and the "
                "same command resumes."
            ) from None
        except (Abort, ObjectNotFound):  # Someone ended or deleted the run in the UI.
            raise Stopped from None
        finally:
            opened.reset(token)
        if state.is_cancelling():  # Cancel came as the work ended.
            with get_client(sync_client=True) as client:
                client.set_flow_run_state(state.state_details.flow_run_id, Cancelled())
        if state.is_cancelled() or state.is_cancelling():
            raise Stopped
        if state.is_completed() and self._server:
            await_task_runs(state.state_details.flow_run_id, tasks)
        return state.result()
