"""The state that a Dask worker keeps between tasks, and the task that decodes a batch."""

from __future__ import annotations

import asyncio
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar, cast

from cachetools import LRUCache
from dask.system import CPU_COUNT
from distributed import Worker, WorkerPlugin, get_worker, secede
from numba.core.event import install_timer

from shotmill.cluster.payloads import unpack
from shotmill.decoding.cards import visible_gpus
from shotmill.decoding.devices import cpu_name, device_answers, open_backend
from shotmill.decoding.precision import BackendName
from shotmill.sampling.blocks import block_edges
from shotmill.sampling.experiment import Batch, Experiment
from shotmill.sampling.rare.ladder import Ladder

_CACHED_EDGES = 16_000_000
_CACHED_POINTS = 32
_LEAST_WORKSPACE_BYTES = 1 << 20
_SHAPES_DUE_SECONDS, _SHAPES_DUE_SECONDS_PER_EDGE = 600.0, 3e-4

T = TypeVar("T")
_installing = threading.Lock()


class DevicePlugin(WorkerPlugin):
    """Holds a worker's backend, streams, memory pools and the models that it has compiled."""

    def __init__(self, backend: BackendName) -> None:
        self.name, self._backend_name = plugin_name(backend), backend

    def setup(self, worker: Worker) -> None:
        self._backend = open_backend(self._backend_name, threads=_cores(self._backend_name))
        self._full_workspace = self._backend.workspace_bytes
        self._loading = threading.Lock()
        self._clock = SharedClock()
        self._experiments: LRUCache[str, Experiment] = LRUCache(_CACHED_EDGES, _cache_share)
        self._device, self._streams = cpu_name(), None
        if self._backend_name == "gpu":
            from shotmill.decoding.gpu.streams import Streams, device_name

            self._device, self._streams = device_name(), Streams(self._backend.workspace_bytes)

    def decode(
        self, point: str, job: bytes | None, start: int, stop: int, ladder: Ladder | None = None
    ) -> Batch | None:
        """Decode shots `start` to `stop` − 1, or estimate from them if there is a `ladder`. `job`
        is the point's packed `Job`, which the worker keeps. Returns None if it is needed and was
        not sent, or if the run has ended."""
        with self._loading:
            if point not in self._experiments:
                if job is None:
                    return None
                self._backend.workspace_bytes = self._full_workspace  # Memory may be free again.
                load = partial(self._load, job)
                self._experiments[point] = self._with_recovery(load)  # This is not timed.
            experiment = self._experiments[point]
        if self._streams:
            secede()  # This frees the worker's one thread to start a batch on another stream.
        compiling: list[float] = []  # Numba meets some types of array only with real shots.
        with (
            self._stream(),
            self._clock.measure() as taken,
            install_timer("numba:compile", compiling.append),
        ):
            if is_abandoned():
                return None
            run = experiment.run if ladder is None else partial(experiment.estimate, ladder=ladder)
            blocks = self._with_recovery(partial(run, block_edges(start, stop)))
        # On a GPU, that would have been another thread's compiling, beside this batch.
        seconds = taken[0] if self._streams else max(taken[0] - sum(compiling), taken[0] / 100)
        self._time_shapes_when_due(experiment, seconds)
        return Batch(start, stop, blocks, seconds, self._device)

    def alone(self) -> AbstractContextManager[Any]:
        """Wait for the running batches to end, and hold back the next."""
        return self._streams.reserve() if self._streams else nullcontext()

    def _load(self, job: bytes) -> Experiment:
        return Experiment(unpack(job).moved_to(self._backend), self._backend)

    def _with_recovery(self, work: Callable[[], T]) -> T:
        """Call `work`. If memory runs out, call it again with a smaller workspace. If the GPU
        faults, end this process."""
        backend = self._backend
        while True:
            try:
                return work()
            except MemoryError:
                if backend.workspace_bytes < _LEAST_WORKSPACE_BYTES:
                    backend.workspace_bytes = self._full_workspace  # Shrinking did not help.
                    raise
                backend.workspace_bytes //= 2
            except Exception:
                if self._streams and not device_answers():
                    logging.getLogger(__name__).exception("The GPU faulted. Restarting.")
                    os._exit(1)  # Only a new process clears a CUDA fault. The nanny starts one.
                raise

    def _time_shapes_when_due(self, experiment: Experiment, seconds: float) -> None:
        """Timing launch shapes takes seconds, so it is done once a point has run far longer."""
        due = _SHAPES_DUE_SECONDS + experiment.num_edges * _SHAPES_DUE_SECONDS_PER_EDGE
        with self._loading:
            before, experiment.seconds = experiment.seconds, experiment.seconds + seconds
            if before < due <= experiment.seconds:
                with self.alone():
                    experiment.choose_shapes()

    def _stream(self) -> AbstractContextManager[Any]:
        return self._streams.borrow() if self._streams else nullcontext()


class SharedClock:
    """Splits time evenly among the batches that overlap, so that theirs add up to the worker's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = 0
        self._updated = self._share = 0.0

    @contextmanager
    def measure(self) -> Iterator[list[float]]:
        """The list holds the block's seconds once it has ended."""
        seconds: list[float] = []
        start = self._advance(+1)
        try:
            yield seconds
        finally:
            seconds.append(self._advance(-1) - start)

    def _advance(self, change: int) -> float:
        with self._lock:
            now = time.perf_counter()
            if self._running:
                self._share += (now - self._updated) / self._running
            self._updated = now
            self._running += change
            return self._share


def plugin_name(backend: BackendName) -> str:
    return f"shotmill-{backend}"


def device_plugin(backend: BackendName) -> DevicePlugin:
    """A worker gets its plugin from its first task, and later runs find it warm. Registering it
    with the scheduler would set it up on refused workers too, and wait for frozen ones."""
    worker, name = get_worker(), plugin_name(backend)
    with _installing:
        if name not in worker.plugins:
            adding = worker.plugin_add(plugin=DevicePlugin(backend), catch_errors=False)
            try:
                asyncio.run_coroutine_threadsafe(
                    adding, cast(Any, worker.loop).asyncio_loop
                ).result()
            except Exception:
                del worker.plugins[name]
                raise
    return cast(DevicePlugin, worker.plugins[name])


def warm_up(backend: BackendName) -> None:
    device_plugin(backend)


def decode_batch(backend: BackendName, point: str, job: bytes | None, *index: Any) -> Batch | None:
    return device_plugin(backend).decode(point, job, *index)


def is_abandoned() -> bool:
    """Whether the run that sent the calling task has ended or been cancelled."""
    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    return task is None or task.state == "cancelled"


def device_alone() -> AbstractContextManager[Any]:
    """For a task that must not share its worker's GPU with a sweep's batches."""
    plugin = get_worker().plugins.get(plugin_name("gpu"))
    return cast(DevicePlugin, plugin).alone() if plugin else nullcontext()


def _cores(backend: BackendName) -> int:
    """A CPU worker has one core. GPU workers share the host's: dask-cuda starts one for each GPU,
    and lets each of them see all those GPUs."""
    return max(1, CPU_COUNT // max(1, len(visible_gpus()))) if backend == "gpu" else 1


def _cache_share(experiment: Experiment) -> int:
    """An experiment's size in the cache. Any two fit, so that one point can end while the next
    starts."""
    return min(max(experiment.num_edges, _CACHED_EDGES // _CACHED_POINTS), _CACHED_EDGES // 2)
