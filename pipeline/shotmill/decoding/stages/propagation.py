"""The stage that runs BP, and then OSD on the shots that BP gave up on."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from shotmill.decoding.answers import WEIGHT_UNIT, Answers, Extras
from shotmill.decoding.backend import Backend, Propagator, slices, upload
from shotmill.decoding.bit_map import BitMap, placing
from shotmill.decoding.bits import Array
from shotmill.decoding.confidence import rough_confidence
from shotmill.decoding.correlation import Links
from shotmill.decoding.graph import Graph
from shotmill.decoding.moves import lighten
from shotmill.decoding.schedule import OsdSweep, Schedule
from shotmill.decoding.settings import HINT_LEGS, Bp, Precision, Relay
from shotmill.decoding.shot_priors import BYTES_PER_FAULT, ViewPriors, rows_of, weighed
from shotmill.decoding.views import OPPOSITE, View, Views

MOST_OSD_CHECKS = 16_000  # for a decoder that we choose, since OSD's time grows as their cube


class GraphDecoder:
    """BP and OSD on one graph. Corrections and priors are in the order of its variables.

    With `own_priors`, each shot brings priors that are a variation of the graph's. With
    `extras.priors` too, they may be anything, so the graph's are not used at all.
    """

    def __init__(
        self, graph: Graph, settings: Bp, backend: Backend, extras: Extras, *, own_priors: bool
    ) -> None:
        self._backend, self._graph = backend, graph
        schedule = Schedule.of(settings)._replace(own_priors=own_priors, silent_start=extras.priors)
        self._weighs_by_shot = extras.priors
        precision = cast(Precision, settings.precision)
        self._observables, self._keeps_corrections = None, bool(extras.corrections)
        if graph.kernel_observables < graph.observables.shape[0]:
            self._observables = BitMap(graph.observables, backend)
        corrections = extras.corrections or self._observables
        extras = extras._replace(corrections="basis" if corrections else None)
        self._propagate = backend.propagator(graph, schedule, precision, extras)
        self._solve = None
        if settings.osd_order is not None:
            # Keeping every shot's posteriors would cost more than finding them again for the few
            # that need them. A shot that fails keeps its first leg's, so that is all to repeat.
            wanted = Extras(posteriors="peak" if settings.osd_ranking == "lowest" else "answer")
            self._repeat = backend.propagator(graph, schedule._replace(legs=0), precision, wanted)
            sweep = OsdSweep.of(settings, graph.num_variables)
            self._solve = backend.ordered_statistics(graph, sweep, Extras(extras.corrections))

    def __call__(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        xp = self._backend.xp
        answers = self._propagate(events, shots, priors)
        if self._solve is not None:
            failed = xp.flatnonzero(~answers.converged)
            wanted = len(failed) or not len(answers.converged)  # With no shots, it compiles.
            row_bytes = (32 if self._weighs_by_shot else 8) * self._graph.num_variables
            for part in slices(len(failed), row_bytes, self._backend):
                if not wanted:
                    break
                rows = failed[part]
                chosen = rows if shots is None else shots[rows]
                own, weights = rows_of(priors, rows), None
                if own is not None and self._weighs_by_shot:
                    weights = (own.astype(np.float32) / -WEIGHT_UNIT).astype(np.int64)
                posteriors = self._repeat(events, chosen, own).posteriors
                found = self._solve(events, chosen, posteriors, weights)
                self._backend.for_rows("take_converged", len(rows), found, answers, rows)
        if self._observables:
            answers = answers._replace(observables=self._observables(answers.corrections))
        if not self._keeps_corrections:
            answers = answers._replace(corrections=xp.empty((len(answers.weight), 0), np.uint32))
        return answers


class Disturbance(NamedTuple):
    """How a step of an ensemble disturbs its members' priors. The default is not at all."""

    members: int = 1
    step: int = 0
    jitter: float = 0
    repulsion: float = 0


class PriorMaker:
    """Makes each shot's priors on one graph, from its answer in the opposite basis.

    `links` has one row for all shots, or a row for each.
    """

    def __init__(self, links: Links, precision: Precision, backend: Backend) -> None:
        self._links, self._precision = upload(links.rounded(precision), backend), precision
        self._backend = backend

    def __call__(self, source: Array, own: Array, disturbance: Disturbance) -> Array:
        """`source` and `own` are each row's last corrections in the opposite basis and in this."""
        rows, variables = len(source), self._links.unlinked.shape[1]
        priors = self._backend.xp.empty((rows, variables), self._precision)
        members, step, jitter, repulsion = disturbance
        numbers = np.float32(repulsion), rows // members, step, np.float32(jitter)
        self._backend.for_rows("set_priors", rows, self._links, source, own, *numbers, priors)
        return priors


