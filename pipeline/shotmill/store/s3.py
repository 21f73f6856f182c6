"""A store's place in S3. `folder.Folder` has the same methods, and describes them.

S3 replaces an object in one step, which is all that a store's commits need. It cannot rename a
folder, so a new store is marked as unfinished until its root is there. Every write is conditional
on what this writer last saw of that object, so a write that arrives late cannot undo a newer one.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from shotmill.formats.text_files import FilePath
from shotmill.store.paths import METADATA_FILE, CopiedPath, is_own_file, steady_copy
from shotmill.store.s3_lease import Lease
from shotmill.store.s3_objects import CONNECTIONS, Objects
from shotmill.store.schema import FORMAT_KEY
from shotmill.store.snapshot import COUNTS, LOCK, SWEEP_FILES

_UNFINISHED = f"{COUNTS}/.unfinished"

T = TypeVar("T")
R = TypeVar("R")


class Bucket:
    def __init__(self, url: FilePath) -> None:
        self._objects = Objects(url)
        self.path = self._objects.url
        self._seen: dict[str, tuple[str, bytes]] = {}  # each object's ETag, and a hash of it

    def glance(self) -> CopiedPath:
        # In this order, a store that is finished meanwhile is seen as absent or as whole.
        some = [key for key in islice(self._objects.list_keys(), 2) if key != LOCK]
        unfinished, root = self._objects.get(_UNFINISHED), self._read([METADATA_FILE])
        if not some or (unfinished and not root):
            return CopiedPath.of(str(self.path), {})
        files = dict.fromkeys(some, b"") | root | self._read([*SWEEP_FILES, LOCK])
        return CopiedPath.of(str(self.path), files)

    def read(self) -> CopiedPath:
        glance = self.glance()
        is_ours = FORMAT_KEY.encode() in glance.files.get(METADATA_FILE, b"")
        if not is_ours and not all(key in glance.files for key in SWEEP_FILES):
            return glance  # Whatever else is there may be vast.
        return CopiedPath.of(str(self.path), steady_copy(self.list_keys, self._read))

    def list_keys(self) -> list[str]:
        return sorted(filter(is_own_file, self._objects.list_keys()))

    @contextmanager
    def locked(self, empty: Mapping[str, bytes], notify: Callable[[str], object]) -> Iterator[None]:
        self._lease = Lease(self._objects, notify)
        try:
            if not self.glance().exists():
                self._read([_UNFINISHED, *empty])
                self.write([(_UNFINISHED, b"unfinished")])
                self.write(each for each in empty.items() if each[0] != METADATA_FILE)
                self.write([(METADATA_FILE, empty[METADATA_FILE])])
            yield
        finally:
            self._lease.release()

    def write(self, files: Iterable[tuple[str, bytes]]) -> None:
        _in_parallel(self._write, files)

    def delete(self, keys: Iterable[str]) -> None:
        _in_parallel(self._delete, keys)

    def remove_drafts(self, arrays: list[str]) -> None:
        self._delete(_UNFINISHED)

    def _read(self, keys: list[str]) -> dict[str, bytes]:
        files = {}
        for key, found in zip(keys, _in_parallel(self._objects.get, keys), strict=True):
            self._seen.pop(key, None)
            if found:
                files[key], self._seen[key] = found.content, (found.etag, _hash(found.content))
        return files

    def _write(self, file: tuple[str, bytes]) -> None:
        key, content = file
        old_etag, old_hash = self._seen.get(key, (None, None))
        if (new_hash := _hash(content)) != old_hash:
            self._lease.confirm()
            if not (etag := self._objects.put(key, content, old_etag)):
                raise self._lease.lost()
            self._seen[key] = etag, new_hash

    def _delete(self, key: str) -> None:
        self._lease.confirm()
        self._objects.delete(key)
        self._seen.pop(key, None)


def _in_parallel(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(CONNECTIONS) as threads:
        return list(threads.map(function, items))


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()
