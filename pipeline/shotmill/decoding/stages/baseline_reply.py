"""What an external decoder tells of its shots, and what the user is told if it raises."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from shotmill.decoding import bits
from shotmill.decoding.bits import Array
from shotmill.errors import ShotmillError

T = TypeVar("T")


class Reply(NamedTuple):
    """A row a shot, in NumPy or CuPy. What the decoder does not tell has no columns."""

    observables: Array  # uint32 words
    corrections: Array  # uint32 words
    confidence: Array  # float32, one column
    weight: Array  # int64, in WEIGHT_UNIT, or 0 if there are no corrections
    converged: Array  # bool
    discarded: Array  # bool
    fired: Array  # int32: how many detectors

    @classmethod
    def blank(cls, fired: Array) -> Reply:
        xp, shots = bits.module_of(fired), len(fired)
        untold = (xp.empty((shots, 0), dtype) for dtype in (np.uint32, np.uint32, np.float32))
        flags = xp.ones(shots, np.bool_), xp.zeros(shots, np.bool_)
        return cls._make([*untold, xp.zeros(shots, np.int64), *flags, fired])


def attempt(work: Callable[[], T], failure: str, folder: Path | None = None) -> T:
    """Run someone else's code. If it raises, the message is `failure`, the exception, and the last
    line that it passed through in `folder`.

    Its traceback is kept as a note, and the exception itself is dropped, since another process
    might not be able to unpickle it.
    """
    try:
        return work()
    except MemoryError:  # A worker tries again with fewer shots.
        raise
    except (Exception, SystemExit) as error:
        message = f"{failure} {type(error).__name__}: {error}".removesuffix(": ")
        for frame in reversed(traceback.extract_tb(error.__traceback__)):
            if folder and (file := Path(frame.filename)).is_relative_to(folder):
                message += f" ({file.relative_to(folder)}, line {frame.lineno})"
                break
        if folder and isinstance(error, FileNotFoundError):
            message = message.replace(f"{folder}{os.sep}", "")
            message += ". A file beside the decoder is there only if it is listed under `data`."
        refusal = ShotmillError(message)
        refusal.add_note(traceback.format_exc())
    raise refusal
