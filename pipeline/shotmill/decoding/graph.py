"""A model as the BP and OSD kernels see it.

Kernels work in log-odds, ln(p / (1 − p)), the negative of the usual log-likelihood ratio. A fault
is then decided present exactly when the sign bit of its posterior is clear, a tie included.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from shotmill.bit_matrices import BitMatrix
from shotmill.decoding.answers import WEIGHT_UNIT, Answers, Extras
from shotmill.decoding.bits import word_count
from shotmill.decoding.odds import SERIES
from shotmill.decoding.settings import Precision
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model
from shotmill.problems.parts import without_empty_rows

# No message is larger. A check starts from the cap, which also serves a check of degree 1.
MESSAGE_CAP = {"float16": 2.0**9, "float32": 2.0**19, "float64": 2.0**40}
# Kernels keep a bit for each variable and observable. With more, their corrections are multiplied.
_MOST_KERNEL_OBSERVABLES = 256


@dataclass(frozen=True, eq=False)
class Graph:
    """The Tanner graph of a model in which no fault is likelier than not.

    Its *variables* are the faults that can happen and that some detector sees, and its *checks*
    are the detectors that see them. Variables are sorted by falling degree, and a variable adds
    its messages in the order of its checks.

    Attributes:
        checks: (checks, variables).
        observables: (observables, variables).
        log_odds: The prior of each variable.
        faults: The model's column for each variable.
        detectors: The detector of the whole shot for each check.
    """

    checks: BitMatrix
    observables: BitMatrix
    log_odds: NDArray[np.float64]
    faults: NDArray[np.int64]
    detectors: NDArray[np.int64]

    @classmethod
    def of(cls, model: Model, detectors: NDArray[np.int64] | None = None) -> Graph:
        """`detectors` says which of a whole shot's detectors the model has, if it has not all."""
        degrees = np.diff(model.checks.indptr)
        faults = np.flatnonzero((model.folded_priors > 0) & (degrees > 0))
        faults = faults[np.argsort(-degrees[faults], kind="stable")]
        checks, used = without_empty_rows(model.checks[:, faults].sorted_indices())
        used = used if detectors is None else detectors[used]
        return cls(
            checks, model.observables[:, faults], logit(model.folded_priors[faults]), faults, used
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
    def kernel_observables(self) -> int:
        """How many observables a kernel predicts: all of them, or none if they are too many."""
        count = int(self.observables.shape[0])
        return count if count <= _MOST_KERNEL_OBSERVABLES else 0

    @property
    def probabilities(self) -> NDArray[np.float64]:
        return np.array(expit(self.log_odds))

    @cached_property
    def variable_degrees(self) -> NDArray[np.int64]:
        return np.array(np.diff(self.checks.indptr), np.int64)

    @cached_property
    def check_degrees(self) -> NDArray[np.int64]:
        return np.array(np.bincount(self.checks.indices, minlength=self.num_checks), np.int64)

    @cached_property
    def weights(self) -> NDArray[np.int64]:
        """The cost of each variable in an answer."""
        return np.array(np.rint(-self.log_odds / WEIGHT_UNIT), np.int64)

    @cached_property
    def observable_words(self) -> NDArray[np.uint32]:
        """(variables, words): the `kernel_observables` that each variable flips."""
        words = np.zeros((self.num_variables, word_count(self.kernel_observables)), np.uint32)
        rows, variables = self.observables[: self.kernel_observables].nonzero()
        np.bitwise_or.at(words, (variables, rows // 32), (1 << rows % 32).astype(np.uint32))
        return words

    def blank_answers(
        self, xp: ModuleType, shots: int, extras: Extras, precision: Precision
    ) -> Answers:
        """Room for what a kernel writes."""
        corrections = self.num_variables if extras.corrections else None
        posteriors = self.num_variables if extras.posteriors else 0
        return Answers.blank(xp, shots, self.kernel_observables, corrections, posteriors, precision)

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
