"""The nightly job as a Prefect flow, with a task run for each of its parts."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.runtime import flow_run

from shotmill.bench.studies import StudyName, built_in_study
from shotmill.cluster.pool import Stopped
from shotmill.errors import ShotmillError, located
from shotmill.nightly.budget import share_time
from shotmill.nightly.regressions import add_night, check_history, run_check
from shotmill.nightly.spec import Nightly
from shotmill.store.storage import store_path
from shotmill.sweep.run import Run, open_run
from shotmill.sweep.spec import OpenSweep
from shotmill_flows.reporting import publish_study, publish_sweep, reporting_progress
from shotmill_flows.session import Session, in_session, log


def _name_run() -> str:
    return f"night of {flow_run.scheduled_start_time:%Y-%m-%d %H:%M} UTC"


@flow(name="nightly", flow_run_name=_name_run, persist_result=False)
def nightly_flow(spec: str, out: str, session: Session | None = None) -> Any:
    """Run a nightly spec's checks, then its studies, and then its sweeps until its time is up.

    A part that fails does not stop the others.

    Args:
        spec: The nightly job's TOML file.
        out: The folder of its stores.
        session: The workers. By default, one is started for each GPU or core.
    """
    return in_session(partial(_run_night, spec, store_path(out)), session)


def _run_night(spec_file: str, folder: Path, session: Session) -> None:
    spec = Nightly.from_file(spec_file)
    budget, pool = 3600 * spec.hours, session.pool
    deadline, failures = time.monotonic() + budget, []
    runs: list[Run] = []

    def part(name: str, work: Callable[[], str]) -> None:
        try:
            log(session.call("part", name, work))
        except Stopped:
            if time.monotonic() < deadline:
                raise
            failures.append(f"{name}: the night's time ran out")
        except Exception as error:
            failures.append(f"{name}: {error}")

    def measure(name: StudyName) -> str:
        history = folder / f"{name}.zarr"
        publish_study(add_night(built_in_study(name), history, pool), history.name)
        return check_history(history, spec.tolerance)

    def open_sweep(file: Path) -> str:
        sweep, out = OpenSweep.from_file(file), folder / f"{file.stem}.zarr"
        with located(file):
            runs.append(stack.enter_context(open_run(sweep, out, pool)))
        return f"Adding to {out}"

    def decode() -> str:
        if time.monotonic() > deadline:
            raise ShotmillError("no time was left for them. Raise hours.")
        with suppress(Stopped):
            share_time(runs, deadline)
        for run in runs:
            run.abandon()
        for run in runs:
            publish_sweep(run)
        if pool.stopping.is_set() and time.monotonic() < deadline:
            raise Stopped
        for run in runs:
            run.raise_failures()
        return "The sweeps have had their time."

    with ExitStack() as stack:
        (alarm := threading.Timer(budget, pool.stopping.set)).start()
        stack.callback(alarm.cancel)
        stack.enter_context(
            reporting_progress(runs, lambda: 1 - (deadline - time.monotonic()) / budget)
        )
        for file in spec.checks or ():
            part(f"check {file.name}", partial(run_check, file, folder / "checks", pool))
        for name in spec.studies or ():
            part(f"study {name}", partial(measure, name))
        for file in spec.sweeps or ():
            part(f"open {file.name}", partial(open_sweep, file))
        if runs:
            part("sweeps", decode)
    if failures:
        raise ShotmillError("\n".join(failures))
