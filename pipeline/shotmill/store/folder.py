"""A store's place on a mounted file system. `s3.Bucket` has the same methods."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from shotmill.errors import ShotmillError
from shotmill.formats.atomic import remove_drafts, write_files
from shotmill.store import migration, storage
from shotmill.store.paths import CopiedPath, is_own_file, steady_copy
from shotmill.store.snapshot import LOCK


class Folder:
    """Files are named by *keys*, which are their paths within the store."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def glance(self) -> Path:
        """Enough of the store to tell what it is."""
        return self.path

    def read(self) -> Path:
        return self.path

    def copy(self) -> CopiedPath:
        """The store's own files in memory, as they were under one root."""
        return CopiedPath.of(str(self.path), steady_copy(self.list_keys, self._read))

    def list_keys(self) -> list[str]:
        keys = []
        for folder, _, names in os.walk(self.path):
            within = Path(folder).relative_to(self.path).as_posix()
            keys += names if within == "." else [f"{within}/{name}" for name in names]
        return sorted(filter(is_own_file, keys))

    @contextmanager
    def locked(self, empty: Mapping[str, bytes], notify: Callable[[str], object]) -> Iterator[None]:
        """Be the only writer. If there is no store yet, it is made of the files `empty`."""
        if storage.is_vacant(self.path):
            storage.write_new_folder(self.path, empty)
        with storage.locked(self.path, self.path / LOCK):
            yield

    def write(self, files: Iterable[tuple[str, bytes]]) -> None:
        """Replace the files that differ, each in one step. All are safe when this returns."""
        paths = ((self.path / key, content) for key, content in files)
        write_files(
            {file: new for file, new in paths if not file.exists() or file.read_bytes() != new}
        )

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            (self.path / key).unlink(missing_ok=True)
        for chunks in self.path.glob("*/c/"):
            for folder, _, _ in os.walk(chunks, topdown=False):
                with suppress(OSError):  # It still holds something.
                    Path(folder).rmdir()

    def remove_drafts(self, arrays: list[str]) -> None:
        """Clear up after a killed writer."""
        remove_drafts(self.path)
        migration.remove_old_drafts(self.path, arrays)

    def _read(self, keys: list[str]) -> dict[str, bytes]:
        files = {}
        for key in keys:
            if (file := self.path / key).is_symlink():
                raise ShotmillError(
                    f"{file} is a link, and only what lies within a store is copied. Copy the "
                    "store with `cp -rL` first."
                )
            with suppress(FileNotFoundError):
                files[key] = file.read_bytes()
        return files
