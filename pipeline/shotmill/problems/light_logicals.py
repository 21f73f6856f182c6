"""A quick search for a code's light logical operators, with which its circuit's hooks are judged.

Each trial row-reduces the columns in order of their distance from one of them, with some jitter.
Where columns fire two checks, as in a surface code, that finds the shortest paths. It needs no
decoder and no floats, so every machine finds the same operators.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable
from numpy.typing import NDArray

from shotmill.bit_matrices import BitMatrix
from shotmill.problems.draws import State, draw
from shotmill.problems.keys import Keys, column_keys, row_keys

Indices = NDArray[np.int64]

_STEP = 256  # how much later a column comes for each link between it and the first


class Found(NamedTuple):
    """Sets of columns that flip a logical operator and fire no check.

    Attributes:
        counts: How many different sets of each weight were found.
        lightest: For each column, the least weight of a set that has it.
    """

    counts: Indices
    lightest: Indices


class _Graph(NamedTuple):
    starts: Indices
    checks: Indices
    check_starts: Indices
    columns: Indices
    flips: Keys  # 0 for a column that flips no logical operator
    keys: Keys


def trial_work(checks: int, columns: int) -> int:
    """About how many nanoseconds a trial takes."""
    return checks**2 * (2 + checks // 200) + 150 * columns


def light_logicals(
    checks: BitMatrix, logicals: BitMatrix, firsts: Indices, usable: int, most: int, state: State
) -> Found:
    """Search for sets of fewer than `most` columns, with a trial from each of `firsts`.

    A trial uses its first column, and those whose index is below `usable`.
    """
    by_check = checks[:, :usable].tocsr()
    parts = checks.indptr, checks.indices, by_check.indptr, by_check.indices
    keys = column_keys(logicals), row_keys(np.arange(checks.shape[1]))
    graph = _Graph._make([*(part.astype(np.int64) for part in parts), *keys])
    found = Found(np.zeros(most, np.int64), np.full(checks.shape[1], most))
    _search(graph, firsts, usable, found, state)
    return found


@njit(cache=True)
def _search(graph: _Graph, firsts: Indices, usable: int, found: Found, state: State) -> None:
    checks, seen = len(graph.check_starts) - 1, {np.uint64(0)}
    words = checks // 64 + 1
    pivots, members = np.zeros(checks, np.int64), np.zeros(checks + 1, np.int64)
    for first in firsts:
        # Row i of `images` is what check i reduces to, and then the logicals that this flips. Its
        # bits stand for checks while they are `free`, and afterwards for those checks' pivots.
        images, free = np.zeros((checks, words + 1), np.uint64), ~np.zeros(words, np.uint64)
        for check in range(checks):
            images[check, check // 64] = np.uint64(1) << np.uint64(check % 64)
        image = np.zeros(words + 1, np.uint64)
        for column in _order(graph, first, usable, _STEP << 2 * draw(state, 2), state):
            image[:words], image[words] = 0, graph.flips[column]
            for entry in range(graph.starts[column], graph.starts[column + 1]):
                _add(image, images[graph.checks[entry]])
            pivot = _first_free(image, free)
            if pivot >= 0:
                word, bit = pivot // 64, np.uint64(1) << np.uint64(pivot % 64)
                pivots[pivot] = column
                free[word] ^= bit
                image[word] ^= bit
                for check in range(checks):
                    if images[check, word] & bit:
                        _add(images[check], image)
            elif image[words]:
                members[0], weight, key = column, 1, graph.keys[column]
                for word in range(words):
                    while image[word] and weight < len(found.counts):
                        members[weight] = pivots[64 * word + np.int64(trailing_zeros(image[word]))]
                        key ^= graph.keys[members[weight]]
                        image[word] &= image[word] - np.uint64(1)
                        weight += 1
                if weight < len(found.counts) and key not in seen:
                    seen.add(key)
                    found.counts[weight] += 1
                    for member in members[:weight]:
                        found.lightest[member] = min(found.lightest[member], weight)


@register_jitable
def _order(graph: _Graph, first: int, usable: int, jitter: int, state: State) -> Indices:
    """`first`, and then the usable columns that a chain of checks links to it, nearest first."""
    links, reached = np.full(len(graph.keys), -1), np.zeros(len(graph.check_starts), np.bool_)
    queue, places = np.empty(usable + 1, np.int64), np.zeros(usable + 1, np.int64)
    queue[0], links[first], done, count = first, 0, 0, 1
    while done < count:
        column = queue[done]
        done += 1
        for entry in range(graph.starts[column], graph.starts[column + 1]):
            check = graph.checks[entry]
            if reached[check]:
                continue
            reached[check] = True
            for place in range(graph.check_starts[check], graph.check_starts[check + 1]):
                other = graph.columns[place]
                if links[other] < 0:
                    queue[count], links[other] = other, links[column] + 1
                    places[count] = _STEP * links[other] + draw(state, jitter)
                    count += 1
    return queue[np.argsort(places[:count], kind="mergesort")]


@register_jitable(forceinline=True, _nrt=False)
def _add(target: Keys, source: Keys) -> None:
    for word in range(len(target)):
        target[word] ^= source[word]


@register_jitable(forceinline=True, _nrt=False)
def _first_free(image: Keys, free: Keys) -> int:
    for word in range(len(free)):
        if image[word] & free[word]:
            return 64 * word + int(trailing_zeros(image[word] & free[word]))
    return -1
