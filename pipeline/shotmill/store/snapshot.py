"""Reading every file of a sweep's store, and noting each one that is damaged."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shotmill.sampling.saved_model import is_intact
from shotmill.store import arrays
from shotmill.store.paths import FAILURE_LISTS, Readable
from shotmill.store.storage import (
    METADATA_FILE,
    DamagedStoreError,
    Metadata,
    arrays_of,
    chunk_keys,
    damaged,
    has_checksums,
    read_checked,
    read_file,
    read_metadata,
    read_with_crc,
)

# The arrays that are not labels.
COUNTS, COUNTER = "counts", "counter"
# Files that are not Zarr's lie in a group of their own, where Zarr does not warn of them.
EXTRAS = "extras"
BACKUP = f"{EXTRAS}/backup"
MODELS = f"{EXTRAS}/models"
LOCK = f"{COUNTS}/.lock"  # In the root, Zarr would warn of it.
# These show that a folder is a sweep's store, whatever has become of its root.
SWEEP_FILES = [f"{name}/{METADATA_FILE}" for name in (COUNTS, COUNTER, "id")]


class Damage(NamedTuple):
    """A damaged file and, if it is a chunk, the array and the rows of it that cannot be trusted."""

    error: DamagedStoreError
    array: str | None = None
    rows: slice = slice(0)


class Chunk(NamedTuple):
    file: Readable
    array: str
    rows: slice


class Snapshot:
    """What a store holds, according to `root`, which is the metadata of its group.

    Attributes:
        values: Each array by name. The part that a damaged chunk held is blank.
        failure_lists: The packed `FailureList` of each point that has a sound one, by its id.
        damage: The files that failed their checks.
        absent: The missing chunks of arrays that have no checksums, where empty ones were left out.
    """

    def __init__(self, path: Readable, root: Metadata) -> None:
        self.path, self.root = path, root
        self.values: dict[str, NDArray[Any]] = {}
        self.failure_lists: dict[str, bytes] = {}
        self.damage: list[Damage] = []
        self.absent: list[Chunk] = []
        for name, array in arrays_of(root).items():
            self._read_array(name, array)
        if has_checksums(root):
            self._check_extras()

    def chunks(self, name: str) -> Iterator[Chunk]:
        array = arrays_of(self.root)[name]
        for place, key in chunk_keys(array).items():
            yield Chunk(self.path / name / key, name, arrays.region(array, place)[0])

    def report(self, chunk: Chunk, cause: str) -> None:
        """Note a damaged chunk, unless it is known already."""
        if not any((each.array, each.rows) == chunk[1:] for each in self.damage):
            self.damage.append(Damage(damaged(chunk.file, cause), chunk.array, chunk.rows))

    def _read_array(self, name: str, array: Metadata) -> None:
        with self._noting():
            read_metadata(self.path / name / METADATA_FILE)
        self.values[name] = values = arrays.blank(array, array["shape"])
        for place, key in chunk_keys(array).items():
            file, region = self.path / name / key, arrays.region(array, place)
            if not arrays.is_checked(array) and not file.exists():
                self.absent.append(Chunk(file, name, region[0]))
                continue
            with self._noting(name, region[0]):
                values[region] = arrays.read_chunk(array, file, place)
                # A copy that was made during a run can pair the root with an earlier chunk.
                if name in ("id", COUNTER) and not all(values[region]):
                    raise damaged(file, "is older than the rest of the store")

    def _check_extras(self) -> None:
        with self._noting():
            read_metadata(self.path / EXTRAS / METADATA_FILE)
        with self._noting():
            read_checked(self.path / BACKUP)
        for name in filter(None, np.unique(self.values["model_file"])):
            with self._noting():
                read_model_file(self.path, name)
        ids, folder = set(self.values["id"]), self.path / FAILURE_LISTS
        for file in folder.iterdir() if folder.is_dir() else ():
            if file.name in ids:
                with self._noting():
                    self.failure_lists[file.name] = read_with_crc(file)

    @contextmanager
    def _noting(self, array: str | None = None, rows: slice = slice(0)) -> Iterator[None]:
        try:
            yield
        except DamagedStoreError as error:
            self.damage.append(Damage(error, array, rows))


def read_model_file(store: Readable, name: str) -> bytes:
    content = read_file(file := store / MODELS / name)
    if not is_intact(name, content):
        raise damaged(file, "does not match its checksum")
    return content
