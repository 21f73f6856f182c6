"""The single problems that a sweep's `[[problems]]` stand for.

Stores keep these as JSON, so a new field needs a default.
"""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from shotmill.errors import ShotmillError, located
from shotmill.problems.bicycle import BicycleCode, bicycle_name
from shotmill.problems.circuit_text import read_circuit
from shotmill.problems.codes import (
    BICYCLE_CODES,
    Code,
    bicycle_circuit,
    code_qubits,
    memory_circuit,
)
from shotmill.problems.css import css_circuit
from shotmill.problems.css_code import Basis, CssCode
from shotmill.problems.labels import KNOWN, Value, name_labels, standard_names
from shotmill.problems.model import FourthCoordinate, Model
from shotmill.problems.noise import add_noise
from shotmill.problems.noise_models import CssNoise, Noise, NoiseTable, noise_label
from shotmill.strict import Strict


class _Problem(Strict):
    given_labels: tuple[tuple[str, Value], ...] = ()
    postselect: tuple[int, ...] | FourthCoordinate | None = None
    basis_detectors: tuple[int, ...] | None = None

    @property
    def name(self) -> str:
        return self._title() + (" postselected" if self.postselect else "")

    def labels(self) -> dict[str, Any]:
        """The problem's labels. Its settings and given labels override those in a file's name."""
        implied, other_implied = standard_names(self._implied_labels())
        given, other_given = standard_names(dict(self.given_labels))
        others = other_implied | other_given
        return {
            "problem": self.name,
            **implied,
            **given,
            **self._setting_labels(),
            "metadata": json.dumps(others, ensure_ascii=False) if others else "",
        }

    def check_labels(self) -> None:
        settings = self._setting_labels()
        for name, value in standard_names(dict(self.given_labels))[0].items():
            if settings.get(name, value) != value:
                raise ShotmillError(
                    f"labels has {name} = {value!r}, but the problem is built with "
                    f"{settings[name]!r}. Remove that label."
                )

    def build(self) -> Model:
        model = self._model()
        with located(self._title()):
            if self.postselect:
                model = model.postselect(self.postselect)
            return model.with_basis(self.basis_detectors) if self.basis_detectors else model

    def css_code(self) -> CssCode | None:
        """The code's check matrices, if the problem is made from them."""
        return None

    def code_size(self) -> tuple[int, int] | None:
        """n and k, if the problem is a memory of a known code."""
        return code.size if (code := self.css_code()) else None

    def known_distance(self) -> int | None:
        """The distance that a built-in code has by its construction."""
        return None

    def _settings(self) -> dict[str, Any]:
        """The fields that are also labels."""
        return {name: value for name, value in self if name in KNOWN and value is not None}

    def _setting_labels(self) -> dict[str, Any]:
        settings = self._settings()
        return settings | ({"noise": noise_label(settings["noise"])} if "noise" in settings else {})

    def _title(self) -> str:
        raise NotImplementedError

    def _model(self) -> Model:
        raise NotImplementedError

    def _implied_labels(self) -> dict[str, Value]:
        return {}


class BuiltInProblem(_Problem):
    code: Code
    p: float
    noise: Noise | NoiseTable
    distance: int
    rounds: int
    basis: Basis

    def css_code(self) -> CssCode | None:
        return BICYCLE_CODES[self.code].code.css_code() if self.code in BICYCLE_CODES else None

    def code_size(self) -> tuple[int, int]:
        return super().code_size() or (code_qubits(self.code, self.distance), 1)

    def known_distance(self) -> int:
        return self.distance

    def _title(self) -> str:
        distance = "" if self.code in BICYCLE_CODES else f" d={self.distance}"
        return _memory_title(f"{self.code}{distance}", self)

    def _model(self) -> Model:
        return Model.from_circuit(memory_circuit(**self._settings()))


