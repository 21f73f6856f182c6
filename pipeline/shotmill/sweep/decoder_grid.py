"""Lists in a decoder's settings, which multiply into a grid of decoders."""

import math
from collections.abc import Callable
from itertools import chain, product
from typing import Any

MAX_DECODERS = 100_000
# These are lists in any case. Settings in them may vary.
_SEQUENCES = ("stages", "decoders", "data")

Keys = tuple[str, ...]  # that lead to a value. An entry of a list has the key "".


def validate_grid(given: Any, validate: Callable[[Any], Any]) -> list[Any]:
    """The settings of each decoder that one entry of a spec stands for."""
    if (size := _size(given)) > MAX_DECODERS:
        raise ValueError(f"its lists make {size:,} decoders, and the limit is {MAX_DECODERS:,}")
    return list(map(validate, _choices(given)))


def flattened(grids: tuple[list[Any], ...]) -> tuple[Any, ...]:
    return tuple(chain.from_iterable(grids))


def without_grids(given: Any, path: Keys = ()) -> Any:
    """Dumped settings, with each list among their options in a list of one, so that it is read
    back as a value."""
    if isinstance(given, dict):
        return {name: without_grids(value, (*path, name)) for name, value in given.items()}
    if not isinstance(given, list | tuple):
        return given
    return [given] if "options" in path else type(given)(map(without_grids, given))


def _size(given: Any, path: Keys = ()) -> int:
    if isinstance(given, dict):
        return math.prod(_size(value, (*path, name)) for name, value in given.items())
    if not _is_list(given, path):
        return 1
    if not _is_sequence(path) and not len(given):
        raise ValueError(f"{path[-1]} is an empty list. Give at least one value.")
    if isinstance(given, range):  # It may be too long to go through.
        return len(given)
    sizes = (_size(each, (*path, "")) for each in given)
    return math.prod(sizes) if _is_sequence(path) else sum(sizes)


def _choices(given: Any, path: Keys = ()) -> list[Any]:
    """The last key varies fastest."""
    if isinstance(given, dict):
        values = product(*(_choices(value, (*path, name)) for name, value in given.items()))
        return [dict(zip(given, each, strict=True)) for each in values]
    if not _is_list(given, path):
        return [given]
    parts = [_choices(each, (*path, "")) for each in given]
    return list(map(list, product(*parts)) if _is_sequence(path) else chain(*parts))


def _is_list(given: Any, path: Keys) -> bool:
    """A list within a list is a value."""
    is_list = isinstance(given, list | tuple | range) or getattr(given, "ndim", 0) == 1
    return is_list and bool(path and path[-1])


def _is_sequence(path: Keys) -> bool:
    return path[-1] in _SEQUENCES and "options" not in path
