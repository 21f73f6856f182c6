"""Timing one call on a GPU, with CUDA events on the current stream."""

import math
import time
from functools import cache, cached_property
from importlib.resources import files
from statistics import median
from typing import Any

import cupy as cp
import numpy as np
import pynvml

from shotmill.timing.clocks import Function, Sample
from shotmill.timing.nvml import query

_LONG_SECONDS = 0.02  # For a call longer than this, the delay of a launch is negligible.
_LONGEST_HOLD = 0.005
_HOLD_MARGIN = 50e-6
_THROTTLING = (
    pynvml.nvmlClocksThrottleReasonSwPowerCap
    | pynvml.nvmlClocksThrottleReasonHwSlowdown
    | pynvml.nvmlClocksThrottleReasonSwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwThermalSlowdown
    | pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown
)


@cache
def _wait_kernel() -> Any:
    return cp.RawKernel((files(__package__) / "wait.cu").read_text(), "wait")


def keep_busy(seconds: float) -> None:
    """Launch a kernel that lasts this long."""
    _wait_kernel()((1,), (1,), (np.uint64(seconds * 1e9),))


def nvml_handle() -> Any:
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByPciBusId(cp.cuda.Device().pci_bus_id)


class GpuClock:
    """An event is stamped as soon as an idle stream meets it, so a plain pair of events also times
    how long the host takes to launch. To keep that out, the stream is held by a waiting kernel
    while the call is enqueued behind it. The hold would spoil the host's times, so those come
    from a call of their own.
    """

    def __init__(self) -> None:
        self._start, self._end = cp.cuda.Event(), cp.cuda.Event()
        self._handle = nvml_handle()

    def first(self, function: Function) -> tuple[Sample, Any]:
        cp.cuda.runtime.deviceSynchronize()
        self._start.record()
        began = time.perf_counter()
        result = function()
        enqueued = time.perf_counter()
        self._end.record()
        cp.cuda.runtime.deviceSynchronize()
        wall = time.perf_counter() - began
        return Sample(self._elapsed(), enqueued - began, wall, *self._clocks()), result

    def warm(self, function: Function, *, flush_l2: bool) -> Sample:
        if flush_l2:
            self._flush()
        sample = self.first(function)[0]
        if sample.wall > _LONG_SECONDS:
            return sample
        overhead = self._overhead
        if flush_l2:
            self._flush()
        return sample._replace(device=max(0, self._held(function, sample.enqueue) - overhead))

    @cached_property
    def _overhead(self) -> float:
        """What two events read with nothing between them."""
        return median(self._held(lambda: None, 0) for _ in range(21))

    @cached_property
    def _evictor(self) -> Any:
        return cp.empty(2 * cp.cuda.Device().attributes["L2CacheSize"], np.uint8)

    def _flush(self) -> None:
        self._evictor.data.memset_async(0, self._evictor.nbytes)

    def _held(self, function: Function, enqueue: float) -> float:
        keep_busy(min(2 * enqueue, _LONGEST_HOLD) + _HOLD_MARGIN)
        self._start.record()
        function()
        self._end.record()
        cp.cuda.runtime.deviceSynchronize()
        return self._elapsed()

    def _elapsed(self) -> float:
        return float(cp.cuda.get_elapsed_time(self._start, self._end)) / 1e3

    def _clocks(self) -> tuple[float, float, bool]:
        sm_mhz, memory_mhz = (
            query(pynvml.nvmlDeviceGetClockInfo, self._handle, clock, default=math.nan)
            for clock in (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM)
        )
        reasons = query(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, self._handle, default=0)
        return sm_mhz, memory_mhz, bool(reasons & _THROTTLING)
