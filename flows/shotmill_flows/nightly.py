"""The nightly job as a Prefect flow, with a task run for each of its parts."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.runtime import flow_run

from shotmill.bench.studies import StudyName, built_in_study
from shotmill.cluster.pool import Stopped
from shotmill.errors import ShotmillError, located
from shotmill.nightly.budget import share_time
from shotmill.nightly.records import GainMeter, Night, Part
from shotmill.nightly.regressions import RegressionError, add_night, check_history, run_check
from shotmill.nightly.spec import Nightly
from shotmill.store.paths import store_path
from shotmill.sweep.run import Run, open_run
from shotmill.sweep.spec import OpenSweep
from shotmill_flows.logs import log
from shotmill_flows.repeating import repeating
from shotmill_flows.reporting import Progress, publish_sweep, reporting_progress
from shotmill_flows.session import Session, if_stopped, in_session
from shotmill_flows.study import publish_study
from shotmill_flows.terminal import printable_lines

_SAVE_SECONDS = 10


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
    night = _NightRun(spec := Nightly.from_file(spec_file), folder, session)
    with night.under_way():
        for file in spec.checks or ():
            check = partial(run_check, file, folder / "checks", session.pool)
            night.part(f"check {file.name}", check, "The check was not judged.")
        for name in spec.studies or ():
            kept = "None of it was stored, since a history takes only whole studies."
            night.part(f"study {name}", partial(night.measure, name), kept, f"{name}.zarr")
        for file in spec.sweeps or ():
            night.part(f"open {file.name}", partial(night.open_sweep, file), "Nothing was added.")
        if night.runs:
            night.part("sweeps", night.decode, "The shots that they had counted are stored.")
    if failed := [part for part in night.record.parts if part.outcome != "done"]:
        raise ShotmillError("\n".join(f"{part.name}: {part.message}" for part in failed))


class _NightRun:
    """One night's clock, its open sweeps, and its record."""

    def __init__(self, spec: Nightly, folder: Path, session: Session) -> None:
        self._spec, self._folder, self._session = spec, folder, session
        self._budget, self._pool = 3600 * spec.hours, session.pool
        self._deadline = time.monotonic() + self._budget
        self._stack, self._saving = ExitStack(), threading.Lock()
        self._meters: list[GainMeter] = []
        self.runs: list[Run] = []
        self.record = Night()

    @contextmanager
    def under_way(self) -> Iterator[None]:
        cards = self._session.cards(self._folder)
        with self._stack as stack:
            self._save()
            stack.callback(self._save, ended=True)
            (alarm := threading.Timer(self._budget, self._pool.stopping.set)).start()
            stack.callback(alarm.cancel)
            stack.enter_context(reporting_progress(cards, self.runs, self._progress))
            stack.enter_context(repeating(self._save, _SAVE_SECONDS))
            yield
            self._deadline = min(self._deadline, time.monotonic())  # It is all done.

    def part(self, name: str, work: Callable[[], str], kept: str, store: str | None = None) -> None:
        """Do the work as a task run, and record its end. `kept` is what a stop leaves of it."""

        def watched() -> str:
            with if_stopped(lambda: kept):
                return work()

        part = partial(Part, name=name, store=store)
        try:
            log(message := self._session.call("part", name, watched))
            self.record.parts.append(part(outcome="done", message=message))
        except Stopped:
            out_of_time = time.monotonic() >= self._deadline
            cause = "the night's time ran out" if out_of_time else "the run was stopped"
            self.record.parts.append(part(outcome="stopped", message=f"{cause}. {kept}"))
            if not out_of_time:
                raise Stopped(f"Stopped during {name}. {kept}") from None
        except Exception as error:
            changes = error.changes if isinstance(error, RegressionError) else []
            failed = part(outcome="failed", message=printable_lines(error), regressions=changes)
            self.record.parts.append(failed)
        self._save()

    def measure(self, name: StudyName) -> str:
        history = self._folder / f"{name}.zarr"
        tonight = add_night(built_in_study(name), history, self._pool)
        publish_study(self._session.cards(history), tonight)
        return check_history(history, self._spec.tolerance)

    def open_sweep(self, file: Path) -> str:
        sweep, out = OpenSweep.from_file(file), self._folder / f"{file.stem}.zarr"
        with located(file):
            self.runs.append(run := self._stack.enter_context(open_run(sweep, out, self._pool)))
        self._meters.append(GainMeter(run))
        return f"Adding to {out}"

    def decode(self) -> str:
        if time.monotonic() > self._deadline:
            raise ShotmillError("no time was left for them. Raise hours.")
        with suppress(Stopped):
            share_time(self.runs, self._deadline)
        for run in self.runs:
            run.abandon()
        for run in self.runs:
            publish_sweep(self._session.cards(run.path), run)
        if self._pool.stopping.is_set() and time.monotonic() < self._deadline:
            raise Stopped
        for run in self.runs:
            run.raise_failures()
        return " ".join(
            f"{gain.name} gained {gain.errors:,} errors in {gain.shots:,} shots."
            for gain in map(GainMeter.gain, self._meters)
        )

    def _progress(self) -> Progress:
        left = max(0, self._deadline - time.monotonic())
        detail = f"At most {timedelta(seconds=round(left))} is left" if left else "It has ended"
        return Progress(1 - left / self._budget, detail)

    def _save(self, *, ended: bool = False) -> None:
        with self._saving:
            self.record.sweeps = [meter.gain() for meter in self._meters]
            self.record.ended = datetime.now(UTC) if ended else self.record.ended
            self.record.save(self._folder)
