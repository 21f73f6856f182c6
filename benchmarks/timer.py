"""What the timer reads for kernels that wait a known time on the GPU's own clock."""

from functools import partial

from shotmill.decoding.gpu.streams import device_name
from shotmill.timing.gpu import GpuClock, keep_busy
from shotmill.timing.summary import summarise
from shotmill.timing.timer import Timing, measure

DURATIONS = [10e-6, 30e-6, 100e-6, 1e-3, 10e-3, 100e-3]

setups = [partial(partial, keep_busy, seconds) for seconds in DURATIONS]
print(device_name())
for seconds, result in zip(DURATIONS, measure(setups, Timing(), GpuClock()), strict=True):
    error = summarise(result.times).median - seconds
    verdict = "within" if abs(error) <= max(2e-6, 0.02 * seconds) else "OUTSIDE"
    print(f"{seconds * 1e6:,.0f} µs: {error * 1e6:+.2f} µs, {verdict} 2% or 2 µs")
