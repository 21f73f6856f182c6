"""Placing edges in shared memory so that a warp reaches 32 different banks at once.

Min-sum does not care about the order of a check's edges, so they may be shuffled among its slots.
A local search does that. It takes a warp's gather from about 3.5 passes to little over one.
"""

import numpy as np
from numba import njit

from shotmill.decoding.gpu.layout import WARP, Indices, places, starts

_BANKS = WARP
_SWEEPS = 400
_PROBES = 40  # slots tried for each edge in a conflict
_EFFORT = 100_000_000  # probes in all, or a few for each edge if that is more


def place_edges(rows: Indices, accesses: Indices, row_sizes: Indices, words: Indices) -> Indices:
    """A slot for each edge.

    Args:
        rows: The row of each edge. Rows own consecutive slots, `row_sizes` of them.
        accesses: For each edge, which of the warp-wide accesses reaches it.
        words: The word of shared memory that each slot is.
    """
    bounds = starts(row_sizes)
    by_row = np.argsort(rows, kind="stable")
    slots = np.empty(len(rows), np.int64)
    slots[by_row] = bounds[rows[by_row]] + places(np.bincount(rows, minlength=len(row_sizes)))
    effort = max(_EFFORT, 100 * len(rows))
    _improve(
        slots, accesses, bounds[rows], row_sizes[rows], (words % _BANKS).astype(np.uint8), effort
    )
    return slots


def mean_passes(words: Indices, accesses: Indices) -> float:
    """How many passes shared memory needs for an access, on average: 1 is perfect."""
    load = np.zeros((accesses.max() + 1, _BANKS), np.int64)
    np.add.at(load, (accesses, words % _BANKS), 1)
    return float(load.max(axis=1)[load.any(axis=1)].mean())


def in_bank_order(words: Indices) -> Indices:
    """Reorder words so that neighbours fall in different banks, as far as they can."""
    by_bank = words[np.argsort(words % _BANKS, kind="stable")]
    return by_bank[np.argsort(places(np.bincount(words % _BANKS)), kind="stable")]


@njit(cache=True, nogil=True)
def _improve(
    slots: Indices, accesses: Indices, firsts: Indices, sizes: Indices, banks: Indices, effort: int
) -> None:
    """Swap each edge that is in a conflict with another of its row, if that does no harm."""
    load = np.zeros((accesses.max() + 1, _BANKS), np.int8)
    occupant = np.full(len(banks), -1, np.int32)
    for edge in range(len(slots)):
        occupant[slots[edge]] = edge
        load[accesses[edge], banks[slots[edge]]] += 1
    random = 1
    for _ in range(_SWEEPS):
        conflicts = 0
        for edge in range(len(slots)):
            here, mine = slots[edge], accesses[edge]
            if load[mine, banks[here]] == 1:
                continue
            conflicts += 1
            random = random * 48271 % 2147483647
            best, least = -1, 1
            for probe in range(min(_PROBES, sizes[edge])):
                effort -= 1
                there = firsts[edge] + (random + probe) % sizes[edge]
                harm = load[mine, banks[there]] - load[mine, banks[here]] + 1
                if banks[there] == banks[here] or harm > 0:
                    continue
                if occupant[there] >= 0:
                    theirs = accesses[occupant[there]]
                    harm += load[theirs, banks[here]] - load[theirs, banks[there]] + 1
                if harm < least:
                    best, least = there, harm
                    if harm < 0:
                        break
            if best >= 0:
                other = occupant[best]
                for moved, source, target in ((edge, here, best), (np.int64(other), best, here)):
                    occupant[target] = moved
                    if moved >= 0:
                        slots[moved] = target
                        load[accesses[moved], banks[source]] -= 1
                        load[accesses[moved], banks[target]] += 1
        if conflicts == 0 or effort < 0:
            return
