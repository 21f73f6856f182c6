"""From a graph and settings to a kernel's source and tables. Nothing here needs a GPU."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shotmill.decoding.answers import WEIGHT_UNIT, Extras
from shotmill.decoding.bits import word_count
from shotmill.decoding.gpu import resident, tiled
from shotmill.decoding.gpu.direct import direct_layout
from shotmill.decoding.gpu.layout import (
    WARP,
    Card,
    Indices,
    Layout,
    ceil_div,
    places,
    starts,
    syndromes_fit,
)
from shotmill.decoding.gpu.source import assemble
from shotmill.decoding.graph import MESSAGE_CAP, Graph
from shotmill.decoding.schedule import OsdSweep, Schedule
from shotmill.decoding.settings import Precision

Shape = resident.Shape | tiled.Shape

_TRIED_PER_FAMILY = 3
_LISTED_CHECKS = 6  # in a `CheckList`
_MEMORY_LIMIT = 2.0**14  # on a remembered float16 posterior
_SCRATCH_ALIGNMENT = 256
_UNUSED_PRIOR = -1.0  # of a position with no variable: it is never decided present


@dataclass(frozen=True)
class Program:
    """A persistent kernel. `structs` are the members of its first arguments, in order."""

    source: str
    structs: tuple[tuple[NDArray[Any], ...], ...]
    checks: Indices  # the graph's check at each bit of a syndrome, or NONE
    threads: int
    shared_bytes: int
    scratch_bytes: int  # a block


def all_shapes(
    graph: Graph, precision: Precision, card: Card, sum_product: bool
) -> Sequence[Shape]:
    """Every launch shape that fits, the likeliest to be quick first. The direct design has none."""
    if sum_product or not graph.num_edges:
        return []
    return resident.shapes(graph, precision, card) or tiled.shapes(graph, card)


def promising(shapes: Sequence[Shape]) -> list[Shape]:
    """Those that tuning tries: the leading few of each family, the untuned choice first.

    Edges in registers and in memory are separate families, since the estimate of registers that
    ranks them is rough, and a shape that spills a few can still be the quickest.
    """
    seen: Counter[tuple[int, bool]] = Counter()
    chosen = []
    for shape in shapes:
        family = shape.threads, isinstance(shape, resident.Shape) and shape.edges_in_registers
        seen[family] += 1
        if seen[family] <= _TRIED_PER_FAMILY:
            chosen.append(shape)
    return chosen


@lru_cache(maxsize=4)  # The stages of a decoder make several programs of each basis's layout.
def choose_layout(
    graph: Graph, precision: Precision, card: Card, sum_product: bool, shape: Shape | None = None
) -> Layout:
    """The quickest design that can take the graph. All of them give the same bits."""
    shape = shape or next(iter(all_shapes(graph, precision, card, sum_product)), None)
    if isinstance(shape, resident.Shape):
        return resident.resident_layout(graph, shape)
    if isinstance(shape, tiled.Shape):
        return tiled.tiled_layout(graph, precision, shape)
    return direct_layout(graph, card, memory=not sum_product)


def decoder_program(
    graph: Graph,
    layout: Layout,
    schedule: Schedule,
    precision: Precision,
    extras: Extras,
    arch: int,
) -> Program:
    priors = graph.priors(precision, sum_product=schedule.sum_product)
    cap = np.full(4 // priors.itemsize, MESSAGE_CAP[precision], precision)
    scratch_bytes = _aligned(layout.scratch_bytes)
    constants = {
        **_sizes(graph, len(layout.checks), extras),
        "ARCH": arch,
        "HALF": precision == "float16",
        "CAP": int(cap.view(np.uint32)[0]),
        "THREADS": layout.threads,
        "BLOCKS_PER_SM": layout.blocks_per_sm,
        "SHARED_BYTES": layout.shared_bytes,
        "SCRATCH_BYTES": scratch_bytes,
        "SYNDROMES_IN_SHARED": syndromes_fit(len(layout.checks)),
        "SUM_PRODUCT": schedule.sum_product,
        "SCALED": schedule.adaptive_scale or schedule.scale != 1 or schedule.silent_start,
        "MEMORY": schedule.memory,
        "LATER_LEGS": schedule.legs > 0,
        "OWN_PRIORS": schedule.own_priors,
        "SILENT_START": schedule.silent_start,
        "REORDERED": not np.array_equal(
            layout.variables[: graph.num_variables], np.arange(graph.num_variables)
        ),
        "UNUSED_PRIOR": _UNUSED_PRIOR,
        "WEIGHT_UNIT": WEIGHT_UNIT,
        "LIMIT_MEMORY": precision == "float16" and _can_reach_memory_limit(graph, schedule),
        "MEMORY_LIMIT": _MEMORY_LIMIT,
        "ANSWER_POSTERIORS": extras.posteriors == "answer",
        "PEAK_POSTERIORS": extras.posteriors == "peak",
        **layout.constants,
    }

    def by_position(values: NDArray[Any], unused: Any) -> NDArray[Any]:
        return np.insert(values, len(values), unused, axis=0)[layout.variables]

    check_lists, more_checks = _check_lists(graph, layout)
    variables = (
        layout.variables.astype(np.uint32),
        by_position(priors, _UNUSED_PRIOR),
        by_position(graph.weights, 0),
        by_position(graph.observable_words, 0),
        by_position(check_lists[:-1], check_lists[-1]).astype(np.uint32),
        more_checks.astype(np.uint32),
    )
    return Program(
        assemble(f"{layout.design}.cu", constants),
        (layout.tables, variables),
        layout.checks,
        layout.threads,
        layout.shared_bytes,
        scratch_bytes,
    )


def osd_program(graph: Graph, sweep: OsdSweep, extras: Extras, card: Card) -> Program:
    checks, variables = graph.num_checks, graph.num_variables
    row_bytes = 4 * (word_count(checks) | 1)
    # As `Elimination` and `Scratch` in cuda/osd.cu.
    work = max(8 * (variables + 1), (checks + 1) * row_bytes)
    threads = _osd_threads(checks, card.shared_per_sm // (work + 4096))
    work += (threads // WARP + 1) * row_bytes + 4 * (checks + 1) + 16
    shared_bytes = work if work <= card.shared_room(0) else 0
    scratch_bytes = _aligned(4 * (variables + checks + sweep.order) + work - shared_bytes + 32)
    constants = {
        **_sizes(graph, checks, extras),
        "SWEPT": sweep.variables,
        "ORDER": sweep.order,
        "THREADS": threads,
        "SHARED_BYTES": shared_bytes,
        "SCRATCH_BYTES": scratch_bytes,
    }
    edges = (graph.checks.indptr.astype(np.uint32), graph.checks.indices.astype(np.uint32))
    return Program(
        assemble("osd.cu", constants),
        ((*edges, graph.weights, graph.observable_words),),
        np.arange(checks),
        threads,
        shared_bytes,
        scratch_bytes,
    )


def _osd_threads(checks: int, blocks: int) -> int:
    """Elimination mostly waits at barriers, so small blocks are quicker if many fit on an SM."""
    shared = max(128, 1024 >> max(0, blocks.bit_length() - 1))
    return min(shared, WARP << (checks // WARP).bit_length())


def _sizes(graph: Graph, syndrome_bits: int, extras: Extras) -> dict[str, int]:
    return {
        "CHECKS": graph.num_checks,
        "VARIABLES": graph.num_variables,
        "CHECK_WORDS": word_count(syndrome_bits),
        "OBSERVABLE_WORDS": graph.observable_words.shape[1],
        "CORRECTION_WORDS": word_count(graph.num_variables) if extras.corrections else 0,
    }


def _aligned(size: int) -> int:
    return int(ceil_div(size, _SCRATCH_ALIGNMENT) * _SCRATCH_ALIGNMENT)


def _can_reach_memory_limit(graph: Graph, schedule: Schedule) -> bool:
    """A posterior strays from its prior by at most degree × cap / (1 − |γ|)."""
    gammas = (schedule.gamma0, schedule.gamma_min, schedule.gamma_min + schedule.gamma_span)
    pull = graph.variable_degrees.max(initial=0) * MESSAGE_CAP["float16"]
    room = 0.9 * _MEMORY_LIMIT + graph.log_odds.min(initial=0)  # a tenth is left for rounding
    return bool(pull > room * (1 - max(map(abs, gammas))))


def _check_lists(graph: Graph, layout: Layout) -> tuple[Indices, Indices]:
    """A `CheckList` for each variable and an empty one; and the checks that did not fit."""
    degrees = np.append(graph.variable_degrees, 0)
    bits = np.argsort(layout.checks[: graph.num_checks])[graph.checks.indices]
    variable, place = np.repeat(np.arange(len(degrees)), degrees), places(degrees)
    listed = place < _LISTED_CHECKS
    first = np.full((len(degrees), _LISTED_CHECKS), 32 * word_count(len(layout.checks)))
    first[variable[listed], place[listed]] = bits[listed]
    more = starts(np.maximum(degrees - _LISTED_CHECKS, 0))
    return np.column_stack([first, more[:-1], more[1:]]), bits[~listed]
