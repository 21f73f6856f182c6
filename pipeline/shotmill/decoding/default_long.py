"""Whether the default decodes a model in windows, and in how large ones."""

import numpy as np

from shotmill.decoding.distance import rough_distance
from shotmill.decoding.graph import Graph
from shotmill.decoding.views import View, Views
from shotmill.problems.layers import first_rows
from shotmill.problems.model import Model

_FEWEST_STEPS = 4  # in the whole model. A shorter one is decoded as quickly whole.
_TRIED_LAYERS = 3


def window_step(views: Views) -> int | None:
    """How many layers a window commits, if windows suit the model. It decodes twice as many."""
    step = views.distance // 2 + 2
    if len(views.layers) - 1 < _FEWEST_STEPS * step:
        return None
    decoded = views.answering if views.bases_are_whole else views.in_turn
    return step if any(_is_memory(views, view) for view in decoded) else None


def _is_memory(views: Views, view: View) -> bool:
    """Whether a logical error fits into a few layers. If each must run from the first layer to the
    last, as along a repetition code or in a stability experiment, windows cut the distance."""
    graph, middle = views.graph(view), (len(views.layers) - _TRIED_LAYERS) // 2
    first, end = np.searchsorted(graph.detectors, views.layers[[middle, middle + _TRIED_LAYERS]])
    firsts = first_rows(graph.checks)
    near = np.flatnonzero((firsts >= first) & (firsts < end))
    model = Model(graph.checks[:, near], graph.observables[:, near], graph.probabilities[near])
    return rough_distance(Graph.of(model), len(near) + 1) <= len(near)
