"""What a stage is asked for, and what it answers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from types import ModuleType
from typing import Literal, NamedTuple, Protocol

import numpy as np

from shotmill.decoding import bits
from shotmill.decoding.bits import Array

WEIGHT_UNIT = 2.0**-20  # Weights are integers, which add up to the same sum in any order.
NO_SOLUTION = -1  # the weight of an answer that does not explain its syndrome
DISCARD = -1.0  # the confidence of a shot that its decoder wants thrown away


class Extras(NamedTuple):
    """What is wanted of a stage beyond its prediction.

    Attributes:
        corrections: The faults behind the answer. With "basis", they need explain only the
            detectors that the stage decodes. With "all", they explain every detector.
        posteriors: BP's posteriors when it answered, or the highest that each reached in its leg.
        priors: Every shot will bring its own priors, and the model's are to be ignored.
    """

    corrections: Literal["basis", "all"] | None = None
    posteriors: Literal["answer", "peak"] | None = None
    priors: bool = False


class Answers(NamedTuple):
    """A row a shot, on the device. An extra that is not wanted has no columns.

    Kernels write the first six, and `cuda/common.cuh` has them in the same order.
    """

    observables: Array  # uint32 words
    converged: Array  # bool
    iterations: Array  # int32
    corrections: Array  # uint32 words: a bit a fault from a stage, and a variable from a kernel
    posteriors: Array  # log-odds, a column a variable
    weight: Array  # int64, in WEIGHT_UNIT; or NO_SOLUTION
    confidence: Array  # float32, from 0 to MAX_CONFIDENCE; or DISCARD
    stage: Array  # uint8: the last stage of a cascade that the shot reached
    window_iterations: Array  # int32, a column a window; −1 if the shot never reached it

    @classmethod
    def blank(
        cls,
        xp: ModuleType,
        shots: int,
        observables: int,
        corrections: int | None = None,
        posteriors: int = 0,
        dtype: str = "float32",
    ) -> Answers:
        """Unconverged answers of no weight, with room for so many bits and posteriors."""
        words = 0 if corrections is None else bits.word_count(corrections)
        flips = bits.word_count(observables)
        # One allocation, since a GPU spends microseconds on each. The widest types come first.
        starts = [shots * size for size in accumulate((0, 8, 4, 4, 4 * flips, 1, 1))]
        zeros = xp.zeros(starts[-1], np.uint8)
        weight, iterations, confidence, predicted, converged, stage = (
            zeros[start:end] for start, end in pairwise(starts)
        )
        return cls(
            predicted.view(np.uint32).reshape(shots, flips),
            converged.view(np.bool_),
            iterations.view(np.int32),
            xp.zeros((shots, words), np.uint32),
            xp.empty((shots, posteriors), np.promote_types(dtype, np.float32)),
            weight.view(np.int64),
            confidence.view(np.float32),
            stage,
            xp.empty((shots, 0), np.int32),
        )

    @classmethod
    def joined(cls, parts: Sequence[Answers]) -> Answers:
        return cls(*map(bits.joined, zip(*parts, strict=True)))

    def add_basis(self, other: Answers) -> None:
        """Take in the same shots' answers in another basis. Their corrections are left out."""
        xp = bits.module_of(self.weight)
        unsolved = (self.weight == NO_SOLUTION) | (other.weight == NO_SOLUTION)
        self.weight[...] = xp.where(unsolved, NO_SOLUTION, self.weight + other.weight)
        self.observables[...] ^= other.observables
        self.converged[...] &= other.converged
        self.iterations[...] += other.iterations
        self.confidence[...] = xp.minimum(self.confidence, other.confidence)

    def take(self, rows: Array) -> Answers:
        return Answers(*(array[rows] for array in self))

    def overwrite(self, rows: Array, newer: Answers) -> None:
        """Replace these rows' answers. Their `window_iterations` stay."""
        for old, new in zip(self[:-1], newer[:-1], strict=True):
            if new.size:
                old[rows] = new


class Stage(Protocol):
    """One way to decode, ready on one device. A shot's answer never depends on its batch."""

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        """Answer those rows of `events`, or every row if `shots` is None.

        `events` are uint32 words, with a bit for every detector of the model. `priors` is given
        exactly if the stage was built with `Extras.priors`. It is float64, and has a row for each
        row of `events`, with the probability of each fault, which is at most a half.
        """
