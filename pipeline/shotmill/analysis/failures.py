"""Which shots of a dataset's points failed, as far as that is known."""

import base64
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from shotmill.errors import ShotmillError
from shotmill.store.failure_lists import FailureList
from shotmill.store.schema import FAILED_SHOTS, PACKED_FAILURES


def packed_variable(files: Iterable[bytes]) -> xr.Variable:
    """As text, the lists take little room, and go wherever their points are selected or saved."""
    texts = np.array([base64.b64encode(content).decode() for content in files], object)
    return xr.Variable("point", texts, {"long_name": PACKED_FAILURES.meaning})


def unpacked(text: Any) -> FailureList:
    """One value of that variable. A point that has none gets a list that covers no shots."""
    if not isinstance(text, str) or not text:
        return FailureList(0, 0, np.empty(0, np.int64))
    try:
        return FailureList.unpack(base64.b64decode(text, validate=True))
    except (ValueError, RuntimeError, IndexError):
        raise ShotmillError(
            f"{PACKED_FAILURES.name} has been altered. Load the results again."
        ) from None


def known_failures(bare: xr.Dataset, row: int) -> list[FailureList]:
    """Lists that cover separate ranges of a point's shots. `bare` comes from `split_labels`."""
    shots, errors, first = (
        bare.variables[name].values[row] for name in ("shots", "errors", FAILED_SHOTS.name)
    )
    head = FailureList.of_first(first[first >= 0].astype(np.int64), errors, int(shots))
    if head.stop == shots or PACKED_FAILURES.name not in bare:
        return [head]
    rest = unpacked(bare.variables[PACKED_FAILURES.name].values[row])
    return [head, rest.within(head.stop, int(shots))]
