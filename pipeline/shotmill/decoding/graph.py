"""A model as every kernel sees it.

Kernels work in log-odds, ln(p / (1 − p)), the negative of the usual log-likelihood ratio. A fault
is then decided present exactly when the sign bit of its posterior is clear, a tie included.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from shotmill.bit_matrices import BitMatrix, parity
from shotmill.decoding.bits import word_count
from shotmill.decoding.phi import SERIES
from shotmill.decoding.settings import Precision
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model

View = Literal["all", "basis", "other"]  # which of a model's detectors a graph has

# No message is larger. A check starts from the cap, which also serves a check of degree 1.
MESSAGE_CAP = {"float16": 2.0**9, "float32": 2.0**19, "float64": 2.0**40}
WEIGHT_UNIT = 2.0**-20


@dataclass(frozen=True, eq=False)
class Graph:
    """The Tanner graph of the faults that are in doubt, here called variables.

    A fault likelier than not is `assumed` present, and its variable stands for its absence; so
    every prior is negative. A fault that is certain, or that no detector sees, has no variable.
    Variables are sorted by falling degree, and a variable adds its messages in check order.

    Attributes:
        checks: (checks, variables).
        observables: (observables, variables).
        log_odds: The prior of each variable.
        faults: The model's column for each variable.
        detectors: The detector of the whole shot for each check.
        assumed: For each of the model's faults, whether it is assumed present.
        assumed_checks: The checks that the assumed faults fire.
        assumed_observables: The observables that they flip.
    """

    checks: BitMatrix
    observables: BitMatrix
    log_odds: NDArray[np.float64]
    faults: NDArray[np.int64]
    detectors: NDArray[np.int64]
    assumed: NDArray[np.bool_]
    assumed_checks: NDArray[np.bool_]
    assumed_observables: NDArray[np.bool_]

    @classmethod
    def of(cls, model: Model, which: View) -> Graph:
        if which == "all":
            return cls.seeing(model, np.arange(model.num_detectors))
        if which == "basis":
            return cls.seeing(model.basis_model, model.basis_detectors)
        others = np.setdiff1d(np.arange(model.num_detectors), model.basis_detectors)
        return cls.seeing(model.seen_by(others, observables=False), others)

    @classmethod
    def seeing(cls, model: Model, detectors: NDArray[np.int64]) -> Graph:
        """The graph of a model whose detectors are these of a whole shot."""
        assumed, doubt = model.likely, model.doubt
        degrees = np.diff(model.checks.indptr)
        faults = np.flatnonzero((doubt > 0) & (degrees > 0))
        faults = faults[np.argsort(-degrees[faults], kind="stable")]
        return cls(
            checks=model.checks[:, faults].sorted_indices(),
            observables=model.observables[:, faults],
            log_odds=logit(doubt[faults]),
            faults=faults,
            detectors=detectors,
            assumed=assumed,
            assumed_checks=parity(model.checks, assumed),
            assumed_observables=parity(model.observables, assumed),
        )

    @property
    def num_checks(self) -> int:
        return int(self.checks.shape[0])

    @property
    def num_variables(self) -> int:
        return int(self.checks.shape[1])

    @property
    def num_edges(self) -> int:
        return int(self.checks.nnz)

    @property
    def doubt(self) -> NDArray[np.float64]:
        """The probability of each variable."""
        return np.array(expit(self.log_odds))

    @cached_property
    def variable_degrees(self) -> NDArray[np.int64]:
        return np.array(np.diff(self.checks.indptr), np.int64)

    @cached_property
    def check_degrees(self) -> NDArray[np.int64]:
        return np.array(np.bincount(self.checks.indices, minlength=self.num_checks), np.int64)

    @cached_property
    def weights(self) -> NDArray[np.int64]:
        """The cost of each variable in an answer. Integers add to the same sum in any order."""
        return np.array(np.rint(-self.log_odds / WEIGHT_UNIT), np.int64)

    @cached_property
    def observable_words(self) -> NDArray[np.uint32]:
        """(variables, words): the observables that each variable flips."""
        words = np.zeros((self.num_variables, word_count(self.observables.shape[0])), np.uint32)
        rows, variables = self.observables.nonzero()
        np.bitwise_or.at(words, (variables, rows // 32), (1 << rows % 32).astype(np.uint32))
        return words

    def priors(self, precision: Precision, *, sum_product: bool = False) -> NDArray[np.floating]:
        """`log_odds`, rounded. Each is below zero, and small enough for a message to outweigh."""
        strongest = SERIES[precision].most if sum_product else MESSAGE_CAP[precision]
        return np.clip(self.log_odds, -0.9 * strongest, -np.finfo(precision).tiny).astype(precision)

    def too_large(self, what: str, needed: float, free: float, memory: str) -> ShotmillError:
        return ShotmillError(
            f"{what} on this model ({self.num_checks:,} detectors, {self.num_edges:,} edges) "
            f"needs {needed / 2**30:.2f} GiB of {memory}, and {free / 2**30:.2f} GiB is free. "
            'Free some, or decode less: fewer rounds, or detectors="basis".'
        )
