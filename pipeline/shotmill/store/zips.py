"""A store as one zip file. Its root is the zip's, as in Zarr's own `ZipStore`."""

import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

from shotmill.errors import ShotmillError
from shotmill.store.paths import METADATA_FILE, CopiedPath, is_own_file

MAX_BYTES = 4 * 2**30  # of a zip, packed or unpacked, since it is read into memory

_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError)


def is_zip(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() == ".zip" or zipfile.is_zipfile(path))


def write_zip(stream: BinaryIO, store: CopiedPath) -> None:
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for key, content in store.files.items():
            archive.writestr(key, content)


def read_zip(file: Path | BinaryIO, origin: str) -> CopiedPath:
    """The one store in a zip, at its root or in a folder. Nothing is written to the disk."""
    try:
        with zipfile.ZipFile(file) as archive:
            # Some programs write "./" in front, or Windows' separator.
            keys = {
                each: each.filename.replace("\\", "/").removeprefix("./")
                for each in archive.infolist()
            }
            members = {key: each for each, key in keys.items() if is_own_file(key)}
            if (size := sum(each.file_size for each in members.values())) > MAX_BYTES:
                raise ShotmillError(
                    f"{origin} holds {size / 2**30:,.1f} GiB, and the limit for a zip is "
                    f"{MAX_BYTES // 2**30} GiB. Unpack it, and give the folder."
                )
            top = _top_folder(list(members), origin)
            files = {
                key.removeprefix(top): _read(archive, each)
                for key, each in members.items()
                if key.startswith(top)
            }
    except ShotmillError:
        raise
    except _UNREADABLE as error:
        raise ShotmillError(f"{origin} cannot be read as a zip: {error}") from None
    return CopiedPath.of(origin, files)


def _read(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    with archive.open(member) as stream:
        return stream.read(member.file_size + 1)  # With no size, a false one would limit nothing.


def _top_folder(keys: list[str], origin: str) -> str:
    groups = [key.removesuffix(METADATA_FILE) for key in keys if key.endswith(METADATA_FILE)]
    least = min((group.count("/") for group in groups), default=0)
    tops = sorted({group for group in groups if group.count("/") == least})
    if not tops:
        raise ShotmillError(f"{origin} holds no shotmill store")
    if len(tops) > 1:
        raise ShotmillError(
            f"{origin} holds more than one store ({tops[0]} and {tops[1]}), or one that has lost "
            f"its {METADATA_FILE}. Unpack it, and give a store's folder."
        )
    return tops[0]
