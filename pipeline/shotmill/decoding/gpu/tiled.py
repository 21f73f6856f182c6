"""The layout of the tiled design. `cuda/tiled.cu` describes it."""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from shotmill.decoding.gpu.banks import in_bank_order, place_edges
from shotmill.decoding.gpu.layout import (
    NONE,
    WARP,
    Card,
    Indices,
    Layout,
    ceil_div,
    degree_constants,
    diagonals,
    places,
    slot_pairs,
    starts,
)
from shotmill.decoding.graph import MESSAGE_CAP, Graph
from shotmill.decoding.settings import Precision

_SEGMENT = 16
_SEGMENT_BYTES = 4 * _SEGMENT
_SPARE_BYTES = 16
_GROUP = 2 * WARP
_BLOCK_THREADS = (128, 256, 384, 512, 1024)
_MOST_BLOCKS, _MOST_ROUNDS = 8, 4


class Shape(NamedTuple):
    threads: int
    blocks_per_sm: int
    segment_rounds: int  # segments a thread, in each tile


def tiled_layout(graph: Graph, precision: Precision, shape: Shape) -> Layout:
    capacity, degrees = shape.threads * shape.segment_rounds, graph.variable_degrees
    tile_slots = capacity * _SEGMENT
    indptr, checks = graph.checks.indptr.astype(np.int64), graph.checks.indices.astype(np.int64)
    by_locality = np.lexsort((graph.faults, checks[indptr[:-1]]))
    tiles = _cut(by_locality, indptr, checks, graph.num_checks, capacity)
    tile_count = int(tiles.max()) + 1

    # A part is the edges that one check has in one tile. Each tile ends with one that has none.
    owners = graph.num_checks + 1
    keys = np.append(
        np.repeat(tiles, degrees) * owners + checks, np.arange(1, tile_count + 1) * owners - 1
    )
    keys, parts, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    parts, (part_tiles, part_checks) = parts[: len(checks)], np.divmod(keys, owners)
    real = part_checks < graph.num_checks
    segments = ceil_div(sizes, _SEGMENT) * real
    segments[~real] = capacity - np.bincount(part_tiles, segments).astype(np.int64)
    segment_checks = np.repeat(np.where(real, part_checks, NONE), segments)
    order, run_counts, run_starts, segment_runs = _runs(segment_checks, shape, graph.num_checks)
    ranks = np.append(np.argsort(order), NONE)

    group_tiles, group_degrees, positions = _group(tiles, degrees)
    first_words = starts(group_degrees)
    group, place = np.divmod(np.repeat(positions, degrees), _GROUP)
    accesses = 2 * (first_words[group] + places(degrees)) + place % 2
    words = np.tile(_words(shape), tile_count)
    slots = place_edges(parts, accesses, segments * _SEGMENT, words)
    table = np.full((2 * first_words[-1], WARP), tile_slots)
    table[accesses, place // 2] = words[slots]

    unused = np.repeat(segment_checks != NONE, _SEGMENT)
    unused[slots] = False
    by_tile = zip(np.split(words, tile_count), np.split(unused, tile_count), strict=True)
    padding = [_padding(tile_words[empty]) for tile_words, empty in by_tile]
    groups = np.column_stack([first_words[:-1] * WARP, group_degrees])

    variables = np.full(len(groups) * _GROUP, NONE)
    variables[positions] = np.arange(len(positions))
    tables = (
        _as_stored(ranks[segment_checks], shape),
        _as_stored(segment_runs, shape),
        run_counts,
        run_starts,
        _opening_rows(graph, precision, slots)[order],
        np.column_stack([starts(np.bincount(group_tiles)), starts(np.array([*map(len, padding)]))]),
        np.pad(groups, [(0, shape.threads // WARP), (0, 0)]),
        slot_pairs(table),
        np.concatenate([*padding, np.zeros((shape.threads, 2), np.uint32)]),
    )
    rows = graph.num_checks + int(run_starts[-1])
    return Layout(
        "tiled",
        variables=variables,
        checks=order,
        tables=tuple(each.astype(np.uint32, order="C") for each in tables),
        constants={
            "TILES": tile_count,
            "SEGMENT_ROUNDS": shape.segment_rounds,
            "RUNS": int(run_starts[-1]),
            "POSITIONS": len(variables),
            **degree_constants(degrees),
        },
        threads=shape.threads,
        blocks_per_sm=shape.blocks_per_sm,
        shared_bytes=capacity * _SEGMENT_BYTES + _SPARE_BYTES,
        scratch_bytes=16 * (rows + 1) + 4 * len(segment_checks) + 12 * len(variables),
    )


def shapes(graph: Graph, card: Card) -> list[Shape]:
    """Those that fit the card, with a tile that can hold the heaviest variable; best first.

    Best is 1,024 threads on an SM, which leaves each enough registers; then tiles of three rounds;
    then two blocks, so that one works while the other waits.
    """
    merits = {}
    for threads, blocks in product(_BLOCK_THREADS, range(1, _MOST_BLOCKS + 1)):
        room = card.shared_room(graph.num_checks, blocks) - _SPARE_BYTES
        for rounds in range(1, min(_MOST_ROUNDS, room // (threads * _SEGMENT_BYTES)) + 1):
            if (
                threads * blocks <= card.threads_per_sm
                and graph.variable_degrees[0] <= threads * rounds
            ):
                merit = abs(threads * blocks - 1024), abs(rounds - 3), abs(blocks - 2)
                merits[Shape(threads, blocks, rounds)] = merit
    return sorted(merits, key=merits.__getitem__)


@njit(cache=True, nogil=True)
def _cut(
    order: Indices, indptr: Indices, checks: Indices, num_checks: int, capacity: int
) -> Indices:
    """The tile of each variable. Tiles are filled in `order`, up to `capacity` segments."""
    tiles = np.empty(len(order), np.int64)
    edges, last_tile = np.zeros(num_checks, np.int64), np.full(num_checks, -1)
    tile = segments = 0
    for variable in order:
        own = checks[indptr[variable] : indptr[variable + 1]]
        for check in own:
            segments += last_tile[check] != tile or edges[check] % _SEGMENT == 0
        if segments > capacity:
            tile, segments = tile + 1, len(own)
        for check in own:
            edges[check] = edges[check] + 1 if last_tile[check] == tile else 1
            last_tile[check] = tile
        tiles[variable] = tile
    return tiles


def _group(tiles: Indices, degrees: Indices) -> tuple[Indices, Indices, Indices]:
    """Deal each tile's variables into groups of one degree, the heaviest first.

    Returns each group's tile and degree, and each variable's position.
    """
    span = degrees[0] + 1
    keys = tiles * span + degrees[0] - degrees
    keys, kinds, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    counts = ceil_div(sizes, _GROUP)

    # Neighbours share checks, which leaves too few banks to choose from; so they are shuffled.
    shuffled = np.random.default_rng(0).permutation(len(tiles))
    by_kind = shuffled[np.argsort(kinds[shuffled], kind="stable")]
    positions = np.empty(len(tiles), np.int64)
    positions[by_kind] = starts(counts)[kinds[by_kind]] * _GROUP + places(sizes)
    return np.repeat(keys // span, counts), np.repeat(degrees[0] - keys % span, counts), positions


def _runs(segment_checks: Indices, shape: Shape, checks: int) -> tuple[Indices, ...]:
    """The checks by falling number of runs; those numbers; `run_starts`; and `segment_runs`."""
    ends = np.diff(segment_checks, append=NONE) != 0
    ends[shape.segment_rounds - 1 :: shape.segment_rounds] = True
    lasts = np.flatnonzero(ends & (segment_checks != NONE))
    counts = np.bincount(segment_checks[lasts], minlength=checks)
    order = np.argsort(-counts, kind="stable")
    run_starts, runs = diagonals(counts[order])
    segment_runs = np.full(len(segment_checks), NONE)
    segment_runs[lasts[np.argsort(np.argsort(order)[segment_checks[lasts]], kind="stable")]] = runs
    return order, counts[order], run_starts, segment_runs


def _as_stored(of_segments: Indices, shape: Shape) -> Indices:
    """From a value for each segment, to the order of `Tiled::stored_at`."""
    return of_segments.reshape(-1, shape.threads, shape.segment_rounds).swapaxes(1, 2).ravel()


def _padding(words: Indices) -> NDArray[np.uint32]:
    """A tile's slots without an edge, four to a thread. Some come twice, to fill the last."""
    return slot_pairs(np.resize(in_bank_order(words), (4, ceil_div(len(words), 4)))).T


def _words(shape: Shape) -> Indices:
    """Where each slot of a tile lies, as `Tiled::quad` has it."""
    thread, round_, quad, place = np.indices((shape.threads, shape.segment_rounds, 4, 4))
    first = (round_ * shape.threads + thread) * _SEGMENT
    return np.ravel(first + (quad + thread // 2) % 4 * 4 + place)


def _opening_rows(graph: Graph, precision: Precision, slots: Indices) -> NDArray[Any]:
    """Each check's `Row` when every message is a prior."""
    sizes = -graph.priors(precision)
    sizes = np.append(
        np.repeat(sizes, graph.variable_degrees), sizes.dtype.type(MESSAGE_CAP[precision])
    )
    ranked = np.lexsort((sizes[:-1], graph.checks.indices))
    first = starts(graph.check_degrees)[:-1]
    least, second = (
        np.where(graph.check_degrees > rank, ranked[(first + rank) % len(ranked)], -1)
        for rank in (0, 1)
    )
    lanes = 4 // sizes.itemsize
    as_words = [sizes[edge].repeat(lanes).view(np.uint32) for edge in (least, second)]
    return np.column_stack([*as_words, slots[least], slots[least]])
