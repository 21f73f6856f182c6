"""A sweep's Zarr store, which stays whole if its writer is killed or the power fails.

Each file is replaced in one step, and is safe before any file that depends on it is begun. Every
change takes effect through exactly one file:

- All of a point's counters lie in one chunk of `counts`. Its list of failures is written first,
  and is read only as far as its shots go.
- Readers take every array's shape from the consolidated metadata in the root. New points and
  counters are written beyond those shapes, out of sight, and then the root is replaced.
- When the counters outgrow a chunk, or points are dropped, new chunks are written under other
  names, and then the root is replaced. Zarr's two forms of name, `c.0.0` and `c/0/0`, take turns.
- A new store appears whole, in the way that `Folder` or `Bucket` provides.
"""

from __future__ import annotations

import json
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import compress
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath
from shotmill.sampling.saved_model import file_name
from shotmill.store import arrays, migration, storage
from shotmill.store.locations import Source, locate, open_store
from shotmill.store.paths import FAILURE_LISTS, CopiedPath, Readable
from shotmill.store.schema import LABELS, STUDY_KEY
from shotmill.store.snapshot import (
    BACKUP,
    COUNTER,
    COUNTS,
    EXTRAS,
    LOCK,
    MODELS,
    SWEEP_FILES,
    Snapshot,
)
from shotmill.store.storage import METADATA_FILE, DamagedStoreError, Metadata
from shotmill.store.superseding import superseded_after

if TYPE_CHECKING:
    from shotmill.store.folder import Folder
    from shotmill.store.s3 import Bucket

Labels = Mapping[str, Any]
Counts = Mapping[str, int]

# Among the labels that `declare` is given, this key holds the bytes of the point's model file.
SAVED_MODEL = "saved_model"

_POINTS_PER_CHUNK = 16  # of `counts`, whose chunks are rewritten at every commit
_LABELS_PER_CHUNK = 4096
_LEAST_COUNTER_ROOM = 1024
# A run that does not give these leaves them as they were. It clears any other label.
_LASTING_LABELS = ("request", "model_file", "last_changed")


class Contents:
    """What a store holds, in memory. A path with no store yet reads as an empty one.

    Every file is checked, and a damaged one raises `DamagedStoreError`.

    Attributes:
        labels: Each label's values, a point each.
        rows: Each point's position, by its id.
        counters: Each counter's column in `counts`, by its name.
        counts: int64, (points, counters).
        failure_lists: The packed `FailureList` of each point that has one, by its id.
        runs: The spec, versions and devices of each run that wrote to the store.
    """

    def __init__(self, source: Source) -> None:
        self.path = open_store(source)
        self.labels: dict[str, list[Any]] = {label.name: [] for label in LABELS}
        self.counters: dict[str, int] = {}
        self.counts = np.zeros((0, 0), np.int64)
        self.failure_lists: dict[str, bytes] = {}
        self.runs: list[dict[str, Any]] = []
        self._arrays: dict[str, Metadata] = {}  # as the root on the disk lists them
        if not storage.is_vacant(self.path):
            self._take(_read_whole(self.path))
        self.rows = _positions(self.labels["id"])

    def counts_of(self, identity: str) -> Counts:
        if identity not in self.rows:
            return {}
        return dict(zip(self.counters, self.counts[self.rows[identity]].tolist(), strict=True))

    def labels_with(self, points: Sequence[Labels]) -> dict[str, list[Any]]:
        """The labels that the store will have once a run has declared these points."""
        rows = _positions([*self.rows, *(point["id"] for point in points)])
        labels, added = {}, len(rows) - len(self.rows)
        for name in self.labels.keys() - {label.name for label in LABELS}:  # a later release's
            labels[name] = self.labels[name] + arrays.blank(self._arrays[name], [added]).tolist()
        for label in LABELS:
            blank = np.array(label.stored(None)).item()
            labels[label.name] = column = self.labels[label.name] + [blank] * added
            for point in points:
                if (value := point.get(label.name)) is not None:
                    stored = label.stored(value)
                    column[rows[point["id"]]] = stored if label.dtype is str else stored.item()
                elif label.name not in _LASTING_LABELS:
                    column[rows[point["id"]]] = blank

        asked = {rows[point["id"]] for point in points}
        labels["superseded"] = superseded_after(self.labels, labels, asked)
        flags = zip(self.labels["superseded"], labels["superseded"], strict=False)
        now = datetime.now(UTC).isoformat(timespec="microseconds")
        for row in asked | {row for row, (old, new) in enumerate(flags) if (old == 1) != new}:
            if labels["point_version"][row]:
                labels["last_changed"][row] = now
        return labels

    def count_replaced_by(self, points: Sequence[Labels]) -> int:
        """How many of the store's current points a run of these would mark as superseded."""
        flags = zip(self.labels["superseded"], self.labels_with(points)["superseded"], strict=False)
        return sum(old != 1 and new == 1 for old, new in flags)

    def _take(self, snapshot: Snapshot) -> None:
        values = dict(snapshot.values)
        self.counts, self.counters = values.pop(COUNTS), _positions(values.pop(COUNTER))
        self.labels = {name: column.tolist() for name, column in values.items()}
        self.failure_lists = snapshot.failure_lists
        self.runs = snapshot.root["attributes"]["runs"]
        self._arrays = storage.arrays_of(snapshot.root)


