"""Multiplying rows of bits by a sparse matrix over GF(2), on the device."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shotmill.bit_matrices import BitMatrix
from shotmill.decoding import bits
from shotmill.decoding.backend import Backend, upload
from shotmill.decoding.bits import Array


class PackedColumns(NamedTuple):
    """A matrix's columns, each as the words in which it has a bit, and those words' values."""

    starts: NDArray[np.uint32]
    words: NDArray[np.uint32]
    masks: NDArray[np.uint32]


class BitMap:
    """The linear map of a matrix. It takes time in proportion to the columns that are added up."""

    def __init__(self, matrix: BitMatrix, backend: Backend) -> None:
        matrix = matrix.sorted_indices()
        words, masks = matrix.indices >> 5, (1 << (matrix.indices & 31)).astype(np.uint32)
        opens = np.diff(words, prepend=-1, append=-1) != 0
        opens[matrix.indptr] = True
        firsts = np.flatnonzero(opens[:-1])
        columns = PackedColumns(
            (np.cumsum(opens, dtype=np.uint32) - np.uint32(1))[matrix.indptr],
            words[firsts].astype(np.uint32),
            np.bitwise_or.reduceat(masks, firsts),
        )
        self._backend, self._columns = backend, upload(columns, backend)
        self._width = bits.word_count(matrix.shape[0])

    def __call__(self, rows: Array, chosen: Array | None = None) -> Array:
        """For each chosen row of words, the sum of the columns whose bits it has."""
        return self._add_columns(rows, chosen, by_index=False)

    def at(self, indices: Array) -> Array:
        """For each row of uint32 indices, the sum of those columns."""
        return self._add_columns(indices, None, by_index=True)

    def _add_columns(self, rows: Array, chosen: Array | None, *, by_index: bool) -> Array:
        xp = self._backend.xp
        chosen = xp.arange(len(rows)) if chosen is None else chosen
        sums = xp.zeros((len(chosen), self._width), np.uint32)
        self._backend.for_rows(
            "add_columns", len(chosen), self._columns, rows, chosen, int(by_index), sums
        )
        return sums


def placing(rows: NDArray[np.int64], height: int) -> BitMatrix:
    """The matrix that moves bit i to bit `rows[i]`. A negative row drops the bit."""
    starts = np.append(0, np.cumsum(rows >= 0))
    entries = np.ones(starts[-1], np.uint8), rows[rows >= 0], starts
    return BitMatrix(entries, shape=(height, len(rows)))
