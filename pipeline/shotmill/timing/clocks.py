"""Timing one call."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

Function = Callable[[], Any]


class Sample(NamedTuple):
    """Times are in seconds."""

    device: float  # from the start of the call's work on the device to its end
    enqueue: float  # until the call returned
    wall: float  # until its work was done
    sm_mhz: float = math.nan
    memory_mhz: float = math.nan
    throttled: bool = False


class Clock(Protocol):
    def first(self, function: Function) -> tuple[Sample, Any]:
        """Time one call with nothing run before it, and return its result too."""

    def warm(self, function: Function, *, flush_l2: bool) -> Sample:
        """Time a function that has run before. It may be called twice."""


class HostClock:
    """For a function that returns only when its work is done."""

    def first(self, function: Function) -> tuple[Sample, Any]:
        began = time.perf_counter()
        result = function()
        seconds = time.perf_counter() - began
        return Sample(seconds, seconds, seconds), result

    def warm(self, function: Function, *, flush_l2: bool) -> Sample:
        return self.first(function)[0]
