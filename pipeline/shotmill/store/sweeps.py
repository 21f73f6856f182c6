"""The Zarr store, which stays whole wherever its writer is killed.

Replacing one file is atomic, so every change takes effect through exactly one file:

- All of a point's counters lie in one chunk of `counts`.
- Readers take every array's shape from the consolidated metadata in the root. New points and
  counters are written beyond those shapes, out of sight, and then the root is replaced.
- A new store is made under another name, and renamed.
"""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import numpy as np
import zarr
from numpy.typing import NDArray

from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath
from shotmill.store.schema import FORMAT, FORMAT_KEY, LABELS, STUDY_KEY, Label
from shotmill.store.storage import drafting, is_vacant, locked

Labels = Mapping[str, Any]
Counts = Mapping[str, int]

_POINTS_PER_CHUNK = 16  # of `counts`, whose chunks are rewritten at every commit
_LABELS_PER_CHUNK = 4096
_LEAST_COUNTER_ROOM = 1024

_filtering = threading.Lock()  # the filters of warnings are shared by all threads


def open_group(path: FilePath) -> zarr.Group:
    """A store for reading, as its last finished change left it."""
    try:
        group = zarr.open_group(Path(path), mode="r")
        version = group.attrs[FORMAT_KEY]
    except (OSError, ValueError, KeyError):
        cause = "is not a shotmill store" if Path(path).exists() else "does not exist"
        raise ShotmillError(f"{path} {cause}") from None
    if version not in (1, FORMAT):
        raise ShotmillError(
            f"{path} has store format {version}, and this shotmill reads format {FORMAT}. "
            "Upgrade shotmill."
        )
    return group


class Contents:
    """What a store holds, in memory. A path with no store yet reads as an empty one."""

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path)
        self.labels: dict[str, list[Any]] = {label.name: [] for label in LABELS}
        self.counters: dict[str, int] = {}  # the column of each
        self.counts = np.zeros((0, 0), np.int64)
        self.runs: list[dict[str, Any]] = []
        if not is_vacant(self.path):
            group = _open_sweep(path)
            self.counters = {name: i for i, name in enumerate(_read(group, "counter").tolist())}
            self.counts = _read(group, "counts")
            for label in LABELS:
                blank = [label.stored(None)] * len(self.counts)  # a label newer than the store
                held = label.name in group
                self.labels[label.name] = _read(group, label.name).tolist() if held else blank
            self.runs = cast(list[dict[str, Any]], group.attrs["runs"])
        self.rows = {identity: row for row, identity in enumerate(self.labels["id"])}

    def counts_of(self, identity: str) -> Counts:
        if identity not in self.rows:
            return {}
        return dict(zip(self.counters, self.counts[self.rows[identity]].tolist(), strict=True))


