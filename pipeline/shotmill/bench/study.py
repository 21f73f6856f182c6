"""What a study is: curves to measure, and a way to say what they show."""

from __future__ import annotations

import hashlib
import inspect
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from shotmill.decoding.precision import BackendName
from shotmill.errors import ShotmillError
from shotmill.timing.clocks import Function
from shotmill.timing.timer import Case, Timing

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.figure import Figure

Setup = Callable[..., Case | Function]
Grid = Mapping[str, Iterable[Any]]

MAX_CASES = 100_000


def cases_of(grid: Grid) -> list[dict[str, Any]]:
    """Every combination of a grid's values, which are numbers or text."""
    axes = {name: _plain_values(name, values) for name, values in grid.items()}
    if (count := math.prod(map(len, axes.values()))) > MAX_CASES:
        raise ShotmillError(f"the grid has {count:,} cases, and the limit is {MAX_CASES:,}")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _plain_values(name: str, values: Any) -> list[Any]:
    listed = values if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    plain: dict[Any, None] = {}
    for value in listed:
        value = value.item() if isinstance(value, np.generic) else value
        if not isinstance(value, str | int | float):
            raise ShotmillError(f"grid[{name!r}] holds {value!r}, but takes only numbers and text")
        plain[value] = None
        if len(plain) > MAX_CASES:
            break
    if not plain:
        raise ShotmillError(f"grid[{name!r}] is empty")
    return list(plain)


@dataclass(frozen=True)
class Curve:
    """Cases that are timed together, interleaved, on one device.

    Attributes:
        setup: Called on the worker with a case's parameters, off the clock.
        fresh: Give each case a process of its own, in which nothing has run yet.
    """

    name: str
    setup: Setup
    cases: Sequence[Mapping[str, Any]]
    timing: Timing = field(default_factory=Timing)
    fresh: bool = False

    @property
    def function(self) -> Setup:
        return self.setup.func if isinstance(self.setup, partial) else self.setup

    @cached_property
    def key(self) -> str:
        """Changes with the cases, the timing, and any line of the file that holds the setup."""
        code = getattr(self.function, "__qualname__", type(self.function).__qualname__)
        with suppress(OSError, TypeError):  # A function that was typed at a prompt has no file.
            code += repr(inspect.findsource(self.function))
        asked = [code, self.cases, self.timing.model_dump(), self.fresh]
        return hashlib.sha256(json.dumps(asked).encode()).hexdigest()


@dataclass(frozen=True)
class Study:
    """`explain` and `draw` are given the dataset without its failed cases."""

    name: str
    curves: Callable[[BackendName], list[Curve]]
    explain: Callable[[xr.Dataset], list[str]]
    draw: Callable[[xr.Dataset, Figure], None]
    needs_gpu: bool = False
