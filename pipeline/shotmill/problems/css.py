"""Linear algebra for CSS codes."""

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.bool_]


def logical_operators(own_checks: Bits, other_checks: Bits) -> Bits:
    """A basis of the operators that commute with `other_checks` and are not stabilisers."""
    commuting = _kernel(other_checks)
    independent = _row_reduce(np.vstack([own_checks, commuting]).T)[1]
    return commuting[independent[independent >= len(own_checks)] - len(own_checks)]


def _kernel(matrix: Bits) -> Bits:
    reduced, pivots = _row_reduce(matrix)
    free = np.setdiff1d(np.arange(matrix.shape[1]), pivots)
    kernel = np.zeros((len(free), matrix.shape[1]), np.bool_)
    kernel[np.arange(len(free)), free] = True
    kernel[:, pivots] = reduced[:, free].T
    return kernel


def _row_reduce(matrix: Bits) -> tuple[Bits, NDArray[np.int64]]:
    """The non-zero rows of the reduced row echelon form, and their pivot columns."""
    rows = matrix.copy()
    pivots: list[int] = []
    for column in range(rows.shape[1]):
        rank = len(pivots)
        if len(below := rank + np.flatnonzero(rows[rank:, column])):
            pivot_row = rows[below[0]].copy()
            rows[below[0]] = rows[rank]
            rows[rows[:, column]] ^= pivot_row
            rows[rank] = pivot_row
            pivots.append(column)
    return rows[: len(pivots)], np.array(pivots, np.int64)
