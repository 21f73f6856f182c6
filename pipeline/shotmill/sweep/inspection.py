"""What can be told of a sweep's problems without drawing a shot: their sizes and distances."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from shotmill.decoding.default import default_decoder
from shotmill.decoding.devices import BackendChoice
from shotmill.decoding.settings import Cascade, FlatCascade, Parts, Window
from shotmill.distance.lone_faults import Indices
from shotmill.distance.search import DistanceBound, check_seconds, find_distance
from shotmill.errors import located
from shotmill.problems.css_code import OTHER_BASIS, Basis, CssCode
from shotmill.problems.model import Model
from shotmill.problems.problem import Problem

_REMEMBERED = 1000  # searches


class LogicalOperator(NamedTuple):
    """The lightest one that was found. The code's distance is at most its number of qubits."""

    pauli: Basis
    bound: DistanceBound

    @property
    def qubits(self) -> Indices:
        return self.bound.faults


@dataclass(frozen=True)
class Inspection:
    """`operator` is None if the problem has no check matrices, or if none was found."""

    problem: Problem
    model: Model
    operator: LogicalOperator | None
    bound: DistanceBound
    stages: str


class Inspector:
    """Problems that differ only in their faults' probabilities share their searches."""

    def __init__(self, seconds: float, backend: BackendChoice) -> None:
        check_seconds(seconds)
        self._seconds, self._backend = seconds, backend
        self._bounds: LRUCache[str, DistanceBound] = LRUCache(_REMEMBERED)

    def inspect(self, problem: Problem, model: Model) -> Inspection:
        """A code takes a quarter of the time, and its circuit the rest."""
        with located(problem.name):
            code = problem.css_code()
            operators = list(self._operators(code)) if code else []
            operator = min(operators, key=lambda each: len(each.qubits), default=None)
            bound = self._bound(model, self._seconds * (0.75 if code else 1))
            return Inspection(problem, model, operator, bound, _stages(default_decoder(model)))

    def _operators(self, code: CssCode) -> Iterator[LogicalOperator]:
        for pauli, other in OTHER_BASIS.items():
            flips = Model.from_matrices(code.checks[other], 0.01, code.logicals(other))
            if (bound := self._bound(flips, self._seconds / 8)).weight:
                yield LogicalOperator(pauli, bound)

    def _bound(self, model: Model, seconds: float) -> DistanceBound:
        if not model.num_observables:
            return DistanceBound(np.empty(0, np.int64))
        key = replace(model, priors=np.sign(model.priors), sampled_circuit=None).fingerprint
        if key not in self._bounds:
            self._bounds[key] = find_distance(model, seconds=seconds, backend=self._backend)
        return self._bounds[key]


def _stages(settings: object) -> str:
    """Such as "lookup, window(lookup, matching)"."""
    match settings:
        case Parts():
            return "; ".join(dict.fromkeys(map(_stages, settings.decoders)))
        case Cascade() | FlatCascade():
            return ", ".join(map(_stages, settings.stages))
        case Window():
            return f"window({_stages(settings.decoder)})"
    return str(settings.kind)  # type: ignore[attr-defined]
