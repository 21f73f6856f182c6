"""A model as matching sees it: in each basis, every fault is an edge between two detectors, or
between one detector and the boundary."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from shotmill.bit_matrices import BitMatrix
from shotmill.decoding.views import OPPOSITE, View, Views
from shotmill.problems.keys import ABSENT

BOUNDARY = -1

Indices = NDArray[np.int64]


def is_matchable(views: Views) -> bool:
    """Whether no fault fires more than two detectors of either basis."""
    return all(views.graph(view).variable_degrees.max(initial=0) <= 2 for view in OPPOSITE)


def edge_ends(views: Views, view: View) -> Indices:
    """(variables, 2). The checks at the ends of each edge. The second may be BOUNDARY."""
    checks = views.graph(view).checks
    first, last = checks.indices[checks.indptr[:-1]], checks.indices[checks.indptr[1:] - 1]
    return np.column_stack([first, np.where(first == last, BOUNDARY, last)]).astype(np.int64)


class Edges(NamedTuple):
    """The edges of both bases of a matchable model, the first basis's first.

    Attributes:
        ends: (edges, 2). The model's detectors. The second may be BOUNDARY.
        observables: (observables, edges).
        probabilities: That of each edge, from all the faults that it is part of.
        faults: A fault that stands for each edge.
        of_faults: (faults, 2). Each fault's edge in each basis, or ABSENT.
    """

    ends: Indices
    observables: BitMatrix
    probabilities: NDArray[np.float64]
    faults: Indices
    of_faults: Indices

    @classmethod
    def of(cls, views: Views) -> Edges:
        graphs = [views.graph(view) for view in OPPOSITE]
        ends = [
            np.append(views.graph(v).detectors, BOUNDARY)[edge_ends(views, v)] for v in OPPOSITE
        ]
        first, second = (views.variables(view) for view in OPPOSITE)
        second = np.where(second == ABSENT, ABSENT, second + graphs[0].num_variables)
        return cls(
            np.vstack(ends),
            sparse.hstack([graph.observables for graph in graphs], "csc"),
            np.concatenate([graph.probabilities for graph in graphs]),
            np.concatenate([views.faults(view) for view in OPPOSITE]),
            np.column_stack([first, second]),
        )

    def fault_targets(self, kept: Indices | None = None) -> list[str]:
        """Each fault as a DEM writes it: its edges joined by `^`, or only those that are `kept`."""
        flips = column_targets(self.observables, "L")
        texts = [""] * (len(flips) + 1)  # The last is that of ABSENT.
        for edge in range(len(flips)) if kept is None else kept:
            one, other = self.ends[edge].tolist()
            texts[edge] = f" D{one}" + (other != BOUNDARY) * f" D{other}" + flips[edge]
        pairs = self.of_faults.tolist()
        return [" ^".join(filter(None, (texts[one], texts[other]))) for one, other in pairs]


def column_targets(matrix: BitMatrix, letter: str) -> list[str]:
    """Each column's rows, such as " D0 D5"."""
    names = [f" {letter}{row}" for row in matrix.indices.tolist()]
    return ["".join(names[start:stop]) for start, stop in pairwise(matrix.indptr.tolist())]


def dem_text(
    targets: Iterable[str], priors: NDArray[np.float64], detectors: int, observables: int
) -> str:
    """The DEM of these faults, without those that never happen or do nothing."""
    faults = zip(priors.tolist(), targets, strict=True)
    lines = [f"error({prior!r}){text}" for prior, text in faults if prior and text]
    lines += [f"detector D{detectors - 1}"] * bool(detectors)
    lines += [f"logical_observable L{observables - 1}"] * bool(observables)
    return "\n".join(lines)
