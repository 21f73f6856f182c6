"""Ordered-statistics decoding, bit-packed.

Gaussian elimination never touches the check matrix. It keeps only the row operations so far, as
`images`: row c is what they make of a column with a single one, in check c. A variable's reduced
column is then the sum of its few checks' images. The syndrome's image is the last row.
"""

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable
from numpy.typing import NDArray

from shotmill.decoding.answers import NO_SOLUTION, Answers
from shotmill.decoding.cpu.tables import Tables
from shotmill.decoding.schedule import OsdSweep

Words = NDArray[np.uint64]
_ONE = np.uint64(1)
_NONE = -1


@register_jitable(forceinline=True)
def _bit(index: int) -> np.uint64:
    return _ONE << np.uint64(index & 63)


@register_jitable(forceinline=True)
def _add_column(tables: Tables, images: Words, variable: int, total: Words) -> None:
    for edge in range(tables.edge_starts[variable], tables.edge_starts[variable + 1]):
        check = tables.edge_checks[edge]
        for word in range(len(total)):
            total[word] ^= images[check, word]


@register_jitable(forceinline=True)
def _first_common(a: Words, b: Words) -> int:
    for word in range(len(a)):
        if a[word] & b[word]:
            return 64 * word + int(np.int64(trailing_zeros(a[word] & b[word])))
    return _NONE


@register_jitable
def _eliminate(
    tables: Tables, ranking: NDArray[np.int64], images: Words, pivots: NDArray[np.int64], swept: int
) -> bool:
    """Give each check in `pivots` the first variable that is independent of those before it.

    Past the `swept` likeliest, this stops once they span the syndrome. Returns whether they do.
    """
    checks, words = tables.num_checks, images.shape[1]
    free, column, syndrome = np.full(words, ~np.uint64(0)), np.empty(words, np.uint64), images[-1]
    changing = np.full(checks + 1, checks)  # an image is its own check until that is a pivot
    rank = 0
    for place, variable in enumerate(ranking):
        if rank == checks or (place >= swept and _first_common(syndrome, free) == _NONE):
            break
        column.fill(0)
        _add_column(tables, images, variable, column)
        pivot = _first_common(column, free)
        if pivot == _NONE:
            continue
        at, bit = pivot >> 6, _bit(pivot)
        column[at] ^= bit
        free[at] ^= bit
        rank += 1
        pivots[pivot], changing[rank] = variable, pivot
        for index in range(rank + 1):
            row = changing[index]
            if images[row, at] & bit:
                for word in range(words):
                    images[row, word] ^= column[word]
    return _first_common(syndrome, free) == _NONE


@register_jitable
def _sweep(
    tables: Tables,
    weights: NDArray[np.int64],
    ranking: NDArray[np.int64],
    images: Words,
    pivots: NDArray[np.int64],
    sweep: OsdSweep,
) -> tuple[np.int64, np.int64]:
    """The one or two other variables that lighten the solution most; the earliest on a tie."""
    change = np.zeros(len(pivots), np.int64)  # in weight, when a check's pivot variable flips
    is_other = np.ones(len(ranking), np.bool_)
    for check, variable in enumerate(pivots):
        if variable != _NONE:
            is_other[variable] = False
            used = images[-1, check >> 6] & _bit(check)
            change[check] = -weights[variable] if used else weights[variable]
    others = [variable for variable in ranking[: sweep.variables] if is_other[variable]]
    paired = min(sweep.order, len(others))
    candidates = [(variable, np.int64(_NONE)) for variable in others]
    candidates.extend([(others[a], others[b]) for a in range(paired) for b in range(a + 1, paired)])

    column = np.empty(images.shape[1], np.uint64)
    best, least = (np.int64(_NONE), np.int64(_NONE)), 0
    for candidate in candidates:
        column.fill(0)
        cost = 0
        for variable in candidate:
            if variable != _NONE:
                _add_column(tables, images, variable, column)
                cost += weights[variable]
        for word, rest in enumerate(column):
            while rest:
                cost += change[64 * word + np.int64(trailing_zeros(rest))]
                rest &= rest - _ONE
        if cost < least:
            best, least = candidate, cost
    return best


@register_jitable(forceinline=True)
def _include(
    tables: Tables, weights: NDArray[np.int64], variable: int, out: Answers, shot: int
) -> None:
    out.weight[shot] += weights[variable]
    for word in range(out.observables.shape[1]):
        out.observables[shot, word] ^= tables.observables[variable, word]
    if out.corrections.shape[1]:
        out.corrections[shot, variable >> 5] |= 1 << (variable & 31)


@njit(cache=True, nogil=True)
def solve(
    tables: Tables,
    sweep: OsdSweep,
    syndromes: NDArray[np.uint32],
    rankings: NDArray[np.int64],
    own_weights: NDArray[np.int64],
    out: Answers,
) -> None:
    """Solve each syndrome, trying variables in the order of its row of `rankings`.

    `own_weights` has a row for each shot, or no columns if shots are weighed as the graph says.
    """
    checks = tables.num_checks
    images = np.empty((checks + 1, checks // 64 + 1), np.uint64)
    pivots = np.empty(checks, np.int64)
    for shot, ranking in enumerate(rankings):
        weights = own_weights[shot] if own_weights.shape[1] else tables.weights
        images.fill(0)
        pivots.fill(_NONE)
        for check in range(checks):
            images[check, check >> 6] = _bit(check)
            if syndromes[shot, check >> 5] >> (check & 31) & 1:
                images[-1, check >> 6] |= _bit(check)

        out.converged[shot] = _eliminate(tables, ranking, images, pivots, sweep.variables)
        if not out.converged[shot]:
            out.weight[shot] = NO_SOLUTION
            continue
        if sweep.order > 0:
            for variable in _sweep(tables, weights, ranking, images, pivots, sweep):
                if variable != _NONE:
                    _add_column(tables, images, variable, images[-1])
                    _include(tables, weights, variable, out, shot)
        for check in range(checks):
            if images[-1, check >> 6] & _bit(check):
                _include(tables, weights, pivots[check], out, shot)
