"""Making and locking the folders that stores are."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from shotmill.errors import ShotmillError


def is_vacant(path: Path) -> bool:
    return not path.exists() or (path.is_dir() and not any(path.iterdir()))


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A folder to fill, which then takes the place of `path` in one step."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
    try:
        yield draft
        draft.rename(target)
    except OSError as error:
        raise ShotmillError(f"{path} cannot be written: {error.strerror}") from None
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def locked(store: Path, lock_file: Path) -> Iterator[None]:
    """Be the store's only writer. The system frees the lock if this process dies."""
    try:
        held = filelock.FileLock(lock_file).acquire(timeout=0)
    except filelock.Timeout:
        raise ShotmillError(
            f"{store} is being written by another run. Wait for it, or choose another store."
        ) from None
    except OSError as error:
        raise ShotmillError(f"{store} cannot be written: {error.strerror}") from None
    with held:
        for abandoned in store.rglob("*.partial"):  # Zarr's drafts
            abandoned.unlink()
        yield
