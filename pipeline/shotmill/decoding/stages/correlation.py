"""What the other basis's detectors say about the faults of a memory's own.

A Y fault is an X fault and a Z fault at once, so most faults that one basis sees are seen by the
other too. Decoding all detectors together uses that, but on a graph ten times the size, and full of
short cycles. Instead, the other basis is decoded first. Each fault found there makes a few faults
of the memory's basis likely, in that shot, and all the rest grow less likely.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logit

from shotmill.decoding import bits
from shotmill.decoding.bits import Array
from shotmill.decoding.graph import Graph
from shotmill.decoding.settings import Precision
from shotmill.problems.model import Model

# The share of its linked probability that a fault keeps when no link is found, since the other
# basis's answer is only one of several that explain its detectors.
_HEDGE = 0.1
_LIKELIEST = 0.45  # kernels take every prior to be below a half
_LEAST_LOG_ODDS = -70


@dataclass(frozen=True, eq=False)
class Links:
    """The log-odds of one graph's variables, given an answer on another graph of the same model.

    Attributes:
        unlinked: Those of each variable, when none that it is linked to is in the answer.
        raised: (the source's variables, variables). Those of a variable, given one that is.
    """

    unlinked: NDArray[np.float64]
    raised: sparse.csr_array

    @classmethod
    def between(cls, model: Model, source: Graph, target: Graph) -> Links:
        rows, columns = _variables_of_faults(model, source), _variables_of_faults(model, target)
        linked = (rows >= 0) & (columns >= 0)
        joint = sparse.csr_array(
            (model.priors[linked], (rows[linked], columns[linked])),
            (source.num_variables, target.num_variables),
        )
        alone = np.maximum(target.doubt - (1 - _HEDGE) * joint.sum(axis=0), _HEDGE * target.doubt)
        given = joint.data / np.repeat(source.doubt, np.diff(joint.indptr))
        joint.data = _log_odds(alone[joint.indices] + given)
        return cls(_log_odds(alone), joint)

    def weigher(self, xp: ModuleType, precision: Precision) -> Callable[[Array], Array]:
        """A function from the source's corrections to a row of priors a shot."""
        unlinked, raised = (
            xp.asarray(x.astype(precision)) for x in (self.unlinked, self.raised.data)
        )
        starts, targets = (
            xp.asarray(x, np.int64) for x in (self.raised.indptr, self.raised.indices)
        )

        def weigh(corrections: Array) -> Array:
            priors = xp.empty((len(corrections), len(unlinked)), precision)
            priors[:] = unlinked
            shots, found = bits.ones(corrections)
            if len(found):
                ends = xp.cumsum(starts[found + 1] - starts[found])
                places = xp.arange(int(ends[-1]))
                owners = xp.searchsorted(ends, places, side="right")
                links = places + (starts[found + 1] - ends)[owners]
                _raise_to(
                    priors.ravel(), shots[owners] * len(unlinked) + targets[links], raised[links]
                )
            return priors

        return weigh


def _raise_to(array: Array, places: Array, values: Array) -> None:
    """As `maximum.at`, which CuPy lacks for float16. Where a place is named twice either value may
    land, so the greater tries again."""
    while len(places):
        array[places] = values
        lost = bits.module_of(array).flatnonzero(array[places] < values)
        places, values = places[lost], values[lost]


def _log_odds(chances: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.array(np.maximum(logit(np.minimum(chances, _LIKELIEST)), _LEAST_LOG_ODDS))


def _variables_of_faults(model: Model, graph: Graph) -> NDArray[np.int64]:
    """The variable that each fault is part of, or −1 if there is none that stands for its presence.
    Columns are compared by 64-bit hashes."""
    observables = model.observables[: graph.observables.shape[0]]
    faults = sparse.vstack([model.checks[graph.detectors], observables])
    salt = np.random.default_rng(0).bit_generator.random_raw(faults.shape[0])
    keys = sparse.vstack([graph.checks, graph.observables]).T @ salt
    plain = np.flatnonzero(~graph.assumed[graph.faults])
    variables = dict(zip(keys[plain].tolist(), plain.tolist(), strict=True))
    return np.array([variables.get(key, -1) for key in (faults.T @ salt).tolist()], np.int64)
