"""A quick, rough estimate of a graph's distance, from which the default decides how wary to be."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import breadth_first_order

from shotmill.decoding.graph import Graph
from shotmill.problems.draws import new_state
from shotmill.problems.keys import row_keys
from shotmill.problems.light_logicals import Found, light_logicals

HIGH_DISTANCE, VERY_HIGH_DISTANCE = 12, 16
_TRIALS = 32
_MOST_CHECKS, _NEIGHBOURHOODS = 1000, 8  # A larger graph is searched in a few neighbourhoods.
_VARIABLES_PER_CHECK = 12
_NEGLIGIBLE = 1e-3  # of the likeliest variable's probability
_FEW, _NEARLY_HIGH = 8, 10


def rough_distance(graph: Graph) -> int:
    """The fewest variables found that flip an observable and fire no check. From HIGH_DISTANCE
    on, it is rounded down to that or to VERY_HIGH_DISTANCE.

    A few such sets that are nearly as large as HIGH_DISTANCE cause few errors, so they are
    overlooked. The gross code's circuit has these.
    """
    counts = logicals_by_weight(graph, VERY_HIGH_DISTANCE, _TRIALS)
    if not counts.any():
        return VERY_HIGH_DISTANCE
    if counts[:HIGH_DISTANCE].sum() <= _FEW and not counts[:_NEARLY_HIGH].any():
        return HIGH_DISTANCE
    return int(np.flatnonzero(counts)[0])


def logicals_by_weight(graph: Graph, most: int, trials: int) -> NDArray[np.int64]:
    """How many logical errors so many trials find, of each number of variables below `most`."""
    counts = (found.counts for _, found in _searches(graph, most, trials))
    return sum(counts, np.zeros(most, np.int64))


def lightest_logical(graph: Graph) -> NDArray[np.int64]:
    """The variables of the smallest logical error that is found. There may be none."""
    examples = (
        inside[found.example_columns]
        for inside, found in _searches(graph, VERY_HIGH_DISTANCE + 1, _TRIALS)
        if found.counts.any()
    )
    return min(examples, key=len, default=np.empty(0, np.int64))


def _searches(graph: Graph, most: int, trials: int) -> Iterator[tuple[NDArray[np.int64], Found]]:
    """The variables of each neighbourhood, and what was found among them."""
    is_usable = graph.probabilities >= _NEGLIGIBLE * graph.probabilities.max(initial=0)
    flipping = np.flatnonzero(is_usable & (np.diff(graph.observables.indptr) > 0))
    flipping = flipping[np.argsort(row_keys(flipping))]
    neighbours = graph.checks.astype(np.bool_) @ graph.checks.T.astype(np.bool_)
    centres = flipping[: 1 if graph.num_checks <= _MOST_CHECKS else min(trials, _NEIGHBOURHOODS)]
    state = new_state()
    for centre in centres:
        checks = graph.checks
        if graph.num_checks > _MOST_CHECKS:
            first = checks.indices[checks.indptr[centre]]
            near = breadth_first_order(neighbours, first, return_predecessors=False)
            checks = checks[near[:_MOST_CHECKS]]
        inside = np.flatnonzero(is_usable & (np.diff(checks.indptr) == graph.variable_degrees))
        likeliest = np.argsort(-graph.probabilities[inside], kind="stable")
        inside = np.sort(inside[likeliest[: _VARIABLES_PER_CHECK * checks.shape[0]]])
        if len(firsts := np.searchsorted(inside, flipping[np.isin(flipping, inside)])):
            searched = checks[:, inside], graph.observables[:, inside]
            firsts = np.resize(firsts, trials // len(centres))
            yield inside, light_logicals(*searched, firsts, len(inside), most, state)
