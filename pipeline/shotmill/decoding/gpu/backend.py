"""The GPU behind the `Backend` interface."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import cupy as cp
import cupyx
import numpy as np
from numpy.typing import NDArray

from shotmill.decoding.backend import Answers, Extras, Propagator, Sampler, Solver
from shotmill.decoding.bits import Array
from shotmill.decoding.gpu import programs, tuning
from shotmill.decoding.gpu.launch import (
    PersistentKernel,
    free_bytes,
    launch,
    row_stride,
    shot_kernel,
    struct,
)
from shotmill.decoding.gpu.layout import Card, ceil_div, syndrome_bytes
from shotmill.decoding.gpu.source import SAMPLER_TEAM
from shotmill.decoding.gpu.streams import device_name
from shotmill.decoding.graph import Graph
from shotmill.decoding.schedule import Schedule
from shotmill.decoding.settings import Precision
from shotmill.sampling.shots import FaultTables
from shotmill.sampling.tally import ITERATION_BINS

_MOST_WORKSPACE_BYTES = 768 << 20
_TALLY_THREADS, _TALLY_SHOTS = 256, 4096  # of a CUDA block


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
        self._bins = cp.asarray(ITERATION_BINS)

    def to_host(self, array: Array) -> NDArray[Any]:
        pinned: NDArray[Any] = cupyx.empty_pinned(array.shape, array.dtype)
        if array.size:
            array.get(out=pinned)
        return pinned

    def sampler(self, tables: FaultTables) -> Sampler:
        members = [cp.asarray(m) if isinstance(m, np.ndarray) else m for m in tables]
        members += [np.uint32(len(tables.hit_thresholds)), np.uint32(len(tables.blank))]
        kernel = shot_kernel("sample")

        def sample(start: int, count: int) -> Array:
            rows = cp.empty((count, len(tables.blank)), np.uint32)
            arguments = struct(*members), np.uint64(start), np.uint32(count), rows
            launch(kernel, count * SAMPLER_TEAM, *arguments)
            return rows

        return sample

    def propagator(
        self, graph: Graph, schedule: Schedule, precision: Precision, extras: Extras
    ) -> Propagator:
        shapes = programs.all_shapes(graph, precision, self.card, schedule.sum_product)
        shape = self._shape_file(graph, schedule, precision).read(shapes)
        return self.shaped_propagator(graph, schedule, precision, extras, shape)

    def tune(
        self, graph: Graph, schedule: Schedule, precision: Precision, events: Callable[[int], Array]
    ) -> bool:
        shapes = programs.all_shapes(graph, precision, self.card, schedule.sum_product)
        file = self._shape_file(graph, schedule, precision)
        if len(shapes) < 2 or file.read(shapes):
            return False
        trial = tuning.trial_schedule(schedule)
        build = partial(self.shaped_propagator, graph, trial, precision, Extras())
        times = tuning.time_shapes(
            programs.promising(shapes), build, events(tuning.trial_shots(graph))
        )
        file.write(best := min(times, key=times.__getitem__, default=shapes[0]))
        cp.get_default_memory_pool().free_all_blocks(cp.cuda.get_current_stream())
        return best != shapes[0]

    def _shape_file(
        self, graph: Graph, schedule: Schedule, precision: Precision
    ) -> tuning.ShapeFile:
        return tuning.ShapeFile(device_name(), graph, precision, schedule)

    def shaped_propagator(
        self,
        graph: Graph,
        schedule: Schedule,
        precision: Precision,
        extras: Extras,
        shape: programs.Shape | None,
    ) -> Propagator:
        layout = programs.choose_layout(graph, precision, self.card, schedule.sum_product, shape)
        program = programs.decoder_program(
            graph, layout, schedule, precision, extras, self.card.arch
        )
        kernel = PersistentKernel(program, "decode", graph)
        s = schedule
        counts = s.first_iterations, s.leg_iterations, s.legs, s.solutions, s.quorum
        numbers = struct(
            *np.array([*counts, s.early_exit, s.adaptive_scale], np.int32),
            *np.array([s.scale, s.gamma0, s.gamma_min, s.gamma_span], np.float32),
        )
        lanes, overflow_bytes = (
            4 // np.dtype(precision).itemsize,
            syndrome_bytes(len(layout.checks)),
        )

        def decode(events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
            syndromes = kernel.syndromes(events, shots)
            own = np.uint64(0) if priors is None else priors
            answers = Answers.blank(cp, len(syndromes), graph, extras, precision)
            blocks, queue, scratch = kernel.workspace(ceil_div(len(syndromes), lanes))
            overflow = cp.empty(blocks * overflow_bytes, np.uint8)
            batch = struct(syndromes, own, queue, overflow, scratch, np.uint32(len(syndromes)))
            kernel(blocks, numbers, batch, struct(*answers))
            return answers

        return decode

    def ordered_statistics(self, graph: Graph, order: int, extras: Extras) -> Solver:
        kernel = PersistentKernel(
            programs.osd_program(graph, order, extras, self.card), "solve", graph
        )

        def solve(events: Array, chosen: Array, posteriors: Array) -> Answers:
            syndromes, shots = kernel.syndromes(events, chosen), len(chosen)
            answers = Answers.blank(cp, shots, graph, extras, "float32")
            blocks, queue, scratch = kernel.workspace(shots)
            kernel(
                blocks, syndromes, posteriors, np.uint32(shots), queue, scratch, struct(*answers)
            )
            return answers

        return solve

    def tally(
        self, answers: Answers, stages: Array, truth: Array, edges: Array, counts: Array
    ) -> Array:
        failed = cp.empty(len(truth), np.bool_)
        grid = len(counts), min(1024, len(truth) // (len(counts) * _TALLY_SHOTS) + 1)
        shot_kernel("tally")(
            grid,
            (_TALLY_THREADS,),
            (
                *(struct(*answers), stages, truth, row_stride(truth), np.uint32(truth.shape[1])),
                *(edges, self._bins, counts, np.uint32(counts.shape[1]), failed),
            ),
        )
        return failed
