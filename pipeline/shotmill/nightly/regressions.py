"""What tonight has changed: the counts of a fixed-seed check, or the speed of a study."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import xarray as xr

from shotmill.bench.compare import REGRESSIONS, compare
from shotmill.bench.run import open_study
from shotmill.bench.study import Study
from shotmill.cluster.pool import WorkerPool
from shotmill.errors import ShotmillError
from shotmill.nightly.spec import Check
from shotmill.store import schema
from shotmill.store.storage import drafting
from shotmill.store.studies import adding_to_history, load_study, runs_in_history
from shotmill.store.sweeps import Contents
from shotmill.sweep.run import open_run

_NIGHTS_COMPARED = 7
_Points = list[tuple[str, dict[str, int]]]  # their names and counts


def run_check(file: Path, folder: Path, pool: WorkerPool) -> str:
    """Decode a check afresh, and raise if its counts differ from those of its first night."""
    check, reference = Check.from_file(file), folder / f"{file.stem}-{pool.backend}.zarr"
    with tempfile.TemporaryDirectory() as scratch:
        with open_run(check, tonight := Path(scratch, "check.zarr"), pool) as run:
            run.finish_all()
            run.raise_failures()
        if not reference.exists():
            with drafting(reference) as draft:
                shutil.copytree(tonight, draft)
            return f"The counts of {file.name} are kept in {reference}, for later nights."
        before, now = _counts(reference), _counts(tonight)
    if change := next(_changes(before, now), None):
        raise ShotmillError(
            f"the counts of {file.name} have changed: {change}. If that is intended, delete "
            f"{reference}."
        )
    return f"The counts of {file.name} are unchanged."


def _changes(before: _Points, now: _Points) -> Iterator[str]:
    if len(before) != len(now):
        yield f"it has {len(now)} points, and had {len(before)}"
    for (name, old), (_, new) in zip(before, now, strict=True):
        for counter, count in old.items():
            if new.get(counter, 0) != count:
                yield f"({name}) has {counter} = {new.get(counter, 0):,}, and had {count:,}"


def _counts(path: Path) -> _Points:
    """By the points' order and not their ids, which a changed model or algorithm would alter."""
    contents = Contents(path)
    names = zip(*(contents.labels[name] for name in ("problem", "decoder", "id")), strict=True)
    return [
        (f"{problem}, {decoder}", {**contents.counts_of(identity), schema.MICROSECONDS.name: 0})
        for problem, decoder, identity in names
    ]


def add_night(study: Study, history: Path, pool: WorkerPool) -> xr.Dataset:
    """Run a study afresh, into its history."""
    with adding_to_history(history, study.name) as draft, open_study(study, draft, pool) as run:
        return run.conclude()


def check_history(history: Path, tolerance: float) -> str:
    """Raise if a case of the latest night is slower than on most of those before it, on the same
    kind of device. One odd night among those decides nothing."""
    *earlier, tonight = map(load_study, runs_in_history(history)[-1 - _NIGHTS_COMPARED :])
    nights = [night for night in earlier if night.device["name"] == tonight.device["name"]]
    changes = [c for night in nights for c in compare(night, tonight, tolerance=tolerance)]
    worse = {change.case: change for change in changes if change.verdict in REGRESSIONS}
    votes = Counter(change.case for change in changes if change.verdict in REGRESSIONS)
    if regressed := [worse[case] for case, count in votes.items() if 2 * count > len(nights)]:
        case, verdict, ratio = regressed[0]
        how = "now fails" if verdict == "failed" else f"takes {ratio:.2f} times as long"
        raise ShotmillError(
            f"{history.stem} has regressed in {len(regressed)} of {tonight.sizes['case']} cases. "
            f"The first is ({case}), which {how}."
        )
    judged = {change.case for change in changes if change.verdict != "unclear"}
    return (
        f"{history.stem} shows no regression in the {len(judged)} of its {tonight.sizes['case']} "
        f"cases that {len(nights)} earlier nights can judge."
    )
