"""What is counted of a point's shots. Counts merge by addition.

To add a counter, declare it here and list it in `COUNTERS`. Both backends then count it, the store
keeps it, and `load` gives it as a variable. A rule is array code, which must work with NumPy and
CuPy alike and must not read anything back from the device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from shotmill.decoding import bits
from shotmill.decoding.answers import Answers
from shotmill.decoding.bits import Array
from shotmill.decoding.nesting import stage_count, windows_of
from shotmill.decoding.settings import MAX_CONFIDENCE, MAX_ITERATIONS, Settings

# The least iteration count of each bin: every count up to 16, then four bins to a doubling.
ITERATION_BINS = np.concatenate(
    [np.arange(16), *(np.arange(4, 8) << n for n in range(2, MAX_ITERATIONS.bit_length() - 2))]
)
CONFIDENCE_STEP = 0.5  # The last bin holds only the highest confidence.
FAILED_SHOTS_KEPT = 100_000  # of a point's errors, the first so many keep their indices


class Outcomes(NamedTuple):
    """Decoded shots, with a row for each, on the device."""

    answers: Answers
    wrong: Array  # uint32 words, with a bit for each observable that was predicted wrongly
    kept: Array  # bool. A shot that its decoder discards adds to no counter but `discards`.
    failed: Array  # bool: kept, and with any observable wrong

    @classmethod
    def of(cls, answers: Answers, truth: Array) -> Outcomes:
        wrong, kept = answers.observables ^ truth, answers.confidence >= 0
        return cls(answers, wrong, kept, wrong.any(axis=1) & kept)


class Add(NamedTuple):
    """What each shot adds to a counter.

    Attributes:
        amount: A bool, or an integer from 0 to 2^32 − 1. The default is 1.
        bin: Where along the counter's dimension the amount goes. The default is the first bin.
            If it has columns, each is a bin that gets 1. A negative bin gets nothing.
        bin_bits: In place of `bin`, uint32 words with a bit for each bin that gets the amount.
    """

    amount: Array | None = None
    bin: Array | None = None
    bin_bits: Array | None = None


@dataclass(frozen=True)
class Variable:
    """A variable of the results. The store has a column for it, or one for each of its labels.

    Labels are integers. The dataset's coordinate along `dimension` is the label times `step`.
    """

    name: str
    meaning: str
    dimension: str | None = None
    step: float = 1

    def column(self, label: int) -> str:
        return f"{self.name}[{label}]" if self.dimension else self.name


@dataclass(frozen=True, kw_only=True)
class Counter(Variable):
    """A variable that each kept shot adds to.

    Attributes:
        rule: What the shots add.
        labels: The label of each bin, given the decoder's settings and the number of observables.
    """

    rule: Callable[[Outcomes], Add]
    labels: Callable[[Settings, int], Sequence[int]] = lambda settings, observables: [0]


def _iteration_bin(iterations: Array) -> Array:
    """From 16 on, the bin is given by the exponent of a float and the next two of its bits."""
    quarters = (iterations.astype(np.float64).view(np.int64) >> 50).astype(np.int32)
    return bits.module_of(iterations).where(iterations < 16, iterations, quarters - 4 * 1023)


def _iteration_labels(most: int) -> Sequence[int]:
    return list(map(int, ITERATION_BINS[most >= ITERATION_BINS]))


def _confidence_bin(confidence: Array) -> Array:
    return (confidence / np.float32(CONFIDENCE_STEP)).astype(np.int32)


def _confidence_labels(settings: Settings, observables: int) -> range:
    return range(int(MAX_CONFIDENCE / CONFIDENCE_STEP) + 1)


SHOTS = Variable("shots", "shots decoded: always those from 0 to shots − 1")
DISCARDS = Variable(
    "discards", "shots that postselection or the decoder threw away, which are never errors"
)
ERRORS = Counter(
    "errors",
    "shots with any observable predicted wrongly",
    rule=lambda shots: Add(shots.failed),
)
UNCONVERGED = Counter(
    "unconverged",
    "shots whose answer does not explain the syndrome",
    rule=lambda shots: Add(~shots.answers.converged),
)
ITERATIONS = Counter(
    "iterations",
    "BP iterations, over all shots",
    rule=lambda shots: Add(shots.answers.iterations),
)
STAGE_SHOTS = Counter(
    "stage_shots",
    "shots that reached this stage of a cascade",
    "stage",
    rule=lambda shots: Add(bin_bits=(2 << shots.answers.stage.astype(np.uint32)[:, None]) - 1),
    labels=lambda settings, _: range(stage_count(settings)),
)
ITERATION_HISTOGRAM = Counter(
    "iteration_histogram",
    "shots that took from this many iterations up to the next bin's",
    "iteration_bin",
    rule=lambda shots: Add(bin=_iteration_bin(shots.answers.iterations)),
    labels=lambda settings, _: _iteration_labels(
        MAX_ITERATIONS if windows_of(settings) else settings.most_iterations
    ),
)
WINDOW_ITERATION_HISTOGRAM = Counter(
    "window_iteration_histogram",
    "windows that took from this many iterations up to the next bin's",
    "window_iteration_bin",
    rule=lambda shots: Add(bin=_iteration_bin(shots.answers.window_iterations)),
    labels=lambda settings, _: _iteration_labels(
        max((window.most_iterations for window in windows_of(settings)), default=0)
    ),
)
OBSERVABLE_ERRORS = Counter(
    "observable_errors",
    "shots with this observable wrong",
    "observable",
    rule=lambda shots: Add(bin_bits=shots.wrong),
    labels=lambda _, observables: range(observables),
)
CONFIDENCE_SHOTS = Counter(
    "confidence_shots",
    "kept shots with a confidence from this value up to the next bin's",
    "confidence_bin",
    CONFIDENCE_STEP,
    rule=lambda shots: Add(bin=_confidence_bin(shots.answers.confidence)),
    labels=_confidence_labels,
)
CONFIDENCE_ERRORS = replace(
    CONFIDENCE_SHOTS,
    name="confidence_errors",
    meaning="errors with a confidence from this value up to the next bin's",
    rule=lambda shots: Add(shots.failed, _confidence_bin(shots.answers.confidence)),
)

COUNTERS = (
    *(ERRORS, UNCONVERGED, ITERATIONS, STAGE_SHOTS, ITERATION_HISTOGRAM, OBSERVABLE_ERRORS),
    *(CONFIDENCE_SHOTS, CONFIDENCE_ERRORS, WINDOW_ITERATION_HISTOGRAM),
)
