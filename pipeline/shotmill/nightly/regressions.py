"""What tonight has changed: the counts of a fixed-seed check, or the speed of a study."""

import hashlib
import shutil
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import xarray as xr

from shotmill.bench.compare import REGRESSIONS, compare
from shotmill.bench.run import open_study
from shotmill.bench.study import Study
from shotmill.engine.crew import Crew
from shotmill.engine.run import open_run
from shotmill.errors import ShotmillError
from shotmill.nightly.spec import Check
from shotmill.results import schema
from shotmill.results.folders import drafting
from shotmill.results.store import Contents
from shotmill.results.study_store import adding_to_history, load_study, runs_in_history

_NIGHTS_COMPARED = 7


def run_check(file: Path, folder: Path, crew: Crew) -> str:
    """Decode a check afresh, and raise if its counts differ from those of its first night.

    Editing the check, or changing the backend, starts it anew. Upgrading shotmill does not.
    """
    check = Check.from_file(file)
    asked = hashlib.sha256(check.model_dump_json(exclude_unset=True).encode()).hexdigest()
    reference = folder / f"{file.stem}-{crew.backend}-{asked[:8]}.zarr"
    with tempfile.TemporaryDirectory() as scratch:
        with open_run(check, tonight := Path(scratch, "check.zarr"), crew) as run:
            run.finish_all()
            run.raise_failures()
        if not reference.exists():
            with drafting(reference) as draft:
                shutil.copytree(tonight, draft)
            return f"The counts of {file.name} are kept in {reference}, for later nights."
        before, now = _counts(reference), _counts(tonight)
    for (name, old), (_, new) in zip(before, now, strict=False):
        for counter in old:
            if old[counter] != new.get(counter, 0):
                raise ShotmillError(
                    f"the counts of {file.name} have changed: ({name}) has {counter} = "
                    f"{new.get(counter, 0):,}, and had {old[counter]:,}. If that is intended, "
                    f"delete {reference}."
                )
    return f"The counts of {file.name} are unchanged."


def _counts(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """By the points' order and not their ids, which a changed model or algorithm would alter."""
    contents = Contents(path)
    names = zip(*(contents.labels[name] for name in ("problem", "decoder", "id")), strict=True)
    return [
        (f"{problem}, {decoder}", {**contents.counts_of(identity), schema.MICROSECONDS.name: 0})
        for problem, decoder, identity in names
    ]


def add_night(study: Study, history: Path, crew: Crew) -> xr.Dataset:
    """Run a study afresh, into its history."""
    with adding_to_history(history, study.name) as draft, open_study(study, draft, crew) as run:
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
    return f"{history.stem} shows no regression. Earlier nights compared: {len(nights)}."
