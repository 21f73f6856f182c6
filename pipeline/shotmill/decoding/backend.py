"""What a device must offer. Everything above these few kernels is written once, for both."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from shotmill.decoding.answers import Answers, Extras
from shotmill.decoding.bits import Array

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from shotmill.decoding.graph import Graph
    from shotmill.decoding.schedule import OsdSweep, Schedule
    from shotmill.decoding.settings import Precision

T = TypeVar("T", bound=tuple[Any, ...])


class Propagator(Protocol):
    def __call__(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        """Decode those rows of `events`, or every row if `shots` is None. With a schedule's
        `own_priors`, `priors` has a row of negative log-odds for each shot that is decoded."""


# (events, shots, posteriors, weights): a shot whose syndrome has no solution comes back
# unconverged. `weights` has an int64 row for each shot that is decoded, or is None for the graph's.
Solver = Callable[[Array, Array, Array, Array | None], Answers]


class Backend(Protocol):
    """`events` are always uint32 words, a row a shot, and hold every detector of the model."""

    xp: ModuleType
    workspace_bytes: int  # what the shots in hand at one time may take up

    def to_host(self, array: Array) -> NDArray[Any]: ...

    def propagator(
        self, graph: Graph, schedule: Schedule, precision: Precision, extras: Extras
    ) -> Propagator: ...

    def choose_shape(self, graph: Graph, schedule: Schedule, precision: Precision) -> bool:
        """Time the ways to launch later propagators. Returns whether that changes them."""

    def ordered_statistics(self, graph: Graph, sweep: OsdSweep, extras: Extras) -> Solver: ...

    def for_rows(self, kernel: str, count: int, *arguments: Any) -> None:
        """Run a kernel that treats each of `count` rows alone. It is the function of that name in
        `cpu/rows.py` or `cuda/rows.cu`. Arguments are arrays, numbers, or tuples from `upload`."""


def upload(tables: T, backend: Backend) -> T:
    """A named tuple of constant tables, with its arrays on the device."""
    xp = backend.xp
    members = (xp.ascontiguousarray(xp.asarray(m)) if np.ndim(m) else m for m in tables)
    return type(tables)(*members)


def wait_for(backend: Backend) -> None:
    """Return once the calling thread's work on the device is done."""
    backend.to_host(backend.xp.zeros(1))


def slices(count: int, shot_bytes: int, backend: Backend) -> Iterator[slice]:
    """Cut `count` shots into equal slices that fit the backend's workspace.

    No shots make one empty slice, so that decoding nothing compiles everything.
    """
    most = max(1, backend.workspace_bytes // max(1, shot_bytes))
    number = max(1, -(-count // most))
    return (slice(count * i // number, count * (i + 1) // number) for i in range(number))
