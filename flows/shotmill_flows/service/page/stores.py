"""Finding and reading the stores of the results folder. Nothing outside it is read."""

import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import xarray as xr
from cachetools import LRUCache

from shotmill.analysis.dataset import load
from shotmill.analysis.labels import count_of
from shotmill.errors import ShotmillError
from shotmill.store import storage
from shotmill.store.paths import METADATA_FILE
from shotmill.store.schema import FORMAT_KEY, HISTORY_KEY, STUDY_KEY
from shotmill.store.snapshot import COUNTS
from shotmill.store.studies import runs_in_history
from shotmill.sweep.spec import OpenSweep
from shotmill_flows.names import describe
from shotmill_flows.service.folders import inside

_CACHE_BYTES = 1 << 30

# For each store that was read lately, its version and its dataset.
_datasets: LRUCache[Path, tuple[str, xr.Dataset]] = LRUCache(
    _CACHE_BYTES, lambda entry: min(entry[1].nbytes + (1 << 20), _CACHE_BYTES)
)
_caching = threading.Lock()


class NotFoundError(ShotmillError):
    """The results folder has nothing of that name."""


@dataclass(frozen=True)
class ResultsFolder:
    """`path` is resolved."""

    path: Path

    def find(self, name: str) -> Path | None:
        """The path of this name, if it is inside the folder."""
        with suppress(ShotmillError):
            return inside(self.path, f"./{name}")
        return None

    def has(self, name: str) -> bool:
        path = self.find(name)
        return path is not None and os.path.lexists(path / METADATA_FILE)

    def store(self, name: str) -> "Store":
        if not (path := self.find(name)) or not self.has(name):
            raise NotFoundError("The results folder has no such store. A run may yet make it.")
        return Store(self, name, path)

    def stores(self, within: str = "") -> Iterator["Store"]:
        """Links are not followed, and hidden folders, such as drafts, are passed over."""
        top = self.find(within)
        for parent, folders, files in os.walk(top) if top else ():
            if METADATA_FILE in files and (path := Path(parent)) != self.path:
                folders.clear()
                yield Store(self, path.relative_to(self.path).as_posix(), path)
            folders[:] = [name for name in folders if not name.startswith(".")]


@dataclass(frozen=True)
class Store:
    """A store as one request finds it. Its files are read only after `version` has checked them."""

    folder: ResultsFolder
    name: str
    path: Path

    @cached_property
    def kind(self) -> Literal["sweep", "study", "history"]:
        attributes = self._root["attributes"]
        if HISTORY_KEY in attributes:
            return "history"
        return "study" if STUDY_KEY in attributes else "sweep"

    @cached_property
    def changed(self) -> datetime:
        """A commit renames a file into a folder of `counts`, and all else replaces the root."""
        times, counts = [0.0], self.path / COUNTS
        with suppress(OSError):
            times.append((self.path / METADATA_FILE).lstat().st_mtime)
            if not counts.is_symlink():
                times += [Path(folder).stat().st_mtime for folder, _, _ in os.walk(counts)]
        return datetime.fromtimestamp(max(times), UTC)

    @property
    def summary(self) -> str:
        """What it holds, from its root alone, or else why that cannot be read."""
        try:
            attributes = self._root["attributes"]
        except ShotmillError as error:
            return str(error)
        if self.kind == "history":
            return f"The study {attributes[STUDY_KEY]}, on {count_of(len(self.runs()), 'night')}"
        if self.kind == "study":
            device = attributes.get("device", {}).get("name")
            return f"The study {attributes[STUDY_KEY]}" + (f", on {device}" if device else "")
        words = ["A sweep"]
        with suppress(LookupError, ValueError):  # Another release may have written its last run.
            words = [count_of(storage.arrays_of(self._root)[COUNTS]["shape"][0], "point")]
            words += [describe(OpenSweep.model_validate(attributes["runs"][-1]["spec"]))]
        return ": ".join(words)

    def runs(self) -> list[str]:
        """The names of a history's runs, or of a study's earlier ones. The oldest is first."""
        return [f"{self.name}/{run.name}" for run in runs_in_history(self.path)]

    @cached_property
    def version(self) -> str:
        """Changes whenever any file does. A store that holds a link is refused."""
        self._root  # noqa: B018
        return hashlib.sha256(repr(sorted(_files(self.path))).encode()).hexdigest()[:16]

    def checked_path(self) -> Path:
        self.version  # noqa: B018
        return self.path

    def load(self) -> xr.Dataset:
        with _caching:
            known = _datasets.get(self.path)
        if known is None or known[0] != self.version:
            known = self.version, load(self.path)
            with _caching:
                _datasets[self.path] = known
        return known[1]

    @cached_property
    def _root(self) -> dict[str, Any]:
        if (file := self.path / METADATA_FILE).is_symlink():
            raise _refusal(file)
        root = storage.read_metadata(file)
        if FORMAT_KEY not in root["attributes"]:
            raise ShotmillError(f"{self.name} is not a shotmill store")
        for name in (*storage.arrays_of(root), *root["attributes"].get("earlier_runs", ())):
            if "/" in name or name == "..":
                raise ShotmillError(f"{file} lists {name!r}, which is not within its store")
        return root


def _files(folder: Path | str) -> Iterator[tuple[str, int, int]]:
    """Each file's path, inode and time. A writer may remove files meanwhile."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_symlink():
                raise _refusal(entry.path)
            if entry.is_dir():
                yield from _files(entry.path)
            elif not entry.name.startswith("."):
                with suppress(FileNotFoundError):
                    yield entry.path, entry.inode(), entry.stat().st_mtime_ns


def _refusal(link: Path | str) -> ShotmillError:
    return ShotmillError(f"{link} is a link, and this page follows none within a store")
