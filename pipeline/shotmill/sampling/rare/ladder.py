"""The ladder of scales, what is stored of it, and the rates that follow from that."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shotmill.sampling.counters import Variable

Floats = NDArray[np.float64]

MOST_LEVELS = 48
KEPT_SETS, MOST_SET_FAULTS = 8, 32
LEAST_WORTH, MANY_ROOTS, LEAST_WORTH_OF_MANY = 30, 1000, 8
_STEPS_PER_NAT = 2**20  # Logarithms are stored as integers.
_LEAST_LARGE = 2**52
_BITS_OFFSET = int(np.float64(_LEAST_LARGE).view(np.int64)) - _LEAST_LARGE

LEVELS = Variable("levels", "how many levels the pilot chose. With 1, errors are counted")
ROOT_SHOTS = Variable("root_shots", "shots drawn at the highest scale, in search of roots")
BOUND = Variable("log_lower_bound", "ln of a rate that no decoder can beat, or 0 if none is known")
SCALES = Variable("ladder_log_scale", "ln of each level's scale", "level")
UNITS = Variable("ladder_log_unit", "ln of the weight that 1 stands for at each level", "level")
SUMS = Variable("ladder_sum", "the sum over the roots of their weight at each level", "level")
SQUARES = Variable("ladder_squares", "the sum of the squares of those weights", "level")
FAILING = Variable("failing_faults", "1 + each fault of the smallest failing sets", "place")


class Ladder(NamedTuple):
    """A pilot's choice. It has no levels until the pilot has run, and one if errors are counted.

    Attributes:
        log_scales: From the highest level down to the model's own, which has 0.
        log_units: A shot's weight at a level is a whole number of that level's units. The
            smaller the unit, the more copies of each shot are tried.
    """

    log_scales: tuple[int, ...] = ()
    log_units: tuple[int, ...] = ()

    @classmethod
    def of(cls, scales: ArrayLike, units: ArrayLike) -> Ladder:
        return cls(*map(tuple, to_log(np.array([scales, units])).tolist()))

    @property
    def levels(self) -> int:
        return len(self.log_scales)


def to_log(values: ArrayLike) -> NDArray[np.int64]:
    return np.asarray(np.round(np.log(values) * _STEPS_PER_NAT), np.int64)


def from_log(logs: ArrayLike) -> Floats:
    return np.asarray(np.exp(np.asarray(logs) / _STEPS_PER_NAT))


def to_stored(sums: Floats) -> NDArray[np.int64]:
    """Whole numbers of any size, as a store's counts. Small ones stay as they are, and the rest
    go on from there in the steps of a float's bits."""
    small = np.minimum(sums, _LEAST_LARGE).astype(np.int64)
    return np.where(sums < _LEAST_LARGE, small, sums.view(np.int64) - _BITS_OFFSET)


def from_stored(counts: NDArray[np.int64]) -> Floats:
    return np.where(counts < _LEAST_LARGE, counts, (counts + _BITS_OFFSET).view(np.float64))


def rate_of(log_units: ArrayLike, sums: ArrayLike, root_shots: ArrayLike) -> Floats:
    """The estimated error rate at a level. It is NaN before any shot has been drawn."""
    with np.errstate(invalid="ignore"):
        return np.asarray(from_log(log_units) * np.asarray(sums) / np.asarray(root_shots, float))


def worth_of(sums: ArrayLike, squares: ArrayLike) -> Floats:
    """How many counted errors would give as precise a rate: (Σw)² / Σw², over the roots."""
    return np.asarray(np.square(np.asarray(sums, float)) / np.maximum(squares, 1))


def least_worth(roots: ArrayLike) -> NDArray[np.int64]:
    """The worth that an estimate from so many roots needs for an interval.

    The danger is a kind of failure that rules the rate, and that no root has held yet. A high worth
    is evidence against that because it takes many roots, so far more roots are evidence too.
    """
    return np.where(np.asarray(roots) >= MANY_ROOTS, LEAST_WORTH_OF_MANY, LEAST_WORTH)


def backed(worth: ArrayLike, rate: ArrayLike, log_bound: ArrayLike) -> Floats:
    """An estimate far below a lower bound has missed the failures that matter, and is worth 1."""
    is_refuted = (np.asarray(log_bound) < 0) & (np.asarray(rate) < from_log(log_bound) / 2)
    return np.where(is_refuted, np.minimum(worth, 1), worth)
