"""Whether the default decodes a model in windows, and in how large ones."""

import numpy as np

from shotmill.bit_matrices import first_rows
from shotmill.decoding.distance import HIGH_DISTANCE, logicals_by_weight
from shotmill.decoding.graph import Graph
from shotmill.decoding.settings import Window
from shotmill.decoding.views import View, Views
from shotmill.problems.model import Model

_FEWEST_WIDTHS = 2  # in the whole model. A shorter one is decoded as quickly whole.
_LEAST_STEP = 12  # Fewer cuts mean less work, but BP must get a whole stretch right at once.
_TRIED_LAYERS, _TRIALS, _HEAVIEST_LOGICAL = 3, 2, 100


def parallel_window(views: Views) -> Window | None:
    """The windows that suit the model, if any do. Their decoder is still to be chosen."""
    buffer = views.distance // 2 + (2 if views.distance < HIGH_DISTANCE else 1)
    width, sample = 2 * buffer, views.sample
    if len(views.layers) - 1 < _FEWEST_WIDTHS * max(width, _LEAST_STEP):
        return None
    if not any(_is_memory(sample, view) for view in sample.deciding):
        return None
    return Window(width=width, step=max(width, _LEAST_STEP), parallel=True)


def _is_memory(views: Views, view: View) -> bool:
    """Whether a logical error fits into a few layers. If each must run from the first layer to the
    last, as along a repetition code or in a stability experiment, windows cut the distance."""
    graph, middle = views.graph(view), (len(views.layers) - _TRIED_LAYERS) // 2
    first, end = np.searchsorted(graph.detectors, views.layers[[middle, middle + _TRIED_LAYERS]])
    firsts = first_rows(graph.checks)
    near = np.flatnonzero((firsts >= first) & (firsts < end))
    model = Model(graph.checks[:, near], graph.observables[:, near], graph.probabilities[near])
    return bool(logicals_by_weight(Graph.of(model), _HEAVIEST_LOGICAL, _TRIALS).any())
