"""How far an answer can be trusted: a float32 from 0 to MAX_CONFIDENCE, where higher is safer.

Where a stage knows of a rival answer, the confidence is about the log-odds against that one.
Elsewhere it is a score that orders shots by how hard they were. Only operations that round alike
on every device are used, because the confidence decides which stages a shot meets.
"""

import numpy as np

from shotmill.decoding import bits
from shotmill.decoding.answers import NO_SOLUTION, WEIGHT_UNIT, Answers
from shotmill.decoding.bits import Array
from shotmill.decoding.settings import MAX_CONFIDENCE

_ZERO, _MOST = np.float32(0), np.float32(MAX_CONFIDENCE)
_BASE_CREDIT, _RUNS_CREDIT, _ITERATIONS_DEBIT = np.array([32, 4, 2.5], np.float32)


def rough_confidence(answers: Answers) -> Array:
    """For a stage that finds no rival: 40 − log2((iterations + 1) × (weight + 1)).

    It is 0 for an answer that explains nothing, and at least 1 for any other.
    """
    effort = (answers.iterations + np.int64(1)) * (answers.weight // round(1 / WEIGHT_UNIT) + 1)
    confidence = bits.module_of(effort).maximum(_MOST - _log2(effort), np.float32(1))
    return confidence * (answers.weight != NO_SOLUTION)


def ensemble_confidence(weight: Array, rival: Array, iterations: Array, runs: int) -> Array:
    """The gap between a solution's weight and its rival's, or NO_SOLUTION if it has none.

    A far heavier rival is seldom the lightest of its class, so only a quarter of the gap beyond 8
    counts. And the confidence is never more than the search can vouch for.
    """
    xp = bits.module_of(weight)
    gap = (rival - weight).astype(np.float32) * np.float32(WEIGHT_UNIT)
    gap = xp.minimum(gap, gap * np.float32(0.25) + np.float32(6))
    vouched = vouched_for(iterations, runs)
    confidence = xp.where(rival == NO_SOLUTION, vouched, xp.minimum(gap, vouched))
    return xp.clip(confidence, _ZERO, _MOST) * (weight != NO_SOLUTION)


def vouched_for(iterations: Array, runs: int) -> Array:
    """32 + 4 log2(runs) − 2.5 log2(iterations + 1), for all the iterations of so many runs of BP.

    A rival is likelier to have been missed if the runs were few, or if BP struggled in them.
    """
    credit = _BASE_CREDIT + _RUNS_CREDIT * _log2(np.array([runs]))[0]
    return credit - _log2(iterations + 1) * _ITERATIONS_DEBIT


def _log2(values: Array) -> Array:
    """Of positive integers, in steps of 1/256, and straight between powers of two."""
    steps = (values.astype(np.float32).view(np.int32) >> 15) - (127 << 8)
    return steps.astype(np.float32) * np.float32(2.0**-8)
