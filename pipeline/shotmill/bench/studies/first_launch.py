"""A vector add, timed once in a new process and then warm, over a range of sizes."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from shotmill.bench.diagnoses import find_period
from shotmill.bench.figures import draw_times, finish
from shotmill.bench.reading import describe_cycle, seconds
from shotmill.bench.studies.kernels import kernel
from shotmill.bench.study import Curve, Study, cases_of
from shotmill.timing.timer import Case, Timing

_THREADS = 1024
_BLOCKS = range(1, 2561, 48)  # five sizes in each period of 256, which other cards show


def _setup(blocks: int) -> Case:
    import cupy

    values = np.arange(blocks * _THREADS, dtype=np.float32)
    a, b, total = (cupy.asarray(values) for _ in range(3))  # Copying launches no kernel.
    return Case.of_kernel(
        kernel("add"), blocks, _THREADS, a, b, total, check=lambda: total.get() == 2 * values
    )


def _curves(_: str) -> list[Curve]:
    timing = Timing(max_seconds=0.05)
    return [Curve("add", _setup, cases_of({"blocks": _BLOCKS}), timing, fresh=True)]


def _explain(cases: xr.Dataset) -> list[str]:
    first, warm = cases.first_device_seconds.values, cases["median"].values
    return [
        f"A process's first launch reads {seconds(np.median(first))}, and a warm one "
        f"{seconds(np.median(warm))}: the medians over {len(first)} sizes.",
        *(
            f"In {name}, {describe_cycle(find_period(cases.blocks, times), 'period', 'blocks')}."
            for name, times in (("first launches", first), ("warm launches", warm))
        ),
    ]


def _draw(cases: xr.Dataset, figure: Figure) -> None:
    left, right = figure.subplots(1, 2)
    left.plot(cases.blocks, cases.first_device_seconds, ".-", color="C1", label="first launch")
    draw_times(right, cases.blocks.values, cases, "warm launches")
    for axes in (left, right):
        finish(axes, f"blocks of {_THREADS} threads", "time")
        axes.set_ylim(bottom=0)


STUDY = Study("first-launch", _curves, _explain, _draw, needs_gpu=True)
