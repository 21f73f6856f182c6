"""A quick, rough estimate of a graph's distance, from which the default decides how wary to be."""

import numpy as np
from scipy.sparse.csgraph import breadth_first_order

from shotmill.bit_matrices import eliminate, rows_as_integers
from shotmill.decoding.graph import Graph
from shotmill.problems.keys import row_keys

_TRIALS = 8
_MOST_CHECKS = 1000  # Of a larger graph, each trial looks at one neighbourhood.
_VARIABLES_PER_CHECK = 5
_LOW = 4  # The search ends on finding a distance so low.


def rough_distance(graph: Graph, most: int) -> int:
    """The fewest variables found that flip an observable and fire no check, or else `most`.

    This is an upper bound. Each trial row-reduces the likelier variables in a shuffled order, so
    it finds the logical operators that are light and plentiful, which are those that cause errors.
    """
    flipping = np.flatnonzero(np.diff(graph.observables.indptr))
    neighbours = graph.checks.astype(np.bool_) @ graph.checks.T.astype(np.bool_)
    for trial in range(_TRIALS if len(flipping) else 0):
        shuffle = row_keys(np.arange(graph.num_variables) + trial * graph.num_variables)
        seed = flipping[shuffle[flipping].argmin()]
        centre = graph.checks.indices[graph.checks.indptr[seed]]
        near = breadth_first_order(neighbours, centre, return_predecessors=False)[:_MOST_CHECKS]
        checks = graph.checks[near]
        inside = np.flatnonzero(np.diff(checks.indptr) == graph.variable_degrees)
        order = np.argsort(-graph.probabilities[inside] * shuffle[inside], kind="stable")
        chosen = inside[order[: _VARIABLES_PER_CHECK * len(near)]]
        flips = list(rows_as_integers(graph.observables[:, chosen]))
        for rest, variables in eliminate(rows_as_integers(checks[:, chosen].T)):
            is_lighter = not rest and variables.bit_count() < most
            if is_lighter and any((variables & each).bit_count() % 2 for each in flips):
                most = variables.bit_count()
        if most <= _LOW:
            break
    return most