class ViewDecoder:
    """Decodes one view, after the opposite basis if it is to be correlated with that."""

    def __init__(
        self, view: View, settings: Bp, views: Views, backend: Backend, extras: Extras
    ) -> None:
        graph, precision = views.graph(view), cast(Precision, settings.precision)
        self._backend, self._precision, self._hint = backend, precision, None
        self._shot_bytes = 2 * np.dtype(precision).itemsize * graph.num_variables
        if extras.priors:
            self._priors = ViewPriors(view, views, settings, backend)
        if settings.detectors == "correlated":
            schedule = Schedule.of(settings)
            brief = schedule._replace(solutions=1, quorum=1, legs=min(schedule.legs, HINT_LEGS))
            brief = brief._replace(own_priors=extras.priors, silent_start=extras.priors)
            opposite = views.graph(OPPOSITE[view])
            self._hint = backend.propagator(opposite, brief, precision, Extras("basis"))
            if extras.priors:
                self._hint_priors = ViewPriors(OPPOSITE[view], views, settings, backend)
            else:
                self._make_priors = PriorMaker(views.links(view), precision, backend)
        own_priors = bool(self._hint) or extras.priors
        self._decode = GraphDecoder(graph, settings, backend, extras, own_priors=own_priors)
        self._to_faults = None
        if extras.corrections:
            self._to_faults = BitMap(placing(views.faults(view), views.model.num_faults), backend)

    def __call__(self, events: Array, shots: Array | None, priors: Array | None) -> Answers:
        """`priors`, if given, has a row for each shot that is decoded."""
        if self._hint is None:
            own = None if priors is None else self._priors.log_odds(priors).astype(self._precision)
            answers = self._decode(events, shots, own)
        else:
            shots = self._backend.xp.arange(len(events)) if shots is None else shots
            answers = Answers.joined(
                [
                    self._correlated(self._hint, events, shots[part], rows_of(priors, part))
                    for part in slices(len(shots), self._shot_bytes, self._backend)
                ]
            )
        if self._to_faults:
            return answers._replace(corrections=self._to_faults(answers.corrections))
        return answers

    def _correlated(
        self, first: Propagator, events: Array, shots: Array, priors: Array | None
    ) -> Answers:
        if priors is None:
            hint, make_priors = first(events, shots), self._make_priors
        else:
            hint = first(events, shots, self._hint_priors.log_odds(priors).astype(self._precision))
            make_priors = PriorMaker(self._priors.linked(priors), self._precision, self._backend)
        own = make_priors(hint.corrections, hint.corrections[:, :0], Disturbance())
        answers = self._decode(events, shots, own)
        answers.iterations[...] += hint.iterations
        return answers


class Propagation:
    """The stage of `MinSum`, `SumProduct` and `Relay`."""

    def __init__(self, settings: Bp, views: Views, backend: Backend, extras: Extras) -> None:
        self._backend, self._moves, self._rest = backend, None, None
        self._prior_bytes = BYTES_PER_FAULT * views.model.num_faults
        decoded = decoded_views(settings, views)
        self._decoders = [ViewDecoder(view, settings, views, backend, extras) for view in decoded]
        if extras.corrections == "all" and "all" not in decoded and views.graph("other").num_edges:
            views.check_bases_are_whole()
            self._moves = upload(views.moves, backend)
            if "other" not in decoded:
                osd_order = 0 if views.graph("other").num_checks <= MOST_OSD_CHECKS else None
                rest = Relay(legs=HINT_LEGS, osd_order=osd_order, precision=settings.precision)
                wanted = Extras("all", priors=extras.priors)
                self._rest = ViewDecoder("other", rest, views, backend, wanted)

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        if priors is None:
            return self._decode(events, shots, None)
        shots = self._backend.xp.arange(len(events)) if shots is None else shots
        parts = (shots[part] for part in slices(len(shots), self._prior_bytes, self._backend))
        return Answers.joined([self._decode(events, part, priors[part]) for part in parts])

    def _decode(self, events: Array, shots: Array | None, priors: Array | None) -> Answers:
        answers, *others = (decoder(events, shots, priors) for decoder in self._decoders)
        for other in others:
            answers.add_basis(other)
            answers.corrections[...] ^= other.corrections
        if self._rest:  # This only completes the corrections. The answer stays as it is.
            answers.corrections[...] ^= self._rest(events, shots, priors).corrections
        if self._moves:
            moves = self._moves if priors is None else weighed(self._moves, priors)
            lighten(answers.corrections, moves, self._backend)
        return answers._replace(confidence=rough_confidence(answers))


def decoded_views(settings: Bp, views: Views) -> tuple[View, ...]:
    """The views whose answers make up the stage's."""
    return ("all",) if settings.detectors == "all" else views.answering
