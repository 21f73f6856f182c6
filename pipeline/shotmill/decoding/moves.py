"""The small changes that turn one solution of a syndrome into another.

A *move* is three faults that together do nothing, such as an X, a Z and a Y fault on one qubit.
Toggling all three keeps a solution's syndrome and its observables, and changes only its weight.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray
from scipy.special import logit

from shotmill.decoding.answers import WEIGHT_UNIT
from shotmill.decoding.backend import Backend
from shotmill.decoding.bits import Array
from shotmill.problems.keys import ABSENT, Keys, KeyTable, column_keys, find, key_table
from shotmill.problems.model import Model

Indices = NDArray[np.int64]

SWEEP_STEP = int(1.5 / WEIGHT_UNIT)  # how much less a move may gain than the best that competes
CUT_SHORT = -1  # as a key of `Moves.flips`: a window's end cuts the fault, so it has no class
_HEAVIEST = 600.0  # Three weights then fit an int32.
_MOST_NEIGHBOURS = 2000  # A fault whose every detector sees more gets no moves, to bound the time.


class Moves(NamedTuple):
    """A model's faults, as the kernels in `rows` that search among solutions need them."""

    weights: NDArray[np.int32]  # (1, faults)
    starts: NDArray[np.uint32]  # where each fault's moves begin
    partners: NDArray[np.uint32]  # (moves, 2): the other two faults of each
    edge_starts: NDArray[np.uint32]
    edge_detectors: NDArray[np.uint32]
    flips: Keys  # the key of each fault's observables

    @classmethod
    def of(cls, model: Model, classes: Keys | None = None) -> Moves:
        """A window gives its faults' `classes`, since its observables are not logical ones."""
        checks, flips = model.checks, classes
        keys = column_keys(checks)
        if flips is None:
            flips = column_keys(model.observables, first_row=model.num_detectors)
            keys ^= flips
        starts, partners = _sums_of_two(model, keys)
        edges = checks.indptr.astype(np.uint32), checks.indices.astype(np.uint32)
        weights = fault_weights(model.priors).astype(np.int32)[None]
        return cls(weights, starts.astype(np.uint32), partners.astype(np.uint32), *edges, flips)


def lighten(solutions: Array, moves: Moves, backend: Backend) -> None:
    """Make every move that gains. An X and a Z fault become the Y that is likelier than both."""
    totals = backend.xp.zeros(len(solutions), np.int64)
    backend.for_rows("improve", len(solutions), moves, solutions, totals)


def fault_weights(priors: NDArray[np.float64]) -> Indices:
    """ln((1 − p) / p) for probabilities of at most a half, in WEIGHT_UNIT."""
    return np.array(np.rint(np.minimum(-logit(priors), _HEAVIEST) / WEIGHT_UNIT), np.int64)


def _sums_of_two(model: Model, keys: Keys) -> tuple[Indices, Indices]:
    """Where each fault's pairs begin, and the pairs of other faults whose keys add up to its."""
    usable = (model.priors > 0) & (np.diff(model.checks.indptr) > 0)
    likeliest = np.argsort(-model.priors, kind="stable")
    table, rows = key_table(keys, likeliest[usable[likeliest]]), model.checks.tocsr()
    lists = (model.checks.indptr, model.checks.indices, rows.indptr, rows.indices)
    starts, pairs = _find_pairs(table, usable, *(each.astype(np.int64) for each in lists))
    return starts, pairs.reshape(-1, 2)


@register_jitable(forceinline=True)
def _mark(key: np.uint64) -> np.uint32:
    """Two bits of a word, chosen by the key's top ten."""
    one, other = key >> np.uint64(59), key >> np.uint64(54) & np.uint64(31)
    return np.uint32(np.uint64(1) << one | np.uint64(1) << other)


@njit(cache=True, nogil=True)
def _find_pairs(
    table: KeyTable,
    usable: NDArray[np.bool_],
    column_starts: Indices,
    detectors: Indices,
    row_starts: Indices,
    faults: Indices,
) -> tuple[Indices, Indices]:
    """One fault of a pair must fire any given detector of their sum, so only its row is tried.

    Few sums are faults. Two bits for each key, in an array small enough for the processor's cache,
    rules out most of the rest without a visit to the table.
    """
    starts, pairs = np.zeros(len(usable) + 1, np.int64), [np.int64(0)][:0]
    keys, marks = table.keys[faults], np.zeros(max(1, len(table.slots) // 16), np.uint32)
    words = np.uint64(len(marks) - 1)
    for key in table.keys:
        marks[key & words] |= _mark(key)
    for fault in range(len(usable)):
        first, last = 0, _MOST_NEIGHBOURS + 1
        for detector in detectors[column_starts[fault] : column_starts[fault + 1]]:
            if row_starts[detector + 1] - row_starts[detector] < last - first:
                first, last = row_starts[detector], row_starts[detector + 1]
        if usable[fault] and last - first <= _MOST_NEIGHBOURS:
            own = table.keys[fault]
            for place in range(first, last):
                key = own ^ keys[place]
                if marks[key & words] & _mark(key) != _mark(key):
                    continue
                one, other = faults[place], find(table, key)
                if other != ABSENT and usable[one]:
                    pairs.append(one)
                    pairs.append(np.int64(other))
        starts[fault + 1] = len(pairs) // 2
    return starts, np.array(pairs)
