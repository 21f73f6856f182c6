"""Rows of bits in uint32 words. Bit i is bit i % 32 of word i // 32: Stim's packing, widened.

Every function takes NumPy or CuPy arrays and answers in kind.
"""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

Array = Any  # of NumPy or CuPy, whichever the backend uses


def module_of(array: Array) -> ModuleType:
    return sys.modules["cupy"] if type(array).__module__.startswith("cupy") else np


def word_count(bits: int) -> int:
    """The words in a row of `bits`. There is always one, so that no kernel meets an empty row."""
    return max(1, -(-bits // 32))


def byte_count(bits: int) -> int:
    return -(-bits // 8)


def from_bytes(rows: Array) -> Array:
    """uint8 (shots, bytes) in Stim's packing, as words."""
    padded = module_of(rows).zeros((len(rows), 4 * word_count(8 * rows.shape[1])), np.uint8)
    padded[:, : rows.shape[1]] = rows
    return padded.view(np.uint32)


def to_bytes(words: Array, bits: int) -> Array:
    return module_of(words).ascontiguousarray(words.view(np.uint8)[:, : byte_count(bits)])


def pack(rows: Array) -> Array:
    """bool (shots, bits) as words."""
    xp = module_of(rows)
    width = word_count(rows.shape[1])
    padded = xp.zeros((len(rows), 32 * width), np.bool_)  # CuPy packs only flat arrays
    padded[:, : rows.shape[1]] = rows
    return xp.packbits(padded, bitorder="little").view(np.uint32).reshape(len(rows), width)


def unpack(words: Array, bits: int) -> Array:
    xp = module_of(words)
    flat = xp.unpackbits(xp.ascontiguousarray(words).view(np.uint8), bitorder="little")
    return xp.ascontiguousarray(flat.reshape(len(words), 32 * words.shape[1])[:, :bits]).view(bool)


def ones(words: Array) -> tuple[Array, Array]:
    """The row and column of each set bit. It is quick where those are few."""
    xp = module_of(words)
    rows, columns = xp.nonzero(words)
    which, places = xp.nonzero(unpack(words[rows, columns][:, None], 32))
    return rows[which], 32 * columns[which] + places


def joined(arrays: Sequence[Array]) -> Array:
    """One after another. A lone array is not copied."""
    return arrays[0] if len(arrays) == 1 else module_of(arrays[0]).concatenate(arrays)
