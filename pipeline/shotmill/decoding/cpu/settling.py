"""Folding a later stage's answers into those so far. `cuda/settling.cuh` gives the same bits.

Row r of the `later` answers is for the shot `own[r]` of the `answers`.
"""

from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

from shotmill.decoding.answers import NO_SOLUTION, WEIGHT_UNIT, Answers


@register_jitable(forceinline=True)
def _copy_row(source: NDArray[Any], row: int, target: NDArray[Any], shot: int) -> None:
    for column in range(source.shape[1]):
        target[shot, column] = source[row, column]


@register_jitable(forceinline=True)
def _copy_answer(later: Answers, row: int, answers: Answers, shot: int) -> None:
    _copy_row(later.observables, row, answers.observables, shot)
    _copy_row(later.corrections, row, answers.corrections, shot)
    _copy_row(later.posteriors, row, answers.posteriors, shot)
    answers.converged[shot], answers.weight[shot] = later.converged[row], later.weight[row]


@njit(cache=True, nogil=True)
def take_converged(
    first: int, last: int, later: Answers, answers: Answers, own: NDArray[np.int64]
) -> None:
    """Take each later answer that is converged. The iterations and the confidence stay."""
    for row in range(first, last):
        if later.converged[row]:
            _copy_answer(later, row, answers, own[row])


@njit(cache=True, nogil=True)
def settle(
    first: int,
    last: int,
    later: Answers,
    answers: Answers,
    stage: int,
    min_confidence: np.float32,
    is_search: int,
    has_classes: int,
    unsettled: NDArray[np.bool_],
    searched: NDArray[np.bool_],
    own: NDArray[np.int64],
) -> None:
    """Take a step of a chain, as `Step` and `PartlyDecoded` describe. A settled shot is left alone.

    Between two searches' solutions the lighter stands. If they differ in an observable, the
    confidence is at most their gap. A solution is never given up for an answer that is none.
    """
    for row in range(first, last):
        shot = own[row]
        if not unsettled[shot]:
            continue
        converged, confidence = later.converged[row], later.confidence[row]
        old_weight, weight = answers.weight[shot], later.weight[row]
        are_rivals = is_search and searched[shot] and converged
        for word in range(later.observables.shape[1] if are_rivals and has_classes else 0):
            if later.observables[row, word] != answers.observables[shot, word]:
                gap = np.float32(abs(weight - old_weight)) * np.float32(WEIGHT_UNIT)
                confidence = min(confidence, gap)
        if weight != NO_SOLUTION or old_weight == NO_SOLUTION:
            if not (are_rivals and old_weight < weight):
                _copy_answer(later, row, answers, shot)
            answers.confidence[shot], searched[shot] = confidence, converged and is_search != 0
        answers.iterations[shot] += later.iterations[row]
        answers.stage[shot] = stage
        unsettled[shot] = not converged or (min_confidence > 0 and confidence < min_confidence)
