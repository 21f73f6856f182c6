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
    """A stage's place in a chain.

    Attributes:
        min_confidence: A shot that is converged and this confident is settled.
        is_search: Whether the stage looks for the lightest solution of the whole model. Between
            two such stages' answers the lighter stands, and each is a rival to the other.
        windows: How many windows the stage decodes. Each has a column of `window_iterations`.
        reads_back: Whether the stage may wait for the device, to see what to launch next.
    """

    stage: Stage
    min_confidence: float
    is_search: bool = False
    windows: int = 0
    reads_back: bool = True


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
        self._steps, self._early, self._backend = steps, early, backend
        model, likely, silent = views.model, views.likely, views.silent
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
        xp, shots = self._backend.xp, self._first_step(events, priors)
        self._advance(shots, None, range(1, self._early))
        going = xp.flatnonzero(shots.unsettled) if self._early < len(self._steps) else xp.arange(0)
        return shots._replace(events=shots.events[going], priors=rows_of(priors, going))

    def finish(self, parts: Sequence[PartlyDecoded]) -> Answers:
        xp, shots = self._backend.xp, PartlyDecoded.joined(parts)
        answers = shots.answers
        # With no shots at all, the later steps run, so that they compile.
        all_settled = len(shots.unsettled) and not len(shots.events)
        if (later := range(self._early, len(self._steps))) and not all_settled:
            self._advance(shots, xp.flatnonzero(shots.unsettled), later)
        if self._silent is not None and len(rows := xp.flatnonzero(shots.impossible)):
            answers.converged[rows], answers.confidence[rows] = False, 0
            answers.weight[rows] = NO_SOLUTION
        return self._completed(answers)

    def decode(self, events: Array, priors: Array | None = None) -> Answers:
        return self.finish([self.begin(events, priors)])

    @property
    def can_attempt(self) -> bool:
        return not any(step.reads_back for step in self._steps[: self._early])

    def attempt(self, events: Array) -> tuple[Array, ...]:
        """Every shot takes every early step, so nothing is read back from the device. Returns
        which shots need more than that, and then the arrays of the others' `Answers`."""
        shots, every = self._first_step(events, None), self._backend.xp.arange(len(events))
        for index in range(1, self._early):
            self._take_step(shots, index, every, every)
        has_more = self._early < len(self._steps)
        needs_more = shots.impossible | shots.unsettled if has_more else shots.impossible
        return needs_more, *self._completed(shots.answers)

    def _first_step(self, events: Array, priors: Array | None) -> PartlyDecoded:
        """Its result has every shot's events."""
        xp, step = self._backend.xp, self._steps[0]
        events = events if self._fired is None else events ^ self._fired
        if self._silent is None:
            impossible = xp.zeros(len(events), np.bool_)
        else:
            impossible = (events & self._silent).any(axis=1)
        answers = step.stage.decode(events, None, priors)
        if (windows := self._first_windows[-1]) > step.windows:
            every = xp.full((len(events), windows), -1, np.int32)
            every[:, : step.windows] = answers.window_iterations
            answers = answers._replace(window_iterations=every)
        unsettled = ~answers.converged
        if step.min_confidence:
            unsettled |= answers.confidence < np.float32(step.min_confidence)
        searched = answers.converged & step.is_search
        return PartlyDecoded(answers, unsettled, searched, impossible, events, priors)

    def _advance(self, shots: PartlyDecoded, owners: Array | None, indices: range) -> None:
        """Run some steps. Row i of the events is shot `owners[i]`, or shot i if that is None."""
        unsettled = shots.unsettled
        for index in indices:
            rows = self._backend.xp.flatnonzero(unsettled if owners is None else unsettled[owners])
            if len(unsettled) and not len(rows):  # With no shots at all, every stage compiles.
                return
            self._take_step(shots, index, rows, rows if owners is None else owners[rows])

    def _take_step(self, shots: PartlyDecoded, index: int, rows: Array, own: Array) -> None:
        """Decode those rows of the events, which are the shots `own`."""
        step, answers = self._steps[index], shots.answers
        later = step.stage.decode(shots.events, rows, shots.priors)
        if step.windows:
            columns = slice(*self._first_windows[index : index + 2])
            answers.window_iterations[own, columns] = later.window_iterations
        rule = index, np.float32(step.min_confidence), int(step.is_search), int(self._has_classes)
        state = shots.unsettled, shots.searched
        self._backend.for_rows("settle", len(rows), later, answers, *rule, *state, own)

    def _completed(self, answers: Answers) -> Answers:
        """With the faults that are likelier than not."""
        if self._flipped is not None:
            answers.observables[...] ^= self._flipped
        if self._likely is not None and answers.corrections.size:
            answers.corrections[...] ^= self._likely
        return answers
