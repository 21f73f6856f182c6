"""A graph as the flat arrays that Numba takes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shotmill.decoding.graph import MESSAGE_CAP, Graph
from shotmill.decoding.odds import SERIES
from shotmill.decoding.settings import Precision


class Tables(NamedTuple):
    edge_starts: NDArray[np.uint32]  # (variables + 1,)
    edge_checks: NDArray[np.uint32]  # (edges,)
    priors: NDArray[Any]  # (variables,)
    weights: NDArray[np.int64]  # (variables,)
    observables: NDArray[np.uint32]  # (variables, words)
    run_starts: NDArray[np.int64]  # of the variables of each degree, and then their number
    num_checks: int
    max_degree: int
    empty_summary: NDArray[Any]  # what a check holds before it absorbs anything

    @classmethod
    def of(cls, graph: Graph, precision: Precision, *, sum_product: bool = False) -> Tables:
        empty = (
            (SERIES[precision].least_odds, 0, 1) if sum_product else [MESSAGE_CAP[precision]] * 2
        )
        return cls(
            graph.checks.indptr.astype(np.uint32),
            graph.checks.indices.astype(np.uint32),
            graph.priors(precision, sum_product=sum_product),
            graph.weights,
            graph.observable_words,
            np.flatnonzero(np.diff(graph.variable_degrees, prepend=0, append=0)),
            graph.num_checks,
            int(graph.variable_degrees.max(initial=0)),
            np.array(empty, precision),
        )
