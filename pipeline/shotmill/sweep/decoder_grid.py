"""Lists in a decoder's settings, which multiply into a grid of decoders."""

import math
from collections.abc import Callable
from itertools import chain, product
from typing import Any

MAX_DECODERS = 100_000
_SEQUENCES = ("stages", "decoders")  # These are lists in any case, of settings that may have lists.


def validate_grid(given: Any, validate: Callable[[Any], Any]) -> list[Any]:
    """The settings of each decoder that one entry of a spec stands for."""
    if (size := _size(given)) > MAX_DECODERS:
        raise ValueError(f"its lists make {size:,} decoders, and the limit is {MAX_DECODERS:,}")
    return list(map(validate, _choices(given)))


def flattened(grids: tuple[list[Any], ...]) -> tuple[Any, ...]:
    return tuple(chain.from_iterable(grids))


def _size(given: Any, key: str = "") -> int:
    if isinstance(given, dict):
        return math.prod(_size(value, name) for name, value in given.items())
    if not _is_list(given, key):
        return 1
    if key not in _SEQUENCES and not len(given):
        raise ValueError(f"{key} is an empty list. Give at least one value.")
    return (math.prod if key in _SEQUENCES else sum)(map(_size, given))


def _choices(given: Any, key: str = "") -> list[Any]:
    """The last key varies fastest."""
    if isinstance(given, dict):
        values = product(*(_choices(value, name) for name, value in given.items()))
        return [dict(zip(given, each, strict=True)) for each in values]
    if not _is_list(given, key):
        return [given]
    parts = list(map(_choices, given))
    return list(map(list, product(*parts)) if key in _SEQUENCES else chain(*parts))


def _is_list(given: Any, key: str) -> bool:
    return bool(key) and (isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) == 1)
