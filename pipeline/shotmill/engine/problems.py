"""The single problems that a sweep's `[[problems]]` stand for."""

from collections import Counter
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from shotmill.engine.sources import BuiltIn
from shotmill.engine.spec import Sweep
from shotmill.errors import ShotmillError, located
from shotmill.problems.codes import BICYCLE_CODES, Basis, Code, Noise, code_distance, memory_circuit
from shotmill.problems.model import Model
from shotmill.strict import Strict


class BuiltInProblem(Strict):
    code: Code
    p: float
    noise: Noise
    distance: int
    rounds: int
    basis: Basis

    @property
    def name(self) -> str:
        distance = "" if self.code in BICYCLE_CODES else f" d={self.distance}"
        return f"{self.code}{distance} r={self.rounds} {self.basis} p={self.p}"

    def labels(self) -> dict[str, Any]:
        return {"problem": self.name, **self.model_dump()}

    def build(self) -> Model:
        return Model.from_circuit(
            memory_circuit(
                self.code, self.p, basis=self.basis, distance=self.distance, rounds=self.rounds
            )
        )


class FileProblem(Strict):
    path: Path
    name: str

    def labels(self) -> dict[str, Any]:
        return {"problem": self.name}

    def build(self) -> Model:
        readers = {".stim": Model.from_circuit, ".dem": Model.from_dem}
        if (read := readers.get(self.path.suffix.lower())) is None:
            raise ShotmillError(f"{self.path}: only .stim and .dem files can be read")
        return read(self.path)


Problem = BuiltInProblem | FileProblem


def problem_from_json(text: str) -> Problem:
    problem: Problem = TypeAdapter(Problem).validate_json(text)
    return problem


def list_problems(sweep: Sweep) -> dict[Problem, str]:
    """Each problem once, with the field of the sweep that first names it."""
    found: dict[BuiltInProblem | Path, str] = {}
    for index, entry in enumerate(sweep.problems):
        with located(field := f"problems[{index}]"):
            for each in _grid(entry) if isinstance(entry, BuiltIn) else entry.paths(Path()):
                found.setdefault(each, field)

    stems = Counter(each.stem for each in found if isinstance(each, Path))

    def named(path: Path) -> FileProblem:
        return FileProblem(path=path, name=path.stem if stems[path.stem] == 1 else str(path))

    return {named(each) if isinstance(each, Path) else each: f for each, f in found.items()}


def _grid(entry: BuiltIn) -> Iterator[BuiltInProblem]:
    axes = entry.distance or [None], entry.rounds or [None], entry.basis, entry.noise, entry.p
    for code, wanted, rounds, basis, noise, p in product(entry.code, *axes):
        distance = code_distance(code, wanted)
        yield BuiltInProblem(
            code=code, p=p, noise=noise, distance=distance, rounds=rounds or distance, basis=basis
        )
