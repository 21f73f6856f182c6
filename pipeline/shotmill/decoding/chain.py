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
from shotmill.decoding.shot_priors import rows_of
from shotmill.decoding.views import Views


class Step(NamedTuple):
    """A stage's place in a chain. A shot that is converged and this confident is settled."""

    stage: Stage
    min_confidence: float


class PartlyDecoded(NamedTuple):
    """Shots that have been through a chain's early stages."""

    answers: Answers
    unsettled: Array  # bool
    impossible: Array  # bool: a detector fired that no fault can fire
    events: Array  # of the unsettled shots
    priors: Array | None  # likewise, if shots bring their own
    heralds: Array | None = None  # every shot's events, which a `HeraldedChain` keeps here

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
        self.shot_bytes = (8 * words + 64) * min(2, len(steps))

    def begin(self, events: Array, priors: Array | None = None) -> PartlyDecoded:
        """`priors` is as a stage takes it."""
        xp = self._xp
        events = events if self._fired is None else events ^ self._fired
        impossible = xp.zeros(len(events), np.bool_)
        if self._silent is not None:
            impossible = (events & self._silent).any(axis=1)
        answers = self._steps[0].stage.decode(events, None, priors)
        if len(self._steps) == 1:
            return PartlyDecoded(answers, impossible[:0], impossible, events[:0].copy(), None)
        unsettled = self._is_unsettled(answers, 0)
        self._advance(answers, unsettled, events, priors, None, range(1, self._early))
        going = xp.flatnonzero(unsettled) if self._early < len(self._steps) else xp.arange(0)
        return PartlyDecoded(answers, unsettled, impossible, events[going], rows_of(priors, going))

    def finish(self, begun: Sequence[PartlyDecoded]) -> Answers:
        answers = Answers.joined([each.answers for each in begun])
        unsettled, impossible, events = (bits.joined([b[i] for b in begun]) for i in (1, 2, 3))
        if later := range(self._early, len(self._steps)):
            priors = None if begun[0].priors is None else bits.joined([b.priors for b in begun])
            owners = self._xp.flatnonzero(unsettled)
            self._advance(answers, unsettled, events, priors, owners, later)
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

    def _advance(
        self,
        answers: Answers,
        unsettled: Array,
        events: Array,
        priors: Array | None,
        owners: Array,
        indices: range,
    ) -> None:
        """Run some steps. Row i of `events` is shot `owners[i]`, or shot i if that is None."""
        xp = self._xp
        for index in indices:
            rows = xp.flatnonzero(unsettled if owners is None else unsettled[owners])
            if len(unsettled) and not len(rows):  # With no shots at all, every stage compiles.
                return
            later = self._steps[index].stage.decode(events, rows, priors)
            shots = rows if owners is None else owners[rows]
            unsettled[shots] = self._is_unsettled(later, index)
            iterations = later.iterations + answers.iterations[shots]
            # A solution is never given up for an answer that is none.
            taken = (later.weight != NO_SOLUTION) | (answers.weight[shots] == NO_SOLUTION)
            if len(better := xp.flatnonzero(taken)) < len(shots):
                answers.overwrite(shots[better], later.take(better))
            else:
                answers.overwrite(shots, later)
            answers.iterations[shots], answers.stage[shots] = iterations, index
