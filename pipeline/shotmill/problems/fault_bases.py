"""Finding a model's two bases from its faults alone, with no circuit and no coordinates.

In a CSS circuit an X fault is seen by the detectors of one basis, and a Z fault by those of the
other. Call those faults *pure*. A Y fault is *mixed*: it is an X fault and a Z fault at once, and
the model holds both of those too. So a split of the detectors is *valid* if it cuts every fault
either not at all or into two pure faults.

First, detectors that no valid split could part are joined into *pieces*. Usually two pieces are
left, which are the bases. Then each piece is given the side on which it makes the split valid, with
as few pure faults as can be.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy import sparse

from shotmill.bit_matrices import BitMatrix, count_rows
from shotmill.problems.keys import (
    ABSENT,
    Keys,
    KeyTable,
    column_keys,
    find,
    find_all,
    key_table,
    row_keys,
)
from shotmill.problems.parts import parts_of_rows, root_of, without_empty_rows

Indices = NDArray[np.int64]

_MOST_PIECES = 12  # of one fault. Every way to cut it is tried, so one with more is never cut.
_MOST_SWEEPS = 8


class _Columns(NamedTuple):
    starts: Indices
    rows: NDArray[np.int32]
    row_keys: Keys


def other_basis_of_faults(checks: BitMatrix, observables: BitMatrix) -> NDArray[np.bool_]:
    """Whether each detector is in the other basis: the one that sees fewer observables' faults.

    An independent part of the model that does not split is in the first basis, unless it flips no
    observable while another part does.
    """
    # In a code of low distance, only the observables tell some faults from sums of two others.
    # But an observable that both bases flip joins them, and then the detectors must do alone.
    sides = _split(sparse.vstack([checks, observables], "csc"))[: checks.shape[0]]
    checks, detectors = without_empty_rows(checks)
    parts, degrees = parts_of_rows(checks), np.diff(checks.indptr)
    if (whole := ~np.isin(parts, parts[sides[detectors]])).any() and observables.nnz:
        alone = _split(checks) & whole
        spoilt = checks[:, _unexplained(checks, observables, alone)].indices
        sides[detectors] |= alone & ~np.isin(parts, parts[spoilt])

    flipping = np.flatnonzero(degrees * np.diff(observables.indptr))
    share = count_rows(checks, sides[detectors])[flipping] / degrees[flipping]
    owners = parts[checks.indices[checks.indptr[flipping]]]
    first, second = (np.bincount(owners[share == side], minlength=len(parts)) for side in (0, 1))
    sides[detectors] ^= (second > first)[parts]
    if len(flipping):
        sides[detectors] |= ~np.isin(parts, owners)
    return sides


def _unexplained(checks: BitMatrix, observables: BitMatrix, sides: NDArray[np.bool_]) -> Indices:
    """The faults that `sides` cuts into two faults whose observables do not add up to its own."""
    keys, flips = column_keys(checks), column_keys(observables, first_row=checks.shape[0])
    one = column_keys(_rows_kept(checks, sides))
    cut = np.flatnonzero((one != 0) & (one != keys))
    by_detectors, by_both = (key_table(each, np.arange(len(keys))) for each in (keys, keys ^ flips))
    for half in (one, keys ^ one):  # A half may match several faults, so each is tried first.
        found = find_all(by_detectors, half[cut])
        cut = cut[find_all(by_both, (keys ^ flips)[cut] ^ (keys ^ flips)[found]) == ABSENT]
    return cut


def _rows_kept(matrix: BitMatrix, kept: NDArray[np.bool_]) -> BitMatrix:
    """The matrix with the other rows emptied."""
    matrix = matrix.copy()
    matrix.data = kept[matrix.indices].astype(np.uint8)
    matrix.eliminate_zeros()
    return matrix


def _split(matrix: BitMatrix) -> NDArray[np.bool_]:
    """The side of each row in a valid split. In a part that has none, all rows are on one side."""
    row_sides = np.zeros(matrix.shape[0], np.bool_)
    matrix, used = without_empty_rows(matrix)
    starts, rows = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False)
    degrees = np.diff(matrix.indptr)
    table = key_table(column_keys(matrix), np.flatnonzero(degrees))
    columns = _Columns(starts, rows, row_keys(np.arange(len(used))))

    by_degree = np.argsort(degrees, kind="stable")[np.count_nonzero(degrees == 0) :]
    roots = _join_pieces(columns, table, by_degree)
    _, pieces, sizes = np.unique(roots, return_inverse=True, return_counts=True)
    entries = np.ones(len(rows), np.bool_), pieces.astype(np.int32)[rows], matrix.indptr.copy()
    touched = BitMatrix(entries, shape=(len(sizes), len(degrees)))  # pieces by faults
    del entries, by_degree
    touched.sum_duplicates()

    # To begin with, the largest piece of each part stands against the rest.
    parts, by_size = parts_of_rows(touched), np.argsort(sizes, kind="stable")
    largest = np.zeros(len(sizes), np.int64)
    largest[parts[by_size]] = by_size
    sides = np.arange(len(sizes)) != largest[parts]

    lists = touched.tocsr()
    members = lists.indptr.astype(np.int64), lists.indices.astype(np.int32, copy=False)
    invalid = _choose_sides(columns, pieces, table, members, by_size, sides)
    row_sides[used] = (sides & ~np.isin(parts, parts[invalid]))[pieces]
    return row_sides


@njit(cache=True)
def _join_pieces(columns: _Columns, table: KeyTable, faults: Indices) -> Indices:
    """For each detector, one detector that stands for its piece."""
    starts, rows, size = columns.starts, columns.rows, len(columns.row_keys)
    parents = np.arange(size)
    tried = np.ones(len(faults), np.uint8)  # how many pieces each had when its cuts were last tried
    roots, keys = np.empty(_MOST_PIECES + 1, np.int64), np.empty(_MOST_PIECES + 1, np.uint64)
    parted = np.empty(_MOST_PIECES + 1, np.int64)  # the pieces that a valid cut parts from each
    changed = True
    while changed:
        changed = False
        for place, fault in enumerate(faults):
            count = 0
            for entry in range(starts[fault], starts[fault + 1]):
                root, piece = root_of(parents, rows[entry]), 0
                while piece < count and roots[piece] != root:
                    piece += 1
                if piece == _MOST_PIECES:
                    parents[root], piece, changed = roots[0], 0, True
                elif piece == count:
                    roots[piece], keys[piece], parted[piece], count = root, 0, 0, count + 1
                keys[piece] ^= columns.row_keys[rows[entry]]
            if count == tried[place] < _MOST_PIECES:
                continue
            tried[place] = count

            for cut in range(1, 1 << count - 1):
                key = np.uint64(0)
                for piece in range(count):
                    key ^= keys[piece] * np.uint64(cut >> piece & 1)
                if find(table, key) != ABSENT and find(table, key ^ table.keys[fault]) != ABSENT:
                    for piece in range(count):
                        parted[piece] |= ~cut if cut >> piece & 1 else cut
            for piece in range(count):
                for earlier in range(piece):
                    if not parted[piece] >> earlier & 1:
                        parents[roots[piece]], changed = roots[earlier], True
                        break
    for detector in range(size):
        parents[detector] = root_of(parents, detector)
    return parents


@njit(cache=True)
def _choose_sides(
    columns: _Columns,
    pieces: Indices,
    table: KeyTable,
    members: tuple[Indices, NDArray[np.int32]],
    order: Indices,
    sides: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Move pieces to the other side while that helps. Returns which still have an invalid cut."""
    invalid = np.zeros(len(sides), np.bool_)
    for sweep in range(_MOST_SWEEPS + 1):
        changed = False
        for piece in order:
            cuts, pure = np.zeros(2, np.int64), np.zeros(2, np.int64)  # as it is, and if moved
            for fault in members[1][members[0][piece] : members[0][piece + 1]]:
                key = own = np.uint64(0)  # of its rows on the second side, and in the piece
                for entry in range(columns.starts[fault], columns.starts[fault + 1]):
                    row = columns.rows[entry]
                    key ^= columns.row_keys[row] * np.uint64(sides[pieces[row]])
                    own ^= columns.row_keys[row] * np.uint64(pieces[row] == piece)
                for moved in range(2):
                    key, whole = key ^ own * np.uint64(moved), table.keys[fault]
                    if key == 0 or key == whole:
                        pure[moved] += 1
                    elif find(table, key) == ABSENT or find(table, key ^ whole) == ABSENT:
                        cuts[moved] += 1
            invalid[piece] = cuts[0] > 0
            if sweep < _MOST_SWEEPS and (cuts[1], pure[1]) < (cuts[0], pure[0]):
                sides[piece], changed = not sides[piece], True
        if not changed:
            break
    return invalid
