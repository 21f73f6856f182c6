"""Starting a Dask cluster on this machine, or joining one."""

import asyncio
import logging
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from importlib.metadata import version
from multiprocessing import resource_tracker
from typing import Any

import dask.config
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, Nanny

from shotmill.decoding.devices import BackendChoice, BackendName, choose_backend, visible_gpus
from shotmill.errors import ShotmillError

_JOIN_SECONDS = 10
_STOP_SECONDS = 1.5
_CONFIG = {
    "distributed.admin.large-graph-warning-threshold": "10GB",  # a model is sent with a task
    "distributed.scheduler.http.routes": [],
    "distributed.scheduler.work-stealing": False,
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
}


def local_backend(choice: BackendChoice, workers: int | None) -> BackendName:
    """The backend for a cluster on this machine, once it is known that one can start."""
    backend = choose_backend(choice, needs=("cupy", "dask_cuda"))
    if workers is not None and workers < 1:
        raise ShotmillError(f"workers is {workers}, but must be at least 1")
    if backend == "gpu" and (workers or 0) > len(visible_gpus()):
        raise ShotmillError(
            f"workers is {workers}, but each needs a GPU of its own, and this machine has "
            f"{len(visible_gpus())}. Leave workers out to use them all."
        )
    return backend


@contextmanager
def find_backend(
    choice: BackendChoice, workers: int | None, scheduler: str | None
) -> Iterator[tuple[Client | None, BackendName]]:
    """A scheduler is joined, to ask its workers. Nothing is started, so without one there is no
    client yet."""
    if not scheduler:
        yield None, local_backend(choice, workers)
        return
    if workers is not None:
        raise ShotmillError("workers is for a cluster that shotmill starts. Drop it, or scheduler.")
    with _joined_cluster(scheduler, choice) as joined:
        yield joined


@contextmanager
def local_cluster(backend: BackendName, workers: int | None) -> Iterator[Client]:
    """A worker for each GPU or core, on loopback, behind a certificate that only we hold."""
    options: dict[str, Any] = {
        "host": "127.0.0.1",
        "protocol": "tls",
        "security": True,
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        "threads_per_worker": 1,
        "memory_limit": 0,  # Dask can spill none of it
        "silence_logs": logging.CRITICAL,
    }
    with dask.config.set(_CONFIG), _dask_silenced(), _main_module_hidden(), ExitStack() as stack:
        with _signals_deferred(), _interrupts_kept_from_children():
            if backend == "gpu":
                from dask_cuda import LocalCUDACluster

                cluster = LocalCUDACluster(n_workers=workers, **options)
            else:
                cluster = LocalCluster(n_workers=workers or CPU_COUNT, **options)
            stack.enter_context(cluster)
            stack.callback(cluster.sync, _dismiss, list(cluster.workers.values()))
        yield stack.enter_context(Client(cluster, set_as_default=False))


async def _dismiss(nannies: list[Nanny]) -> None:
    """Stop the workers without waiting for their batches, which nobody will collect."""
    await asyncio.gather(
        *(nanny.close(timeout=_STOP_SECONDS) for nanny in nannies), return_exceptions=True
    )


@contextmanager
def _joined_cluster(address: str, choice: BackendChoice) -> Iterator[tuple[Client, BackendName]]:
    """A client of someone else's scheduler, and the backend that its workers have."""
    try:
        client = Client(address, timeout=_JOIN_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise ShotmillError(f"no Dask scheduler can be reached at {address}: {error}") from None
    with dask.config.set(_CONFIG), client:
        if not client.nthreads():
            print(f"Waiting for a worker to join {address}", file=sys.stderr)
            client.wait_for_workers(1)
        yield client, _workers_backend(client, choice)


def _workers_backend(client: Client, choice: BackendChoice) -> BackendName:
    backends: set[BackendName] = set()
    for worker, answer in client.run(_describe, choice, on_error="return").items():
        if isinstance(answer, Exception):
            raise ShotmillError(f"the worker at {worker} cannot decode: {answer}")
        if answer[0] != version("shotmill"):
            raise ShotmillError(
                f"the worker at {worker} has shotmill {answer[0]}, and this is "
                f"{version('shotmill')}. Install the same version on both."
            )
        backends.add(answer[1])
    if len(backends) > 1:
        raise ShotmillError(
            "only some of the cluster's workers have GPUs. Remove the rest, or choose the "
            'backend "cpu".'
        )
    return backends.pop()


def _describe(choice: BackendChoice) -> tuple[str, BackendName]:
    return version("shotmill"), choose_backend(choice)


@contextmanager
def _dask_silenced() -> Iterator[None]:
    """Whatever fails reaches us as an exception."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def _signals_deferred() -> Iterator[None]:
    """A cluster that is half started cannot be closed."""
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
    if caught:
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
    processes inherit the signals that their maker blocks."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # starting it would unblock the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
