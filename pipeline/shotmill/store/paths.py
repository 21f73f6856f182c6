"""What a user may write for a store's place, and the paths that a store is read through.

A store is read through a `Path`, or through a `CopiedPath` once its files have been brought into
memory from a zip, a server or S3. So all of them are read, and checked, by the same code.
"""

from __future__ import annotations

import errno
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from ipaddress import ip_address
from pathlib import Path, PurePosixPath
from typing import Protocol, Self

from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath

METADATA_FILE = "zarr.json"
FAILURE_LISTS = "extras/failures"

_LONGEST_KEY = 1024  # as in S3
_URL = re.compile(r"([A-Za-z][\w+.:-]+):/+")  # One slash is enough, since `Path` drops the second.
# Metadata, chunks and extras. Locks and drafts have names that begin with a dot.
_OWN_FILE = re.compile(
    r"([^./][^/]*/)*(zarr\.json|c(\.\d+)*|c(/\d+)+"
    r"|extras/(backup|models/\w+\.json\.gz|failures/\w+))"
)


class Readable(Protocol):
    """As much of `pathlib.Path` as reading a store needs."""

    @property
    def name(self) -> str: ...
    @property
    def parent(self) -> Self: ...
    def __truediv__(self, key: str, /) -> Self: ...
    def absolute(self) -> Self: ...
    def exists(self) -> bool: ...
    def is_dir(self) -> bool: ...
    def iterdir(self) -> Iterator[Self]: ...
    def read_bytes(self) -> bytes: ...


@dataclass(frozen=True, eq=False, repr=False)
class CopiedPath:
    """A file or a folder within a store that is held in memory. Get one from `of`.

    It prints as the place that it was copied from, so that messages name the true file.
    """

    origin: str
    files: Mapping[str, bytes]
    _children: Mapping[str, set[str]]
    _key: str = ""

    @classmethod
    def of(cls, origin: str, files: Mapping[str, bytes]) -> Self:
        """The folder that holds `files`, which are given by their paths within it."""
        children = defaultdict(set)
        for key in files:
            while key:
                key, _, name = key.rpartition("/")
                children[key].add(name)
        return cls(origin, files, dict(children))

    def __str__(self) -> str:
        return f"{self.origin}/{self._key}" if self._key else self.origin

    def __truediv__(self, key: str, /) -> Self:
        return replace(self, _key=f"{self._key}/{key}" if self._key else key)

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, _key=self._key.rpartition("/")[0])

    def absolute(self) -> Self:
        return self if scheme_of(self.origin) else replace(self, origin=_absolute(self.origin))

    def exists(self) -> bool:
        return self._key in self.files or self.is_dir()

    def is_dir(self) -> bool:
        return self._key in self._children

    def iterdir(self) -> Iterator[Self]:
        return (self / name for name in sorted(self._children.get(self._key, ())))

    def read_bytes(self) -> bytes:
        if self._key not in self.files:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))
        return self.files[self._key]


class S3Url(PurePosixPath):
    """A path that keeps both slashes of its `s3://`."""

    def __str__(self) -> str:
        return "s3://" + "/".join(self.parts[1:])


def scheme_of(path: FilePath) -> str | None:
    """The scheme of a URL, in lower case, or None for a path on this machine."""
    return url[1].lower() if (url := _URL.match(os.fspath(path))) else None


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def after_scheme(url: FilePath) -> str:
    return _URL.sub("", os.fspath(url), count=1)


def shown(path: FilePath) -> str:
    """The path as a message may give it. A URL loses its password and its query."""
    if not (scheme := scheme_of(path)):
        return os.fspath(path)
    return f"{scheme}://{after_scheme(path).rpartition('@')[2].partition('?')[0]}"


def store_path(path: FilePath) -> Path:
    """The local path that a user means by `path`, with `~` expanded. A URL is refused."""
    if scheme_of(path):
        raise ShotmillError(
            f"{shown(path)} is a URL, and this needs a path on a mounted file system. Only a "
            "sweep can be stored elsewhere, and only in s3://."
        )
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise ShotmillError(f"{path} begins with a home folder that does not exist") from None


def matching(folder: Readable, pattern: str) -> list[Readable]:
    """What a folder holds under names that match a shell pattern, sorted by name."""
    found = (each for each in folder.iterdir() if fnmatchcase(each.name, pattern))
    return sorted(found, key=lambda each: each.name)


def is_own_file(key: str) -> bool:
    """Whether a path within a store has the form of one of the store's own files."""
    return len(key) <= _LONGEST_KEY and bool(_OWN_FILE.fullmatch(key))


def steady_copy(
    list_keys: Callable[[], list[str]], read: Callable[[list[str]], dict[str, bytes]]
) -> dict[str, bytes]:
    """Copy a store that may be being written. `read` leaves out the files that have gone.

    Under one root, each file holds a commit that is whole by itself. So the copy is made again
    only if the root, or the list of files, has changed meanwhile. Lists of failures appear all
    through a run, so they do not count. They are read last, to cover all the shots of the counts.
    """

    def look() -> tuple[tuple[dict[str, bytes], list[str]], list[str]]:
        root, keys = read([METADATA_FILE]), list_keys()
        lists = {key for key in keys if key.startswith(f"{FAILURE_LISTS}/")}
        return (root, [key for key in keys if key not in lists]), sorted(lists)

    before, _ = look()
    while True:
        files = read(before[1])
        after, lists = look()
        if before == after:
            return files | read(lists)
        before = after


def _absolute(path: str) -> str:
    return str(Path(path).absolute())
