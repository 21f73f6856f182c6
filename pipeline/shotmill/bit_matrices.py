"""Sparse matrices over GF(2), with a column for each fault."""

from collections.abc import Iterable, Iterator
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
    """Copy a probability for each fault, or repeat a single one for all."""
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


def first_rows(matrix: BitMatrix) -> NDArray[np.int64]:
    """The first row of each column. That of an empty column is the matrix's height."""
    return _rows_at(matrix, matrix.indptr[:-1], matrix.shape[0])


def last_rows(matrix: BitMatrix) -> NDArray[np.int64]:
    """The last row of each column. That of an empty column is −1."""
    return _rows_at(matrix, matrix.indptr[1:] - 1, -1)


def _rows_at(matrix: BitMatrix, places: NDArray[Any], if_empty: int) -> NDArray[np.int64]:
    if not matrix.nnz:
        return np.full(matrix.shape[1], if_empty)
    rows = sorted_rows(matrix).take(places, mode="clip")
    return np.where(np.diff(matrix.indptr) > 0, rows, np.int64(if_empty))


def count_rows(matrix: BitMatrix, chosen: NDArray[np.bool_]) -> NDArray[np.int32]:
    """How many of the chosen rows each column has."""
    running = np.zeros(matrix.nnz + 1, np.int32)
    running[1:] = chosen[matrix.indices]
    np.cumsum(running, dtype=np.int32, out=running)
    return np.asarray(np.diff(running[matrix.indptr]))


def sorted_rows(matrix: BitMatrix) -> NDArray[Any]:
    """The matrix's `indices`, rising within each column. They are copied only if they must be."""
    return np.asarray((matrix if matrix.has_sorted_indices else matrix.sorted_indices()).indices)


class GrowingMatrix:
    """A matrix to which columns are added in place, so that it is never held twice."""

    def __init__(self, height: int) -> None:
        self._height, self._rows, self._degrees = height, bytearray(), bytearray(4)

    def extend(self, columns: BitMatrix) -> None:
        self._rows += columns.indices.astype(np.int32).data
        self._degrees += np.diff(columns.indptr).astype(np.int32).data

    def finish(self) -> BitMatrix:
        rows, starts = (np.frombuffer(each, np.int32) for each in (self._rows, self._degrees))
        starts = starts if len(rows) < 2**31 else starts.astype(np.int64)
        np.cumsum(starts, dtype=starts.dtype, out=starts)
        entries = np.ones(len(rows), np.uint8), rows, starts
        return BitMatrix(entries, shape=(self._height, len(starts) - 1))


def parity(matrix: BitMatrix, columns: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The sum of the chosen columns. If `columns` is a matrix, each of its columns is a choice."""
    odd: NDArray[np.bool_] = (matrix @ columns.astype(np.uint8)) % 2 == 1
    return odd


def product(left: BitMatrix, right: BitMatrix) -> BitMatrix:
    """The product over GF(2)."""
    sums = (left @ right).tocoo()
    odd = sums.data % 2 == 1
    return from_entries(sums.row[odd], sums.col[odd], sums.shape)


def merge_twins(
    symptoms: BitMatrix, priors: NDArray[np.float64]
) -> tuple[BitMatrix, NDArray[np.float64]]:
    """Join equal columns, drop those that do nothing, and sort the rest by their rows.

    The result is the same to the last bit whatever order the columns came in.
    """
    symptoms.sort_indices()
    order, is_first = _sort_columns(symptoms)
    if not is_first.all():
        # Twins are combined in rising order of probability, because rounding depends on the order.
        twins = np.flatnonzero(~is_first | ~np.append(is_first[1:], True))
        by_prior = np.lexsort((priors[order[twins]], np.cumsum(is_first[twins])))
        order[twins] = order[twins[by_prior]]
    firsts, later = order[is_first], np.flatnonzero(~is_first)
    merged = priors[firsts]
    view, groups = merged.data, later - np.arange(1, len(later) + 1)
    for group, prior in zip(groups.data, priors[order[later]].data, strict=True):
        view[group] = view[group] * (1 - prior) + prior * (1 - view[group])

    keep = (merged > 0) & (np.diff(symptoms.indptr)[firsts] > 0)
    return symptoms[:, firsts[keep]], merged[keep]


def _sort_columns(matrix: BitMatrix) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """The columns in dictionary order of their rows, and whether each differs from the one before.

    Each pass sorts the columns that are still tied, by as many more rows as fit in an integer.
    """
    order = np.arange(matrix.shape[1])
    is_first = order == 0
    row_bits, depth = int(matrix.shape[0]).bit_length(), 0
    tied = order.copy() if matrix.nnz else order[:0]  # as places in `order`
    while len(tied):
        columns, keys = order[tied], np.cumsum(is_first[tied])
        places, ends = matrix.indptr[columns] + depth, matrix.indptr[1:][columns]
        for _ in range((63 - int(keys[-1]).bit_length()) // row_bits):
            keys <<= row_bits
            keys += (matrix.indices.take(places, mode="clip") + 1) * (places < ends)
            places += 1
            depth += 1
        by_key = np.argsort(keys, kind="stable")
        keys, order[tied] = keys[by_key], columns[by_key]
        is_first[tied[1:]] = differs = keys[1:] != keys[:-1]
        alone = np.append(True, differs) & np.append(differs, True)
        tied = tied[~alone & (keys % (1 << row_bits) > 0)]  # 0 marks the end of a column
    return order, is_first


def row_supports(matrix: BitMatrix) -> Iterator[list[int]]:
    rows = matrix.tocsr()
    return (rows.indices[start:stop].tolist() for start, stop in pairwise(rows.indptr))


def rows_as_integers(matrix: BitMatrix) -> Iterator[int]:
    """Each row as an integer, which Python adds a word at a time, skipping leading zeros."""
    return (sum(1 << column for column in columns) for columns in row_supports(matrix))


def eliminate(vectors: Iterable[int]) -> Iterator[tuple[int, int]]:
    """Gaussian elimination. For each vector, yield what is left once earlier vectors have cleared
    its top bit for as long as they can, and a mask of the vectors that add up to that."""
    reduced: dict[int, tuple[int, int]] = {}  # by top bit
    for index, vector in enumerate(vectors):
        parts = 1 << index
        while (top := vector.bit_length()) in reduced:
            other, others_parts = reduced[top]
            vector, parts = vector ^ other, parts ^ others_parts
        if vector:
            reduced[top] = vector, parts
        yield vector, parts
