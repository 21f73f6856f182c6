"""The layout of the direct design. `cuda/direct.cu` describes it."""

import numpy as np

from shotmill.decoding import phi
from shotmill.decoding.gpu.layout import (
    WARP,
    Card,
    Indices,
    Layout,
    ceil_div,
    degree_constants,
    having_edge,
    places,
    starts,
)
from shotmill.decoding.graph import Graph

_VARIABLES_PER_THREAD = 4
_MOST_THREADS = 1024


def direct_layout(graph: Graph, card: Card, *, memory: bool = True) -> Layout:
    """Without `memory`, which only Relay has, a larger graph fits in shared memory."""
    order = np.argsort(-graph.check_degrees, kind="stable")
    degrees, check_degrees = graph.variable_degrees, graph.check_degrees[order]
    checks = np.argsort(order)[graph.checks.indices]
    edge_starts, edges = _diagonals(degrees)
    check_starts, entries = _diagonals(check_degrees)
    tables = (
        degrees,
        edge_starts,
        checks[np.argsort(edges)],
        check_degrees,
        check_starts,
        edges[np.argsort(checks, kind="stable")][np.argsort(entries)],
    )
    state_bytes = 8 * graph.num_checks + (8 + 4 * memory) * len(degrees) + 4 * len(edges) + 40
    on_chip = state_bytes <= card.shared_room(graph.num_checks)
    warps = ceil_div(len(degrees) + 1, _VARIABLES_PER_THREAD * WARP)
    series = phi.SERIES["float32"]
    return Layout(
        "direct",
        variables=np.arange(len(degrees)),
        checks=order,
        tables=tuple(each.astype(np.uint32) for each in tables),
        constants={
            **degree_constants(degrees),
            "EDGES": len(edges),
            "EXPM1": series.expm1,
            "EXPM1_TERMS": len(series.expm1),
            "ATANH": series.atanh,
            "ATANH_TERMS": len(series.atanh),
            "PHI_LEAST": series.least,
            "PHI_MOST": series.most,
            "LN2": phi.LN2,
            "LOG2_E": phi.LOG2_E,
            "SQRT2": phi.SQRT2,
        },
        threads=min(_MOST_THREADS, warps * WARP),
        blocks_per_sm=1,
        shared_bytes=state_bytes if on_chip else 0,
        scratch_bytes=0 if on_chip else state_bytes,
    )


def _diagonals(degrees: Indices) -> tuple[Indices, Indices]:
    """For nodes of falling degree: where each diagonal starts, and where each node's edges lie."""
    first = starts(having_edge(degrees))
    return first, first[places(degrees)] + np.repeat(np.arange(len(degrees)), degrees)
