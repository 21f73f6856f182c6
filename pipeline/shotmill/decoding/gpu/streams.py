"""A worker's streams, each with device memory set aside for it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue

import cupy as cp
import numpy as np

STREAMS = 2


class Streams:
    """While one batch waits for its last few hard shots, the next fills the rest of the card."""

    def __init__(self, workspace_bytes: int) -> None:
        self._idle: SimpleQueue[cp.cuda.Stream] = SimpleQueue()
        self._reserving = threading.Lock()
        for _ in range(STREAMS):
            with cp.cuda.Stream(non_blocking=True) as stream:
                # CuPy's pool keeps freed memory for the stream that used it, and cuts later
                # arrays out of it. After this, a batch asks the driver for nothing.
                cp.empty(workspace_bytes, np.uint8)
            self._idle.put(stream)

    @contextmanager
    def borrow(self) -> Iterator[None]:
        """Wait for an idle stream, and make it the calling thread's."""
        stream = self._idle.get()
        try:
            with stream:
                yield
        finally:
            self._idle.put(stream)

    @contextmanager
    def reserve(self) -> Iterator[None]:
        """Wait until no stream is in use, and keep it so."""
        with self._reserving:
            streams = [self._idle.get() for _ in range(STREAMS)]
        try:
            yield
        finally:
            for stream in streams:
                self._idle.put(stream)


def device_name() -> str:
    name: bytes = cp.cuda.runtime.getDeviceProperties(cp.cuda.runtime.getDevice())["name"]
    return name.decode()
