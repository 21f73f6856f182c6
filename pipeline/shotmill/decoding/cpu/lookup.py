"""The search among explanations of one or two faults. `cuda/lookup.cuh` gives the same bits."""

from typing import Any

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable
from numpy.typing import NDArray

from shotmill.decoding.answers import NO_SOLUTION, WEIGHT_UNIT
from shotmill.decoding.settings import MAX_CONFIDENCE
from shotmill.decoding.stages.lookup import FaultIndex
from shotmill.problems.keys import ABSENT, KeyTable, find

Indices = NDArray[np.int64]


@register_jitable
def _gap(weight: Any, rival: Any) -> np.float32:
    return np.float32(min(max((rival - weight) * WEIGHT_UNIT, 0), MAX_CONFIDENCE))


@njit(cache=True, nogil=True)
def look_up(
    first: int,
    last: int,
    index: FaultIndex,
    events: NDArray[np.uint32],
    chosen: Indices,
    max_faults: int,
    most_fired: int,
    weights: Indices,
    confidence: NDArray[np.float32],
    faults: NDArray[np.uint32],
) -> None:
    """Write the lightest explanation's faults, counted from 1; its weight; and the gap to the
    lightest in another logical class. Nothing is written for a shot that has no explanation.

    Just one fault of an explanation fires any given detector of the syndrome. So each fault of
    the first such detector is tried, and the rest of the syndrome is looked up by its key.
    """
    table = KeyTable(index.keys, index.slots[0])
    for row in range(first, last):
        key, fired, detector = np.uint64(0), 0, 0
        for word in range(events.shape[1]):
            left = np.int64(events[chosen[row], word])
            while left and fired <= most_fired:
                bit = 32 * word + trailing_zeros(left)
                key ^= index.detector_keys[bit]
                detector = detector if fired else bit
                fired, left = fired + 1, left & (left - 1)
        if not fired:
            weights[row], confidence[row] = 0, _gap(0, index.untried[0])
        if not 0 < fired <= most_fired or (max_faults == 1 and find(table, key) == ABSENT):
            continue
        best, rival, best_flips = np.int64(NO_SOLUTION), np.int64(NO_SOLUTION), np.uint64(0)
        for place in range(index.starts[detector], index.starts[detector + 1]):
            one, other = index.faults[place], ABSENT
            weight, flips = np.int64(index.weights[one]), index.flips[one]
            if index.keys[one] != key:
                other = find(table, key ^ index.keys[one])
                if other == ABSENT:
                    continue
                weight, flips = weight + index.weights[other], flips ^ index.flips[other]
            if best == NO_SOLUTION or weight < best:
                rival = best if flips != best_flips else rival
                best, best_flips = weight, flips
                faults[row, 0], faults[row, 1] = one + 1, other + 1
            elif flips != best_flips and (rival == NO_SOLUTION or weight < rival):
                rival = weight
        if best != NO_SOLUTION:
            untried = index.untried[1 + (faults[row, 1] != 0)]
            rival = untried if rival == NO_SOLUTION else min(rival, untried)
            weights[row], confidence[row] = best, _gap(best, rival)
