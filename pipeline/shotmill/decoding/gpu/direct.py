"""The layout of the direct design. `cuda/direct.cu` describes it."""

import numpy as np

from shotmill.decoding import odds
from shotmill.decoding.gpu.layout import (
    HEAVIEST_LIGHT,
    WARP,
    Card,
    Layout,
    ceil_div,
    degree_constants,
    diagonals,
    having_edge,
    places,
    starts,
)
from shotmill.decoding.graph import Graph

_VARIABLES_PER_THREAD = 4
_MOST_THREADS = 1024
_CHUNK = 8  # of a check's edges, which are loaded at once


def direct_layout(graph: Graph, card: Card, *, memory: bool = True) -> Layout:
    """Without `memory`, which only Relay has, a larger graph fits in shared memory."""
    order = np.argsort(-graph.check_degrees, kind="stable")
    degrees, check_degrees = graph.variable_degrees, graph.check_degrees[order]
    checks = np.argsort(order)[graph.checks.indices]
    edge_starts, edges = diagonals(degrees)
    warp_starts = WARP * starts(ceil_div(check_degrees[::WARP], _CHUNK))
    check_starts = np.ravel(warp_starts[:-1, None] + np.arange(WARP))[: graph.num_checks]
    check_edges = np.full((warp_starts[-1] + WARP, _CHUNK), len(edges))
    chunks, within = np.divmod(places(check_degrees), _CHUNK)
    rows = np.repeat(check_starts, check_degrees) + WARP * chunks
    check_edges[rows, within] = edges[np.argsort(checks, kind="stable")]
    index = np.uint16 if len(edges) < 1 << 16 else np.uint32
    tables = (
        degrees.astype(np.uint32),
        edge_starts.astype(np.uint32),
        checks[np.argsort(edges)].astype(index),
        check_degrees.astype(np.uint32),
        check_starts.astype(np.uint32),
        check_edges.astype(index),
    )
    state_bytes = 8 * graph.num_checks + (8 + 4 * memory) * len(degrees) + 4 * len(edges) + 40
    on_chip = state_bytes <= card.shared_room(graph.num_checks)
    warps = ceil_div(len(degrees) + 1, _VARIABLES_PER_THREAD * WARP)
    series = odds.SERIES["float32"]
    return Layout(
        "direct",
        variables=np.arange(len(degrees)),
        checks=order,
        tables=tables,
        constants={
            **degree_constants(degrees),
            "EDGES": len(edges),
            "NARROW_INDICES": index is np.uint16,
            "CHUNK": _CHUNK,
            "HEAVY_END": int((degrees > HEAVIEST_LIGHT).sum()),
            "HAVING_EDGE": having_edge(degrees)[:HEAVIEST_LIGHT].tolist(),
            "LIGHT_EDGE_STARTS": edge_starts[:HEAVIEST_LIGHT].tolist(),
            "EXP": series.exp,
            "EXP_TERMS": len(series.exp),
            "ATANH": series.atanh,
            "ATANH_TERMS": len(series.atanh),
            "STRONGEST": series.most,
            "LEAST_ODDS": series.least_odds,
            "WHOLE": series.whole,
            "MOST_WEIGHT": odds.MOST_WEIGHT,
            "LN2": odds.LN2,
            "LOG2_E": odds.LOG2_E,
        },
        threads=min(_MOST_THREADS, warps * WARP),
        blocks_per_sm=1,
        shared_bytes=state_bytes if on_chip else 0,
        scratch_bytes=0 if on_chip else state_bytes,
    )