class Store(Contents):
    """The one writer of a store. Get it from `writing`."""

    def __init__(self, location: Folder | Bucket, files: Readable) -> None:
        super().__init__(files)
        self._location = location
        self.address: PurePath = location.path

    def declare(self, points: Sequence[Labels], counters: Iterable[str]) -> None:
        """Add any of these points and counters that are new, and relabel the other points.

        Older points that these replace are marked as superseded.
        """
        models = {point[SAVED_MODEL] for point in points if point.get(SAVED_MODEL)}
        names = {content: file_name(content) for content in models}
        labels = self.labels_with(
            [{**point, "model_file": names.get(point.get(SAVED_MODEL))} for point in points]
        )
        all_counters = list(_positions([*self.counters, *counters]))
        growth = np.subtract((len(labels["id"]), len(all_counters)), self.counts.shape)
        counts = np.pad(self.counts, [(0, extra) for extra in growth])
        self.save(labels, all_counters, counts, models)

    def commit(self, points: Mapping[str, Counts]) -> None:
        """Replace the counts of some points, by id. They are safe when this returns."""
        chunks = set()
        for identity, counts in points.items():
            row, columns = self.rows[identity], [self.counters[name] for name in counts]
            if self.counts[row, columns].tolist() != (values := list(counts.values())):
                self.counts[row, columns] = values
                chunks.add(row // _POINTS_PER_CHUNK)
        self._write_chunks(COUNTS, self.counts, [(chunk, 0) for chunk in chunks])

    def save_failure_lists(self, lists: Mapping[str, bytes]) -> None:
        """Replace the packed lists of some points, by id, before their counts are committed."""
        new = {key: each for key, each in lists.items() if each != self.failure_lists.get(key, b"")}
        self._location.write((f"{FAILURE_LISTS}/{key}", content) for key, content in new.items())
        self.failure_lists |= new

    def drop(self, identities: Collection[str]) -> None:
        """Remove these points, their lists of failures, and the models that no other point has."""
        kept = [identity not in identities for identity in self.rows]
        if all(kept):
            return
        labels = {name: list(compress(values, kept)) for name, values in self.labels.items()}
        self._arrays = {
            name: arrays.with_separator(array, arrays.other_separator(array))
            for name, array in self._arrays.items()
        }
        self.save(labels, list(self.counters), self.counts[kept])
        models = {f"{MODELS}/{name}" for name in labels["model_file"]}
        self._delete_unused((f"{MODELS}/",), models)
        self._remove_unused_lists()

    def mark_failed(self, identity: str, cause: str) -> None:
        row, causes = self.rows[identity], self.labels["failed"]
        causes[row] = cause
        self._write_chunks("failed", np.array(causes, object), [(row // _LABELS_PER_CHUNK,)])

    def save_runs(self) -> None:
        """Write `runs`, the record of how the store came to be."""
        for file in self._root_files(self._arrays):
            self._location.write([file])

    def save(
        self,
        labels: dict[str, list[Any]],
        counters: Sequence[str],
        counts: NDArray[np.int64],
        models: Iterable[bytes] = (),
    ) -> None:
        """Make the store hold these, which must begin with its present points and counters."""
        self.labels, self.rows = labels, _positions(labels["id"])
        self.counters, self.counts = _positions(counters), counts
        old, new = self._arrays, self._layout()
        self._location.write((f"{MODELS}/{file_name(content)}", content) for content in models)
        self._location.write(self._array_files(new))
        self._arrays = new
        self.save_runs()
        # Other programs may read an array's own metadata. Ours is in the root.
        self._location.write(_metadata_files(new, old))
        self._remove_unused_chunks()

    def _array_files(self, layout: dict[str, Metadata]) -> Iterator[tuple[str, bytes]]:
        """What must be there before the root can list `layout`."""
        for name, values in {**self.labels, COUNTER: [*self.counters], COUNTS: self.counts}.items():
            for key, content in arrays.encode_chunks(layout[name], values):
                yield f"{name}/{key}", content
        yield from _metadata_files(layout, [name for name in layout if name not in self._arrays])
        yield f"{EXTRAS}/{METADATA_FILE}", storage.encode_metadata(storage.group_metadata({}))

    def _root_files(self, layout: dict[str, Metadata]) -> Iterator[tuple[str, bytes]]:
        """The backup repeats all but the counts, so no one damaged file can cost every point."""
        root = storage.group_metadata({"runs": self.runs}, layout)
        backup = {"root": root, "values": {**self.labels, COUNTER: [*self.counters]}}
        yield BACKUP, storage.compress(json.dumps(backup).encode())
        yield METADATA_FILE, storage.encode_metadata(root)

    def _layout(self) -> dict[str, Metadata]:
        """The metadata of every array, for the points and counters that are now in memory."""
        points, counters = {"point": len(self.rows)}, {COUNTER: len(self.counters)}
        layout = {name: array | {"shape": [len(self.rows)]} for name, array in self._arrays.items()}
        for label in LABELS:
            data_type = "string" if label.dtype is str else np.dtype(label.dtype).name
            layout[label.name] = arrays.array_metadata(
                data_type, points, [_LABELS_PER_CHUNK], {"long_name": label.meaning}
            )
        layout[COUNTER] = arrays.array_metadata("string", counters, [_LABELS_PER_CHUNK], {})
        if (ids := self._arrays.get("id")) and arrays.is_checked(ids):
            in_use = arrays.separator(ids)
            layout = {name: arrays.with_separator(each, in_use) for name, each in layout.items()}

        room, separator = max(_LEAST_COUNTER_ROOM, 2 * len(self.counters)), "."
        if old := self._arrays.get(COUNTS):
            if arrays.is_checked(old) and len(self.counters) <= arrays.chunk_shape(old)[1]:
                room, separator = arrays.chunk_shape(old)[1], arrays.separator(old)
            else:
                separator = arrays.other_separator(old)
        coordinates = {"coordinates": " ".join(name for name in layout if name in self.labels)}
        chunk = [_POINTS_PER_CHUNK, room]
        counts = arrays.array_metadata("int64", points | counters, chunk, coordinates)
        return layout | {COUNTS: arrays.with_separator(counts, separator)}

    def _write_chunks(self, name: str, values: NDArray[Any], places: list[arrays.Place]) -> None:
        array = self._arrays[name]
        self._location.write(
            (f"{name}/{storage.chunk_key(array, place)}", arrays.encode_chunk(array, values, place))
            for place in places
        )

    def _remove_unused_chunks(self) -> None:
        """Delete the chunks that the root does not list."""
        listed = {
            f"{name}/{key}"
            for name, array in self._arrays.items()
            for key in storage.chunk_keys(array).values()
        }
        self._delete_unused(tuple(f"{name}/c" for name in self._arrays), listed)

    def _remove_unused_lists(self) -> None:
        self.failure_lists = {k: v for k, v in self.failure_lists.items() if k in self.rows}
        used = {f"{FAILURE_LISTS}/{identity}" for identity in self.failure_lists}
        self._delete_unused((f"{FAILURE_LISTS}/",), used)

    def _delete_unused(self, prefixes: tuple[str, ...], used: set[str]) -> None:
        keys = self._location.list_keys()
        self._location.delete(key for key in keys if key.startswith(prefixes) and key not in used)

    def _files_when_empty(self) -> dict[str, bytes]:
        layout = self._layout()
        return dict([*self._array_files(layout), *self._root_files(layout)])

    def _take_over(self) -> None:
        """Clear up after a killed writer, and bring an older store up to date."""
        self._location.remove_drafts(list(self._arrays))
        self.save(self.labels, list(self.counters), self.counts)
        self._remove_unused_lists()


@contextmanager
def writing(path: FilePath, notify: Callable[[str], object] = lambda _: None) -> Iterator[Store]:
    """Lock a store, making it first if need be. A damaged store is refused, and left as it is.

    `notify` is told if there is a wait for the lock.
    """
    location = locate(path)
    if not (location.glance() / LOCK).exists():
        Contents(location.read())  # Nothing may be added to what is damaged, or is not ours.
    empty = Store(location, CopiedPath.of("", {}))._files_when_empty()
    with location.locked(empty, notify):
        store = Store(location, location.read())
        store._take_over()
        yield store


def holds_study(path: Readable) -> bool:
    """Whether the store at `path` is a study's and not a sweep's. Anything else is an error."""
    with _advising_repair(path):
        if resembles_sweep(path):
            storage.read_file(path / METADATA_FILE)
        return STUDY_KEY in storage.read_attributes(path)


def resembles_sweep(path: Readable) -> bool:
    """Whether a folder has a sweep's arrays, whatever has become of its root."""
    return all((path / key).exists() for key in SWEEP_FILES)


def _read_whole(path: Readable) -> Snapshot:
    if holds_study(path):
        study = storage.read_attributes(path)[STUDY_KEY]
        raise ShotmillError(f"{path} holds the study {study}. Choose another store for a sweep.")
    with _advising_repair(path):
        while True:
            before = storage.read_file(file := path / METADATA_FILE)
            snapshot = migration.read_snapshot(path, storage.read_metadata(file))
            # A writer deletes or reuses a chunk's name only after it has replaced the root.
            if storage.read_file(file) != before:
                continue
            if snapshot.damage:
                others = len(snapshot.damage) - 1
                also = f", and {others:,} more of its files are damaged" if others else ""
                raise DamagedStoreError(f"{snapshot.damage[0].error}{also}")
            return snapshot


@contextmanager
def _advising_repair(path: Readable) -> Iterator[None]:
    try:
        yield
    except DamagedStoreError as error:
        if not (path / COUNTS).exists() and not (path / COUNTER).exists():  # a study's store
            raise
        raise DamagedStoreError(
            f"{error}. To copy the undamaged points to a new store, run: "
            f"shotmill repair {shlex.quote(str(path))} --out NEW"
        ) from None


def _metadata_files(
    layout: dict[str, Metadata], names: Iterable[str]
) -> Iterator[tuple[str, bytes]]:
    return ((f"{name}/{METADATA_FILE}", storage.encode_metadata(layout[name])) for name in names)


def _positions(names: Iterable[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(dict.fromkeys(names))}
