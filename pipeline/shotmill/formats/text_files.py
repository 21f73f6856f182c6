"""Reading users' files."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from shotmill.errors import ShotmillError

FilePath = str | os.PathLike[str]
T = TypeVar("T")


def user_path(path: FilePath) -> Path:
    """The path with `~` expanded. Unlike `Path.expanduser`, this allows a name such as `~a.txt`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def parse_file(path: FilePath, parse: Callable[[str], T], kind: str) -> T:
    """Parse a UTF-8 file. `kind` says what it should have been, as in "a Stim circuit"."""
    with reading(kind):
        text = user_path(path).read_text(encoding="utf-8-sig")
        if "\0" in text:  # Stim would take it for the end
            raise ValueError("it holds a NUL byte, so it is damaged or is not UTF-8")
        return parse(text)


@contextmanager
def reading(kind: str, *others: type[Exception]) -> Iterator[None]:
    """Turn a parser's usual exceptions, and `others`, into a message that a file is not `kind`."""
    malformed: tuple[type[Exception], ...] = (ValueError, IndexError, OverflowError, *others)
    try:
        yield
    except ShotmillError:
        raise
    except OSError as error:
        raise ShotmillError(f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ShotmillError("is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ShotmillError(f"is not {kind}: its brackets are nested too deeply") from None
    except malformed as error:
        raise ShotmillError(f"is not {kind}: {error}") from None
