"""What the stores of sweeps and studies share: their locks and their checked files.

A store is made of Zarr groups. Every chunk ends with a CRC-32C, which is Zarr's own `crc32c`
codec, and every chunk is written even if it is empty, so a missing one is always damage. Every
`zarr.json` has a checksum of itself among its attributes, and a group's lists all of its arrays.
"""

from __future__ import annotations

import hashlib
import itertools
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
import google_crc32c
from numcodecs import Zstd  # type: ignore[import-untyped]

from shotmill.errors import ShotmillError
from shotmill.formats.atomic import atomic_folder, write_file
from shotmill.formats.text_files import FilePath
from shotmill.store.paths import METADATA_FILE as METADATA_FILE
from shotmill.store.paths import Readable, matching
from shotmill.store.paths import store_path as store_path
from shotmill.store.schema import CHECKSUM_KEY, FORMAT, FORMAT_KEY

if TYPE_CHECKING:
    import xarray as xr

Metadata = dict[str, Any]  # the content of a zarr.json

DAMAGED = "the store is damaged: "
COMPRESSORS = (
    {"name": "zstd", "configuration": {"level": 0, "checksum": False}},
    {"name": "crc32c"},
)


class DamagedStoreError(ShotmillError):
    """A file of a store is missing, cut short or corrupt. The message names it."""


def is_vacant(path: Readable) -> bool:
    """Whether a new store can be made at `path`."""
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


def is_within(path: Path, store: Readable) -> bool:
    return isinstance(store, Path) and path.resolve().is_relative_to(store.resolve())


def new_folder_outside(store: Readable, path: FilePath) -> Path:
    """The place for a repaired copy of `store`."""
    if is_within(path := store_path(path), store) or not is_vacant(path):
        raise ShotmillError(f"{path} must be a new folder outside {store}. Choose another.")
    return path


@contextmanager
def locked(store: Path, lock_file: Path) -> Iterator[None]:
    """Be the only writer of `store`. This deletes nothing but, at most, its own lock file."""
    try:
        held = filelock.FileLock(lock_file).acquire(timeout=0)
    except filelock.Timeout:
        raise ShotmillError(
            f"{store} is being written by another run. Wait for it, or choose another store. If "
            "that run was killed on another host, its lock may have outlived it: make sure that "
            f"it has ended, and then delete {lock_file}."
        ) from None
    except OSError as error:
        raise ShotmillError(f"{store} cannot be locked for writing: {error.strerror}") from None
    with held:
        yield


def read_attributes(folder: Readable) -> dict[str, Any]:
    """The checked attributes of the store at `folder`."""
    if not folder.exists():
        raise ShotmillError(f"{folder} does not exist")
    if not (folder / METADATA_FILE).exists():
        raise ShotmillError(
            f"{folder} is not a shotmill store, or else {folder / METADATA_FILE} is missing"
        )
    attributes: dict[str, Any] = read_metadata(folder / METADATA_FILE)["attributes"]
    if FORMAT_KEY not in attributes:
        raise ShotmillError(
            f"{folder} is not a shotmill store: {folder / METADATA_FILE} has no {FORMAT_KEY}"
        )
    return attributes


def write_attributes(folder: Path, attributes: Mapping[str, Any]) -> None:
    """Make `folder` a group with these attributes and no arrays, or replace its attributes."""
    write_file(folder / METADATA_FILE, encode_metadata(group_metadata(attributes)))


def read_dataset(folder: Readable) -> xr.Dataset:
    """Read into memory a group that `write_dataset` wrote, and check every file of it.

    A group from before there were checksums is read too, with the checks that it allows.
    """
    import xarray as xr
    from zarr.buffer.cpu import Buffer
    from zarr.storage import MemoryStore

    group = read_metadata(folder / METADATA_FILE)
    checked = has_checksums(group)
    unlisted = (each.name for each in matching(folder, "[!.]*") if each.is_dir())
    names = arrays_of(group) if checked else unlisted
    files = {METADATA_FILE: json.dumps(group).encode()}
    for name in names:
        array = read_metadata(folder / name / METADATA_FILE, checked=checked)
        files[f"{name}/{METADATA_FILE}"] = json.dumps(array).encode()
        for key in chunk_keys(array).values():
            if checked or (folder / name / key).exists():
                read_compressed(folder / name / key, checked=checked)
                files[f"{name}/{key}"] = read_file(folder / name / key)
    store = MemoryStore({key: Buffer.from_bytes(content) for key, content in files.items()})
    dataset: xr.Dataset = xr.open_zarr(store, consolidated=False, chunks=None).load()
    dataset.attrs.pop(FORMAT_KEY, None)
    return dataset.drop_encoding()


def write_dataset(folder: Path, dataset: xr.Dataset) -> None:
    """Write a dataset as a new group, which appears at `folder` whole or not at all."""
    from zarr.storage import MemoryStore

    buffers: dict[str, Any] = {}
    dataset.to_zarr(
        MemoryStore(buffers),
        consolidated=False,
        zarr_format=3,
        write_empty_chunks=True,
        encoding={name: {"compressors": COMPRESSORS} for name in dataset.variables},
    )
    files = {key: buffer.to_bytes() for key, buffer in buffers.items()}
    arrays = {str(name): json.loads(files[f"{name}/{METADATA_FILE}"]) for name in dataset.variables}
    attributes = json.loads(files[METADATA_FILE]).get("attributes", {})
    files |= {f"{name}/{METADATA_FILE}": encode_metadata(each) for name, each in arrays.items()}
    files[METADATA_FILE] = encode_metadata(group_metadata(attributes, arrays))
    write_new_folder(folder, files)


