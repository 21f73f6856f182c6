"""What a device must offer. Everything above these few kernels is written once, for both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

import numpy as np

from shotmill.decoding.bits import Array, joined, word_count

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from shotmill.decoding.graph import Graph
    from shotmill.decoding.schedule import Schedule
    from shotmill.decoding.settings import Precision
    from shotmill.sampling.shots import FaultTables


class Extras(NamedTuple):
    """What is wanted of a decoder beyond its prediction."""

    corrections: bool = False
    # The posteriors that the answer was read from, or the highest that each has been in its leg.
    posteriors: Literal["answer", "peak"] | None = None


class Answers(NamedTuple):
    """A row a shot, on the device. An extra that is not wanted has no columns."""

    observables: Array  # uint32 words
    converged: Array  # bool
    iterations: Array  # int32
    corrections: Array  # uint32 words, a bit a variable
    posteriors: Array  # log-odds, a column a variable

    @classmethod
    def blank(
        cls, xp: ModuleType, shots: int, graph: Graph, extras: Extras, precision: Precision
    ) -> Answers:
        variables = graph.num_variables
        return cls(
            xp.zeros((shots, word_count(graph.observables.shape[0])), np.uint32),
            xp.empty(shots, np.bool_),
            xp.empty(shots, np.int32),
            xp.zeros((shots, word_count(variables) if extras.corrections else 0), np.uint32),
            xp.empty(
                (shots, variables if extras.posteriors else 0),
                np.promote_types(precision, np.float32),
            ),
        )

    @classmethod
    def joined(cls, parts: Sequence[Answers]) -> Answers:
        return cls(*map(joined, zip(*parts, strict=True)))

    def overwrite(self, rows: Array, newer: Answers) -> None:
        for old, new in zip(self, newer, strict=True):
            if new.size:
                old[rows] = new


class Propagator(Protocol):
    def __call__(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        """Decode those rows of `events`, or every row if `shots` is None. With a schedule's
        `own_priors`, `priors` has a row of negative log-odds for each shot that is decoded."""


# (events, shots, posteriors): a shot whose syndrome has no solution comes back unconverged.
Solver = Callable[[Array, Array, Array], Answers]
# (first shot, count) to a row of words a shot: the detectors' words, then the observables'.
Sampler = Callable[[int, int], Array]


class Backend(Protocol):
    """`events` are always uint32 words, a row a shot, and hold every detector of the model."""

    xp: ModuleType
    workspace_bytes: int  # what the shots in hand at one time may take up

    def to_host(self, array: Array) -> NDArray[Any]: ...

    def sampler(self, tables: FaultTables) -> Sampler: ...

    def propagator(
        self, graph: Graph, schedule: Schedule, precision: Precision, extras: Extras
    ) -> Propagator: ...

    def tune(
        self, graph: Graph, schedule: Schedule, precision: Precision, events: Callable[[int], Array]
    ) -> bool:
        """Find how later propagators run quickest, on as many `events` as it asks for. Returns
        whether that changes them."""

    def ordered_statistics(self, graph: Graph, order: int, extras: Extras) -> Solver: ...

    def tally(
        self, answers: Answers, stages: Array, truth: Array, edges: Array, counts: Array
    ) -> Array:
        """Add shots `edges[i]` up to `edges[i + 1]` to row i of `counts`, whose columns are set
        out in `shotmill.sampling.tally`. Returns whether each shot was an error."""
