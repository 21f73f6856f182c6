"""A memory-bound kernel with more and more arithmetic, on a roofline of measured ceilings."""

from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from shotmill.bench.diagnoses import find_dip, find_knee
from shotmill.bench.figures import draw_times, finish
from shotmill.bench.reading import NOT_SEEN, groups, samples_of
from shotmill.bench.studies.kernels import kernel
from shotmill.bench.study import Curve, Study, cases_of
from shotmill.timing.timer import Case, Timing

_BLOCKS, _THREADS = 10_000, 512
_PAIRS = (0, 2, 4, 6, 10, 16, 20, 32, 48, 64, 80, 96, 128, 192, 256, 384)
_FLOPS_PER_BYTE_AND_PAIR = 8 / 32
_CEILING_PAIRS = 8192
_COPY_BYTES = 1 << 30


@cache
def _arrays() -> tuple[Any, Any]:
    import cupy

    values = np.random.default_rng(0).random(4 * _BLOCKS * _THREADS, np.float32)
    return cupy.asarray(values), cupy.empty(len(values), np.float32)


def _setup(pairs: int, barrier: str = "after") -> Case:
    source, target = _arrays()
    half = np.float32(0.5)  # x becomes 1 + (x − 1) / 2^pairs

    def check() -> bool:
        return np.allclose(
            target[-999:].get(), 1 + (source[-999:].get() - 1) * 0.5**pairs, atol=1e-6
        )

    return Case.of_kernel(
        *(
            kernel("stream", pairs, barrier == "before"),
            _BLOCKS,
            _THREADS,
            source,
            target,
            half,
            half,
        ),
        check=check,
        flops=2 * pairs * source.size,
        bytes=2 * source.nbytes,
    )


def _ceiling(ceiling: str) -> Case:
    import cupy

    if ceiling == "arithmetic":
        return _setup(_CEILING_PAIRS)
    source = cupy.tile(_arrays()[0], _COPY_BYTES // _arrays()[0].nbytes)
    target = cupy.empty_like(source)
    return Case(lambda: cupy.copyto(target, source), facts={"bytes": 2 * source.nbytes})


def _curves(_: str) -> list[Curve]:
    grid = {"barrier": ["before", "after"], "pairs": _PAIRS}
    timing = Timing(flush_l2=True, min_samples=30, noise=0.002, max_seconds=0.5)
    return [
        Curve("ceilings", _ceiling, cases_of({"ceiling": ["memory", "arithmetic"]})),
        Curve("stream", _setup, cases_of(grid), timing),
    ]


def _ceilings(dataset: xr.Dataset) -> tuple[float, float]:
    """Bytes a second, and operations a second. NaN for one that failed."""
    rates = {"memory": np.nan, "arithmetic": np.nan}
    for name, case in groups(dataset, "ceiling"):
        rates[name] = (case["bytes" if name == "memory" else "flops"] / case["median"]).item()
    return rates["memory"], rates["arithmetic"]


def _explain(dataset: xr.Dataset) -> list[str]:
    bandwidth, arithmetic = _ceilings(dataset)
    findings = [
        f"The ceilings are {bandwidth / 1e12:.2f} TB/s and {arithmetic / 1e12:.1f} Tflop/s, which "
        f"meet at {arithmetic / bandwidth / _FLOPS_PER_BYTE_AND_PAIR:.0f} multiply-adds a value."
    ]
    for barrier, cases in groups(dataset, "barrier"):
        knee, dip = find_knee(cases.pairs, cases["median"]), find_dip(samples_of(cases))
        bend = (
            f"a knee is {NOT_SEEN}" if knee is None else f"the knee is at {knee:.0f} multiply-adds"
        )
        drop = f"a dip is {NOT_SEEN}"
        if dip:
            drop = (
                f"{cases.pairs.values[dip.index]:.0f} are really {dip.depth:.1%} quicker than none"
            )
        findings.append(f"With the barrier {barrier} the arithmetic, {bend}, and {drop}.")
    return findings


def _draw(dataset: xr.Dataset, figure: Figure) -> None:
    left, right = figure.subplots(1, 2)
    for barrier, cases in groups(dataset, "barrier"):
        draw_times(left, cases.pairs.values, cases, f"barrier {barrier}")
        busy = cases.isel(case=cases.pairs.values > 0)
        right.plot(busy.flops / busy.bytes, busy.flops / busy["median"], ".-")
    bandwidth, arithmetic = _ceilings(dataset)
    intensity = np.geomspace(_PAIRS[1], _PAIRS[-1], 200) * _FLOPS_PER_BYTE_AND_PAIR
    right.plot(intensity, np.minimum(bandwidth * intensity, arithmetic), "k--", label="ceilings")
    finish(left, "multiply-adds a value", "time")
    left.set_xscale("symlog", linthresh=10)
    left.set_xlim(left=0)
    finish(right, "flop a byte", "rate", log="xy", unit="flop/s")
    right.set_ylim(10 ** np.floor(np.log10(right.get_ylim()) + np.array([0, 1])))


STUDY = Study("intensity", _curves, _explain, _draw, needs_gpu=True)
