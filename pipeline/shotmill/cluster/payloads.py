"""A job as the bytes that are sent to a worker.

The arrays of a long model repeat from round to round, but for a constant that is added. So the
differences between their neighbouring entries compress to almost nothing.
"""

import pickle
from typing import Any, NamedTuple

import numpy as np
from numcodecs import Zstd  # type: ignore[import-untyped]

_LEAST_COMPRESSED_BYTES = 1 << 20
_PIECE_ENTRIES = 1 << 21
_CODEC = Zstd(level=1)


class _Compressed(NamedTuple):
    dtype: str
    size: int
    pieces: list[bytes]


def pack(value: object) -> bytes:
    arrays: list[_Compressed] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _LEAST_COMPRESSED_BYTES:
            arrays.append(_compressed(buffer))
        return not is_large

    return pickle.dumps((pickle.dumps(value, 5, buffer_callback=stays_in_pickle), arrays))


def unpack(payload: bytes) -> Any:
    pickled, arrays = pickle.loads(payload)
    return pickle.loads(pickled, buffers=map(_expanded, arrays))


def _compressed(buffer: pickle.PickleBuffer) -> _Compressed:
    """Any entries are taken as unsigned integers, whose differences lose nothing."""
    entries = np.frombuffer(buffer.raw(), f"u{np.gcd(memoryview(buffer).itemsize, 8)}")
    zero = np.zeros(1, entries.dtype)
    pieces = [_CODEC.encode(np.diff(piece, prepend=zero)) for piece in _pieces(entries)]
    return _Compressed(entries.dtype.str, len(entries), pieces)


def _expanded(array: _Compressed) -> np.ndarray:
    entries = np.empty(array.size, array.dtype)
    for piece, content in zip(_pieces(entries), array.pieces, strict=True):
        np.cumsum(np.frombuffer(_CODEC.decode(content), array.dtype), dtype=array.dtype, out=piece)
    return entries


def _pieces(entries: np.ndarray) -> list[np.ndarray]:
    return np.split(entries, range(_PIECE_ENTRIES, len(entries), _PIECE_ENTRIES))
