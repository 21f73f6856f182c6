"""The independent parts of a model: sets of detectors that no fault links to each other."""

from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

from shotmill.bit_matrices import BitMatrix

NO_PART = -1


def without_empty_rows(matrix: BitMatrix) -> tuple[BitMatrix, NDArray[np.int64]]:
    """The matrix with only the rows that have an entry, and the indices of those rows."""
    used = np.zeros(matrix.shape[0], np.bool_)
    used[matrix.indices] = True
    rows = np.flatnonzero(used)
    if len(rows) == len(used):
        return matrix, rows
    entries = matrix.data, np.searchsorted(rows, matrix.indices), matrix.indptr
    return BitMatrix(entries, shape=(len(rows), matrix.shape[1])), rows


def parts_of_rows(matrix: BitMatrix) -> NDArray[np.int64]:
    """A label for each row, from 0 up. Rows share a label if a chain of columns links them."""
    roots = _lowest_linked_rows(matrix.indptr, matrix.indices, matrix.shape[0])
    return np.asarray(np.cumsum(roots == np.arange(len(roots)))[roots] - 1, np.int64)


def parts_of_columns(matrix: BitMatrix) -> NDArray[np.int64]:
    """The label of each column's rows, as `parts_of_rows` gives it. An empty column has NO_PART."""
    matrix = without_empty_rows(matrix)[0]
    labels, filled = np.full(matrix.shape[1], NO_PART), np.diff(matrix.indptr) > 0
    labels[filled] = parts_of_rows(matrix)[matrix.indices[matrix.indptr[:-1][filled]]]
    return labels


@register_jitable
def root_of(parents: NDArray[np.int64], row: int) -> int:
    """In a forest of disjoint sets, the row that stands for this one's set."""
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@njit(cache=True)
def _lowest_linked_rows(starts: NDArray[Any], rows: NDArray[Any], height: int) -> NDArray[np.int64]:
    parents = np.arange(height)
    for column in range(len(starts) - 1):
        for entry in range(starts[column] + 1, starts[column + 1]):
            if parents[rows[entry - 1]] != parents[rows[entry]]:
                one, other = root_of(parents, rows[entry - 1]), root_of(parents, rows[entry])
                parents[max(one, other)] = min(one, other)
    for row in range(height):
        parents[row] = parents[parents[row]]
    return parents
