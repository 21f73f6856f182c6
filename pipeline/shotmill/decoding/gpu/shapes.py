"""Finding the quickest launch shape for a graph on this device, by trying them.

Every shape gives the same bits, and each one tried is checked for that. What is found is kept on
disk, for every later decoder of a graph with the same edges.
"""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import cupy as cp
import numpy as np

from shotmill.caches import cache_folder
from shotmill.decoding.answers import Answers
from shotmill.decoding.backend import Propagator
from shotmill.decoding.bits import Array
from shotmill.decoding.gpu.programs import Shape
from shotmill.decoding.graph import Graph
from shotmill.decoding.schedule import Schedule
from shotmill.decoding.settings import Precision
from shotmill.formats.atomic import write_file
from shotmill.timing.timer import Case, Timing, clock_for, measure

_TIMING = Timing(min_samples=3, max_samples=10, max_seconds=0.2)
_TRIAL_ITERATIONS = 30
_TRIAL_EDGES = 3e9  # shots × edges
_TRIAL_SHOTS = (2048, 1_000_000)
_MOST_BUILDERS = 8


def trial_shots(graph: Graph) -> int:
    return int(np.clip(_TRIAL_EDGES / graph.num_edges, *_TRIAL_SHOTS))


def trial_schedule(schedule: Schedule) -> Schedule:
    """The same kernel, with no shot long enough to decide the time alone."""
    first_iterations = min(schedule.first_iterations, _TRIAL_ITERATIONS)
    legs = min(schedule.legs, 1)
    return schedule._replace(first_iterations=first_iterations, legs=legs, leg_iterations=1)


def time_shapes(
    shapes: Sequence[Shape], build: Callable[[Shape], Propagator], events: Array
) -> dict[Shape, float]:
    """Seconds for each shape that runs, and answers as the first does."""
    builders = min(_MOST_BUILDERS, os.cpu_count() or 1)
    with ThreadPoolExecutor(builders, initializer=cp.cuda.Device().use) as pool:
        built = [pool.submit(build, shape) for shape in shapes]
    expected = built[0].result()(events, None)

    def agrees(answers: Answers) -> bool:
        return all(
            (ours == theirs).all() for ours, theirs in zip(answers[:3], expected, strict=False)
        )

    def setup(future: Any) -> Case:
        return Case(partial(future.result(), events, None), agrees)

    results = measure(
        [partial(setup, each) for each in built], _TIMING, clock_for(_TIMING, gpu=True)
    )
    timed = zip(shapes, results, strict=True)
    return {shape: float(np.median(result.times)) for shape, result in timed if not result.failure}


class ShapeFile:
    """Where one graph's shape is kept. A missing or damaged file only means that it is untuned."""

    def __init__(self, device: str, graph: Graph, precision: Precision, schedule: Schedule) -> None:
        facts = device, version("shotmill"), precision, schedule.memory, graph.checks.shape
        digest = hashlib.sha256(repr(facts).encode())
        for part in (graph.checks.indptr, graph.checks.indices):
            digest.update(part.astype(np.uint32))
        self._path = cache_folder() / "shapes" / f"{digest.hexdigest()}.json"

    def read(self, shapes: Sequence[Shape]) -> Shape | None:
        with suppress(OSError, ValueError):
            kept = json.loads(self._path.read_text())
            return next((shape for shape in shapes if list(shape) == kept), None)
        return None

    def write(self, shape: Shape) -> None:
        write_file(self._path, json.dumps(shape).encode())
