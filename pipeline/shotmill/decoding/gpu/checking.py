"""Checking each compiled kernel before its answers are used.

A compiler can turn right source into wrong code, and NVRTC has done so with ours. So the first time
that a binary meets a kind of device, it must give the same bits as a *reference*: a plain kernel,
built with the optimiser off. For BP that is a separate design, with other code for every message.
The reference's own solutions are multiplied out on the host. A pass is remembered on disk.
"""

import hashlib
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shotmill.bit_matrices import BitMatrix
from shotmill.caches import cache_folder
from shotmill.decoding import bits
from shotmill.decoding.answers import NO_SOLUTION, Answers
from shotmill.decoding.graph import Graph
from shotmill.decoding.schedule import Schedule
from shotmill.errors import ShotmillError

T = TypeVar("T")

TRIAL_SHOTS = 48
_TRIAL_EDGE_UPDATES = 4_000_000  # of one shot, which keeps the reference to a fraction of a second
_FEWEST_ITERATIONS, _MOST_ITERATIONS = 3, 15  # of a leg
_MOST_LEGS = 4


class KernelWarning(UserWarning):
    """A compiled kernel gave wrong answers, and a slower one has taken its place."""


class Verdicts:
    """Whether binaries have passed, on one kind of device with one compiler and driver."""

    def __init__(self, platform: str) -> None:
        self._platform = platform

    def has_passed(self, source: str) -> bool:
        return self._marker(source).exists()

    def record_pass(self, source: str) -> None:
        (marker := self._marker(source)).parent.mkdir(exist_ok=True)
        marker.touch()

    def first_right(
        self, candidates: Iterable[tuple[str, T]], is_right: Callable[[T], bool], what: str
    ) -> T:
        """The first kernel that has passed before or passes now. Each comes with its source."""
        for failures, (source, kernel) in enumerate(candidates):
            if not self.has_passed(source):
                if not is_right(kernel):
                    continue
                self.record_pass(source)
            if failures:
                warn_of_replacement(what)
            return kernel
        raise ShotmillError(
            f"every build of {what} gives wrong answers on this GPU ({self._platform}). Try "
            'another version of CUDA, or choose the backend "cpu".'
        )

    def _marker(self, source: str) -> Path:
        digest = hashlib.sha256(f"{self._platform}\n{source}".encode()).hexdigest()
        return cache_folder() / "checked-kernels" / digest


def warn_of_replacement(what: str) -> None:
    warnings.warn(
        f"{what} gave wrong answers in its check, probably through a fault of the CUDA compiler. "
        "A slower build that passed has taken its place, so the results are right.",
        KernelWarning,
        stacklevel=1,
    )


def trial_schedule(schedule: Schedule, graph: Graph) -> Schedule:
    """The same kernel's schedule, cut short. It has several solutions, and several later legs if
    it has any, since one binary serves every stage that differs only in those numbers."""
    affordable = _TRIAL_EDGE_UPDATES // (graph.num_edges + 1) // (_MOST_LEGS + 1)
    length = int(np.clip(affordable, _FEWEST_ITERATIONS, _MOST_ITERATIONS))
    if not schedule.memory:
        return schedule._replace(first_iterations=2 * length, early_exit=True)
    legs = _MOST_LEGS if schedule.legs else 0
    return schedule._replace(
        first_iterations=length, leg_iterations=length, legs=legs, early_exit=True, quorum=1
    )


def trial_events(graph: Graph, shots: int, *, graded: bool) -> NDArray[np.uint32]:
    """Shots drawn from the graph. If `graded`, they range from one fault to three times the usual
    number, so that some are solved in every leg and some in none."""
    random, chances = np.random.default_rng(0), graph.probabilities
    usual = np.full(shots, chances.sum())
    counts = random.poisson(np.geomspace(1, 3 * usual[0] + 4, shots) if graded else usual)
    counts *= bool(len(chances))
    faults = np.searchsorted(np.cumsum(chances), random.uniform(0, usual[0], counts.sum()))
    entries = np.ones(len(faults), np.uint8), faults, np.append(0, np.cumsum(counts))
    fired = (graph.checks @ BitMatrix(entries, shape=(len(chances), shots))).tocoo()
    rows, detectors = (
        fired.col[fired.data % 2 == 1],
        graph.detectors[fired.row[fired.data % 2 == 1]],
    )
    events = np.zeros((shots, bits.word_count(graph.detectors.max(initial=0) + 1)), np.uint32)
    np.bitwise_or.at(events, (rows, detectors // 32), (1 << detectors % 32).astype(np.uint32))
    return events


def trial_log_odds(graph: Graph, precision: str) -> NDArray[Any]:
    """A row for each trial shot: the graph's priors, each changed by up to a half."""
    factors = np.random.default_rng(1).uniform(0.5, 1.5, (TRIAL_SHOTS, graph.num_variables))
    return np.array(np.clip(graph.log_odds * factors, -70, -0.1), precision)


def is_consistent(answers: Answers, graph: Graph, events: NDArray[np.uint32]) -> bool:
    """Whether each answer's observables follow from its corrections, and whether it is called a
    solution exactly when those explain its shot."""
    present = bits.unpack(answers.corrections, graph.num_variables).T.astype(np.uint8)
    fired = events[:, graph.detectors // 32] >> (graph.detectors % 32).astype(np.uint32) & 1
    solved = (fired == (graph.checks @ present).T % 2).all(axis=1)
    flips = (graph.observables[: graph.kernel_observables] @ present).T % 2 == 1
    follows = np.array_equal(bits.pack(flips), answers.observables)
    return follows and np.array_equal(solved, answers.weight != NO_SOLUTION)


def agree(found: Iterable[NDArray[Any]], expected: Iterable[NDArray[Any]]) -> bool:
    """Whether they have the same bits, in every array that was asked of the first."""
    pairs = zip(found, expected, strict=True)
    return all(not ours.size or ours.tobytes() == theirs.tobytes() for ours, theirs in pairs)
