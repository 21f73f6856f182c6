"""Compiling and launching kernels with CuPy. Launches go to the calling thread's stream."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, cached_property, lru_cache
from typing import Any

import cupy as cp
import numpy as np

from shotmill.decoding import bits
from shotmill.decoding.bits import Array
from shotmill.decoding.gpu import checking
from shotmill.decoding.gpu.layout import NONE, ceil_div, padded
from shotmill.decoding.gpu.programs import Program
from shotmill.decoding.gpu.source import OPTIONS, UNOPTIMISED, shots_source
from shotmill.decoding.gpu.streams import device_name
from shotmill.decoding.graph import Graph

BLOCK = 256
_MOST_COMPILERS = 8  # NVRTC takes about 50 MiB in each thread, and keeps it.
_SCRATCH_SHARE = 0.25  # of free memory, for one launch: a worker has several under way
_CONVINCING_THREADS = 4096  # A smaller launch is checked, but may not have tried every branch.


_compilers = ThreadPoolExecutor(_MOST_COMPILERS)


@lru_cache(maxsize=128)
def _module(source: str, device: int, *, optimised: bool = True) -> Future[Any]:
    """Compiling takes seconds, so a decoder's kernels are compiled side by side."""

    def compile_() -> Any:
        options = OPTIONS if optimised else (*OPTIONS, *UNOPTIMISED)
        with cp.cuda.Device(device):
            (module := cp.RawModule(code=source, options=options)).compile()
        return module

    return _compilers.submit(compile_)


def verdicts() -> checking.Verdicts:
    return _verdicts(cp.cuda.runtime.getDevice())


@cache
def _verdicts(device: int) -> checking.Verdicts:
    compiler, driver = cp.cuda.nvrtc.getVersion(), cp.cuda.runtime.driverGetVersion()
    return checking.Verdicts(f"{device_name()}, NVRTC {compiler}, driver {driver}, {OPTIONS}")


def struct(*members: Any) -> np.ndarray:
    """A C struct to pass by value. An array becomes its address, and must outlive the launch."""
    values = [m if isinstance(m, np.generic) else np.uint64(m.data.ptr) for m in members]
    packed = np.array([tuple(values)], _struct_layout(*map(type, values)))
    return packed.view(f"V{packed.nbytes}")  # CuPy is slow to take in named fields.


@cache
def _struct_layout(*kinds: type) -> np.dtype[Any]:
    return np.dtype([(f"m{i}", kind) for i, kind in enumerate(kinds)], align=True)


def row_stride(rows: Array) -> np.uint32:
    return np.uint32(rows.strides[0] // rows.itemsize)


def free_bytes() -> int:
    return int(cp.cuda.runtime.memGetInfo()[0] + cp.get_default_memory_pool().free_bytes())


class GenericKernel:
    """A kernel with no size compiled in. Until it has passed its check on this kind of device,
    each launch is also made with the optimiser off, and the two must write the same bits."""

    def __init__(self, source: str, name: str, device: int) -> None:
        self._name, self._key = name, f"{name}\n{source}"
        self._module, self._reference = _module(source, device), None
        self._functions: dict[Future[Any], Any] = {}
        self._checking = threading.Lock()
        if not verdicts().has_passed(self._key):
            self._reference = _module(source, device, optimised=False)

    def __call__(
        self, grid: tuple[int, ...], arguments: Sequence[Any], outputs: Sequence[Array]
    ) -> None:
        """Launch a grid of blocks of BLOCK threads. `outputs` are the arrays that it may change."""

        def run(module: Future[Any]) -> None:
            if module not in self._functions:
                self._functions[module] = module.result().get_function(self._name)
            self._functions[module](grid, (BLOCK,), tuple(arguments))

        if not all(grid):
            self._module.result()
        elif (reference := self._reference) is None:
            run(self._module)
        elif _is_recording():  # Nothing can be compared then.
            run(reference)
        else:
            with self._checking:
                self._run_checked(run, outputs, BLOCK * int(np.prod(grid)) >= _CONVINCING_THREADS)

    def _run_checked(
        self, run: Callable[[Future[Any]], None], outputs: Sequence[Array], convincing: bool
    ) -> None:
        reference, before = self._reference, [each.copy() for each in outputs]
        run(self._module)
        if reference is None:  # Another thread has just finished the check.
            return
        found = [each.get() for each in outputs]
        for each, original in zip(outputs, before, strict=True):
            each[...] = original
        run(reference)
        if not checking.agree(found, [each.get() for each in outputs]):
            checking.warn_of_replacement(f"The GPU kernel {self._name}")
            self._module, self._reference = reference, None
        elif convincing:
            verdicts().record_pass(self._key)
            self._reference = None


def _is_recording() -> bool:
    stream = cp.cuda.get_current_stream()
    return bool(stream.ptr and stream.is_capturing())


def generic_kernel(source: Callable[[], str], name: str) -> GenericKernel:
    return _generic_kernel(source, name, cp.cuda.runtime.getDevice())


@cache
def _generic_kernel(source: Callable[[], str], name: str, device: int) -> GenericKernel:
    return GenericKernel(source(), name, device)


def start_compiling(*sources: Callable[[], str]) -> None:
    """Have these ready by the time that they are first launched."""
    for source in sources:
        _module(source(), cp.cuda.runtime.getDevice())


class PersistentKernel:
    """A `Program` on the device. Its blocks stay, and take shots from a queue."""

    def __init__(
        self, program: Program, name: str, graph: Graph, *, optimised: bool = True
    ) -> None:
        self.program, self._name = program, name
        self._module = _module(program.source, cp.cuda.runtime.getDevice(), optimised=optimised)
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

    @cached_property
    def _kernel(self) -> Any:
        kernel = self._module.result().get_function(self._name)
        kernel.max_dynamic_shared_size_bytes = self.program.shared_bytes
        return kernel

    @cached_property
    def _most_blocks(self) -> int:
        per_sm = cp.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
            self._kernel.kernel.ptr, self.program.threads, self.program.shared_bytes
        )
        sms: int = cp.cuda.Device().attributes["MultiProcessorCount"]
        return min(int(per_sm) * sms, self._affordable_blocks)

    def syndromes(self, events: Array, chosen: Array | None) -> Array:
        """The chosen shots' detectors, in the order that the kernel has its checks."""
        shots = len(events if chosen is None else chosen)
        syndromes = cp.empty((shots, self._words), np.uint32)
        arguments = (
            *(events, row_stride(events), np.uint64(0) if chosen is None else chosen),
            *(np.uint32(shots), self._detectors, np.uint32(self._words), syndromes),
        )
        select = generic_kernel(shots_source, "select_checks")
        select((ceil_div(syndromes.size, BLOCK),), arguments, [syndromes])
        return syndromes

    def workspace(self, wanted_blocks: int) -> tuple[int, Array, Array]:
        """How many blocks to launch, a new queue, and their scratch memory."""
        blocks = min(self._most_blocks, wanted_blocks)
        scratch = cp.empty(blocks * self.program.scratch_bytes, np.uint8)
        return blocks, cp.zeros(1, np.uint32), scratch

    def __call__(self, blocks: int, *arguments: Any) -> None:
        if blocks:
            threads, shared = self.program.threads, self.program.shared_bytes
            self._kernel((blocks,), (threads,), (*self._structs, *arguments), shared_mem=shared)