class Store(Contents):
    """The one writer of a store. Get it from `writing`."""

    def __init__(self, path: FilePath) -> None:
        super().__init__(path)
        self._counts = self._array("counts")
        group = _open_sweep(path)
        if missing := [label for label in LABELS if label.name not in group]:
            _add_labels(self.path, missing, len(self.rows))

    def declare(self, points: Sequence[Labels], counters: Iterable[str]) -> None:
        """Make room for any of these that are new, and relabel the points that are not."""
        names = list(dict.fromkeys([*self.counters, *counters]))
        if len(names) > self._counts.chunks[1]:
            raise ShotmillError(
                f"{self.path} was made for models with fewer observables than this sweep has. "
                "Run these problems into a new store."
            )
        for point in points:
            self.rows.setdefault(point["id"], len(self.rows))
        for label in LABELS:
            stored = self.labels[label.name]
            column = stored + [label.stored(None)] * (len(self.rows) - len(stored))
            for point in points:
                if point.get(label.name) is not None:
                    column[self.rows[point["id"]]] = label.stored(point[label.name])
            self._replace(label.name, stored, column)
            self.labels[label.name] = column
        self._replace("counter", list(self.counters), names)
        self.counters = {name: column for column, name in enumerate(names)}

        growth = np.subtract((len(self.rows), len(names)), self.counts.shape)
        self.counts = np.pad(self.counts, [(0, extra) for extra in growth])
        self._counts.resize(self.counts.shape)
        _publish(self.path)

    def commit(self, points: Mapping[str, Counts]) -> None:
        """Replace the counts of some points, by id."""
        for identity, counts in points.items():
            columns = [self.counters[name] for name in counts]
            self.counts[self.rows[identity], columns] = list(counts.values())
        for chunk in {self.rows[identity] // _POINTS_PER_CHUNK for identity in points}:
            rows = slice(chunk * _POINTS_PER_CHUNK, (chunk + 1) * _POINTS_PER_CHUNK)
            self._counts[rows] = self.counts[rows]

    def mark_failed(self, identity: str, cause: str) -> None:
        self.labels["failed"][self.rows[identity]] = cause
        self._array("failed")[self.rows[identity]] = cause

    def save_runs(self) -> None:
        """Write `runs`, the record of how the store came to be."""
        with _quietly():
            zarr.open_group(self.path, mode="r+", use_consolidated=True).attrs["runs"] = self.runs

    def _array(self, name: str) -> zarr.Array[Any]:
        return zarr.open_array(self.path, path=name, mode="r+")

    def _replace(self, name: str, old: list[Any], new: list[Any]) -> None:
        array = self._array(name)
        values = np.array(new, array.dtype)
        if array.shape != values.shape:  # a killed writer may have left it longer
            array.resize(values.shape)
        if repr(np.array(old, array.dtype).tolist()) != repr(values.tolist()):  # NaN equals NaN
            array[:] = values


@contextmanager
def writing(path: FilePath, counters: int = 0) -> Iterator[Store]:
    """Lock a store, making it first if need be, with room for at least that many counters."""
    path = Path(path)
    if is_vacant(path):
        with drafting(path) as draft:
            _create(draft, max(_LEAST_COUNTER_ROOM, 2 * counters))
    _open_sweep(path)
    with locked(path, path / "counts" / ".lock"):  # in the root, Zarr would warn of it
        for abandoned in path.rglob("*.partial"):  # Zarr's drafts
            abandoned.unlink()
        yield Store(path)


def _open_sweep(path: FilePath) -> zarr.Group:
    if study := (group := open_group(path)).attrs.get(STUDY_KEY):
        raise ShotmillError(f"{path} holds the study {study}. Choose another store for a sweep.")
    return group


def _read(group: zarr.Group, name: str) -> NDArray[Any]:
    return np.asarray(cast("zarr.Array[Any]", group[name])[...])


def _create(path: Path, counter_room: int) -> None:
    group = zarr.create_group(path, attributes={FORMAT_KEY: 1, "runs": []})
    group.create_array(
        "counter", shape=(0,), chunks=(counter_room,), dtype=str, dimension_names=["counter"]
    )
    group.create_array(
        "counts",
        shape=(0, 0),
        chunks=(_POINTS_PER_CHUNK, counter_room),
        dtype=np.int64,
        dimension_names=["point", "counter"],
    )
    _add_labels(path, LABELS, 0)


def _add_labels(path: Path, labels: Iterable[Label], points: int) -> None:
    for label in labels:
        zarr.create_array(
            path,
            name=label.name,
            shape=(points,),
            chunks=(_LABELS_PER_CHUNK,),
            dtype=label.dtype,
            fill_value=label.stored(None),
            dimension_names=["point"],
            attributes={"long_name": label.meaning},
            overwrite=True,  # what a killed writer left unpublished
        )
    counts = zarr.open_array(path, path="counts", mode="r+")
    counts.attrs["coordinates"] = " ".join(label.name for label in LABELS)
    _publish(path)


def _publish(path: Path) -> None:
    with _quietly():
        zarr.consolidate_metadata(path)


@contextmanager
def _quietly() -> Iterator[None]:
    """Zarr warns that consolidated metadata is an extension of its format. xarray expects it."""
    with _filtering, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Consolidated metadata")
        yield
