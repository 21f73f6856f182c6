"""One stage of a decoder on one device: BP, then OSD for what BP gave up on."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import cast

import numpy as np

from shotmill.decoding import bits
from shotmill.decoding.backend import Answers, Backend, Extras
from shotmill.decoding.bits import Array
from shotmill.decoding.graph import Graph, View
from shotmill.decoding.schedule import Schedule
from shotmill.decoding.settings import HINT_LEGS, Detectors, Precision, Stage
from shotmill.decoding.stages.correlation import Links

# The graphs that a stage decodes. Its answer is on the last.
VIEWS: dict[Detectors, tuple[View, ...]] = {
    "all": ("all",),
    "basis": ("basis",),
    "correlated": ("other", "basis"),
}


def parts(count: int, shot_bytes: int, backend: Backend) -> Iterator[slice]:
    """Cut `count` shots into equal parts that fit the backend's workspace.

    No shots make one empty part, so that decoding nothing compiles everything.
    """
    most = max(1, backend.workspace_bytes // max(1, shot_bytes))
    number = max(1, -(-count // most))
    return (slice(count * i // number, count * (i + 1) // number) for i in range(number))


class StageDecoder:
    def __init__(
        self,
        stage: Stage,
        graphs: Mapping[View, Graph],
        links: Links | None,
        backend: Backend,
        extras: Extras,
    ) -> None:
        views, precision = VIEWS[stage.detectors], cast(Precision, stage.precision)
        self._backend, self._graph = backend, graphs[views[-1]]
        schedule = Schedule.of(stage)
        self._hint = None
        if stage.detectors == "correlated":
            assert links is not None
            brief = schedule._replace(solutions=1, quorum=1, legs=min(schedule.legs, HINT_LEGS))
            self._hint = backend.propagator(
                graphs["other"], brief, precision, Extras(corrections=True)
            )
            self._prior_bytes = 2 * np.dtype(precision).itemsize * self._graph.num_variables
            self._weigh = links.weigher(backend.xp, precision)
            schedule = schedule._replace(own_priors=True)
        self._propagate = backend.propagator(self._graph, schedule, precision, extras)
        self._assumed = backend.xp.asarray(bits.pack(self._graph.assumed_observables[None]))
        self._solve = None
        if stage.osd_order is not None:
            # Keeping every shot's posteriors would cost more than finding them again for the few
            # that need them. A shot that fails keeps its first leg's, so that is all to repeat.
            wanted = Extras(posteriors="peak" if stage.osd_ranking == "lowest" else "answer")
            first_leg = schedule._replace(legs=0)
            self._repeat = backend.propagator(self._graph, first_leg, precision, wanted)
            self._solve = backend.ordered_statistics(
                self._graph, stage.osd_order, Extras(corrections=extras.corrections)
            )

    def decode(self, events: Array, shots: Array | None) -> Answers:
        """Decode those rows of `events`, or every row if `shots` is None."""
        if self._hint is None:
            return self._decode(events, shots, None)
        shots, found = self._backend.xp.arange(len(events)) if shots is None else shots, []
        for part in parts(len(shots), self._prior_bytes, self._backend):
            hint = self._hint(events, shots[part])
            found.append(self._decode(events, shots[part], self._weigh(hint.corrections)))
            found[-1].iterations[...] += hint.iterations
        return Answers.joined(found)

    def _decode(self, events: Array, shots: Array | None, priors: Array | None) -> Answers:
        xp = self._backend.xp
        answers = self._propagate(events, shots, priors)
        if self._solve is not None:
            failed = xp.flatnonzero(~answers.converged)
            for part in parts(len(failed), 8 * self._graph.num_variables, self._backend):
                rows = failed[part]
                chosen = rows if shots is None else shots[rows]
                repeated = self._repeat(events, chosen, None if priors is None else priors[rows])
                found = self._solve(events, chosen, repeated.posteriors)
                found.iterations[...] = answers.iterations[rows]
                solved = xp.flatnonzero(found.converged)
                answers.overwrite(rows[solved], Answers(*(array[solved] for array in found)))
        if self._graph.assumed_observables.any():
            answers.observables[...] ^= self._assumed
        return answers
