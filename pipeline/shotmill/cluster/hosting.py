"""Starting a Dask scheduler and workers on this machine."""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from multiprocessing import resource_tracker
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import LocalCluster, Nanny
from distributed.diagnostics import nvml

from shotmill.cluster.certificates import read_certificates
from shotmill.decoding.cards import Gpu, visible_gpus
from shotmill.decoding.devices import BackendChoice, choose_backend
from shotmill.decoding.precision import BackendName
from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath

_STOP_SECONDS = 1.5
_NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
CLIENT_CONFIG = {"distributed.admin.large-graph-warning-threshold": "10GB"}  # tasks carry models
_NO_MONITORING = {"distributed.diagnostics.nvml": False}
_CONFIG = {
    **CLIENT_CONFIG,
    # Dask would close for good a worker that is restarting when this time has passed since a crash.
    "distributed.deploy.lost-worker-timeout": "3650d",
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.work-stealing": False,
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


def local_backend(choice: BackendChoice, workers: int | None) -> BackendName:
    """The backend for a cluster on this machine, once it is known that one can start."""
    backend = choose_backend(choice, needs=("cupy", "dask_cuda"), any_gpu=True)
    if workers is not None and workers < 1:
        raise ShotmillError(f"workers is {workers}, but must be at least 1")
    if backend == "gpu" and (workers or 0) > len(_supported_gpus()):
        raise ShotmillError(
            f"workers is {workers}, but each needs a GPU of its own, and this machine has "
            f"{len(_supported_gpus())} that shotmill can use. Leave workers out to use them all."
        )
    return backend


@contextmanager
def local_cluster(
    backend: BackendName,
    workers: int | None,
    *,
    host: str = "127.0.0.1",
    port: int = 0,
    certs: FilePath | None = None,
) -> Iterator[LocalCluster]:
    """A scheduler, and a worker for each GPU or core. Without `certs`, nothing else can join."""
    options: dict[str, Any] = {
        "host": host,
        "scheduler_port": port,
        "protocol": "tls",
        "security": read_certificates(certs) if certs else True,
        "dashboard_address": None,
        "scheduler_kwargs": _NO_DASHBOARD,
        "threads_per_worker": 1,
        "memory_limit": 0,  # A worker holds nothing that Dask could spill to disk.
        "silence_logs": logging.CRITICAL,
        "preload": ["shotmill.cluster.worker"],  # while this process is busy with its own imports
    }
    with _hosting(backend) as stack:
        with _signals_deferred(), _interrupts_kept_from_children():
            if backend == "gpu" and workers != 0:
                from dask_cuda import LocalCUDACluster

                # Not undone sooner, since another thread may be reading the environment.
                stack.enter_context(_gpus_for_dask_cuda(workers))
                cluster = LocalCUDACluster(device_memory_limit=None, **options)
            else:
                cluster = LocalCluster(
                    n_workers=CPU_COUNT if workers is None else workers, **options
                )
            stack.enter_context(cluster)
            stack.callback(cluster.sync, _stop_workers, list(cluster.workers.values()))
        yield cluster


def lend_workers(
    scheduler: str, backend: BackendName, workers: int | None, certs: FilePath, patience: float
) -> None:
    """Run a worker for each GPU or core, until the scheduler is lost. Waits `patience` seconds for
    it to answer, and then raises `TimeoutError`."""
    options: dict[str, Any] = {
        "security": read_certificates(certs),
        "nthreads": 1,
        "memory_limit": 0,
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
        "death_timeout": patience,
        "silence_logs": logging.WARNING,
    }

    async def lend() -> None:
        if backend == "gpu":
            from dask_cuda import CUDAWorker

            with _gpus_for_dask_cuda(workers):
                nannies = CUDAWorker(scheduler, device_memory_limit=None, **options).nannies
        else:
            no_gpu = {"CUDA_VISIBLE_DEVICES": ""}  # Otherwise a run would use this host's GPU.
            nannies = [Nanny(scheduler, env=no_gpu, **options) for _ in range(workers or CPU_COUNT)]
        try:
            await asyncio.gather(*(nanny.start() for nanny in nannies))
            print(f"{len(nannies)} {backend.upper()} workers joined {scheduler}", file=sys.stderr)
            await asyncio.gather(*(nanny.finished() for nanny in nannies))
        finally:
            await _stop_workers(nannies)

    with _hosting(backend):
        asyncio.run(lend())


def _supported_gpus() -> list[Gpu]:
    return [gpu for gpu in visible_gpus() if gpu.is_supported]


@contextmanager
def _gpus_for_dask_cuda(workers: int | None) -> Iterator[None]:
    """Name the GPUs by UUID for dask-cuda, which makes a worker for each. Given indices, it would
    use the same one for NVML and for CUDA, which may number the cards differently."""
    gpus = _supported_gpus()[:workers]
    environment = {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus)}
    if any(gpu.restricted for gpu in gpus):
        # dask-cuda raises if NVML refuses it. This is its only switch for not asking.
        environment["DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC"] = "1"
    before = {name: os.environ.get(name) for name in environment}
    os.environ.update(environment)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def _hosting(backend: BackendName) -> Iterator[ExitStack]:
    # Dask monitors the first card from every process, and raises if NVML refuses it. Only a GPU's
    # own worker, which names its card by UUID, is left to do that.
    with dask.config.set(_NO_MONITORING):
        nvml.init_once()
    config = _CONFIG | (_NO_MONITORING if backend == "cpu" else {})
    with dask.config.set(config), dask_silenced(), _main_module_hidden(), ExitStack() as stack:
        yield stack


async def _stop_workers(nannies: list[Nanny]) -> None:
    """Stop the workers without waiting for their batches, which nobody will collect."""
    await asyncio.gather(
        *(nanny.close(timeout=_STOP_SECONDS) for nanny in nannies), return_exceptions=True
    )


@contextmanager
def dask_silenced() -> Iterator[None]:
    """Dask's log would only repeat the failures that reach us as exceptions."""
    with ExitStack() as stack:
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """Hold back Ctrl-C and SIGTERM, because a cluster that is half started cannot be closed."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) * (
        threading.current_thread() is threading.main_thread()
    )
    handlers = {
        each: signal.signal(each, lambda number, _: caught.append(number)) for each in numbers
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:  # even if the start failed, which the same signal may have caused
            signal.raise_signal(caught[0])


@contextmanager
def _main_module_hidden() -> Iterator[None]:
    """Keep workers from running the user's script again, so that it needs no `__main__` guard."""
    main = sys.modules["__main__"]
    original, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = original


@contextmanager
def _interrupts_kept_from_children() -> Iterator[None]:
    """Ctrl-C reaches every process of a terminal, but only this one should act on it. Threads and
    processes inherit the signals that their parent blocks."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would unblock the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
