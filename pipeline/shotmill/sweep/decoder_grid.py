"""Lists in a decoder's settings, which multiply into a grid of decoders."""

import math
from collections.abc import Callable, Iterator, Sequence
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


class Decoders(tuple[Any, ...]):
    """The decoders of several grids in a row. `grids` remembers which entry of a spec gave each."""

    grids: Sequence[list[Any]]


def flattened(grids: Sequence[list[Any]]) -> Decoders:
    decoders = Decoders(chain.from_iterable(grids))
    decoders.grids = grids
    return decoders


def grids_of(decoders: Sequence[Any]) -> Sequence[list[Any]]:
    return decoders.grids if isinstance(decoders, Decoders) else [[each] for each in decoders]


def variants(grid: list[Any]) -> list[str]:
    """What tells each decoder of a grid from the others, such as "scale=0.7"."""
    rows = [dict(_leaves(settings.model_dump())) for settings in grid]
    keys = dict.fromkeys(chain.from_iterable(rows))
    varying = [key for key in keys if any(row.get(key) != rows[0].get(key) for row in rows)]
    return [", ".join(f"{key[-1]}={row[key]}" for key in varying if key in row) for row in rows]


def _leaves(given: Any, path: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(given, dict):
        for name, value in given.items():
            yield from _leaves(value, (*path, name))
    elif isinstance(given, tuple) and _is_sequence(path):
        for index, value in enumerate(given):
            yield from _leaves(value, (*path, str(index)))
    else:
        yield path, given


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
