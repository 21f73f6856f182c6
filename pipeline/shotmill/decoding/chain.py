"""A whole decoder: stage after stage, each on the shots that the last left unconverged."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import NamedTuple, cast

import numpy as np

from shotmill.decoding import bits
from shotmill.decoding.backend import Answers, Backend, Extras, Sampler
from shotmill.decoding.bits import Array
from shotmill.decoding.graph import Graph, View
from shotmill.decoding.schedule import Schedule
from shotmill.decoding.settings import Precision, Settings, Stage, stages_of
from shotmill.decoding.stages.correlation import Links
from shotmill.decoding.stages.propagation import VIEWS, StageDecoder
from shotmill.problems.model import Model
from shotmill.sampling.shots import split_row


@dataclass(frozen=True)
class Recipe:
    """All that a device needs to build a decoder. Its precisions are resolved."""

    stages: tuple[Stage, ...]
    graphs: dict[View, Graph]
    links: Links | None
    num_detectors: int
    num_observables: int

    @classmethod
    def of(cls, model: Model, settings: Settings) -> Recipe:
        stages = stages_of(settings)
        views = {view for stage in stages for view in VIEWS[stage.detectors]}
        graphs = {view: Graph.of(model, view) for view in views}
        links = Links.between(model, graphs["other"], graphs["basis"]) if "other" in views else None
        return cls(stages, graphs, links, model.num_detectors, model.num_observables)

    @property
    def num_edges(self) -> int:
        return sum(graph.num_edges for graph in self.graphs.values())

    def build(self, backend: Backend, extras: Extras = Extras()) -> Chain:  # noqa: B008
        stages = [StageDecoder(s, self.graphs, self.links, backend, extras) for s in self.stages]
        # The events, their syndrome, the answers of two stages, and indices.
        words = bits.word_count(self.num_detectors) + bits.word_count(self.num_observables)
        return Chain([stage.decode for stage in stages], backend.xp, 8 * words + 32)

    def tune(self, backend: Backend, sample: Sampler) -> bool:
        """Tune every stage. Returns whether a chain built from now on would differ."""

        def events(shots: int) -> Array:
            return split_row(sample(0, shots), self.num_detectors)[0]

        changed = [
            backend.tune(self.graphs[view], Schedule.of(s), cast(Precision, s.precision), events)
            for s in self.stages
            for view in VIEWS[s.detectors]
        ]
        return any(changed)


class Begun(NamedTuple):
    """Shots that have been through the first stage."""

    answers: Answers
    unsettled: Array  # the events of those that go on

    @property
    def nbytes(self) -> int:
        return int(sum(array.nbytes for array in (*self.answers, self.unsettled)))


class Chain:
    """A later stage takes as long as its hardest shot, however few it has. So a caller with many
    shots should `begin` them a part at a time, and `finish` as many parts as it can together."""

    def __init__(
        self,
        stages: Sequence[Callable[[Array, Array | None], Answers]],
        xp: ModuleType,
        shot_bytes: int,
    ) -> None:
        self._first, *self._later = stages
        self._xp, self.shot_bytes = xp, shot_bytes * (2 if self._later else 1)

    def begin(self, events: Array) -> Begun:
        answers = self._first(events, None)
        if not self._later:
            return Begun(answers, events[:0].copy())
        return Begun(answers, events[self._xp.flatnonzero(~answers.converged)])

    def finish(self, begun: Sequence[Begun]) -> tuple[Answers, Array]:
        """The answers, and the last stage that each shot reached (uint8)."""
        xp, answers = self._xp, Answers.joined([each.answers for each in begun])
        reached = xp.zeros(len(answers.converged), np.uint8)
        if self._later:
            events = bits.joined([each.unsettled for each in begun])
            unsettled = xp.flatnonzero(~answers.converged)
            for index, stage in enumerate(self._later, 1):
                rows = xp.flatnonzero(~answers.converged[unsettled])
                if len(reached) and not len(rows):  # with no shots at all, it is there to compile
                    break
                later, shots = stage(events, rows), unsettled[rows]
                later.iterations[...] += answers.iterations[shots]
                answers.overwrite(shots, later)
                reached[shots] = index
        return answers, reached

    def decode(self, events: Array) -> tuple[Answers, Array]:
        return self.finish([self.begin(events)])
