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

_PAIRED = 200  # how many spare columns are also tried with each other one (Lee and Brickell)
_STEP = 256  # how much later a column comes for each link between it and the first


class Found(NamedTuple):
    """Sets of columns that flip a logical operator and fire no check.

    Attributes:
        counts: How many different sets of each weight were found.
        lightest: For each column, the least weight of a set that has it.
        example: The columns of one of the lightest sets, and then −1, if any set was found.
    """

    counts: Indices
    lightest: Indices
    example: Indices

    @property
    def example_columns(self) -> Indices:
        return self.example[self.example >= 0]


class _Graph(NamedTuple):
    starts: Indices
    checks: Indices
    check_starts: Indices
    columns: Indices
    flips: Keys  # 0 for a column that flips no logical operator
    keys: Keys


def trial_work(checks: int, columns: int) -> int:
    """About how many nanoseconds a trial takes."""
    pairs = columns * min(columns, _PAIRED)
    return checks**2 * (2 + checks // 200) + 150 * columns + pairs * (1 + checks // 64)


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
    found = Found(np.zeros(most, np.int64), np.full(checks.shape[1], most), np.arange(most))
    _search(graph, firsts, usable, found, state)
    return found


@njit(cache=True)
def _search(graph: _Graph, firsts: Indices, usable: int, found: Found, state: State) -> None:
    """Each spare column makes a set with some pivots, and so does each pair of the first spares."""
    seen, members = {np.uint64(0)}, np.zeros(len(found.counts), np.int64)
    for first in firsts:
        order = _order(graph, first, usable, _STEP << 2 * draw(state, 2), state)
        pivots, spares, sums = _reduce(graph, order)
        for one in range(len(spares)):
            for other in range(min(one, _PAIRED) + 1):  # The first row of `sums` is empty.
                if sums[one + 1, -1] == sums[other, -1]:
                    continue
                weight = 1 + (other > 0)
                for word in range(sums.shape[1] - 1):
                    weight += _ones(sums[one + 1, word] ^ sums[other, word])
                if weight < len(members):
                    members[0], members[weight - 1] = spares[other - 1], spares[one]
                    _list_pivots(sums[one + 1], sums[other], pivots, members[int(other > 0) :])
                    _record(members[:weight], graph.keys, found, seen)


@register_jitable
def _reduce(graph: _Graph, order: Indices) -> tuple[Indices, Indices, Keys]:
    """Gauss-Jordan elimination. It returns each check's pivot, and the *spares*, which are the
    columns that depend on earlier ones. Row i + 1 of the last array has a bit for each pivot that
    spare i depends on, and then the logical operators that they flip together."""
    checks = len(graph.check_starts) - 1
    words = checks // 64 + 1
    # Row i is what check i reduces to, in that same form. A bit that is `free` stands for a check.
    images, free = np.zeros((checks, words + 1), np.uint64), ~np.zeros(words, np.uint64)
    for check in range(checks):
        images[check, check // 64] = np.uint64(1) << np.uint64(check % 64)
    pivots, spares, count = np.zeros(checks, np.int64), np.zeros_like(order), 0
    sums = np.zeros((len(order) + 1, words + 1), np.uint64)
    for column in order:
        image = sums[count + 1]
        image[:words], image[words] = 0, graph.flips[column]
        for entry in range(graph.starts[column], graph.starts[column + 1]):
            _add(image, images[graph.checks[entry]])
        pivot = _first_free(image, free)
        if pivot < 0:
            spares[count] = column
            count += 1
            continue
        word, bit = pivot // 64, np.uint64(1) << np.uint64(pivot % 64)
        pivots[pivot] = column
        free[word] ^= bit
        image[word] ^= bit
        for check in range(checks):
            if images[check, word] & bit:
                _add(images[check], image)
    return pivots, spares[:count], sums


@register_jitable(forceinline=True, _nrt=False)
def _list_pivots(one: Keys, other: Keys, pivots: Indices, members: Indices) -> None:
    count = 0
    for word in range(len(one) - 1):
        bits = one[word] ^ other[word]
        while bits:
            members[count] = pivots[64 * word + int(trailing_zeros(bits))]
            bits &= bits - np.uint64(1)
            count += 1


@register_jitable
def _record(members: Indices, keys: Keys, found: Found, seen: set[np.uint64]) -> None:
    key = np.uint64(0)
    for member in members:
        key ^= keys[member]
        found.lightest[member] = min(found.lightest[member], len(members))
    found.counts[len(members)] += key not in seen
    seen.add(key)
    if found.example[len(members)] >= 0:
        for place in range(len(found.example)):
            found.example[place] = members[place] if place < len(members) else -1


@register_jitable(forceinline=True, _nrt=False)
def _ones(word: np.uint64) -> int:
    """LLVM turns this into one instruction."""
    count = 0
    while word:
        word &= word - np.uint64(1)
        count += 1
    return count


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
