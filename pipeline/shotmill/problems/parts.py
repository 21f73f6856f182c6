"""The independent parts of a model: sets of detectors that no fault links to each other."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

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
    degrees = np.diff(matrix.indptr)
    firsts = matrix.indices[matrix.indptr[:-1][degrees > 0]].repeat(degrees[degrees > 0])
    links = np.ones(matrix.nnz, np.bool_), (firsts, matrix.indices)
    graph = sparse.csr_array(links, shape=(matrix.shape[0],) * 2)
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def parts_of_columns(matrix: BitMatrix) -> NDArray[np.int64]:
    """The label of each column's rows, as `parts_of_rows` gives it. An empty column has NO_PART."""
    matrix = without_empty_rows(matrix)[0]
    labels, filled = np.full(matrix.shape[1], NO_PART), np.diff(matrix.indptr) > 0
    labels[filled] = parts_of_rows(matrix)[matrix.indices[matrix.indptr[:-1][filled]]]
    return labels
