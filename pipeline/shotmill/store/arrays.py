"""The Zarr arrays of a sweep's store: their metadata, and their chunks as bytes.

A sweep decides the order in which files reach the disk, and reads them one at a time to tell
which is damaged. So it encodes chunks itself, with the codecs that the metadata declares.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numcodecs import VLenUTF8  # type: ignore[import-untyped]
from numpy.typing import NDArray

from shotmill.store.paths import Readable
from shotmill.store.storage import (
    COMPRESSORS,
    Metadata,
    chunk_keys,
    compress,
    damaged,
    read_compressed,
)

Place = tuple[int, ...]  # a chunk's position in the grid of its array's chunks

_DTYPES = {"string": "O", "int64": "<i8", "float64": "<f8"}
_BLANKS = {"string": "", "int64": 0, "float64": "NaN"}
_TEXT_CODEC = {"name": "vlen-utf8", "configuration": {}}
_NUMBER_CODEC = {"name": "bytes", "configuration": {"endian": "little"}}


def array_metadata(
    data_type: str,
    sizes: dict[str, int],
    chunk_shape: list[int],
    attributes: dict[str, Any],
) -> Metadata:
    """`sizes` has the length of each dimension."""
    return {
        "zarr_format": 3,
        "node_type": "array",
        "data_type": data_type,
        "shape": list(sizes.values()),
        "dimension_names": list(sizes),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": _BLANKS[data_type],
        "codecs": [_TEXT_CODEC if data_type == "string" else _NUMBER_CODEC, *COMPRESSORS],
        "attributes": attributes,
    }


def chunk_shape(array: Metadata) -> list[int]:
    return list(array["chunk_grid"]["configuration"]["chunk_shape"])


def separator(array: Metadata) -> str:
    return str(array["chunk_key_encoding"]["configuration"]["separator"])


def other_separator(array: Metadata) -> str:
    return "/" if separator(array) == "." else "."


def with_separator(array: Metadata, separator: str) -> Metadata:
    encoding = {"name": "default", "configuration": {"separator": separator}}
    return array | {"chunk_key_encoding": encoding}


def is_checked(array: Metadata) -> bool:
    """Whether the array's chunks end with a checksum."""
    return COMPRESSORS[-1] in array["codecs"]


def blank(array: Metadata, shape: list[int]) -> NDArray[Any]:
    """Values of the array's type, all of them missing."""
    return np.full(shape, _BLANKS[array["data_type"]], _DTYPES[array["data_type"]])


def region(array: Metadata, place: Place) -> tuple[slice, ...]:
    """The part of the array that a chunk holds."""
    sizes = zip(place, chunk_shape(array), array["shape"], strict=True)
    return tuple(slice(i * size, min((i + 1) * size, end)) for i, size, end in sizes)


def encode_chunk(array: Metadata, values: NDArray[Any], place: Place) -> bytes:
    """The file for one chunk of `values`, which is the whole array."""
    part, chunk = values[region(array, place)], blank(array, chunk_shape(array))
    chunk[tuple(map(slice, part.shape))] = part
    return compress(bytes(VLenUTF8().encode(chunk)) if chunk.dtype == object else chunk.tobytes())


def encode_chunks(array: Metadata, values: Any) -> Iterator[tuple[str, bytes]]:
    """Every chunk's file, with its path within the array's folder."""
    typed = np.asarray(values, _DTYPES[array["data_type"]])
    for place, key in chunk_keys(array).items():
        yield key, encode_chunk(array, typed, place)


def read_chunk(array: Metadata, file: Readable, place: Place) -> NDArray[Any]:
    """The values in a chunk's `region`. A damaged file raises `DamagedStoreError`."""
    content, dtype = read_compressed(file, checked=is_checked(array)), _DTYPES[array["data_type"]]
    try:
        flat = VLenUTF8().decode(content) if dtype == "O" else np.frombuffer(content, dtype)
        chunk: NDArray[Any] = flat.reshape(chunk_shape(array))
    except (ValueError, MemoryError):
        raise damaged(file, "is cut short or corrupt") from None
    return chunk[tuple(slice(each.stop - each.start) for each in region(array, place))]