def write_new_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Make a folder that holds these files, by their paths within it, in one step."""
    with atomic_folder(folder) as draft:
        for key, content in files.items():
            (draft / key).parent.mkdir(parents=True, exist_ok=True)
            (draft / key).write_bytes(content)


def group_metadata(
    attributes: Mapping[str, Any], arrays: Mapping[str, Metadata] | None = None
) -> Metadata:
    """The metadata of a group in the current format, with that of its `arrays` consolidated."""
    group = {
        "zarr_format": 3,
        "node_type": "group",
        "attributes": {**attributes, FORMAT_KEY: FORMAT},
    }
    listing = {"kind": "inline", "must_understand": False, "metadata": arrays}
    return group if arrays is None else group | {"consolidated_metadata": listing}


def arrays_of(group: Metadata) -> dict[str, Metadata]:
    """The metadata of each array that a group lists."""
    return dict((group.get("consolidated_metadata") or {}).get("metadata", {}))


def has_checksums(group: Metadata) -> bool:
    """Whether a group was written with checksums, as all have been since format 2."""
    return bool(group["attributes"].get(FORMAT_KEY, 1) != 1)


def chunk_keys(array: Metadata) -> dict[tuple[int, ...], str]:
    """For each chunk of an array, by its place in the grid, its path within the array's folder."""
    sizes = zip(array["shape"], array["chunk_grid"]["configuration"]["chunk_shape"], strict=True)
    grid = itertools.product(*(range(-(-size // (chunk or 1))) for size, chunk in sizes))
    return {place: chunk_key(array, place) for place in grid}


def chunk_key(array: Metadata, place: tuple[int, ...]) -> str:
    separator: str = array["chunk_key_encoding"]["configuration"]["separator"]
    return separator.join(["c", *map(str, place)])


def encode_metadata(metadata: Metadata) -> bytes:
    """The content of a `zarr.json`, with its checksum among its attributes."""
    plain = json.loads(json.dumps({"attributes": {}} | metadata))  # as a reader will see it
    plain["attributes"][CHECKSUM_KEY] = _checksum(plain)
    return json.dumps(plain, indent=1).encode()


def read_metadata(file: Readable, *, checked: bool = False) -> Metadata:
    """Read a `zarr.json` and check it. With `checked`, it must have a checksum."""
    content = read_file(file)
    try:
        metadata: Metadata = json.loads(content)
        if "attributes" not in metadata and CHECKSUM_KEY.encode() in content:
            raise damaged(file, "does not match its checksum")
        checksum = metadata.setdefault("attributes", {}).pop(CHECKSUM_KEY, None)
    except DamagedStoreError:
        raise
    except (ValueError, AttributeError, TypeError):
        raise damaged(file, "is cut short or corrupt") from None
    version = metadata["attributes"].get(FORMAT_KEY)
    if (checked or checksum or version == FORMAT) and checksum != _checksum(metadata):
        raise damaged(file, "does not match its checksum")
    if version not in (None, *range(1, FORMAT + 1)):
        raise ShotmillError(
            f"{file} has store format {version}, and this shotmill reads formats up to {FORMAT}. "
            "Upgrade shotmill."
        )
    return metadata


def compress(content: bytes) -> bytes:
    """Encode bytes as `COMPRESSORS` do: Zstandard, followed by the CRC-32C of the result."""
    packed = bytes(Zstd().encode(content))
    return packed + _crc(packed)


def decompress(packed: bytes) -> bytes:
    """Decode Zstandard, without a CRC at its end."""
    return bytes(Zstd().decode(packed))


def read_compressed(file: Readable, *, checked: bool = True) -> bytes:
    """Read a file that `compress` encoded. Without `checked`, it has no CRC at its end."""
    packed = read_checked(file) if checked else read_file(file)
    try:
        return decompress(packed)
    except (RuntimeError, ValueError, MemoryError):
        raise damaged(file, "is cut short or corrupt") from None


def read_checked(file: Readable) -> bytes:
    """The bytes of a file before its CRC, which must match them."""
    return read_with_crc(file)[:-4]


def read_with_crc(file: Readable) -> bytes:
    """All the bytes of a file, which must end with their CRC."""
    content = read_file(file)
    if len(content) <= 4 or _crc(content[:-4]) != content[-4:]:
        raise damaged(file, "does not match its checksum")
    return content


def read_file(file: Readable) -> bytes:
    try:
        return file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise damaged(file, "is missing") from None
    except PermissionError as error:
        raise ShotmillError(f"{file} cannot be read: {error.strerror}") from None
    except OSError as error:
        raise damaged(file, f"cannot be read ({error.strerror})") from None


def damaged(file: Readable, cause: str) -> DamagedStoreError:
    return DamagedStoreError(f"{DAMAGED}{file} {cause}")


def _checksum(metadata: Metadata) -> str:
    return hashlib.sha256(json.dumps(metadata, sort_keys=True).encode()).hexdigest()[:16]


def _crc(content: bytes) -> bytes:
    return int(google_crc32c.value(content)).to_bytes(4, "little")
