"""Choosing, from what a user wrote, how a store is reached."""

from __future__ import annotations

import os
from importlib.util import find_spec
from typing import TYPE_CHECKING

from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath
from shotmill.store.folder import Folder
from shotmill.store.paths import Readable, scheme_of, shown, store_path
from shotmill.store.zips import is_zip, read_zip

if TYPE_CHECKING:
    from shotmill.store.s3 import Bucket

Source = FilePath | Readable


def open_store(source: Source) -> Readable:
    """A path to read a store through. One in a zip, on a server or in S3 is copied to memory."""
    if not isinstance(source, str | os.PathLike):
        return source
    if scheme_of(source) in ("http", "https"):
        from shotmill.store.download import download

        return download(source)
    if scheme_of(source) not in (None, "s3"):
        raise ShotmillError(
            f"{shown(source)} is a URL, and only http://, https:// and s3:// can be read"
        )
    if not scheme_of(source) and is_zip(path := store_path(source)):
        return read_zip(path, str(path))
    return locate(source).read()


def locate(path: FilePath) -> Folder | Bucket:
    """The place of a store that can be written."""
    if scheme_of(path) != "s3":
        if is_zip(local := store_path(path)):
            raise ShotmillError(f"{local} is a zip, which can only be read. Unpack it first.")
        return Folder(local)
    if not find_spec("boto3"):
        raise ShotmillError(
            f"{shown(path)} needs boto3. Install it, or install shotmill with its extra `s3`."
        )
    from shotmill.store.s3 import Bucket

    return Bucket(path)
