"""Judging how much of a code's distance a circuit's hooks take away.

Where no qubit meets an X check between two Z checks or the reverse, a circuit's distance is that of
its code with each hook counted as one more qubit (Strikis et al., arXiv:2603.05481).
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from shotmill.bit_matrices import BitMatrix, product
from shotmill.problems.css_code import OTHER_BASIS, Basis, CssCode
from shotmill.problems.draws import State
from shotmill.problems.keys import row_keys
from shotmill.problems.light_logicals import Found, Indices, light_logicals, trial_work

_TRIALS, _WORK = 300, 100_000_000  # the most for one search
_SEARCHES_OF_CODE = 3
_BLAME_ALONE = 16  # for each unit of distance that a hook loses with no other hook's help
_BLAME_TOGETHER = 32  # for being in one of the lightest errors, and a quarter for each fault more


class Verdict(NamedTuple):
    loss: int  # of distance
    lightest_errors: int  # how many logical errors of the least weight were found, if there is loss
    blame: Indices  # for each hook

    def joined(self, other: "Verdict") -> "Verdict":
        """The verdict of two searches of the same hooks."""
        return Verdict(*max(self[:2], other[:2]), np.maximum(self.blame, other.blame))


class HookJudge:
    """Judges the hooks of one basis's checks. A code that is too large to search passes."""

    def __init__(self, code: CssCode, basis: Basis, state: State) -> None:
        other = OTHER_BASIS[basis]
        self._matrices = code.checks[other], code.logicals(other)
        self._qubits, self._state, self._drawn = code.n, state, 0
        self.work, self._distance = 0, code.n + 1
        for _ in range(_SEARCHES_OF_CODE):
            self._distance = int(self._search(*self._matrices, np.arange(code.n)).lightest.min())

    def __call__(self, hooks: BitMatrix) -> Verdict:
        """`hooks` has a column of qubits for each. Every call searches anew."""
        checks, logicals = (sparse.hstack([m, product(m, hooks)], "csc") for m in self._matrices)
        columns = self._qubits + np.arange(hooks.shape[1])
        alone = self._search(checks, logicals, columns)
        together = self._search(checks, logicals, columns, with_hooks=True)
        if not (counts := np.maximum(alone.counts, together.counts)).any():
            return Verdict(0, 0, np.zeros(len(columns), np.int64))
        least = int(np.flatnonzero(counts)[0])
        blame = _BLAME_ALONE * (self._distance - alone.lightest[columns])
        weights = together.lightest[columns]
        blame += (_BLAME_TOGETHER >> 2 * (weights - least).clip(0, 8)) * (weights < self._distance)
        return Verdict(self._distance - least, int(counts[least]), blame)

    def _search(
        self, checks: BitMatrix, logicals: BitMatrix, firsts: Indices, *, with_hooks: bool = False
    ) -> Found:
        work = trial_work(*checks.shape)
        trials = min(_TRIALS, _WORK // work, 5 * len(firsts))
        self.work += trials * work
        shuffled = firsts[np.argsort(row_keys(self._drawn + np.arange(len(firsts))))]
        self._drawn += len(firsts)
        usable = checks.shape[1] if with_hooks else self._qubits
        return light_logicals(
            checks, logicals, np.resize(shuffled, trials), usable, self._distance, self._state
        )
