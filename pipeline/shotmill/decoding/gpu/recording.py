"""Replaying a function's launches as one CUDA graph, which spares Python's cost for each."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import cupy as cp
import cupyx
import numpy as np
from numpy.typing import NDArray

from shotmill.decoding.bits import Array


class Recording:
    """A function from rows of words to arrays with as many rows, called from and to the host.

    The function must launch the same kernels whatever the rows hold, so it cannot read from the
    device. A call may have fewer rows than `shape`, and the others are then zeros.
    """

    def __init__(
        self, function: Callable[[Array], Sequence[Array]], shape: tuple[int, int]
    ) -> None:
        self._stream, self._lock = cp.cuda.Stream(non_blocking=True), threading.Lock()
        self._given = cupyx.empty_pinned(shape, np.uint32)
        # The graph uses the function's tables and this pool's memory, so both must stay.
        self._function, self._pool = function, cp.cuda.MemoryPool()
        cp.cuda.get_current_stream().synchronize()  # The function's tables are on the device.
        with self._stream, cp.cuda.using_allocator(self._pool.malloc):
            given = cp.zeros(shape, np.uint32)
            # A first call compiles and checks the kernels, and shows the sizes of the results.
            hosts = [
                cupyx.empty_pinned(each.size, np.uint8) for each in _allocations(function(given))
            ]
            self._stream.synchronize()
            self._stream.begin_capture()
            try:
                self._copy(given.data.ptr, self._given.ctypes.data, given.nbytes)
                results = function(given)
                copies = dict(zip(_allocations(results), hosts, strict=True))
                for memory, host in copies.items():
                    self._copy(host.ctypes.data, memory.ptr, memory.size)
            finally:
                self._graph = self._stream.end_capture()
        self._found = [_on_host(each, copies) for each in results]

    def _copy(self, target: int, source: int, size: int) -> None:
        """CuPy's own copies refuse to be recorded, in case the host's memory is freed."""
        kind = cp.cuda.runtime.memcpyDefault
        cp.cuda.runtime.memcpyAsync(target, source, size, kind, self._stream.ptr)

    def __call__(self, rows: NDArray[np.uint32]) -> list[NDArray[Any]]:
        count = len(rows)
        with self._lock:
            self._given[:count], self._given[count:] = rows, 0
            self._graph.launch(self._stream)
            self._stream.synchronize()
            return [each[:count].copy() for each in self._found]


def _allocations(arrays: Sequence[Array]) -> list[Any]:
    """Arrays that share their memory come back in one copy, since each takes microseconds."""
    return list(dict.fromkeys(each.data.mem for each in arrays if each.size))


def _on_host(array: Array, copies: dict[Any, NDArray[np.uint8]]) -> NDArray[Any]:
    if not array.size:
        return np.empty(array.shape, array.dtype)
    memory = array.data.mem
    offset = array.data.ptr - memory.ptr
    return np.ndarray(array.shape, array.dtype, copies[memory], offset, array.strides)
