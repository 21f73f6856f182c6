"""Finding permutations of a matrix's columns that only reorder its rows, such as a torus's shifts.

Each row and column has a colour, which is a hash of all that can be seen from it. Two rows of one
colour are marked, one in each of two copies, and the colours are worked out again. Once every row
has a colour of its own, equal colours pair the rows and the columns of the two copies.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from shotmill.bit_matrices import BitMatrix, from_entries
from shotmill.problems.keys import Keys, split_mix

Indices = NDArray[np.int64]

_MOST_MARKS = 8


class _Colours(NamedTuple):
    rows: Keys
    columns: Keys


class Symmetries:
    def __init__(self, checks: BitMatrix) -> None:
        self._checks = checks.astype(np.uint64)
        self._unmarked = self._refined(np.zeros(checks.shape[0], np.uint64))

    @property
    def are_possible(self) -> bool:
        return bool(len(_alike(self._unmarked.rows)))

    def draw(self, rng: np.random.Generator) -> Indices | None:
        """Where a random symmetry takes each column, or None if this try finds none."""
        first = second = self._unmarked
        for _ in range(_MOST_MARKS):
            if not len(alike := _alike(first.rows)):
                image = np.empty(len(first.columns), np.int64)
                image[first.columns.argsort(kind="stable")] = second.columns.argsort(kind="stable")
                return image
            row = rng.choice(alike)
            other = rng.choice(np.flatnonzero(second.rows == first.rows[row]))
            first, second = self._marked(first, row), self._marked(second, other)
            if (np.sort(first.rows) != np.sort(second.rows)).any():
                break
        return None

    def _marked(self, colours: _Colours, row: int) -> _Colours:
        return self._refined(colours.rows + (np.arange(len(colours.rows)) == row))

    def _refined(self, rows: Keys) -> _Colours:
        while True:
            columns = split_mix(self._checks.T @ split_mix(rows, 0), 1)
            before, rows = rows, split_mix(rows, 2) + self._checks @ columns
            if len(np.unique(rows)) <= len(np.unique(before)):
                return _Colours(rows, columns)


def random_orbits(image: Indices, rng: np.random.Generator) -> BitMatrix | None:
    """A column for each cycle of a random power of a permutation, with a 1 for each member. It is
    None if the permutation leaves a random place alone."""
    cycles = _cycles(image)
    length = int((cycles == rng.choice(cycles)).sum())
    if length == 1:
        return None
    power = places = np.arange(len(image))
    for _ in range(rng.choice([n for n in range(1, length) if length % n == 0])):
        power = image[power]
    cycles = _cycles(power)
    return from_entries(places, cycles, (len(image), cycles.max() + 1))


def _cycles(image: Indices) -> Indices:
    size = len(image)
    links = sparse.coo_array((np.ones(size), (np.arange(size), image)), shape=(size, size))
    return np.asarray(connected_components(links, directed=False)[1])


def _alike(colours: Keys) -> Indices:
    """The places whose colour another place has too."""
    _, inverse, counts = np.unique(colours, return_inverse=True, return_counts=True)
    return np.flatnonzero(counts[inverse] > 1)
