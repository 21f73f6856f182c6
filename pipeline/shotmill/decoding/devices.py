"""Which backends this machine has."""

import importlib.util
import platform
from contextlib import suppress
from pathlib import Path
from typing import Literal, get_args
from weakref import WeakKeyDictionary

from shotmill.decoding.backend import Backend
from shotmill.decoding.cards import visible_gpus
from shotmill.decoding.precision import BackendName
from shotmill.errors import ShotmillError

BackendChoice = Literal["auto", "cpu", "gpu"]

_host_cores: WeakKeyDictionary[Backend, int] = WeakKeyDictionary()


def cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def choose_backend(
    choice: BackendChoice, *, needs: tuple[str, ...] = ("cupy",), any_gpu: bool = False
) -> BackendName:
    """The backend to use on this machine. If it has a GPU that cannot be used, that is an error.

    One process decodes on the first visible GPU, so that one must be new enough. A cluster passes
    over old ones, and sets `any_gpu`. `needs` names the packages that a GPU requires.
    """
    if choice not in get_args(BackendChoice):
        raise ShotmillError(f'backend is {choice!r}, but must be "auto", "cpu" or "gpu"')
    gpus = [] if choice == "cpu" else visible_gpus()
    if not gpus:
        if choice == "gpu":
            raise ShotmillError(
                'the backend is "gpu", but no NVIDIA GPU is visible. Check the driver and '
                'CUDA_VISIBLE_DEVICES, or choose the backend "cpu".'
            )
        return "cpu"
    if not any(gpu.is_supported for gpu in (gpus if any_gpu else gpus[:1])):
        others = ",".join(gpu.uuid for gpu in gpus if gpu.is_supported)
        raise ShotmillError(
            f"the {gpus[0].name} is too old, or its driver is: shotmill needs compute capability "
            "7.5 and CUDA 12. "
            + (f"Set CUDA_VISIBLE_DEVICES={others}" if others else 'Choose the backend "cpu".')
        )
    if missing := [name for name in needs if importlib.util.find_spec(name) is None]:
        raise ShotmillError(
            f"this machine has a GPU ({gpus[0].name}), but {missing[0]} is not installed. In "
            f'shotmill\'s folder, run pip install ".[cuda{min(gpus[0].cuda, 13)}]"; or choose '
            'the backend "cpu".'
        )
    return "gpu"


def open_backend(name: BackendName, *, threads: int = 1) -> Backend:
    """`threads` is how many cores the CPU backend may use, and any stage that runs on the host."""
    backend: Backend
    if name == "gpu":
        from shotmill.decoding.gpu.backend import GpuBackend

        backend = GpuBackend()
    else:
        from shotmill.decoding.cpu.backend import CpuBackend

        backend = CpuBackend(threads)
    _host_cores[backend] = threads
    return backend


def host_cores(backend: Backend) -> int:
    """The `threads` that the backend was opened with."""
    return _host_cores.get(backend, 1)


def device_answers() -> bool:
    """False after a CUDA fault, which spoils every later call in this process."""
    import cupy

    try:
        cupy.cuda.get_current_stream().synchronize()
    except cupy.cuda.runtime.CUDARuntimeError:
        return False
    return True
