"""What an answer in one basis says about the faults of the other.

A Y fault is an X fault and a Z fault at once, so most faults that one basis sees are seen by the
other too. Decoding all detectors together uses that, but on a graph ten times the size, and full of
short cycles. Instead, one basis is decoded first. Each fault found there makes a few faults of the
other basis likely, in that shot, and all the rest grow less likely.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import logit

from shotmill.decoding.graph import Graph
from shotmill.decoding.settings import Precision

# The share of its linked probability that a fault keeps when no link is found, since the other
# basis's answer is only one of several that explain its detectors.
HEDGE = 0.1
LIKELIEST = 0.45  # Kernels take every prior to be below a half.
_LEAST_LOG_ODDS = -70


class Links(NamedTuple):
    """The log-odds of a graph's variables, given an answer on a *source* graph of the same model.

    Attributes:
        unlinked: (1, variables). Those of each variable if none of its links is in the answer.
        raised: (1, links). Those of each link's target, if its source is in the answer.
        starts: Where each source variable's links begin.
        targets: The variable that each link raises.
    """

    unlinked: NDArray[Any]
    raised: NDArray[Any]
    starts: NDArray[np.uint32]
    targets: NDArray[np.uint32]

    @classmethod
    def between(
        cls,
        priors: NDArray[np.float64],
        source: Graph,
        source_variables: NDArray[np.int64],
        target: Graph,
        target_variables: NDArray[np.int64],
    ) -> Links:
        """Each fault has a prior, and in each graph a variable or a negative number."""
        linked = (source_variables >= 0) & (target_variables >= 0)
        joint = sparse.csr_array(
            (priors[linked], (source_variables[linked], target_variables[linked])),
            (source.num_variables, target.num_variables),
        )
        whole = target.probabilities
        alone = np.maximum(whole - (1 - HEDGE) * joint.sum(axis=0), HEDGE * whole)
        given = joint.data / np.repeat(source.probabilities, np.diff(joint.indptr))
        indices = joint.indptr.astype(np.uint32), joint.indices.astype(np.uint32)
        return cls(_log_odds(alone), _log_odds(alone[joint.indices] + given), *indices)

    @classmethod
    def none(cls, graph: Graph) -> Links:
        """The graph's own priors, for when there is no answer to go by."""
        empty = np.empty(0, np.uint32)
        return cls(_log_odds(graph.probabilities), _log_odds(np.empty(0)), empty, empty)

    def rounded(self, precision: Precision) -> Links:
        """With the values that `precision` has, in floats of at least 32 bits."""
        wide = np.promote_types(precision, np.float32)
        unlinked, raised = (each.astype(precision).astype(wide) for each in self[:2])
        return self._replace(unlinked=unlinked, raised=raised)


def _log_odds(chances: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.array(np.maximum(logit(np.minimum(chances, LIKELIEST)), _LEAST_LOG_ODDS))[None]
