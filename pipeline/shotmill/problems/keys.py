"""64-bit keys for the columns of a bit matrix, and a hash table of them for Numba kernels.

Each row has a fixed random key, and a column's key is the XOR of its rows' keys. So the key of a
sum of columns is the XOR of their keys. Two different columns share a key with probability 2^-64,
which is ignored.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

from shotmill.bit_matrices import BitMatrix

Keys = NDArray[np.uint64]
ABSENT = -1
_COLUMNS_AT_ONCE = 1 << 14


class KeyTable(NamedTuple):
    """An open-addressed hash table. Each slot holds an index into `keys`, or ABSENT."""

    keys: Keys
    slots: NDArray[np.int32]


def split_mix(seeds: Any, index: Any) -> Any:
    """Output `index` of the SplitMix64 generator for each uint64 seed, in NumPy or CuPy."""
    golden = 0x9E3779B97F4A7C15
    if isinstance(index, int):
        keys = seeds + np.uint64((index + 1) * golden % 2**64)
    else:
        keys = seeds + (index.astype(np.uint64) + np.uint64(1)) * np.uint64(golden)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
    return keys ^ keys >> np.uint64(31)


def row_keys(rows: NDArray[Any]) -> Keys:
    """The key of each of these row indices."""
    return np.asarray(split_mix(np.uint64(0), rows))


def column_keys(matrix: BitMatrix, *, first_row: int = 0) -> Keys:
    """The key of each column, as if the matrix began at `first_row`. An empty column's is 0."""
    keys = np.empty(matrix.shape[1], np.uint64)
    is_dense = matrix.nnz > matrix.shape[0]
    known = row_keys(np.arange(matrix.shape[0] * is_dense) + first_row)
    for first in range(0, len(keys), _COLUMNS_AT_ONCE):
        starts = matrix.indptr[first : first + _COLUMNS_AT_ONCE + 1]
        rows = matrix.indices[starts[0] : starts[-1]]
        running = np.zeros(len(rows) + 1, np.uint64)
        entries = known.take(rows) if is_dense else row_keys(rows + first_row)
        np.bitwise_xor.accumulate(entries, out=running[1:])
        ends = running.take(starts - starts[0])
        keys[first : first + _COLUMNS_AT_ONCE] = ends[1:] ^ ends[:-1]
    return keys


def key_table(keys: Keys, indices: NDArray[np.int64]) -> KeyTable:
    """A table of `keys[indices]`. Where keys are equal, the first of `indices` is the one found."""
    table = KeyTable(keys, np.full(4 << len(indices).bit_length(), ABSENT, np.int32))
    _insert(table, indices)
    return table


@register_jitable(forceinline=True)
def _slot(table: KeyTable, key: np.uint64) -> int:
    """The slot that holds this key, or else the empty one where it belongs."""
    last = len(table.slots) - 1
    slot = np.int64(key & np.uint64(last))
    while table.slots[slot] != ABSENT and table.keys[table.slots[slot]] != key:
        slot = slot + 1 & last
    return int(slot)


@register_jitable(forceinline=True)
def find(table: KeyTable, key: np.uint64) -> int:
    """The index of this key, or ABSENT."""
    return int(table.slots[_slot(table, key)])


@njit(cache=True)
def find_all(table: KeyTable, keys: Keys) -> NDArray[np.int64]:
    found = np.empty(len(keys), np.int64)
    for place, key in enumerate(keys):
        found[place] = find(table, key)
    return found


@njit(cache=True)
def _insert(table: KeyTable, indices: NDArray[np.int64]) -> None:
    for index in indices[::-1]:
        table.slots[_slot(table, table.keys[index])] = index
