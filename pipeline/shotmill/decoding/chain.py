"""A whole decoder on one device: stage after stage, each on the shots that are still unsettled."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shotmill.bit_matrices import parity
from shotmill.decoding import bits
from shotmill.decoding.answers import NO_SOLUTION, Answers, Stage
from shotmill.decoding.backend import Backend
from shotmill.decoding.bits import Array
from shotmill.decoding.confidence import gap_between
from shotmill.decoding.shot_priors import rows_of
from shotmill.decoding.views import Views


class Step(NamedTuple):
    """A stage's place in a chain.

    Attributes:
        min_confidence: A shot that is converged and this confident is settled.
        is_search: Whether the stage looks for the lightest solution of the whole model. Between
            two such stages' answers the lighter stands, and each is a rival to the other.
        windows: How many windows the stage decodes. Each has a column of `window_iterations`.
    """

    stage: Stage
    min_confidence: float
    is_search: bool = False
    windows: int = 0


class PartlyDecoded(NamedTuple):
    """Shots that have been through a chain's early stages."""

    answers: Answers
    unsettled: Array  # bool
    searched: Array  # bool: the answer is a search's solution
    impossible: Array  # bool: a detector fired that no fault can fire
    events: Array  # of the unsettled shots
    priors: Array | None  # likewise, if shots bring their own
    heralds: Array | None = None  # every shot's events, which a `HeraldedChain` keeps here

    @classmethod
    def joined(cls, parts: Sequence[PartlyDecoded]) -> PartlyDecoded:
        answers, *others = zip(*parts, strict=True)
        arrays = (None if each[0] is None else bits.joined(each) for each in others)
        return cls(Answers.joined(answers), *arrays)

    @property
    def nbytes(self) -> int:
        return int(sum(each.nbytes for each in (*self.answers, *self[1:]) if each is not None))


class Chain:
    """A later stage takes as long as its hardest shot, however few it has. So a caller with many
    shots should `begin` them a slice at a time, and `finish` as many slices as it can together.

    The chain also accounts for what its stages never see: faults that are likelier than not, which
    are taken as present unless a stage finds them absent, and detectors that no fault fires.

    Args:
        early: How many of `steps` belong to `begin`.
    """

    def __init__(self, steps: Sequence[Step], early: int, views: Views, backend: Backend) -> None:
        self._steps, self._early, self._xp = steps, early, backend.xp
        model, likely = views.model, views.likely
        silent = np.ones(model.num_detectors, np.bool_)
        silent[model.checks[:, np.flatnonzero(model.priors)].indices] = False
        rows = silent, parity(model.checks, likely), parity(model.observables, likely), likely
        self._silent, self._fired, self._flipped, self._likely = (
            backend.xp.asarray(bits.pack(row[None])) if row.any() else None for row in rows
        )
        # The events, their syndrome, the answers of two stages, and indices.
        words = bits.word_count(model.num_detectors) + bits.word_count(model.num_observables)
        self._first_windows = np.cumsum([0, *(step.windows for step in steps)]).tolist()
        self.shot_bytes = (8 * words + 4 * self._first_windows[-1] + 64) * min(2, len(steps))
        self._has_classes = not views.window

    def begin(self, events: Array, priors: Array | None = None) -> PartlyDecoded:
        """`priors` is as a stage takes it."""
        xp = self._xp
        events = events if self._fired is None else events ^ self._fired
        impossible = xp.zeros(len(events), np.bool_)
        if self._silent is not None:
            impossible = (events & self._silent).any(axis=1)
        answers = self._steps[0].stage.decode(events, None, priors)
        if len(self._steps) == 1:
            none = impossible[:0]
            return PartlyDecoded(answers, none, none, impossible, events[:0].copy(), None)
        if windows := self._first_windows[-1]:
            every = xp.full((len(events), windows), -1, np.int32)
            every[:, : self._first_windows[1]] = answers.window_iterations
            answers = answers._replace(window_iterations=every)
        searched = answers.converged & self._steps[0].is_search
        unsettled = self._is_unsettled(answers, 0)
        shots = PartlyDecoded(answers, unsettled, searched, impossible, events, priors)
        self._advance(shots, None, range(1, self._early))
        going = xp.flatnonzero(unsettled) if self._early < len(self._steps) else xp.arange(0)
        return shots._replace(events=events[going], priors=rows_of(priors, going))

    def finish(self, parts: Sequence[PartlyDecoded]) -> Answers:
        shots = PartlyDecoded.joined(parts)
        answers, impossible = shots.answers, shots.impossible
        if later := range(self._early, len(self._steps)):
            self._advance(shots, self._xp.flatnonzero(shots.unsettled), later)
        if self._silent is not None:
            rows = self._xp.flatnonzero(impossible)
            answers.converged[rows], answers.confidence[rows] = False, 0
            answers.weight[rows] = NO_SOLUTION
        if self._flipped is not None:
            answers.observables[...] ^= self._flipped
        if self._likely is not None and answers.corrections.size:
            answers.corrections[...] ^= self._likely
        return answers

    def decode(self, events: Array, priors: Array | None = None) -> Answers:
        return self.finish([self.begin(events, priors)])

    def _is_unsettled(self, answers: Answers, index: int) -> Array:
        if least := self._steps[index].min_confidence:
            return ~answers.converged | (answers.confidence < np.float32(least))
        return ~answers.converged

    def _advance(self, shots: PartlyDecoded, owners: Array | None, indices: range) -> None:
        """Run some steps. Row i of the events is shot `owners[i]`, or shot i if that is None."""
        xp, answers, unsettled = self._xp, shots.answers, shots.unsettled
        for index in indices:
            step = self._steps[index]
            rows = xp.flatnonzero(unsettled if owners is None else unsettled[owners])
            if len(unsettled) and not len(rows):  # With no shots at all, every stage compiles.
                return
            later = step.stage.decode(shots.events, rows, shots.priors)
            own = rows if owners is None else owners[rows]
            if step.windows:
                columns = slice(*self._first_windows[index : index + 2])
                answers.window_iterations[own, columns] = later.window_iterations
            if step.is_search:
                self._weigh_against(later, answers, own, xp.flatnonzero(shots.searched[own]))
            unsettled[own] = self._is_unsettled(later, index)
            iterations = later.iterations + answers.iterations[own]
            # A solution is never given up for an answer that is none.
            taken = (later.weight != NO_SOLUTION) | (answers.weight[own] == NO_SOLUTION)
            replaced = own
            if len(better := xp.flatnonzero(taken)) < len(own):
                replaced, later = own[better], later.take(better)
            answers.overwrite(replaced, later)
            shots.searched[replaced] = later.converged & step.is_search
            answers.iterations[own], answers.stage[own] = iterations, index

    def _weigh_against(self, later: Answers, answers: Answers, own: Array, rows: Array) -> None:
        """Where a search has answered before, which is in `rows` of `later`, keep the lighter
        solution. If the two differ in an observable, the confidence is at most their gap."""
        xp, rows = self._xp, rows[later.converged[rows]]
        if not len(rows):
            return
        old, weight, confidence = (
            answers.take(own[rows]),
            later.weight[rows],
            later.confidence[rows],
        )
        differs = (old.observables != later.observables[rows]).any(axis=1) & self._has_classes
        gap = xp.where(differs, xp.abs(gap_between(old.weight, weight)), confidence)
        old.confidence[...] = later.confidence[rows] = xp.minimum(confidence, gap)
        old.iterations[...] = later.iterations[rows]
        lighter = xp.flatnonzero(old.weight < weight)
        later.overwrite(rows[lighter], old.take(lighter))
