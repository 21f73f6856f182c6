"""The CPU behind the `Backend` interface."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from types import ModuleType
from typing import Any

import numpy as np
import psutil
from cachetools import TTLCache, cached
from numpy.typing import NDArray

from shotmill.decoding import bits
from shotmill.decoding.answers import Answers, Extras
from shotmill.decoding.backend import Propagator, Solver
from shotmill.decoding.cpu import osd, rows, shots
from shotmill.decoding.cpu.propagate import propagate
from shotmill.decoding.cpu.simd import LANES
from shotmill.decoding.cpu.tables import Tables
from shotmill.decoding.graph import Graph
from shotmill.decoding.odds import SERIES
from shotmill.decoding.schedule import OsdSweep, Schedule
from shotmill.decoding.settings import Precision

_MOST_WORKSPACE_BYTES = 64 << 20  # a thread
_PARTS_PER_THREAD = 4  # evens out threads that meet hard shots
_LEAST_PART_EDGES = 1_000_000  # less work than this is not worth a thread
_FREE_BYTES_SECONDS = 0.1  # Asking takes longer than making a small graph's tables.


class CpuBackend:
    xp: ModuleType = np

    def __init__(self, threads: int = 1) -> None:
        self._threads = threads
        self.workspace_bytes: int = min(_MOST_WORKSPACE_BYTES * threads, _free_bytes() // 8)

    def to_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return array

    def propagator(
        self, graph: Graph, schedule: Schedule, precision: Precision, extras: Extras
    ) -> Propagator:
        tables = Tables.of(graph, precision, sum_product=schedule.sum_product)
        series = SERIES[precision] if schedule.sum_product else None
        peak = extras.posteriors == "peak"
        vectors = graph.num_edges + 2 * graph.num_variables + 9 * graph.num_checks
        threads = self._threads_that_fit(graph, vectors * LANES * tables.priors.itemsize, "BP")

        def decode(
            events: NDArray[np.uint32],
            shots: NDArray[np.int64] | None,
            priors: NDArray[Any] | None = None,
        ) -> Answers:
            syndromes = _syndromes(graph, events, shots)
            own = np.empty((len(syndromes), 0), precision) if priors is None else priors
            return _in_parts(
                lambda part, out: propagate(
                    tables, schedule, series, syndromes[part], own[part], out, peak
                ),
                graph.blank_answers(np, len(syndromes), extras, precision),
                threads,
                least=max(LANES, _LEAST_PART_EDGES // (graph.num_edges + 1)),
            )

        return decode

    def choose_shape(self, graph: Graph, schedule: Schedule, precision: Precision) -> bool:
        return False  # there is only one way to run

    def ordered_statistics(self, graph: Graph, sweep: OsdSweep, extras: Extras) -> Solver:
        tables = Tables.of(graph, "float32")
        state_bytes = graph.num_checks**2 // 8 + 64 * graph.num_variables
        threads = self._threads_that_fit(graph, state_bytes, "OSD")

        def solve(
            events: NDArray[np.uint32],
            chosen: NDArray[np.int64],
            posteriors: NDArray[Any],
            weights: NDArray[np.int64] | None,
        ) -> Answers:
            syndromes = _syndromes(graph, events, chosen)
            own = np.empty((len(chosen), 0), np.int64) if weights is None else weights
            return _in_parts(
                lambda part, out: osd.solve(
                    tables, sweep, syndromes[part], _ranked(posteriors[part]), own[part], out
                ),
                graph.blank_answers(np, len(chosen), extras, "float32"),
                threads,
                least=1,
            )

        return solve

    def for_rows(self, kernel: str, count: int, *arguments: Any) -> None:
        function, row_bytes = getattr(rows, kernel), arguments[-1][:1].nbytes
        least = _LEAST_PART_EDGES // (row_bytes + 100)
        _share(
            lambda part: function(*part.indices(count)[:2], *arguments), count, self._threads, least
        )

    def _threads_that_fit(self, graph: Graph, state_bytes: int, what: str) -> int:
        if state_bytes > (free := _free_bytes()):
            raise graph.too_large(what, state_bytes, free, "memory")
        return max(1, min(self._threads, free // 2 // max(1, state_bytes)))


@cached(TTLCache(1, _FREE_BYTES_SECONDS), lock=Lock())
def _free_bytes() -> int:
    return int(psutil.virtual_memory().available)


def _in_parts(
    kernel: Callable[[slice, Answers], None], answers: Answers, threads: int, *, least: int
) -> Answers:
    """Fill `answers`, sharing the shots among the threads in parts of at least `least`."""

    def run(part: slice) -> None:
        kernel(part, Answers(*(array[part] for array in answers)))

    _share(run, len(answers.converged), threads, least)
    return answers


def _share(run: Callable[[slice], None], count: int, threads: int, least: int) -> None:
    size = max(1, least, -(-count // (threads * _PARTS_PER_THREAD)))
    if threads == 1 or count <= size:
        run(slice(count))
    else:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(run, (slice(at, at + size) for at in range(0, count, size))))


def _syndromes(
    graph: Graph, events: NDArray[np.uint32], chosen: NDArray[np.int64] | None
) -> NDArray[np.uint32]:
    chosen = np.arange(len(events)) if chosen is None else chosen
    syndromes: NDArray[np.uint32] = np.zeros(
        (len(chosen), bits.word_count(graph.num_checks)), np.uint32
    )
    shots.select(events, chosen, graph.detectors, syndromes)
    return syndromes


def _ranked(posteriors: NDArray[Any]) -> NDArray[np.int64]:
    return np.argsort(-posteriors, kind="stable")
