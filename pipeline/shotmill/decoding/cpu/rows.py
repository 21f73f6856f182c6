"""The kernels that treat each row alone. Each gives the same bits as its namesake in `rows.cu`.

Each takes the first row and the one after its last. A table with a row a shot may have just one row
for all shots, so it is indexed modulo its length.
"""

from typing import Any

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable
from numpy.typing import NDArray

from shotmill.decoding.answers import NO_SOLUTION
from shotmill.decoding.bit_map import PackedColumns
from shotmill.decoding.correlation import Links
from shotmill.decoding.cpu.lookup import look_up as look_up
from shotmill.decoding.cpu.propagate import mix
from shotmill.decoding.cpu.settling import settle as settle
from shotmill.decoding.cpu.settling import take_converged as take_converged
from shotmill.decoding.moves import CUT_SHORT, SWEEP_STEP, Moves
from shotmill.decoding.shot_priors import Groups
from shotmill.problems.heralds import NO_HERALD, Causes

Words = NDArray[np.uint32]
Indices = NDArray[np.int64]
Scratch = tuple[NDArray[np.int32], NDArray[np.int32], NDArray[np.int32], Indices, Indices]

_NONE = -1


@register_jitable(forceinline=True)
def _next_bit(row: Words, start: int) -> int:
    """The first set bit from `start` on, or _NONE."""
    for word in range(start >> 5, len(row)):
        left = np.int64(row[word]) & -1 << max(0, start - 32 * word)
        if left:
            return 32 * word + int(trailing_zeros(left))
    return _NONE


@register_jitable(forceinline=True)
def _toggle(row: Words, bit: int) -> None:
    row[bit >> 5] ^= 1 << (bit & 31)


@register_jitable(forceinline=True)
def _toggle_cost(row: Words, weights: NDArray[np.int32], fault: int) -> int:
    return int(weights[fault] * (1 - 2 * np.int64(row[fault >> 5] >> (fault & 31) & 1)))


@njit(cache=True, nogil=True)
def add_columns(
    first: int,
    last: int,
    columns: PackedColumns,
    rows: Words,
    chosen: Indices,
    by_index: int,
    sums: Words,
) -> None:
    for row in range(first, last):
        for word in range(rows.shape[1]):
            value = np.int64(rows[chosen[row], word])
            left = 1 if by_index else value
            while left:
                column = value if by_index else 32 * word + trailing_zeros(left)
                left &= left - 1
                for entry in range(columns.starts[column], columns.starts[column + 1]):
                    sums[row, columns.words[entry]] ^= columns.masks[entry]


@register_jitable(forceinline=True)
def _exactly_one(first: float, second: float) -> float:
    """The probability that just one of two independent faults is present."""
    return first + second * (1 - 2 * first)


@njit(cache=True, nogil=True)
def merge_priors(
    first: int, last: int, groups: Groups, priors: NDArray[np.float64], merged: NDArray[np.float64]
) -> None:
    for row in range(first, last):
        for group in range(merged.shape[1]):
            total = 0.0
            for entry in range(groups.starts[group], groups.starts[group + 1]):
                total = _exactly_one(total, priors[row, groups.members[entry]])
            merged[row, group] = total


@njit(cache=True, nogil=True)
def herald_priors(
    first: int, last: int, causes: Causes, events: Words, priors: NDArray[np.float64]
) -> None:
    """Each fault's probability, from the causes that need no herald or whose herald has fired."""
    for row in range(first, last):
        for fault in range(priors.shape[1]):
            total = 0.0
            for cause in range(causes.starts[fault], causes.starts[fault + 1]):
                herald = causes.heralds[cause]
                if herald == NO_HERALD or events[row, herald >> 5] >> (herald & 31) & 1:
                    total = _exactly_one(total, causes.chances[cause])
            priors[row, fault] = total


@register_jitable(forceinline=True)
def _factor(seed: int, variable: int, jitter: np.float32) -> np.float32:
    """From 1 − jitter to 1 + jitter."""
    uniform = np.float32((mix(seed ^ variable) >> 8) - (1 << 23)) * np.float32(2.0**-23)
    return np.float32(1) + uniform * jitter


