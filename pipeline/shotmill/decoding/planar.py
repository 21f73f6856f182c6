"""The distances in a *planar* basis: one whose faults are edges, and whose one observable is
flipped by the paths from one side of the boundary to the other, and by no loop.

A surface code's memory is planar in this sense, and so is a repetition code's. A toric code is not.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from shotmill.decoding import bits
from shotmill.decoding.edges import BOUNDARY, Indices, edge_ends
from shotmill.decoding.views import View, Views

LEFT, RIGHT, SIDES = 0, 1, 2  # The two sides of the boundary are the first nodes.
STEPS_PER_NAT = 64  # Lengths are integers.
FAR = 0xFFFF  # the distance between nodes that no path joins
MOST_NODES = 8192  # The table of distances then takes 128 MiB.
_ROWS_AT_ONCE = 512


class PairingTables(NamedTuple):
    """What the kernel needs.

    Attributes:
        distances: (nodes, nodes). Only a side's row has its distances, since no path crosses it.
        mask: (1, words). The detectors that are nodes.
        nodes: The node of each of those detectors.
        flips: For each node, whether a path from it to the left side flips the observable.
    """

    distances: NDArray[np.uint16]
    mask: NDArray[np.uint32]
    nodes: NDArray[np.int32]
    flips: NDArray[np.int32]


@dataclass(frozen=True, eq=False)
class PlanarGraph:
    """Its nodes are the two sides and then the checks, and its edges are the basis's variables.

    Attributes:
        ends: (edges, 2). A side is always the first.
        flips: As in `PairingTables`.
        detectors: The model's detector for each check.
        observable: The observable that the basis answers for.
    """

    ends: Indices
    lengths: Indices
    flips: NDArray[np.bool_]
    detectors: Indices
    observable: int

    @classmethod
    def of(cls, views: Views, view: View) -> PlanarGraph | None:
        """None if this basis of a matchable model is not planar, or is too large."""
        graph, (one, other) = views.graph(view), edge_ends(views, view).T
        observables = np.unique(graph.observables.indices)
        if len(observables) != 1 or graph.num_checks + SIDES > MOST_NODES:
            return None
        # Each check is copied, and an edge that flips the observable leads to the other copy.
        flipping, inner = np.diff(graph.observables.indptr), other != BOUNDARY
        starts = 2 * one[inner, None] + [0, 1]
        stops = 2 * other[inner, None] + (flipping[inner, None] ^ [0, 1])
        shape = 2 * graph.num_checks, 2 * graph.num_checks
        cover = sparse.coo_array((np.ones(starts.size), (starts.ravel(), stops.ravel())), shape)
        labels = connected_components(cover, directed=False)[1].reshape(-1, 2)
        if (labels[:, 0] == labels[:, 1]).any():
            return None
        flips = labels[:, 0] > labels[:, 1]
        firsts = np.where(inner, other + SIDES, flips[one] ^ flipping)
        lengths = np.maximum(1, np.rint(-graph.log_odds * STEPS_PER_NAT)).astype(np.int64)
        ends, flips = np.column_stack([firsts, one + SIDES]), np.append([False, True], flips)
        return cls(ends, lengths, flips, graph.detectors, int(observables[0]))

    @property
    def width(self) -> float:
        """The weight of the lightest path from one side to the other."""
        return float(self._distances([LEFT, RIGHT]).sum(axis=0).min() / STEPS_PER_NAT)

    def tables(self, detectors: int) -> PairingTables:
        count = len(self.flips)
        distances = np.empty((count, count), np.uint16)
        for first in range(0, count, _ROWS_AT_ONCE):
            rows = np.arange(first, min(count, first + _ROWS_AT_ONCE))
            distances[rows] = np.minimum(self._distances(rows), FAR)
        nodes = np.zeros(detectors, np.int32)
        nodes[self.detectors] = np.arange(SIDES, count)
        return PairingTables(distances, bits.pack(nodes[None] > 0), nodes, self.flips.astype("i4"))

    def neighbours(self) -> tuple[Indices, Indices, Indices]:
        """Three arrays of (nodes, slots): the far end, the length and the index of each check's
        edges. A spare slot is too long to be taken."""
        near, far = self.ends.ravel(), self.ends[:, ::-1].ravel()
        order = np.argsort(near, kind="stable")
        order = order[near[order] >= SIDES]
        near = near[order]
        slots = np.arange(len(near)) - np.searchsorted(near, near)
        found = np.zeros((3, len(self.flips), slots.max() + 1), np.int64)
        found[1] = 2 * FAR
        found[:, near, slots] = far[order], self.lengths[order // 2], order // 2
        return found[0], found[1], found[2]

    @cached_property
    def _arcs(self) -> sparse.csr_array:
        """Each edge in both directions, except into a side."""
        inner = self.ends[:, 0] >= SIDES
        arcs = np.vstack([self.ends, self.ends[inner, ::-1]])
        lengths = np.append(self.lengths, self.lengths[inner]).astype(np.float64)
        return sparse.csr_array((lengths, tuple(arcs.T)), (len(self.flips),) * 2)

    def _distances(self, sources: Indices | list[int]) -> NDArray[np.float64]:
        return np.asarray(dijkstra(self._arcs, indices=sources))
