"""Pairing up the detectors that fired in a planar basis. `cuda/pairing.cu` gives the same bits.

A shot's *places* are the two sides and then the nodes that fired. Each place has a `node`, a `mate`
(another place), and the `cost` of the path to its mate. Nothing else of the graph is touched, so
the time grows as the square of the places.
"""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable
from numpy.typing import NDArray

from shotmill.decoding.planar import FAR, LEFT, RIGHT, SIDES, PairingTables

Places = NDArray[np.int32]
Distances = NDArray[np.uint16]

NO_PLACE, UNREACHED, VISITED = -1, 1 << 28, 1 << 29
_LEAST_PART_SHOTS = 2048


def pair_up(
    tables: PairingTables,
    events: NDArray[np.uint32],
    chosen: NDArray[np.int64],
    room: int,
    most_gap: int,
    pairs: NDArray[np.int32],
    threads: int,
) -> NDArray[np.int32]:
    """(shots, 3): whether the observable flips, the total length, and the gap to the other answer.
    The length is -1 if there are more than `room` places, or if they cannot all be paired.

    If `pairs` has columns, it has `room` of them, and each place's entry becomes its node, with its
    mate's node in the upper 16 bits. That is done for the later place of each pair.
    """
    found = np.zeros((len(chosen), 3), np.int32)
    size = max(_LEAST_PART_SHOTS, -(-len(chosen) // (4 * threads)))

    def run(first: int) -> None:
        part = slice(first, first + size)
        _pair_up(tables, events, chosen[part], room, most_gap, pairs[part], found[part])

    if threads == 1 or len(chosen) <= size:
        _pair_up(tables, events, chosen, room, most_gap, pairs, found)
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, range(0, len(chosen), size)))
    return found


@njit(cache=True, nogil=True)
def _pair_up(
    tables: PairingTables,
    events: NDArray[np.uint32],
    chosen: NDArray[np.int64],
    room: int,
    most_gap: int,
    pairs: NDArray[np.int32],
    found: NDArray[np.int32],
) -> None:
    distances, mask, nodes, flips = tables
    node, mate = np.arange(room, dtype=np.int32), np.empty(room, np.int32)
    cost, reach = np.empty(room, np.int32), np.empty(room, np.int32)
    for row in range(len(chosen)):
        count = SIDES
        for word in range(events.shape[1]):
            left = np.int64(events[chosen[row], word] & mask[0, word])
            while left:
                if count < room:
                    node[count], mate[count] = nodes[32 * word + trailing_zeros(left)], NO_PLACE
                count, left = count + 1, left & (left - 1)
        found[row, 1] = -1
        if count > room:
            continue
        _pair_nearest(distances, count, node, mate, cost)
        _swap_mates(distances, count, node, mate, cost)
        flip = length = longest = 0
        for place in range(SIDES, count):
            if mate[place] < place:
                flip ^= flips[node[place]] ^ flips[node[mate[place]]]
                length, longest = length + cost[place], max(longest, cost[place])
                if pairs.shape[1]:
                    pairs[row, place] = node[mate[place]] << 16 | node[place]
        if longest < FAR:
            found[row, 0], found[row, 1] = flip, length
            found[row, 2] = _gap(distances, count, node, mate, cost, reach, most_gap)


@register_jitable(forceinline=True)
def _between(distances: Distances, node: Places, one: int, other: int) -> int:
    """If either place is a side, it must be the first."""
    return int(np.int64(distances[np.uint32(node[one]), np.uint32(node[other])]))


@register_jitable(forceinline=True)
def _nearer_side(distances: Distances, node: Places, place: int) -> int:
    right = _between(distances, node, RIGHT, place)
    return RIGHT if right < _between(distances, node, LEFT, place) else LEFT


@register_jitable(forceinline=True)
def _to_side(distances: Distances, node: Places, place: int) -> int:
    """The distance to the nearer side, which is 0 from a side itself."""
    return min(_between(distances, node, LEFT, place), _between(distances, node, RIGHT, place))


