"""The GPU behind the `Backend` interface."""

from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any

import cupy as cp
import cupyx
import numpy as np
from numpy.typing import NDArray

from shotmill.decoding.answers import Answers, Extras
from shotmill.decoding.backend import Propagator, Solver
from shotmill.decoding.bits import Array
from shotmill.decoding.gpu import checking, programs, shapes
from shotmill.decoding.gpu.decoders import GpuPropagator, GpuSolver
from shotmill.decoding.gpu.launch import BLOCK, free_bytes, generic_kernel, start_compiling
from shotmill.decoding.gpu.layout import WARP, Card, ceil_div
from shotmill.decoding.gpu.source import rows_source, shots_source
from shotmill.decoding.gpu.streams import device_name
from shotmill.decoding.graph import Graph
from shotmill.decoding.schedule import OsdSweep, Schedule
from shotmill.decoding.settings import Precision

_MOST_WORKSPACE_BYTES = 768 << 20


class GpuBackend:
    """Uses the current device, and the calling thread's stream."""

    xp: ModuleType = cp

    def __init__(self) -> None:
        device = cp.cuda.Device()
        self.card = Card(
            int(device.compute_capability),
            device.attributes["MaxSharedMemoryPerBlockOptin"],
            device.attributes["MaxSharedMemoryPerMultiprocessor"],
            device.attributes["MaxThreadsPerMultiProcessor"],
        )
        self.workspace_bytes = min(_MOST_WORKSPACE_BYTES, free_bytes() // 8)
        start_compiling(shots_source, rows_source)

    def to_host(self, array: Array) -> NDArray[Any]:
        pinned: NDArray[Any] = cupyx.empty_pinned(array.shape, array.dtype)
        if array.size:
            array.get(out=pinned)
        return pinned

    def propagator(
        self, graph: Graph, schedule: Schedule, precision: Precision, extras: Extras
    ) -> Propagator:
        fitting = programs.all_shapes(graph, precision, self.card, schedule.sum_product)
        shape = shapes.ShapeFile(device_name(), graph, precision, schedule).read(fitting)
        return GpuPropagator(graph, schedule, precision, extras, self.card, shape)

    def choose_shape(self, graph: Graph, schedule: Schedule, precision: Precision) -> bool:
        fitting = programs.all_shapes(graph, precision, self.card, schedule.sum_product)
        file = shapes.ShapeFile(device_name(), graph, precision, schedule)
        if len(fitting) < 2 or file.read(fitting):
            return False
        trial = shapes.trial_schedule(schedule)
        build = partial(GpuPropagator, graph, trial, precision, Extras(), self.card)
        events = checking.trial_events(graph, shapes.trial_shots(graph), graded=False)
        times = shapes.time_shapes(programs.promising(fitting), build, cp.asarray(events))
        file.write(best := min(times, key=times.__getitem__, default=fitting[0]))
        cp.get_default_memory_pool().free_all_blocks(cp.cuda.get_current_stream())
        return best != fitting[0]

    def ordered_statistics(self, graph: Graph, sweep: OsdSweep, extras: Extras) -> Solver:
        return GpuSolver(graph, sweep, extras, self.card)

    def for_rows(self, kernel: str, count: int, *arguments: Any) -> None:
        if kernel == "set_priors":  # CUDA has one for each precision.
            kernel += f"_{arguments[-1].dtype}"
        written = [each for each in arguments if isinstance(each, cp.ndarray)]
        written += [array for each in arguments if isinstance(each, Answers) for array in each]
        generic_kernel(rows_source, kernel)(
            (ceil_div(count * WARP, BLOCK),),
            [_argument(each) for each in (count, *arguments)],
            written,
        )


def _argument(value: Any) -> Any:
    """An argument as `cuda/rows.cu` takes it: a number, `Rows`, a `Column` or a struct."""
    if isinstance(value, tuple):
        strided = isinstance(value, Answers)  # Tables are contiguous.
        words = [word for each in value for word in _words(each, strided=strided)]
    elif isinstance(value, cp.ndarray):
        words = list(_words(value, strided=True))
    else:
        return np.int64(value) if isinstance(value, int) else value
    return np.array(words, np.int64).view(f"V{8 * len(words)}")


def _words(array: Array, *, strided: bool) -> Iterator[int]:
    yield array.data.ptr
    if array.ndim == 2:
        yield from array.shape
    if array.ndim == 2 or strided:
        yield array.strides[0] // array.itemsize
