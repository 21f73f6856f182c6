"""A whole decoder on one device: BP, then OSD for what BP gave up on, stage after stage."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np

from shotmill.decoding import bits
from shotmill.decoding.backend import Answers, Backend, Extras, Sampler
from shotmill.decoding.bits import Array
from shotmill.decoding.graph import Graph
from shotmill.decoding.sampling import split_row
from shotmill.decoding.schedule import Schedule
from shotmill.decoding.settings import Detectors, Precision, Settings, Stage, stages_of
from shotmill.problems.model import Model


@dataclass(frozen=True)
class Recipe:
    """All that a device needs to build a decoder. Its precisions are resolved."""

    stages: tuple[Stage, ...]
    graphs: dict[Detectors, Graph]
    num_detectors: int
    num_observables: int

    @classmethod
    def of(cls, model: Model, settings: Settings) -> Recipe:
        stages = stages_of(settings)
        graphs = {which: Graph.of(model, which) for which in {s.detectors for s in stages}}
        return cls(stages, graphs, model.num_detectors, model.num_observables)

    @property
    def num_edges(self) -> int:
        return sum(graph.num_edges for graph in self.graphs.values())

    def build(self, backend: Backend) -> Chain:
        return Chain(self, backend, Extras())

    def tune(self, backend: Backend, sample: Sampler) -> bool:
        """Tune every stage. Returns whether a chain built from now on would differ."""

        def events(shots: int) -> Array:
            return split_row(sample(0, shots), self.num_detectors)[0]

        changed = [
            backend.tune(
                self.graphs[s.detectors], Schedule.of(s), cast(Precision, s.precision), events
            )
            for s in self.stages
        ]
        return any(changed)


def parts(count: int, shot_bytes: int, backend: Backend) -> Iterator[slice]:
    """Cut `count` shots into equal parts that fit the backend's workspace.

    No shots make one empty part, so that decoding nothing compiles everything.
    """
    most = max(1, backend.workspace_bytes // max(1, shot_bytes))
    number = max(1, -(-count // most))
    return (slice(count * i // number, count * (i + 1) // number) for i in range(number))


class Chain:
    def __init__(self, recipe: Recipe, backend: Backend, extras: Extras) -> None:
        self._xp = backend.xp
        self._stages = [
            _StageDecoder(stage, recipe.graphs[stage.detectors], backend, extras)
            for stage in recipe.stages
        ]
        # The events, their syndrome, the answers of two stages, and indices.
        words = bits.word_count(recipe.num_detectors) + bits.word_count(recipe.num_observables)
        self.shot_bytes = 8 * words + 32

    def decode(self, events: Array) -> tuple[Answers, Array]:
        """The answers, and the last stage that each shot reached (uint8)."""
        answers = self._stages[0].decode(events, None)
        reached = self._xp.zeros(len(events), np.uint8)
        for index, stage in enumerate(self._stages[1:], 1):
            pending = self._xp.flatnonzero(~answers.converged)
            later = stage.decode(events, pending)
            later.iterations[...] += answers.iterations[pending]
            _overwrite(answers, pending, later)
            reached[pending] = index
        return answers, reached


class _StageDecoder:
    def __init__(self, stage: Stage, graph: Graph, backend: Backend, extras: Extras) -> None:
        self._backend, self._graph = backend, graph
        schedule, precision = Schedule.of(stage), cast(Precision, stage.precision)
        self._propagate = backend.propagator(graph, schedule, precision, extras)
        self._assumed = backend.xp.asarray(bits.pack(graph.assumed_observables[None]))
        self._solve = None
        if stage.osd_order is not None:
            # Keeping every shot's posteriors would cost more than finding them again for the few
            # that need them. A shot that fails keeps its first leg's, so that is all to repeat.
            wanted = Extras(posteriors="peak" if stage.osd_ranking == "lowest" else "answer")
            self._repeat = backend.propagator(graph, schedule._replace(legs=0), precision, wanted)
            self._solve = backend.ordered_statistics(
                graph, stage.osd_order, Extras(corrections=extras.corrections)
            )

    def decode(self, events: Array, shots: Array | None) -> Answers:
        xp = self._backend.xp
        answers = self._propagate(events, shots)
        if self._solve is not None:
            failed = xp.flatnonzero(~answers.converged)
            for part in parts(len(failed), 8 * self._graph.num_variables, self._backend):
                rows = failed[part]
                chosen = rows if shots is None else shots[rows]
                found = self._solve(events, chosen, self._repeat(events, chosen).posteriors)
                found.iterations[...] = answers.iterations[rows]
                solved = xp.flatnonzero(found.converged)
                _overwrite(answers, rows[solved], Answers(*(array[solved] for array in found)))
        if self._graph.assumed_observables.any():
            answers.observables[...] ^= self._assumed
        return answers


def _overwrite(answers: Answers, rows: Array, newer: Answers) -> None:
    for old, new in zip(answers, newer, strict=True):
        if new.size:
            old[rows] = new
