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
        self._given = cupyx.zeros_pinned(shape, np.uint32)
        # The graph uses the function's tables and this pool's memory, so both must stay.
        self._function, self._pool = function, cp.cuda.MemoryPool()
        cp.cuda.get_current_stream().synchronize()  # The function's tables are on the device.
        with self._stream, cp.cuda.using_allocator(self._pool.malloc):
            given = cp.zeros(shape, np.uint32)
            # A first call compiles and checks the kernels, and shows the shapes of the results.
            self._found = [cupyx.empty_pinned(each.shape, each.dtype) for each in function(given)]
            self._stream.synchronize()
            self._stream.begin_capture()
            try:
                self._copy(given.data.ptr, self._given.ctypes.data, given.nbytes)
                for host, each in zip(self._found, function(given), strict=True):
                    self._copy(host.ctypes.data, cp.ascontiguousarray(each).data.ptr, host.nbytes)
            finally:
                self._graph = self._stream.end_capture()

    def _copy(self, target: int, source: int, size: int) -> None:
        """CuPy's own copies refuse to be recorded, in case the host's memory is freed."""
        if size:
            kind = cp.cuda.runtime.memcpyDefault
            cp.cuda.runtime.memcpyAsync(target, source, size, kind, self._stream.ptr)

    def __call__(self, rows: NDArray[np.uint32]) -> list[NDArray[Any]]:
        with self._lock:
            self._given[: len(rows)], self._given[len(rows) :] = rows, 0
            self._graph.launch(self._stream)
            self._stream.synchronize()
            return [each[: len(rows)].copy() for each in self._found]