@njit(cache=True, nogil=True)
def set_priors(
    first: int,
    last: int,
    links: Links,
    source: Words,
    own: Words,
    repulsion: np.float32,
    shots: int,
    step: int,
    jitter: np.float32,
    priors: NDArray[Any],
) -> None:
    """Each row's priors, given its answer in the `source` basis. Row r belongs to member
    r // `shots` of an ensemble, which with `step` decides how the priors are disturbed."""
    for row in range(first, last):
        seed = mix(mix(row // shots + 1) ^ step)
        unlinked = links.unlinked[row % len(links.unlinked)]
        raised = links.raised[row % len(links.raised)]
        for variable in range(len(unlinked)):
            priors[row, variable] = unlinked[variable] * _factor(seed, variable, jitter)
        found = _next_bit(source[row], 0)
        while found != _NONE:
            for link in range(links.starts[found], links.starts[found + 1]):
                target = np.int64(links.targets[link])
                value = raised[link] * _factor(seed, target, jitter)
                priors[row, target] = max(priors[row, target], value)
            found = _next_bit(source[row], found + 1)
        found = _next_bit(own[row], 0)
        while found != _NONE:
            priors[row, found] -= repulsion
            found = _next_bit(own[row], found + 1)


@njit(cache=True, nogil=True)
def improve(first: int, last: int, moves: Moves, solutions: Words, totals: Indices) -> None:
    """Make moves until none lightens the solution, and write its weight to `totals`. A row whose
    total is NO_SOLUTION is left alone.

    Moves compete for faults, so each sweep makes only those that gain nearly as much as the best
    that the sweep before passed over.
    """
    for row in range(first, last):
        if totals[row] == NO_SOLUTION:
            continue
        solution, weights = solutions[row], moves.weights[row % len(moves.weights)]
        wanted, changed = 1 << 40, True
        while changed:
            passed_over, changed, total = 0, False, 0
            fault = _next_bit(solution, 0)
            while fault != _NONE:
                most, best = 0, _NONE
                for move in range(moves.starts[fault], moves.starts[fault + 1]):
                    gain = int(np.int64(weights[fault]))
                    for side in range(2):
                        gain -= _toggle_cost(solution, weights, moves.partners[move, side])
                    if gain > most:
                        most, best = gain, int(np.int64(move))
                if most > wanted:
                    _toggle(solution, fault)
                    for side in range(2):
                        _toggle(solution, moves.partners[best, side])
                else:
                    passed_over = max(passed_over, most)
                total, changed = total + weights[fault], changed or most > 0
                fault = _next_bit(solution, fault + 1)
            wanted = max(0, passed_over - SWEEP_STEP)
        totals[row] = total


@register_jitable
def _absorb(
    moves: Moves, weights: NDArray[np.int32], own: Words, offered: Words, scratch: Scratch
) -> tuple[int, int, int]:
    """Give `own` each piece of `offered` that makes it lighter and keeps its observables.

    Two solutions of one syndrome differ by *pieces*: sets of faults that share no detector with
    each other, and so each fire none. Returns the change in weight, how many faults differed, and
    the lightest piece that flips an observable, or _NONE. A piece is known by its first place.
    """
    owners, faults, pieces, costs, flips = scratch
    count = 0
    for word in range(len(own)):
        left = np.int64(own[word] ^ offered[word])
        while left:
            if count == len(faults):
                return 0, 0, _NONE
            faults[count], count = 32 * word + trailing_zeros(left), count + 1
            left &= left - 1

    for place in range(count):
        fault, pieces[place], root = faults[place], place, place
        for edge in range(moves.edge_starts[fault], moves.edge_starts[fault + 1]):
            other = owners[moves.edge_detectors[edge]] - 1
            owners[moves.edge_detectors[edge]] = place + 1
            if other != _NONE:
                while pieces[other] != other:
                    other = pieces[other]
                pieces[max(root, other)] = root = min(root, other)
    for place in range(count):
        fault, piece = faults[place], pieces[pieces[place]]
        pieces[place], costs[place], flips[place] = piece, 0, 0
        costs[piece] += _toggle_cost(own, weights, fault)
        flip = np.int64(moves.flips[fault])
        flips[piece] = CUT_SHORT if CUT_SHORT in (flip, flips[piece]) else flips[piece] ^ flip
        for edge in range(moves.edge_starts[fault], moves.edge_starts[fault + 1]):
            owners[moves.edge_detectors[edge]] = 0

    change, logical = 0, _NONE
    for place in range(count):
        piece = pieces[place]
        is_logical = flips[piece] not in (0, CUT_SHORT)
        if not is_logical and costs[piece] < 0:
            _toggle(own, faults[place])
            change += costs[piece] * (piece == place)
        elif is_logical and piece == place and (logical == _NONE or costs[piece] < costs[logical]):
            logical = place
    return change, count, logical


@register_jitable
def _order(best: Words, rival: Words, totals: Indices) -> bool:
    """Swap the two if the rival is lighter. Returns whether it was."""
    if totals[1] == NO_SOLUTION or totals[1] >= totals[0]:
        return False
    totals[0], totals[1] = totals[1], totals[0]
    for word in range(len(best)):
        best[word], rival[word] = rival[word], best[word]
    return True


@njit(cache=True, nogil=True)
def offer(
    first: int,
    last: int,
    moves: Moves,
    offered: Words,
    offered_totals: Indices,
    best: Words,
    rivals: Words,
    totals: Indices,
    owners: NDArray[np.int32],
    faults: NDArray[np.int32],
    pieces: NDArray[np.int32],
    costs: Indices,
    flips: Indices,
) -> None:
    """Improve each row's `best` solution, and its lightest rival in another logical class, with the
    pieces of an `offered` one. `totals` has their two weights, and the rest is scratch space."""
    for row in range(first, last):
        if offered_totals[row] == NO_SOLUTION:
            continue
        weights, own, rival = moves.weights[row % len(moves.weights)], best[row], rivals[row]
        scratch = owners[row], faults[row], pieces[row], costs[row], flips[row]
        total, again = totals[row], totals[row, 0] != NO_SOLUTION
        while again:
            if total[1] != NO_SOLUTION:
                total[1] += _absorb(moves, weights, rival, offered[row], scratch)[0]
            change, count, logical = _absorb(moves, weights, own, offered[row], scratch)
            total[0] += change
            if logical != _NONE:
                changed = total[0] + costs[row, logical]
                if total[1] == NO_SOLUTION or changed < total[1]:
                    total[1] = changed
                    for word in range(len(own)):
                        rival[word] = own[word]
                    for place in range(count):
                        if pieces[row, place] == logical:
                            _toggle(rival, faults[row, place])
            again = _order(own, rival, total)
        # This is the first solution, or one that differed in too many faults to be taken apart.
        if total[0] == NO_SOLUTION or offered_totals[row] < total[0]:
            total[0], total[1] = offered_totals[row], NO_SOLUTION
            for word in range(len(own)):
                own[word] = offered[row, word]
