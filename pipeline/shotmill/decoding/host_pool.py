"""Spreading the shots of a decoder that runs on the host over the host's cores.

Most such decoders hold the GIL, so the cores are used by processes. loky starts them afresh, so
they inherit no CUDA context, and it does not run the user's script again.
"""

from __future__ import annotations

import hashlib
import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import cloudpickle
import loky  # type: ignore[import-untyped]
import psutil
from cachetools import LRUCache
from numpy.typing import NDArray

from shotmill.decoding.bits import joined
from shotmill.errors import ShotmillError

Rows = tuple[NDArray[Any], ...]  # Each array has a row a shot.
Decode = Callable[[NDArray[Any]], Rows]

_START_SECONDS = 1.5  # about how long a process takes to start and import a decoder
_LEAST_TASK_SECONDS, _MOST_TASK_SECONDS = 0.005, 0.25
_TASKS_PER_CORE = 4  # evens out the processes that meet hard shots
_IDLE_SECONDS = 60  # after which a process ends
_CACHED_BYTES, _CACHED_DECODERS = 16 << 20, 16  # in each process, by the size of their pickles
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

_pools: dict[int, loky.ProcessPoolExecutor] = {}  # by their number of processes
_pools_lock = threading.Lock()


class HostDecoder:
    """Decodes in this process until that has cost as much as starting others would.

    Args:
        build: Makes the function that decodes events. It is pickled for the other processes.
        name: What to call the decoder in an error.
        cores: How many processes may decode at once. With 1, none is ever started, and the
            arrays may be CuPy's.
    """

    def __init__(self, build: Callable[[], Decode], name: str, cores: int) -> None:
        self._build, self._name, self._cores = build, name, min(cores, loky.cpu_count())
        began = time.perf_counter()
        self._decode, self._lock = build(), threading.Lock()
        self._patience = _START_SECONDS + time.perf_counter() - began
        self._seconds, self._shots = 0.0, 0  # of all the decoding so far, in any process

    def __call__(self, events: NDArray[Any]) -> Rows:
        count, done = len(events), 0
        found: list[Rows] = []
        while done < count or not found:
            if self._is_worth_sharing(count - done):
                found += self._in_pool(events[done:])
                break
            # The pieces grow, so that a slow decoder is known as such after a few shots.
            stop = count if self._cores == 1 else min(count, done + 1 + self._shots)
            with self._lock:
                found.append(self._counted(*_timed(self._decode, self._name, events[done:stop])))
            done = stop
        return tuple(map(joined, zip(*found, strict=True)))

    def _counted(self, answer: Rows, seconds: float) -> Rows:
        self._seconds += seconds
        self._shots += len(answer[0])
        return answer

    def _is_worth_sharing(self, shots: int) -> bool:
        if self._cores == 1 or self._seconds < _MOST_TASK_SECONDS:  # The first calls are slower.
            return False
        expected = shots * self._seconds / max(1, self._shots)
        return expected > 2 * _LEAST_TASK_SECONDS and self._seconds + expected > self._patience

    @cached_property
    def _parcel(self) -> tuple[str, bytes]:
        """What another process needs to build the decoder, and a key for that."""
        parcel = pickle.dumps((sys.path, cloudpickle.dumps(self._build)))
        return hashlib.sha256(parcel).hexdigest(), parcel

    def _in_pool(self, events: NDArray[Any]) -> list[Rows]:
        count, shot_seconds = len(events), self._seconds / self._shots
        seconds = count * shot_seconds / (self._cores * _TASKS_PER_CORE)
        seconds = min(max(seconds, _LEAST_TASK_SECONDS), _MOST_TASK_SECONDS)
        size, (key, parcel) = math.ceil(seconds / shot_seconds), self._parcel
        pool = _pool(self._cores)

        def run(first: int) -> tuple[Rows, float]:
            task = self._name, events[first : first + size], key
            timed = pool.submit(_run_task, *task, None).result()
            return timed or pool.submit(_run_task, *task, parcel).result()  # type: ignore[no-any-return]

        try:
            with ThreadPoolExecutor(self._cores) as threads:
                return [self._counted(*each) for each in threads.map(run, range(0, count, size))]
        except loky.BrokenProcessPool as error:
            with _pools_lock:
                if _pools.get(self._cores) is pool:
                    del _pools[self._cores]
            raise ShotmillError(
                f"a process died while {self._name} was decoding in it. The decoder may have "
                "crashed, or run out of memory. With threads=1 it runs in this process alone."
            ) from error


def _timed(decode: Decode, name: str, events: NDArray[Any]) -> tuple[Rows, float]:
    began = time.perf_counter()
    try:
        return decode(events), time.perf_counter() - began
    except (ShotmillError, MemoryError):
        raise
    except (Exception, SystemExit) as error:  # someone else's code
        raise ShotmillError(f"{name} raised {type(error).__name__}: {error}") from error


def _pool(cores: int) -> loky.ProcessPoolExecutor:
    # A Dask worker is a daemon, which may have no children lest they outlive it. Ours do not.
    multiprocessing.current_process().daemon = False
    with _pools_lock:
        if cores not in _pools:
            _pools[cores] = loky.ProcessPoolExecutor(
                cores,
                timeout=_IDLE_SECONDS,
                initializer=_prepare_process,
                initargs=(os.getpid(),),
                env=_ONE_THREAD,
            )
        return _pools[cores]


# The rest runs in the pool's processes.

_built: LRUCache[str, tuple[Decode, int]] = LRUCache(_CACHED_BYTES, lambda entry: entry[1])


def _prepare_process(parent: int) -> None:
    def end_with_parent() -> None:
        while (found := psutil.Process().parent()) and found.pid == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on.
    threading.Thread(target=end_with_parent, daemon=True).start()
    # loky would take a large decoder for a leak, and replace the process that had just built it.
    loky.process_executor._MAX_MEMORY_LEAK_SIZE = math.inf


def _run_task(
    name: str, events: NDArray[Any], key: str, parcel: bytes | None
) -> tuple[Rows, float] | None:
    """Returns None if this process needs the parcel, and it was not sent."""
    if key not in _built:
        if parcel is None:
            return None
        sys.path[:], build = pickle.loads(parcel)
        share = min(max(len(parcel), _CACHED_BYTES // _CACHED_DECODERS), _CACHED_BYTES // 2)
        _built[key] = pickle.loads(build)(), share
    return _timed(_built[key][0], name, events)
