"""What tonight has changed: the counts of a fixed-seed check, or the speed of a study."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import xarray as xr

from shotmill.bench.compare import REGRESSIONS, compare
from shotmill.bench.run import open_study
from shotmill.bench.study import Study
from shotmill.cluster.pool import WorkerPool
from shotmill.errors import ShotmillError
from shotmill.formats.atomic import atomic_folder
from shotmill.nightly.spec import Check
from shotmill.store import schema
from shotmill.store.studies import adding_to_history, load_study, runs_in_history
from shotmill.store.sweeps import Contents
from shotmill.sweep.run import open_run

_NIGHTS_COMPARED = 7


class RegressionError(ShotmillError):
    """Tonight is worse than before. `changes` has a phrase for each point or case that is."""

    def __init__(self, message: str, changes: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.changes = list(changes)


class _Point(NamedTuple):
    name: str
    model: str
    settings: str
    counts: dict[str, int]


def run_check(file: Path, folder: Path, pool: WorkerPool) -> str:
    """Decode a check afresh, and raise if its counts differ from those of its first night."""
    check, reference = Check.from_file(file), folder / f"{file.stem}-{pool.backend}.zarr"
    with tempfile.TemporaryDirectory() as scratch:
        with open_run(check, tonight := Path(scratch, "check.zarr"), pool) as run:
            run.finish_all()
            run.raise_failures()
        if not reference.exists():
            with atomic_folder(reference) as draft:
                shutil.copytree(tonight, draft, dirs_exist_ok=True)
            return f"The counts of {file.name} are kept in {reference}, for later nights."
        before, now = Contents(reference), Contents(tonight)
    if changes := list(_changes(_points(before), _points(now))):
        raise RegressionError(
            f"the counts of {file.name} have changed: {'; '.join(changes)}.{_upgrades(before, now)}"
            f" If that is intended, delete {reference}, and the next night's counts will take its "
            "place.",
            changes,
        )
    return f"The counts of {file.name} are unchanged."


def _changes(before: list[_Point], now: list[_Point]) -> Iterator[str]:
    """Points are paired by their order, since a changed model or decoder alters their ids."""
    if len(before) != len(now):
        yield f"it has {len(now)} points, and had {len(before)}"
        return
    for old, new in zip(before, now, strict=True):
        cause = ""
        if new.model != old.model:
            cause = ". Its circuit or model has changed"
        elif new.settings != old.settings:
            cause = ". Its decoder's settings have changed, in the file or in shotmill's defaults"
        for counter, count in old.counts.items():
            if (found := new.counts.get(counter, 0)) != count:
                yield f"({old.name}) has {counter} = {found:,}, and had {count:,}{cause}"
                break


def _upgrades(before: Contents, now: Contents) -> str:
    """A sentence for each package that decides the counts, and has another version now."""
    old, new = before.runs[-1]["versions"], now.runs[-1]["versions"]
    return "".join(
        f" They came from {package} {old[package]}, and this is {new[package]}."
        for package in ("shotmill", "stim")
        if old[package] != new[package]
    )


def _points(contents: Contents) -> list[_Point]:
    """Those that are not superseded, without their times, which always differ."""
    names = ("problem", "decoder", "model", "settings", "id", "superseded")
    rows = zip(*(contents.labels[name] for name in names), strict=True)
    untimed = {schema.MICROSECONDS.name: 0}
    return [
        _Point(f"{problem}, {decoder}", model, settings, {**contents.counts_of(key), **untimed})
        for problem, decoder, model, settings, key, superseded in rows
        if superseded != 1
    ]


def add_night(study: Study, history: Path, pool: WorkerPool) -> xr.Dataset:
    """Run a study afresh into its history, on last night's kind of device if a worker has it."""
    with adding_to_history(history, study.name) as draft:
        nights = runs_in_history(history)
        device = _device(load_study(nights[-1])) if nights else None
        with open_study(study, draft, pool, device=device) as run:
            return run.conclude()


def _device(night: xr.Dataset) -> str:
    return str(night.attrs["device"]["name"])


def check_history(history: Path, tolerance: float) -> str:
    """Raise if a case of the latest night is slower than on most of those before it, on the same
    kind of device. One odd night among those decides nothing."""
    *earlier, tonight = map(load_study, runs_in_history(history)[-1 - _NIGHTS_COMPARED :])
    nights = [night for night in earlier if _device(night) == _device(tonight)]
    changes = [c for night in nights for c in compare(night, tonight, tolerance=tolerance)]
    worse = {change.case: change for change in changes if change.verdict in REGRESSIONS}
    votes = Counter(change.case for change in changes if change.verdict in REGRESSIONS)
    if regressed := [worse[case] for case, count in votes.items() if 2 * count > len(nights)]:
        phrases = [
            f"({case}) " + ("now fails" if how == "failed" else f"takes {ratio:.2f} times as long")
            for case, how, ratio in regressed
        ]
        raise RegressionError(
            f"{history.stem} has regressed in {len(regressed)} of {tonight.sizes['case']} cases: "
            f"{'; '.join(phrases)}.",
            phrases,
        )
    judged = {change.case for change in changes if change.verdict != "unclear"}
    return (
        f"{history.stem} shows no regression in the {len(judged)} of its {tonight.sizes['case']} "
        f"cases that {len(nights)} earlier nights can judge."
    )
