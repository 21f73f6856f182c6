"""Measuring a curve in new processes, on the worker's device.

A new process is the only way to see a first launch again, and the only cure for a CUDA fault,
which spoils every later call in its context. The worker starts this module, which imports CuPy
without touching the GPU and then forks once for each process that the curve needs.
"""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from shotmill.bench.study import Curve
from shotmill.decoding.devices import device_answers
from shotmill.errors import ShotmillError
from shotmill.timing.nvml import query
from shotmill.timing.timer import Measurement, Timing, clock_for, measure

_POLL_SECONDS = 0.5


class Outcome(NamedTuple):
    measurements: list[Measurement]
    device: dict[str, Any]
    gpu_uuid: str


class CurveRequest(NamedTuple):
    """A curve on its way to a worker. Its setup stays pickled until it is in the process that
    will call it, since unpickling may run the user's modules, and they may touch the GPU."""

    setup: bytes
    cases: Sequence[Mapping[str, Any]]
    timing: Timing
    fresh: bool
    gpu: bool
    module: str

    @classmethod
    def of(cls, curve: Curve, gpu: bool) -> "CurveRequest":
        try:
            setup = cloudpickle.dumps(curve.setup)
        except (pickle.PicklingError, TypeError) as error:
            raise ShotmillError(f"the setup cannot be sent to a worker: {error}") from None
        module = getattr(curve.function, "__module__", None) or ""
        return cls(setup, curve.cases, curve.timing, curve.fresh, gpu, module)


def measure_curve(curve: CurveRequest, is_abandoned: Callable[[], bool]) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        request, outcome, log = (Path(folder, name) for name in ("request", "outcome", "log"))
        request.write_bytes(pickle.dumps(curve))
        command = [sys.executable, "-P", "-m", __name__, folder]
        path = {"PYTHONPATH": os.pathsep.join(sys.path)}  # It must find the user's modules too.
        with (
            log.open("w") as errors,
            subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stderr=errors,
                env=os.environ | path,
                process_group=0,
            ) as process,
        ):
            while process.poll() is None:
                if is_abandoned():
                    os.killpg(process.pid, signal.SIGKILL)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_POLL_SECONDS)
            if process.returncode:
                cause = (log.read_text().strip().splitlines() or ["it was killed"])[-1]
                raise ShotmillError(cause)
        return Outcome(*pickle.loads(outcome.read_bytes()))


class _GpuFault(BaseException):
    """Ends the process. The timer catches `Exception`, for failures that harm only one case."""


def _measure_all(curve: CurveRequest) -> list[Measurement]:
    """If a case ends its process, that case fails, and the others are measured in a new one."""
    everything = list(range(len(curve.cases)))
    results: dict[int, Measurement] = {}
    for group in [[index] for index in everything] if curve.fresh else [everything]:
        while remaining := [index for index in group if index not in results]:
            current = multiprocessing.RawValue("i", -1)
            answer = _forked(partial(_measure_some, curve, remaining, current))
            if not isinstance(answer, str):
                results.update(zip(remaining, answer, strict=True))
            elif current.value < 0:
                sys.exit(answer)
            else:
                results[remaining[current.value]] = Measurement(failure=answer)
    return [results[index] for index in everything]


def _measure_some(curve: CurveRequest, indices: list[int], current: Any) -> list[Measurement]:
    @contextmanager
    def watch(position: int) -> Iterator[None]:
        current.value = position
        try:
            yield
        except Exception as error:
            if curve.gpu and not device_answers():
                raise _GpuFault(f"{type(error).__name__}: {error}") from None
            raise

    setup = pickle.loads(curve.setup)
    setups = [partial(setup, **curve.cases[index]) for index in indices]
    results = measure(setups, curve.timing, clock_for(curve.timing, gpu=curve.gpu), watch)
    for result in results:
        result.facts = {name: float(value) for name, value in result.facts.items()}
    return results


def _describe_device(gpu: bool) -> tuple[dict[str, Any], str]:
    if not gpu:
        return {}, ""
    import cupy
    import pynvml

    from shotmill.timing.gpu import nvml_handle

    handle, device = nvml_handle(), cupy.cuda.Device()
    return {
        "sms": device.attributes["MultiProcessorCount"],
        "capability": device.compute_capability,
        "max_sm_mhz": query(pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_SM),
        "max_memory_mhz": query(pynvml.nvmlDeviceGetMaxClockInfo, handle, pynvml.NVML_CLOCK_MEM),
        "driver": pynvml.nvmlSystemGetDriverVersion(),
    }, pynvml.nvmlDeviceGetUUID(handle)


def _forked(function: Any) -> Any:
    """What the function returns in a child process, or text that says how the child failed."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def child() -> None:
        try:
            sender.send(function())
        except (_GpuFault, Exception) as error:
            sender.send(str(error))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    sender.close()
    try:
        answer = receiver.recv()
    except EOFError:
        answer = None
    process.join()
    return f"its process ended with code {process.exitcode}" if answer is None else answer


def _end_with_worker() -> None:
    os.read(sys.stdin.fileno(), 1)  # This returns when the worker closes the pipe, or dies.
    os.killpg(0, signal.SIGKILL)


def _main(folder: Path) -> None:
    threading.Thread(target=_end_with_worker, daemon=True).start()
    curve: CurveRequest = pickle.loads((folder / "request").read_bytes())
    # Import once here, so that the children need not. Importing shotmill never touches the GPU.
    import_module(f"shotmill.decoding.{'gpu' if curve.gpu else 'cpu'}.backend")
    if curve.module.startswith("shotmill."):
        import_module(curve.module)
    if isinstance(device := _forked(partial(_describe_device, curve.gpu)), str):
        sys.exit(device)
    (folder / "outcome").write_bytes(pickle.dumps((_measure_all(curve), *device)))


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