@register_jitable(forceinline=True)
def _join(
    distances: Distances, node: Places, mate: Places, cost: Places, one: int, other: int
) -> None:
    """Make them mates. What is written for a side is never read."""
    mate[one], mate[other] = other, one
    cost[one] = cost[other] = _between(distances, node, one, other)


@register_jitable(forceinline=True)
def _pair_nearest(
    distances: Distances, count: int, node: Places, mate: Places, cost: Places
) -> None:
    """Pair the places that are each other's nearest, until none is left. A side counts as twice as
    far, since it takes away only one place."""
    for first in range(SIDES, count):
        place, before, shortest = first, NO_PLACE, UNREACHED
        while mate[first] == NO_PLACE:
            nearest = _nearer_side(distances, node, place)
            least = 2 * _between(distances, node, nearest, place)
            for other in range(first, count):
                if mate[other] == NO_PLACE and other != place:
                    distance = _between(distances, node, place, other)
                    if distance < least:
                        nearest, least = other, distance
            if least < shortest and nearest >= SIDES:
                place, before, shortest = nearest, place, least
            else:
                _join(distances, node, mate, cost, nearest if least < shortest else before, place)
                place, before, shortest = first, NO_PLACE, UNREACHED


@register_jitable(forceinline=True)
def _swap_mates(distances: Distances, count: int, node: Places, mate: Places, cost: Places) -> None:
    """Join two places, and then their mates to each other or to the sides, if that is shorter."""
    changed = True
    while changed:
        changed = False
        for one in range(SIDES, count):
            for other in range(one + 1, count):
                gain = cost[one] + cost[other] - _between(distances, node, one, other)
                if gain <= 0 or mate[one] == other:
                    continue
                low, high = min(mate[one], mate[other]), max(mate[one], mate[other])
                apart = _to_side(distances, node, low) + _to_side(distances, node, high)
                together = _between(distances, node, low, high) if low >= SIDES else apart
                if gain <= min(apart, together):
                    continue
                _join(distances, node, mate, cost, one, other)
                if together < apart:
                    _join(distances, node, mate, cost, low, high)
                else:
                    _join(distances, node, mate, cost, _nearer_side(distances, node, low), low)
                    _join(distances, node, mate, cost, _nearer_side(distances, node, high), high)
                changed = True


@register_jitable(forceinline=True)
def _gap(
    distances: Distances,
    count: int,
    node: Places,
    mate: Places,
    cost: Places,
    reach: Places,
    gap: int,
) -> int:
    """How much longer the pairing with the other answer is, if that is less than `gap`.

    The two differ by a path from the left side to the right, which makes a pair and breaks one in
    turn. `reach` is the least change in length of such a path up to where it has freed each place.
    A place is visited in the order of its reach plus its own share of its pair, as in Dijkstra's
    algorithm, since no later step would gain more than that share from the shortest pairing.
    """
    for place in range(SIDES, count):
        reach[place] = UNREACHED
    source, so_far = LEFT, 0
    while source != NO_PLACE:
        for other in range(SIDES, count):
            freed = mate[other]
            if source == LEFT and freed == LEFT:
                reach[other] = -cost[other]
            elif source != other and source != freed and freed != LEFT:
                change = so_far + _between(distances, node, source, other) - cost[other]
                if freed == RIGHT:
                    gap = min(gap, change)
                elif reach[freed] != VISITED:
                    reach[freed] = min(reach[freed], change)
        source, least = NO_PLACE, 2 * gap
        for place in range(SIDES, count):
            order = 2 * reach[place] + cost[place] * (1 + (mate[place] == LEFT))
            if order < least:
                source, least = place, order
        if source != NO_PLACE:
            so_far, reach[source] = reach[source], VISITED
            gap = min(gap, so_far + _between(distances, node, RIGHT, source))
    return max(gap, 0)
