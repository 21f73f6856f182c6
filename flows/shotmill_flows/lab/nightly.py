"""The body of the nightly flow. A part that fails does not keep the others from running."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from shotmill.bench.studies import built_in_study
from shotmill.engine.crew import Crew, Stopped
from shotmill.engine.run import Run, open_run
from shotmill.engine.spec import OpenSweep
from shotmill.errors import ShotmillError, located
from shotmill.nightly.budget import share_time
from shotmill.nightly.regressions import run_check, run_study
from shotmill.nightly.spec import Nightly
from shotmill_flows.reporting import as_state, publish_sweep, reporting_progress


def run_night(spec: Nightly, folder: Path, crew: Crew) -> None:
    """Checks, then studies, then sweeps for the rest of the budget."""
    budget = 3600 * spec.hours
    deadline, failures = time.monotonic() + budget, []
    runs: list[Run] = []

    def part(name: str, work: Callable[[], str]) -> None:
        @task(name="part", task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False)
        def part_task(name: str) -> Any:
            return as_state(lambda: get_run_logger().info("%s", work()))

        state = part_task(name, return_state=True)
        if state.is_cancelled() and time.monotonic() < deadline:
            raise Stopped
        if not state.is_completed():
            failures.append(f"{name}: {'out of time' if state.is_cancelled() else state.message}")

    def open_sweep(file: Path) -> str:
        sweep, out = OpenSweep.from_file(file), folder / f"{file.stem}.zarr"
        with located(file):
            runs.append(stack.enter_context(open_run(sweep, out, crew)))
        return f"Adding to {out}"

    def decode() -> str:
        with suppress(Stopped):
            share_time(runs, deadline)
        for run in runs:
            run.abandon()
        for run in runs:
            publish_sweep(run)
        if crew.stopping.is_set() and time.monotonic() < deadline:
            raise Stopped
        for run in runs:
            run.raise_failures()
        return "The sweeps have had their time."

    with ExitStack() as stack:
        (alarm := threading.Timer(budget, crew.stopping.set)).start()
        stack.callback(alarm.cancel)
        stack.enter_context(
            reporting_progress(runs, lambda: 1 - (deadline - time.monotonic()) / budget)
        )
        for file in spec.checks or ():
            part(f"check {file.name}", partial(run_check, file, folder / "checks", crew))
        for name in spec.studies or ():
            study, history = built_in_study(name), folder / f"{name}.zarr"
            part(f"study {name}", partial(run_study, study, history, crew, spec.tolerance))
        for file in spec.sweeps or ():
            part(f"open {file.name}", partial(open_sweep, file))
        if runs:
            part("sweeps", decode)
    if failures:
        raise ShotmillError("\n".join(failures))
