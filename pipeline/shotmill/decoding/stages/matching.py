"""The stage that runs correlated PyMatching on the host."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import stim
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from shotmill.bit_matrices import BitMatrix, from_entries
from shotmill.decoding import bits
from shotmill.decoding.answers import NO_SOLUTION, WEIGHT_UNIT, Answers, Extras
from shotmill.decoding.backend import Backend, slices, upload
from shotmill.decoding.bit_map import BitMap, placing
from shotmill.decoding.bits import Array
from shotmill.decoding.confidence import rough_confidence
from shotmill.decoding.devices import host_cores
from shotmill.decoding.edges import BOUNDARY, Edges, Indices, dem_text, is_matchable
from shotmill.decoding.host_pool import HostDecoder, Rows
from shotmill.decoding.moves import lighten
from shotmill.decoding.settings import Matching
from shotmill.decoding.views import Views
from shotmill.errors import ShotmillError

# With this many observables, PyMatching predicts them from the very edges that it gives as a
# correction. With fewer it takes a short cut, which breaks ties in another way.
_LEAST_OBSERVABLES = 65


def check_matchable(views: Views) -> None:
    if not is_matchable(views):
        raise ShotmillError(
            "matching needs every fault to fire at most two detectors of each basis, and this "
            "model has faults that fire more. Choose another decoder."
        )


@dataclass(frozen=True)
class _Faults:
    """What a process needs to build a matcher. `keys` are those of the edges, in rising order."""

    targets: list[str]
    priors: NDArray[np.float64]
    detectors: int
    observables: int
    keys: Indices


class _Matcher:
    """Takes bit-packed events. Gives observables, weights and, if wanted, a bit for each edge."""

    def __init__(self, faults: _Faults, *, wants_edges: bool) -> None:
        import pymatching  # slow to import, and not every run needs it

        self._faults, self._wants_edges = faults, wants_edges
        observables = max(faults.observables, _LEAST_OBSERVABLES)
        dem = dem_text(faults.targets, faults.priors, faults.detectors, observables)
        self._matching = pymatching.Matching(stim.DetectorErrorModel(dem), enable_correlations=True)
        self(np.zeros((1, bits.byte_count(faults.detectors)), np.uint8))  # This prepares the graph.

    def __call__(self, events: NDArray[np.uint8]) -> Rows:
        faults, matching = self._faults, self._matching
        flips, weights = matching.decode_batch(
            events,
            bit_packed_shots=True,
            bit_packed_predictions=True,
            return_weights=True,
            enable_correlations=True,
        )
        edges = np.zeros((len(events), bits.word_count(len(faults.keys)) * self._wants_edges), "u4")
        for row, shot in zip(edges, events, strict=True) if self._wants_edges else ():
            fired = np.unpackbits(shot, count=faults.detectors, bitorder="little")
            ends = matching.decode_to_edges_array(fired, enable_correlations=True)
            found = np.searchsorted(faults.keys, _keys(ends))
            np.bitwise_xor.at(row, found >> 5, (1 << (found & 31)).astype(np.uint32))
        return flips[:, : bits.byte_count(faults.observables)], weights, edges


class MatchingStage:
    """A shot is unconverged only if no faults explain it. Its weight is that of the second pass,
    in which the edges of the first have made their partners in the other basis lighter."""

    def __init__(self, _: Matching, views: Views, backend: Backend, extras: Extras) -> None:
        check_matchable(views)
        self._backend, model, edges = backend, views.model, Edges.of(views)
        # Edges with the same ends differ in their observables, and only the likeliest is of use.
        likeliest = np.argsort(-edges.probabilities, kind="stable")
        keys, firsts = np.unique(_keys(edges.ends)[likeliest], return_index=True)
        kept, self._detectors = likeliest[firsts], model.num_detectors
        sizes = model.num_detectors, model.num_observables
        faults = _Faults(edges.fault_targets(kept), model.priors, *sizes, keys)
        build = partial(_Matcher, faults, wants_edges=bool(extras.corrections))
        self._match = HostDecoder(build, "PyMatching", host_cores(backend))

        seen = np.isin(np.arange(model.num_detectors), edges.ends)
        self._seen = backend.xp.asarray(bits.pack(seen[None]))
        closed = _closed_pieces(edges.ends, seen)
        self._parities = BitMap(closed, backend) if closed.nnz else None
        self._to_faults = self._moves = None
        self._shot_bytes = model.num_detectors + len(keys) * bool(extras.corrections)
        if extras.corrections:
            self._to_faults = BitMap(placing(edges.faults[kept], model.num_faults), backend)
            if extras.corrections == "all" and views.graph("other").num_edges:
                views.check_bases_are_whole()
                self._moves = upload(views.moves, backend)

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        shots = self._backend.xp.arange(len(events)) if shots is None else shots
        parts = slices(len(shots), self._shot_bytes, self._backend)
        return Answers.joined([self._decode(events[shots[part]]) for part in parts])

    def _decode(self, events: Array) -> Answers:
        backend, xp = self._backend, self._backend.xp
        answers = Answers.blank(xp, len(events), 0)._replace(converged=xp.ones(len(events), bool))
        events &= self._seen
        if self._parities:  # PyMatching would raise for these shots.
            answers.converged[...] = ~self._parities(events).any(axis=1)
            events *= answers.converged[:, None]
        flips, weights, edges = self._match(backend.to_host(bits.to_bytes(events, self._detectors)))
        weights = xp.asarray(np.rint(weights / WEIGHT_UNIT).astype(np.int64))
        answers = answers._replace(
            observables=xp.asarray(bits.from_bytes(flips)),
            weight=xp.where(answers.converged, weights, NO_SOLUTION),
        )
        if self._to_faults:
            answers = answers._replace(corrections=self._to_faults(xp.asarray(edges)))
        if self._moves:
            lighten(answers.corrections, self._moves, backend)
        return answers._replace(confidence=rough_confidence(answers))


def _keys(ends: Indices) -> Indices:
    """A number for each edge, which does not depend on the order of its ends."""
    ends = ends.astype(np.int64) - BOUNDARY
    return np.asarray(ends.max(axis=1, initial=0) << 32 | ends.min(axis=1, initial=1 << 31))


def _closed_pieces(ends: Indices, seen: NDArray[np.bool_]) -> BitMatrix:
    """(pieces, detectors). The connected pieces of the graph that do not reach the boundary. Any
    faults fire an even number of the detectors in each."""
    nodes = len(seen) + 1
    links = sparse.coo_array((np.ones(len(ends)), tuple(ends.T % nodes)), (nodes, nodes))
    labels = connected_components(links, directed=False)[1]
    detectors = np.flatnonzero(seen & (labels[:-1] != labels[BOUNDARY]))
    pieces, rows = np.unique(labels[detectors], return_inverse=True)
    return from_entries(rows, detectors, (len(pieces), len(seen)))
