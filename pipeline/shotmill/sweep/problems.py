"""Expanding a sweep's `[[problems]]` entries into single problems."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from pathlib import Path

from shotmill.bit_matrices import check_limit
from shotmill.errors import ShotmillError, located
from shotmill.problems import problem as single
from shotmill.problems.bicycle import BicycleCode, bicycle_name
from shotmill.problems.codes import code_distance
from shotmill.problems.css_code import CssCode
from shotmill.problems.noise_models import added_noise_name, has_rounds
from shotmill.problems.polynomials import CancellingTermsError
from shotmill.problems.problem import Problem
from shotmill.problems.sources import Bicycle, BuiltIn, Css, Files, Matrices, Source
from shotmill.sweep.spec import MAX_POINTS, Sweep

_MOST_NOTES = 5


Skip = Callable[[str], object]


def list_problems(sweep: Sweep, skip: Skip = lambda _: None) -> dict[Problem, str]:
    """Each problem once, with the field of the sweep that first names it.

    `skip` is called with a note for each candidate that is left out because it is no code.
    """
    entries = sweep.within(Path()).problems
    size = sum(entry.size for entry in entries)
    check_limit(size, MAX_POINTS, "problems once its patterns are expanded")
    paths = {Path(path) for entry in entries for path in entry.named_paths()}
    uses = Counter(path.stem for path in paths)
    stems = {path: path.stem if uses[path.stem] == 1 else str(path) for path in paths}

    found: dict[Problem, str] = {}
    skipped: dict[str, None] = {}
    for index, entry in enumerate(entries):
        with located(field := f"problems[{index}]"):
            for problem in _problems(entry, stems, skipped.setdefault):
                problem.check_labels()
                found.setdefault(problem, field)
    if not found:
        others = " No other candidate is a code either." * (len(skipped) > 1)
        raise ShotmillError(f"there is nothing to run. {next(iter(skipped))}{others}")
    for note in skipped:
        skip(note)
    return found


def first_few(notes: list[str], rest: str) -> list[str]:
    """The first notes of one kind. `rest` ends a sentence that counts the others."""
    more = len(notes) - _MOST_NOTES
    return notes if more < 2 else [*notes[:_MOST_NOTES], f"{more:,} more {rest}."]


def _problems(entry: Source, stems: dict[Path, str], skip: Skip) -> Iterator[Problem]:
    """`stems` has each file's name in results: its stem, or its path if that stem is shared."""
    shared = entry.model_dump(exclude={"labels", *entry.axes})
    shared["given_labels"] = tuple(entry.labels.items())
    grid, bicycle_is_code, qubits_of = entry.grid, cache(_bicycle_is_code), cache(_qubits_of)
    partners = Counter(hx for hx, _ in set(grid.get("pair", ())))
    for values in product(*grid.values()):
        fields = shared | dict(zip(grid, values, strict=True))
        match entry:
            case BuiltIn():
                distance = code_distance(fields["code"], fields.get("distance"))
                fields = {"rounds": distance, "distance": distance} | fields
                yield single.BuiltInProblem(**fields)
            case Bicycle():
                is_search = len(entry.ell) * len(entry.m) > 1
                if bicycle_is_code(*(fields[key] for key in entry.own_keys), is_search, skip):
                    yield single.BicycleProblem(**fields)
            case Css():
                hx, hz = fields.pop("pair")
                stem = "+".join(stems[Path(path)] for path in (hx, hz)[: 1 + (partners[hx] > 1)])
                if not has_rounds(fields["noise"]):
                    fields["rounds"] = 1
                if n := qubits_of(hx, hz, stem, skip):
                    yield single.CssProblem(**fields, hx=hx, hz=hz, stem=stem, n=n)
            case Matrices():
                yield single.MatrixProblem(**fields, stem=stems[Path(entry.checks)])
            case Files():
                if entry.p:
                    fields["noise"] = added_noise_name(fields.get("noise", "uniform"))
                path = Path(fields.pop("files"))
                yield single.FileProblem(**fields, path=path, stem=stems[path])


def _bicycle_is_code(ell: int, m: int, a: str, b: str, is_search: bool, skip: Skip) -> bool:
    """Terms that cancel are a mistake, unless the polynomial is tried with several ℓ or m."""
    name = bicycle_name(ell, m, a, b)
    try:
        return _has_logicals(BicycleCode.parse(ell, m, a, b).css_code(), name, skip)
    except CancellingTermsError:
        if not is_search:
            raise
        skip(f"Skipped {name}: two of its terms cancel.")
        return False


def _qubits_of(hx: str, hz: str, name: str, skip: Skip) -> int | None:
    with located(name):
        code = CssCode.of(hx, hz)
    return code.n if _has_logicals(code, name, skip) else None


def _has_logicals(code: CssCode, name: str, skip: Skip) -> bool:
    if not code.k:
        skip(f"Skipped {name}: it has no logical qubit (k = 0).")
    return code.k > 0
