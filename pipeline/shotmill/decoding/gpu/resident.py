"""The layout of the resident design. `cuda/resident.cu` describes it."""

from itertools import groupby, product
from typing import NamedTuple

import numpy as np

from shotmill.decoding.gpu.banks import in_bank_order, place_edges
from shotmill.decoding.gpu.layout import (
    NONE,
    WARP,
    Card,
    Indices,
    Layout,
    ceil_div,
    padded,
    places,
    slot_pairs,
    starts,
)
from shotmill.decoding.graph import Graph
from shotmill.decoding.settings import Precision

_WIDEST = 40  # slots of a row that one thread takes
_HEAVIEST = 24  # edges of a variable
_BLOCK_THREADS = (32, 64, 96, 128, 192, 256, 384, 512)
_MOST_BLOCKS = 16
_BEARABLE_SPILL = 24  # registers
_ENOUGH_WARPS = 12  # on an SM, to hide its latencies
_WORKING_REGISTERS = 68  # those that do not hold the variables' state


class Shape(NamedTuple):
    threads: int
    blocks_per_sm: int
    edges_in_registers: bool
    lookahead: int = 2


class _RowClass(NamedTuple):
    width: int
    split: int
    warps: int

    @property
    def stride(self) -> int:
        return self.width | 4

    @property
    def threads(self) -> int:
        return self.warps * WARP


def resident_layout(graph: Graph, shape: Shape) -> Layout:
    order = np.argsort(-graph.check_degrees, kind="stable")
    classes = _row_classes(graph.check_degrees[order])
    first_check = starts(np.array([each.threads // each.split for each in classes]))
    first_word = starts(np.array([each.threads * each.stride for each in classes]))
    row_sizes = np.repeat([each.width * each.split for each in classes], np.diff(first_check))
    words = np.concatenate(
        [
            first + (np.arange(each.threads)[:, None] * each.stride + np.arange(each.width)).ravel()
            for first, each in zip(first_word[:-1], classes, strict=True)
        ]
    )
    degrees, threads = graph.variable_degrees, shape.threads
    first_edge = starts(degrees[::threads])
    round_, thread = np.divmod(np.repeat(np.arange(len(degrees)), degrees), threads)
    numbers = first_edge[round_] + places(degrees)  # of each edge, within its thread
    rows = np.argsort(order)[graph.checks.indices]
    slots = place_edges(rows, (numbers * threads + thread) // WARP, row_sizes, words)

    edges = np.full((first_edge[-1], threads), NONE)
    edges[numbers, thread] = words[slots]
    spare_quads = _spare_quads(graph, threads)
    edges[edges == NONE] = first_word[-1] + np.arange(edges.size - graph.num_edges)
    edges = np.pad(edges, [(0, len(edges) % 2), (0, 0)])
    # Rows past the last check are never read, and need no padding.
    unused = np.setdiff1d(np.arange(row_sizes[: graph.num_checks].sum()), slots)
    padding = np.resize(
        in_bank_order(words[unused]), (ceil_div(len(unused), 2 * threads) * 2, threads)
    )
    return Layout(
        "resident",
        variables=padded(np.arange(len(degrees)), (len(first_edge) - 1) * threads),
        checks=padded(order, first_check[-1]),
        tables=(slot_pairs(edges), slot_pairs(padding)),
        constants={
            "EDGES_IN_REGISTERS": shape.edges_in_registers,
            "LOOKAHEAD": shape.lookahead,
            "FIRST_SPARE_QUAD": int(first_word[-1]) // 4,
            "SPARE_QUADS": spare_quads,
            "ROUND_FIRST_EDGE": first_edge.tolist(),
            "PADDING_WORDS": len(padding) // 2,
            "ROW_CLASSES": len(classes),
            "ROW_THREADS": sum(each.threads for each in classes),
            "ROW_FIRST_THREAD": starts(np.array([each.threads for each in classes])).tolist(),
            "ROW_FIRST_CHECK": first_check.tolist(),
            "ROW_FIRST_SLOT": first_word.tolist(),
            "ROW_WIDTH": [each.width for each in classes],
            "ROW_SPLIT": [each.split for each in classes],
            "ROW_STRIDE": [each.stride for each in classes],
        },
        threads=threads,
        blocks_per_sm=shape.blocks_per_sm,
        shared_bytes=4 * int(first_word[-1]) + 16 * spare_quads,
    )


def _spare_quads(graph: Graph, threads: int) -> int:
    """The room for the edges that variables lack, beside the first of their round."""
    return int(ceil_div(threads * graph.variable_degrees[::threads].sum() - graph.num_edges, 4))


def _row_classes(degrees: Indices) -> list[_RowClass]:
    """Deal checks of falling degree to warps. A warp's first check sets its shape."""
    shapes, check = [], 0
    while check < len(degrees):
        degree = max(1, int(degrees[check]))
        split = 1 << (ceil_div(degree, _WIDEST) - 1).bit_length()
        shapes.append((ceil_div(degree, 4 * split) * 4, split))
        check += WARP // split
    return [_RowClass(*shape, len(list(run))) for shape, run in groupby(shapes)]


def shapes(graph: Graph, precision: Precision, card: Card) -> list[Shape]:
    """Those that fit the card's shared memory and registers, if any, best first.

    Best is enough warps in more than one block, so that one works while another waits; then the
    edges in registers; then the most warps, in as many blocks as can be.
    """
    if graph.variable_degrees[0] > _HEAVIEST or graph.check_degrees.max() > WARP * _WIDEST:
        return []
    if 4 * graph.num_edges > card.shared_per_block:
        return []
    classes = _row_classes(np.sort(graph.check_degrees)[::-1])
    row_bytes = 4 * sum(each.threads * each.stride for each in classes)
    checks = sum(each.threads // each.split for each in classes)

    merits = {}
    for threads, blocks in product(_BLOCK_THREADS, range(1, _MOST_BLOCKS + 1)):
        room = card.shared_room(checks, blocks) - 16 * _spare_quads(graph, threads)
        if threads * blocks > card.threads_per_sm or row_bytes > room:
            continue
        degrees = graph.variable_degrees[::threads]
        state = len(degrees) * (2.5 if precision == "float16" else 3)
        warps = min(threads * blocks // WARP, _ENOUGH_WARPS)
        overlapping = blocks > 1 and warps == _ENOUGH_WARPS
        for in_registers in (True, False):
            needed = _WORKING_REGISTERS + state + in_registers * degrees.sum() / 2
            spill = needed - _registers(threads * blocks)
            if spill <= _BEARABLE_SPILL:
                merit = spill <= 0, overlapping, in_registers, warps, blocks, -threads
                merits[Shape(threads, blocks, in_registers)] = merit
    return sorted(merits, key=merits.__getitem__, reverse=True)


def _registers(threads_per_sm: int) -> int:
    """For each thread. An SM has four files of 16,384, and a warp lives in one of them."""
    return int(min(255, 16_384 // (WARP * ceil_div(threads_per_sm, 4 * WARP)) // 8 * 8))
