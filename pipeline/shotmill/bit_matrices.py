"""Sparse matrices over GF(2), with one column a fault."""

from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from shotmill.errors import ShotmillError, located

BitMatrix: TypeAlias = sparse.csc_array

MAX_DETECTORS = 10_000_000
MAX_FAULTS = 100_000_000


def check_limit(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise ShotmillError(f"has {size:,} {what}, and the limit is {limit:,}")


def checked_bit_matrix(matrix: Any, name: str) -> BitMatrix:
    """Copy a dense or sparse matrix of zeros and ones, and refuse anything else."""
    try:
        entries = sparse.coo_array(matrix, copy=True)
    except (TypeError, ValueError) as error:
        raise ShotmillError(f"{name} is not a matrix of numbers: {error}") from None
    if entries.ndim != 2:
        raise ShotmillError(f"{name} has shape {entries.shape}, but must have two dimensions")
    with located(name):
        check_limit(entries.shape[0], MAX_DETECTORS, "rows")
        check_limit(entries.shape[1], MAX_FAULTS, "columns")
    entries.sum_duplicates()
    entries.eliminate_zeros()
    if len(bad := np.flatnonzero(entries.data != 1)):
        where = f"{name}[{entries.row[bad[0]]}, {entries.col[bad[0]]}]"
        raise ShotmillError(
            f"{where} is {entries.data[bad[0]]}, but entries must be 0 or 1. Give the matrix "
            "itself, not lists of indices."
        )
    return from_entries(entries.row, entries.col, entries.shape)


def checked_priors(priors: ArrayLike, faults: int) -> NDArray[np.float64]:
    """Copy one probability a fault, or repeat a single one."""
    try:
        values = np.array(priors, np.float64)
    except (TypeError, ValueError) as error:
        raise ShotmillError(f"priors are not numbers: {error}") from None
    if values.shape not in ((), (faults,)):
        raise ShotmillError(f"priors has shape {values.shape}, but checks has {faults} columns")
    values = np.full(faults, values)
    if len(bad := np.flatnonzero(~((values >= 0) & (values <= 1)))):
        raise ShotmillError(f"priors[{bad[0]}] is {values[bad[0]]}, but must be from 0 to 1")
    return values


def from_entries(rows: NDArray[Any], columns: NDArray[Any], shape: tuple[int, int]) -> BitMatrix:
    """The matrix with these entries toggled: one that is listed twice cancels."""
    matrix = BitMatrix((np.ones(len(rows), np.uint8), (rows, columns)), shape=shape)
    matrix.data &= 1
    matrix.eliminate_zeros()
    return matrix


def parity(matrix: BitMatrix, columns: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The sum of the chosen columns."""
    odd: NDArray[np.bool_] = (matrix @ columns.astype(np.uint8)) % 2 == 1
    return odd


def merge_twins(
    symptoms: BitMatrix, priors: NDArray[np.float64]
) -> tuple[BitMatrix, NDArray[np.float64]]:
    """Join equal columns, drop those that do nothing, and sort the rest by their rows.

    The result is the same to the last bit whatever order the columns came in.
    """
    symptoms.sort_indices()
    rows = symptoms.indices.astype(">u4").tobytes()  # big-endian, so bytes sort as numbers do
    keys = [rows[start:stop] for start, stop in pairwise((4 * symptoms.indptr).tolist())]
    rank = {key: position for position, key in enumerate(sorted(set(keys)))}
    group = np.array([rank[key] for key in keys], np.int64)

    order = np.lexsort((priors, group))
    merged = [0.0] * len(rank)
    for twin, prior in zip(group[order].tolist(), priors[order].tolist(), strict=True):
        merged[twin] = merged[twin] * (1 - prior) + prior * (1 - merged[twin])

    first = np.unique(group, return_index=True)[1]
    keep = (np.array(merged) > 0) & (np.diff(symptoms.indptr)[first] > 0)
    return symptoms[:, first[keep]], np.array(merged)[keep]
