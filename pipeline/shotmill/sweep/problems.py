"""Expanding a sweep's `[[problems]]` entries into single problems."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from shotmill.bit_matrices import check_limit
from shotmill.errors import located
from shotmill.problems import problem as single
from shotmill.problems.codes import code_distance
from shotmill.problems.noise_models import added_noise_name, has_rounds
from shotmill.problems.problem import Problem
from shotmill.problems.sources import Bicycle, BuiltIn, Css, Files, Matrices, Source
from shotmill.sweep.spec import MAX_POINTS, Sweep

_MOST_NOTES = 5


def list_problems(sweep: Sweep) -> dict[Problem, str]:
    """Each problem once, with the field of the sweep that first names it."""
    entries = sweep.within(Path()).problems
    size = sum(entry.size for entry in entries)
    check_limit(size, MAX_POINTS, "problems once its patterns are expanded")
    paths = {Path(path) for entry in entries for path in entry.named_paths()}
    uses = Counter(path.stem for path in paths)
    stems = {path: path.stem if uses[path.stem] == 1 else str(path) for path in paths}

    found: dict[Problem, str] = {}
    for index, entry in enumerate(entries):
        with located(field := f"problems[{index}]"):
            for problem in _problems(entry, stems):
                problem.check_labels()
                found.setdefault(problem, field)
    return found


def first_few(notes: list[str], rest: str) -> list[str]:
    """The first notes of one kind. `rest` ends a sentence that counts the others."""
    more = len(notes) - _MOST_NOTES
    return notes if more < 2 else [*notes[:_MOST_NOTES], f"{more:,} more {rest}."]


def _problems(entry: Source, stems: dict[Path, str]) -> Iterator[Problem]:
    """`stems` has each file's name in results: its stem, or its path if that stem is shared."""
    shared = entry.model_dump(exclude={"labels", *entry.axes})
    shared["given_labels"] = tuple(entry.labels.items())
    for values in product(*entry.grid.values()):
        fields = shared | dict(zip(entry.grid, values, strict=True))
        match entry:
            case BuiltIn():
                distance = code_distance(fields["code"], fields.get("distance"))
                fields = {"rounds": distance, "distance": distance} | fields
                yield single.BuiltInProblem(**fields)
            case Bicycle():
                yield single.BicycleProblem(**fields)
            case Css():
                if not has_rounds(fields["noise"]):
                    fields["rounds"] = 1
                yield single.CssProblem(**fields, stem=stems[Path(entry.hx)])
            case Matrices():
                yield single.MatrixProblem(**fields, stem=stems[Path(entry.checks)])
            case Files():
                if entry.p:
                    fields["noise"] = added_noise_name(fields.get("noise", "uniform"))
                path = Path(fields.pop("files"))
                yield single.FileProblem(**fields, path=path, stem=stems[path])
