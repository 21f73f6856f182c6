"""Writing files and folders so that each appears whole or not at all, even if the power fails.

The new content goes to a draft beside its target. The draft is flushed to the disk and renamed,
and then the folder that holds it is flushed. A draft is removed if anything goes wrong, and one
that a killed process left behind can be told from a user's files by its name.
"""

import errno
import os
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from shotmill.errors import ShotmillError

_DRAFT_NAME = re.compile(r"\.shotmill-draft-[0-9a-f]{32}")
_FLUSHING_THREADS = 16


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Give a stream whose content replaces the file at `path` when the block ends well.

    A link is followed, and a file that is replaced keeps its permissions. The folder must exist.
    An `OSError` becomes a `ShotmillError` that names `path`.
    """
    with _replacing(path) as draft, _open_draft(draft, path) as stream:
        yield stream


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Give an empty folder that is renamed to `path` when the block ends well.

    `path` must be absent or an empty folder. Its parents are made if need be.
    An `OSError` becomes a `ShotmillError` that names `path`.
    """
    with _replacing(path) as draft:
        make_folder(draft)
        yield draft


def write_file(path: Path, content: bytes) -> None:
    """Replace the file at `path` in one step, making its folder if need be."""
    write_files({path: content})


def write_files(files: Mapping[Path, bytes]) -> None:
    """Replace each file in one step, in any order. Their waits for the disk overlap."""
    targets = {path: Path(os.path.realpath(path)) for path in files}
    drafts = {path: _draft_beside(target) for path, target in targets.items()}

    def write_draft(path: Path) -> None:
        with _naming(path):
            make_folder(drafts[path].parent)
            with _open_draft(drafts[path], path) as stream:
                stream.write(files[path])
            _flush(drafts[path])

    try:
        with ThreadPoolExecutor(_FLUSHING_THREADS) as threads:
            list((threads.map if len(files) > 1 else map)(write_draft, files))
        for path, draft in drafts.items():
            with _naming(path):
                draft.replace(targets[path])
    except BaseException:
        for draft in drafts.values():
            _remove(draft)
        raise
    for folder in {target.parent for target in targets.values()}:
        with _naming(folder):
            _flush(folder)


def make_folder(path: Path) -> None:
    """Make a folder and its missing parents, and flush each one's entry to the disk."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        _flush(path.parent)


def remove_drafts(folder: Path) -> None:
    """Delete the drafts that killed processes left under `folder`. Hold its lock meanwhile."""
    for draft in list(folder.rglob(".shotmill-draft-*")):
        if _DRAFT_NAME.fullmatch(draft.name):
            _remove(draft)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    target = Path(os.path.realpath(path))
    draft = _draft_beside(target)
    with _naming(path):
        try:
            yield draft
            for each in (*draft.rglob("*"), draft):
                _flush(each)
            draft.replace(target)
        except BaseException:
            _remove(draft)
            raise
        _flush(target.parent)


def _draft_beside(target: Path) -> Path:
    return target.parent / f".shotmill-draft-{uuid.uuid4().hex}"


@contextmanager
def _open_draft(draft: Path, path: Path) -> Iterator[BinaryIO]:
    with draft.open("xb") as stream:
        if path.exists():
            shutil.copymode(path, draft)
        yield stream


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ShotmillError(f"{path} cannot be written: {error.strerror or error}") from None


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot flush a folder.
            raise
    finally:
        os.close(descriptor)


def _remove(draft: Path) -> None:
    if draft.is_dir():
        shutil.rmtree(draft, ignore_errors=True)
    elif draft.exists():
        draft.unlink()