class BicycleProblem(_Problem):
    ell: int
    m: int
    a: str
    b: str
    p: float
    noise: Noise | NoiseTable
    rounds: int
    basis: Basis

    def css_code(self) -> CssCode:
        return BicycleCode.parse(self.ell, self.m, self.a, self.b).css_code()

    def _title(self) -> str:
        return _memory_title(self._code(), self)

    def _model(self) -> Model:
        code = self.ell, self.m, self.a, self.b
        return Model.from_circuit(bicycle_circuit(*code, **self._settings()))

    def _implied_labels(self) -> dict[str, Value]:
        return {"code": self._code()}

    def _code(self) -> str:
        return bicycle_name(self.ell, self.m, self.a, self.b)


class CssProblem(_Problem):
    hx: Path
    hz: Path
    stem: str
    n: int | None = None  # Results keep it, since the files may go.
    p: float
    noise: CssNoise | NoiseTable
    rounds: int
    basis: Basis

    def css_code(self) -> CssCode:
        return CssCode.of(self.hx, self.hz)

    def _title(self) -> str:
        return _memory_title(self.stem, self)

    def _model(self) -> Model:
        return Model.from_circuit(css_circuit(self.hx, self.hz, **self._settings()))

    def _implied_labels(self) -> dict[str, Value]:
        named = name_labels(self.hx.stem)
        return named if "code" in standard_names(named)[0] else {**named, "code": self.stem}


class MatrixProblem(_Problem):
    checks: Path
    observables: Path
    priors: Path | None = None
    stem: str
    p: float | None = None

    def _title(self) -> str:
        return f"{self.stem} {self.priors.stem if self.priors else f'p={self.p}'}"

    def _model(self) -> Model:
        priors: Any = self.priors or self.p
        return Model.from_matrices(self.checks, priors, self.observables)

    def _implied_labels(self) -> dict[str, Value]:
        return name_labels(self.checks.stem) | name_labels(self.priors.stem if self.priors else "")


class FileProblem(_Problem):
    path: Path
    stem: str
    p: float | None = None
    noise: Noise | NoiseTable | None = None
    gauge_detectors: bool = False

    def _title(self) -> str:
        return f"{self.stem} {noise_label(self.noise)} p={self.p}" if self.noise else self.stem

    def _model(self) -> Model:
        suffix = self.path.suffix.lower()
        if suffix == ".dem" and self.p is None:
            return Model.from_dem(self.path)
        with located(self.path):
            if suffix == ".dem":
                raise ShotmillError("noise can be added only to a circuit. Leave noise and p out.")
            if suffix != ".stim":
                raise ShotmillError(
                    "files takes only .stim and .dem. Give matrices as hx and hz, or as checks "
                    "and observables."
                )
            circuit = read_circuit(self.path)
            if self.noise and self.p is not None:
                circuit = add_noise(circuit, self.p, noise=self.noise)
            return Model.from_circuit(circuit, gauge_detectors=self.gauge_detectors)

    def _implied_labels(self) -> dict[str, Value]:
        return name_labels(self.path.stem)


def _memory_title(code: str, memory: BuiltInProblem | BicycleProblem | CssProblem) -> str:
    noise = "" if memory.noise == "uniform" else f" {noise_label(memory.noise)}"
    return f"{code} r={memory.rounds} {memory.basis}{noise} p={memory.p}"


Problem = BuiltInProblem | BicycleProblem | CssProblem | MatrixProblem | FileProblem


def problem_from_json(text: str) -> Problem:
    problem: Problem = TypeAdapter(Problem).validate_python(json.loads(text))
    return problem


def stored_code(text: str | None) -> tuple[bool, int | None]:
    """Whether a stored problem is made from a code, and that code's n if it is known.

    It reads no file and checks nothing, since a store may have 100,000 problems.
    """
    with suppress(ValueError, TypeError, KeyError):  # The points of a CSV have no text.
        fields = json.loads(text or "")
        if "hx" in fields:
            return True, fields.get("n")
        if "ell" in fields:
            return True, 2 * fields["ell"] * fields["m"]
        return True, code_qubits(fields["code"], fields["distance"])
    return False, None
