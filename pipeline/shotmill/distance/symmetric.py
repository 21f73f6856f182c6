"""A search among the logical errors that a symmetry of their region leaves as they are.

Such an error is a sum of whole orbits of faults, so it is a far lighter error of a smaller model.
The lightest errors of quasi-cyclic codes are often of this kind, and too rare for a walk to meet.
"""

import math
import time

import numpy as np

from shotmill.bit_matrices import BitMatrix, product
from shotmill.distance.symmetries import Indices, Symmetries, random_orbits
from shotmill.problems.keys import column_keys
from shotmill.problems.light_logicals import light_logicals, trial_work
from shotmill.problems.model import Model
from shotmill.problems.parts import without_empty_rows

MOST_DETECTORS = 4000
_STEP_WORK = 20_000_000  # as `trial_work` counts it
_MOST_TRIALS = 100


class SymmetricSearch:
    """It has the attributes of a `Walk`. Each step tries one symmetry, on one core.

    Only errors that are lighter than `lightest` are looked for, unless that is empty.
    """

    def __init__(
        self, model: Model, faults: Indices, lightest: Indices, rng: np.random.Generator
    ) -> None:
        self._faults, self._rng = faults, rng
        self._checks = without_empty_rows(model.checks[:, faults])[0]
        self._observables = model.observables[:, faults]
        is_small = self._checks.shape[0] <= MOST_DETECTORS
        self._symmetries = Symmetries(self._checks) if is_small else None
        self.lightest, self.seconds, self._is_compiled = lightest, 0.0, False

    @property
    def is_of_use(self) -> bool:
        return self._symmetries is not None and self._symmetries.are_possible

    def step(self) -> None:
        assert self._symmetries is not None
        started, image = time.perf_counter(), self._symmetries.draw(self._rng)
        if image is not None and (orbits := random_orbits(image, self._rng)) is not None:
            self._search(orbits)
            if not self._is_compiled:
                self._is_compiled = True
                return
        self.seconds += time.perf_counter() - started

    def _search(self, orbits: BitMatrix) -> None:
        checks, observables = (product(m, orbits) for m in (self._checks, self._observables))
        # The detectors of one orbit now have equal rows.
        checks = checks[np.unique(column_keys(checks.T.tocsc()), return_index=True)[1]]
        count = orbits.shape[1]
        trials = np.clip(_STEP_WORK // trial_work(*checks.shape), 1, _MOST_TRIALS)
        firsts = self._rng.integers(count, size=trials)
        state = self._rng.integers(2**63, size=1, dtype=np.uint64)
        most = math.ceil(len(self.lightest) * count / len(self._faults)) or count + 1
        found = light_logicals(checks, observables, firsts, count, most, state)
        if found.counts.any():
            faults = orbits[:, found.example_columns].indices
            if not 0 < len(self.lightest) <= len(faults):
                self.lightest = np.sort(self._faults[faults])
