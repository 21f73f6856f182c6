"""Compiling and launching kernels with CuPy. Launches go to the calling thread's stream."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, lru_cache
from typing import Any

import cupy as cp
import numpy as np

from shotmill.decoding import bits
from shotmill.decoding.bits import Array
from shotmill.decoding.gpu.layout import NONE, ceil_div, padded
from shotmill.decoding.gpu.programs import Program
from shotmill.decoding.gpu.source import OPTIONS, shots_source
from shotmill.decoding.graph import Graph

_BLOCK = 256
_MOST_COMPILERS = 8
_SCRATCH_SHARE = 0.25  # of free memory, for one launch: a worker has several under way


_compilers = ThreadPoolExecutor(_MOST_COMPILERS)


@lru_cache(maxsize=64)
def _module(source: str, device: int) -> Future[Any]:
    """Compiling takes seconds, so a decoder's kernels are compiled side by side."""

    def compile_() -> Any:
        with cp.cuda.Device(device):
            (module := cp.RawModule(code=source, options=OPTIONS)).compile()
        return module

    return _compilers.submit(compile_)


@lru_cache
def shot_kernel(name: str) -> Any:
    return _module(shots_source(), cp.cuda.runtime.getDevice()).result().get_function(name)


def launch(kernel: Any, threads: int, *arguments: Any) -> None:
    """Run a kernel in at least `threads` threads."""
    if threads:
        kernel((ceil_div(threads, _BLOCK),), (_BLOCK,), arguments)


def struct(*members: Any) -> np.ndarray:
    """A C struct to pass by value. An array becomes its address, and must outlive the launch."""
    values = [m if isinstance(m, np.generic) else np.uint64(m.data.ptr) for m in members]
    layout = np.dtype([(f"m{i}", value.dtype) for i, value in enumerate(values)], align=True)
    return np.array([tuple(values)], layout)


def row_stride(rows: Array) -> np.uint32:
    return np.uint32(rows.strides[0] // rows.itemsize)


def free_bytes() -> int:
    return int(cp.cuda.runtime.memGetInfo()[0] + cp.get_default_memory_pool().free_bytes())


class PersistentKernel:
    """A `Program` on the device. Its blocks stay, and take shots from a queue."""

    def __init__(self, program: Program, name: str, graph: Graph) -> None:
        self._program, self._name = program, name
        self._module = _module(program.source, cp.cuda.runtime.getDevice())
        tables = sum(table.nbytes for members in program.structs for table in members)
        room = int((free_bytes() - tables) * _SCRATCH_SHARE)
        if room < program.scratch_bytes:
            needed = tables + program.scratch_bytes / _SCRATCH_SHARE
            raise graph.too_large("decoding", needed, free_bytes(), "GPU memory")
        self._affordable_blocks = room // max(1, program.scratch_bytes)

        self._tables = [[cp.asarray(table) for table in members] for members in program.structs]
        self._structs = [struct(*members) for members in self._tables]
        self._words = bits.word_count(len(program.checks))
        checks = padded(program.checks, 32 * self._words)
        detectors = np.append(graph.detectors, NONE)[checks].reshape(self._words, 32)
        self._detectors = cp.asarray(detectors.T.astype(np.uint32, order="C"))
        self._assumed = cp.asarray(bits.pack(np.append(graph.assumed_checks, False)[checks][None]))

    @cached_property
    def _kernel(self) -> Any:
        kernel = self._module.result().get_function(self._name)
        kernel.max_dynamic_shared_size_bytes = self._program.shared_bytes
        return kernel

    @cached_property
    def _most_blocks(self) -> int:
        per_sm = cp.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
            self._kernel.kernel.ptr, self._program.threads, self._program.shared_bytes
        )
        sms: int = cp.cuda.Device().attributes["MultiProcessorCount"]
        return min(int(per_sm) * sms, self._affordable_blocks)

    def syndromes(self, events: Array, chosen: Array | None) -> Array:
        """The chosen shots' detectors, in the order that the kernel has its checks."""
        shots = len(events if chosen is None else chosen)
        syndromes = cp.empty((shots, self._words), np.uint32)
        launch(
            shot_kernel("select_checks"),
            syndromes.size,
            *(events, row_stride(events), np.uint64(0) if chosen is None else chosen),
            *(np.uint32(shots), self._detectors, self._assumed, np.uint32(self._words), syndromes),
        )
        return syndromes

    def workspace(self, wanted_blocks: int) -> tuple[int, Array, Array]:
        """How many blocks to launch, a new queue, and their scratch memory."""
        blocks = min(self._most_blocks, wanted_blocks)
        scratch = cp.empty(blocks * self._program.scratch_bytes, np.uint8)
        return blocks, cp.zeros(1, np.uint32), scratch

    def __call__(self, blocks: int, *arguments: Any) -> None:
        if blocks:
            threads, shared = self._program.threads, self._program.shared_bytes
            self._kernel((blocks,), (threads,), (*self._structs, *arguments), shared_mem=shared)
