"""The stage that pairs up the detectors that fired, and measures how safe that answer is."""

from __future__ import annotations

import math

import numpy as np

from shotmill.decoding import bits
from shotmill.decoding.answers import NO_SOLUTION, WEIGHT_UNIT, Answers, Extras
from shotmill.decoding.backend import Backend, slices, upload
from shotmill.decoding.bit_map import BitMap, placing
from shotmill.decoding.bits import Array
from shotmill.decoding.cpu import pairing as on_cpu
from shotmill.decoding.devices import host_cores
from shotmill.decoding.edges import is_matchable
from shotmill.decoding.gpu import pairing as on_gpu
from shotmill.decoding.moves import lighten
from shotmill.decoding.planar import MOST_NODES, SIDES, STEPS_PER_NAT, PlanarGraph
from shotmill.decoding.settings import MAX_CONFIDENCE, Matching, Pairing
from shotmill.decoding.stages.matching import MatchingStage
from shotmill.decoding.views import View, Views
from shotmill.errors import ShotmillError

_MOST_FIRED = 500  # A shot that fires more is left to the next stage.
_STEP_WEIGHT = round(1 / WEIGHT_UNIT / STEPS_PER_NAT)


def planar_graphs(views: Views) -> dict[View, PlanarGraph]:
    """The graph of each basis that has observables. It is empty unless they are all planar."""
    found = {v: PlanarGraph.of(views, v) for v in views.answering} if is_matchable(views) else {}
    graphs = {view: graph for view, graph in found.items() if graph}
    return graphs if len(graphs) == len(found) else {}


def checked_planar_graphs(views: Views) -> dict[View, PlanarGraph]:
    if not (graphs := planar_graphs(views)):
        raise ShotmillError(
            "pairing needs a model like a surface code's memory: each basis with observables has "
            f"one, two boundaries and under {MOST_NODES:,} detectors, and no fault fires more than "
            "two of those. Choose another decoder."
        )
    return graphs


def expected_fired(views: Views, view: View) -> float:
    """How many of a basis's detectors fire in the mean shot."""
    graph = views.graph(view)
    quiet = graph.checks @ np.log(np.maximum(1 - 2 * graph.probabilities, 1e-30))
    return float((1 - np.exp(quiet)).sum() / 2)


class _BasisPairing:
    def __init__(
        self, graph: PlanarGraph, view: View, views: Views, backend: Backend, extras: Extras
    ) -> None:
        xp, model, self._backend = backend.xp, views.model, backend
        self._tables = upload(graph.tables(model.num_detectors), backend)
        self._kernel = on_cpu.pair_up if xp is np else on_gpu.pair_up
        self._most_gap = int(min(graph.width, MAX_CONFIDENCE) * STEPS_PER_NAT)
        fired = expected_fired(views, view)
        self.room = SIDES + min(int(fired + 8 * math.sqrt(fired)) + 16, _MOST_FIRED)
        self._flipped = xp.asarray(
            bits.pack(np.arange(model.num_observables)[None] == graph.observable)
        )
        self._to_faults = None
        if extras.corrections:
            self._neighbours = [xp.asarray(each) for each in graph.neighbours()]
            # Column 0 stands for no edge.
            faults = placing(np.append(-1, views.faults(view)), model.num_faults)
            self._to_faults = BitMap(faults, backend)

    def __call__(self, events: Array, shots: Array) -> Answers:
        xp, threads = self._backend.xp, host_cores(self._backend)
        pairs = xp.zeros((len(shots), self.room if self._to_faults else 0), np.int32)
        arguments = events, shots, self.room, self._most_gap, pairs, threads
        flip, length, gap = self._kernel(self._tables, *arguments).T
        solved = length >= 0
        answers = Answers.blank(xp, len(shots), 0)._replace(
            observables=self._flipped * flip.astype(np.uint32)[:, None],
            converged=solved,
            weight=xp.where(solved, length.astype(np.int64) * _STEP_WEIGHT, NO_SOLUTION),
            confidence=gap.astype(np.float32) * np.float32(1 / STEPS_PER_NAT),
        )
        if self._to_faults:
            return answers._replace(
                corrections=self._paths(pairs * solved[:, None], self._to_faults)
            )
        return answers

    def _paths(self, pairs: Array, to_faults: BitMap) -> Array:
        """The faults of a shortest path between each pair, found one edge at a time."""
        xp, (ends, lengths, edges) = self._backend.xp, self._neighbours
        faults = to_faults.at(xp.zeros((len(pairs), 1), np.uint32))
        rows, places = xp.nonzero(pairs)
        at, goal = pairs[rows, places] & 0xFFFF, pairs[rows, places] >> 16
        while len(rows):
            slot = (self._tables.distances[goal[:, None], ends[at]] + lengths[at]).argmin(axis=1)
            taken = xp.zeros(pairs.shape, np.uint32)
            taken[rows, places] = (edges[at, slot] + 1).astype(np.uint32)
            faults ^= to_faults.at(taken)
            at = ends[at, slot]
            going = xp.flatnonzero(at != goal)
            rows, places, at, goal = rows[going], places[going], at[going], goal[going]
        return faults


class PairingStage:
    """A shot is unconverged if too many detectors fired, or if no faults explain them."""

    def __init__(self, _: Pairing, views: Views, backend: Backend, extras: Extras) -> None:
        graphs, self._backend = checked_planar_graphs(views), backend
        self._bases = [_BasisPairing(g, view, views, backend, extras) for view, g in graphs.items()]
        self._shot_bytes = max(basis.room for basis in self._bases) * 16
        self._rest = self._moves = None
        if extras.corrections and views.graph("other").num_edges:
            self._shot_bytes = 32 * self._shot_bytes + views.model.num_faults
            self._moves = upload(views.moves, backend)
            rest = views.model.other_basis & ("other" not in graphs)
            self._rest = MatchingStage(Matching(), views, backend, extras)
            self._rest_mask = backend.xp.asarray(bits.pack(rest[None]))

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        shots = self._backend.xp.arange(len(events)) if shots is None else shots
        parts = slices(len(shots), self._shot_bytes, self._backend)
        return Answers.joined([self._decode(events, shots[part]) for part in parts])

    def _decode(self, events: Array, shots: Array) -> Answers:
        answers, *others = (basis(events, shots) for basis in self._bases)
        for other in others:
            answers.add_basis(other)
            answers.corrections[...] ^= other.corrections
        if self._rest and self._moves:  # This completes the corrections, and changes no answer.
            rest = self._rest.decode(events[shots] & self._rest_mask, None)
            answers.corrections[...] ^= rest.corrections
            lighten(answers.corrections, self._moves, self._backend)
        return answers
