"""Which backends this machine has, and which precision each decodes in."""

import importlib.util
import os
import platform
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar, cast, get_args

import pynvml

from shotmill.decoding.backend import Backend
from shotmill.decoding.settings import (
    Cascade,
    MinSum,
    Precision,
    Settings,
    Sinter,
    Stage,
    SumProduct,
    stages_of,
)
from shotmill.errors import ShotmillError

BackendName = Literal["cpu", "gpu"]
BackendChoice = Literal["auto", "cpu", "gpu"]
S = TypeVar("S", bound=Settings | Sinter)

# The first is what "auto" usually means.
PRECISIONS: dict[BackendName, tuple[Precision, ...]] = {
    "cpu": ("float32", "float64"),
    "gpu": ("float16", "float32"),
}
OLDEST_CAPABILITY = (7, 5)


class Gpu(NamedTuple):
    name: str
    capability: tuple[int, int]
    memory_bytes: int
    cuda: int  # the newest major version that the driver runs


def visible_gpus() -> list[Gpu]:
    """The GPUs that this process may use. NVML answers without making a CUDA context."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return []
    cuda = pynvml.nvmlSystemGetCudaDriverVersion() // 1000
    handles = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
    if (listed := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        handles = _listed(handles, listed)
    return [
        Gpu(
            pynvml.nvmlDeviceGetName(handle),
            tuple(pynvml.nvmlDeviceGetCudaComputeCapability(handle)),
            pynvml.nvmlDeviceGetMemoryInfo(handle).total,
            cuda,
        )
        for handle in handles
    ]


def _listed(handles: list[object], listed: str) -> list[object]:
    """As CUDA reads CUDA_VISIBLE_DEVICES: up to the first entry that names no device."""
    chosen = []
    with suppress(IndexError, pynvml.NVMLError):
        for entry in map(str.strip, listed.split(",")):
            if entry.startswith("MIG-"):
                instance = pynvml.nvmlDeviceGetHandleByUUID(entry)
                chosen.append(pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(instance))
            elif entry.startswith("GPU-"):
                uuids = map(pynvml.nvmlDeviceGetUUID, handles)
                named = [h for h, u in zip(handles, uuids, strict=True) if u.startswith(entry)]
                chosen.append(named[0])
            else:
                chosen.append(handles[int(entry) if entry.isdecimal() else len(handles)])
    return chosen


def cpu_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def choose_backend(choice: BackendChoice, *, needs: tuple[str, ...] = ("cupy",)) -> BackendName:
    """The backend to use on this machine. A GPU that cannot be used is an error, never a CPU."""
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
    for gpu in gpus:
        if gpu.capability < OLDEST_CAPABILITY or gpu.cuda < 12:
            raise ShotmillError(
                f"the {gpu.name} is too old, or its driver is: shotmill needs compute capability "
                '7.5 and CUDA 12. Hide it with CUDA_VISIBLE_DEVICES, or choose the backend "cpu".'
            )
    if missing := [name for name in needs if importlib.util.find_spec(name) is None]:
        raise ShotmillError(
            f"this machine has a GPU ({gpus[0].name}), but {missing[0]} is not installed. In "
            f'shotmill\'s folder, run pip install ".[cuda{min(gpus[0].cuda, 13)}]"; or choose '
            'the backend "cpu".'
        )
    return "gpu"


def open_backend(name: BackendName, *, threads: int = 1) -> Backend:
    """`threads` is how many cores the CPU backend may use."""
    if name == "gpu":
        from shotmill.decoding.gpu.backend import GpuBackend

        return GpuBackend()
    from shotmill.decoding.cpu.backend import CpuBackend

    return CpuBackend(threads)


def device_answers() -> bool:
    """False after a CUDA fault, which spoils every later call in this process."""
    import cupy

    try:
        cupy.cuda.get_current_stream().synchronize()
    except cupy.cuda.runtime.CUDARuntimeError:
        return False
    return True


def with_precision(settings: S, backend: BackendName) -> S:
    """The settings with every "auto" precision resolved, and each checked against the backend."""
    stages = stages_of(settings)
    resolved = tuple(
        stage.model_copy(update={"precision": _precision(stage, backend, last=i == len(stages))})
        for i, stage in enumerate(stages, 1)
    )
    if isinstance(settings, Cascade):
        return cast(S, settings.model_copy(update={"stages": resolved}))
    return cast(S, resolved[0]) if resolved else settings


def _precision(stage: Stage, backend: BackendName, *, last: bool) -> Precision:
    offered = PRECISIONS[backend]
    if stage.precision == "auto":
        # Where min-sum has the last word, its errors are mostly guesses at shots that it gave up
        # on. Those hinge on ties, and float16 moves their number by a percent or two.
        guesses = isinstance(stage, MinSum) and stage.osd_order is None and last
        return "float32" if guesses or isinstance(stage, SumProduct) else offered[0]
    if stage.precision not in offered:
        other = "cpu" if backend == "gpu" else "gpu"
        raise ShotmillError(
            f"the {backend.upper()} cannot decode in {stage.precision}. Choose the backend "
            f'"{other}", or set precision = "float32".'
        )
    return stage.precision
