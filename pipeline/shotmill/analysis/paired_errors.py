"""The statistics of two decoders' errors on the same shots. Shots that both got right say nothing
of which is better, so their number is not needed."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, ndtri

_WIDEST_LOG_RATIO, _BISECTIONS = 40.0, 50


class PairedErrors(NamedTuple):
    """How many shots both decoders failed on, only ours, and only theirs. Each may be an array."""

    both: Any
    only_ours: Any
    only_theirs: Any

    @classmethod
    def of(cls, ours: NDArray[np.bool_], theirs: NDArray[np.bool_]) -> PairedErrors:
        """From whether each shot failed."""
        return cls(*(int(each.sum()) for each in (ours & theirs, ours & ~theirs, theirs & ~ours)))

    @property
    def ours(self) -> Any:
        return self.both + self.only_ours

    @property
    def theirs(self) -> Any:
        return self.both + self.only_theirs

    @property
    def p_worse(self) -> Any:
        """McNemar's exact test, on one side: the chance that ours would look at least this much
        worse, if the decoders were equally good."""
        return bdtr(self.only_theirs, self.only_ours + self.only_theirs, 0.5)

    @property
    def p_value(self) -> Any:
        """McNemar's exact test, on both sides."""
        return np.minimum(1, 2 * np.minimum(self.p_worse, self._swapped().p_worse))

    def ratio(self, confidence: float) -> NDArray[np.float64]:
        """Our errors over theirs, and the ends of Tang's score interval, along a new first axis.

        With no errors at all, the ratio is NaN, and the interval is from 0 to infinity.
        """
        deviations = ndtri((1 + confidence) / 2)
        with np.errstate(divide="ignore", invalid="ignore"):
            low, inverse = (each._least_ratio(deviations) for each in (self, self._swapped()))
            return np.array([np.divide(self.ours, self.theirs), low, 1 / inverse])

    def _swapped(self) -> PairedErrors:
        return PairedErrors(self.both, self.only_theirs, self.only_ours)

    def _least_ratio(self, deviations: float) -> NDArray[np.float64]:
        """The score falls as the ratio rises, so bisection finds where it is `deviations`."""
        log_ratio, step = np.zeros(np.shape(self.both)), _WIDEST_LOG_RATIO
        for _ in range(_BISECTIONS):
            step /= 2
            log_ratio += np.where(self._score(np.exp(log_ratio)) > deviations, step, -step)
        return np.where(self.ours > 0, np.exp(log_ratio), 0)

    def _score(self, ratio: NDArray[np.float64]) -> NDArray[np.float64]:
        """Tang, Tang and Chan, Statistics in Medicine 22, 1217 (2003). The root of the quadratic is
        the likeliest mean of `only_theirs` under this ratio."""
        either = self.ours + self.only_theirs
        linear = self.theirs * ratio**2 - (either + self.only_theirs)
        constant = self.only_theirs * (1 - ratio) * either
        root = np.sqrt(np.maximum(0, linear**2 - 4 * (1 + ratio) * constant))
        variance = (root - linear) / 2 + either * (ratio - 1)
        return np.asarray((self.ours - ratio * self.theirs) / np.sqrt(np.maximum(0, variance)))
