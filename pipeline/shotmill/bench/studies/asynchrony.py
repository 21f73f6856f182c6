"""A map and then a sum, timed without and with synchronisation, against the CPU."""

from functools import cache
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from shotmill.bench.diagnoses import find_hidden_wait
from shotmill.bench.reading import NOT_SEEN, groups, samples_of, seconds
from shotmill.bench.study import Curve, Study, cases_of
from shotmill.timing.timer import Case, Timing

_VALUES, _TERMS = 248_000, 400


def _on_cpu(values: Any) -> Any:
    return sum(np.sin(term * values) / term for term in range(1, _TERMS + 1))


@cache
def _on_gpu() -> Any:
    import cupy

    loop = f"y = 0; for (int term = 1; term <= {_TERMS}; term++) y += sin(term * x) / term;"
    return cupy.ElementwiseKernel("T x", "T y", loop, "series")


def _setup(where: str, dtype: str, step: str) -> Case:
    import cupy

    host = np.linspace(0.5, 5, _VALUES, dtype=dtype)
    values, series = (host, _on_cpu) if where == "CPU" else (cupy.asarray(host), _on_gpu())
    mapped = series(values)
    steps = {
        "map": lambda: series(values),
        "sum": mapped.sum,
        "both": lambda: float(series(values).sum()),
    }
    limit = (np.pi - host.astype(float)).sum() / 2  # what the Fourier series tends to
    return Case(
        steps[step],
        lambda found: np.isclose(
            found.sum().item() if step == "map" else float(found), limit, rtol=0.01
        ),
    )


def _curves(_: str) -> list[Curve]:
    dtypes = ["float32", "float64"]
    on_gpu = cases_of({"where": "GPU", "dtype": dtypes, "step": ["map", "sum", "both"]})
    on_cpu = cases_of({"where": "CPU", "dtype": dtypes, "step": "both"})
    return [
        Curve("GPU", _setup, on_gpu, Timing(min_samples=50)),
        Curve("CPU", _setup, on_cpu, Timing(min_samples=6, clock="host")),
    ]


def _times(dataset: xr.Dataset) -> dict[tuple[str, str, str], tuple[Any, Any]]:
    """Each case's samples until the call returns, and until its work is done."""
    return {
        key: (samples_of(case, "enqueue_seconds")[0], samples_of(case, "wall_seconds")[0])
        for key, case in groups(dataset, "where", "dtype", "step")
    }


def _explain(dataset: xr.Dataset) -> list[str]:
    times, findings = _times(dataset), []
    wall = {key: float(np.median(done)) for key, (_, done) in times.items()}
    for dtype in ("float32", "float64"):
        steps = [("GPU", dtype, step) for step in ("map", "sum", "both")] + [("CPU", dtype, "both")]
        if not set(steps) <= set(times):
            continue
        mapping, summing, both, on_cpu = steps
        ratio = find_hidden_wait(*times[mapping])
        hidden = f"{ratio:.0f} times its call" if ratio else f"a hidden wait is {NOT_SEEN}"
        calls = (seconds(np.median(times[step][0])) for step in (mapping, summing))
        findings.append(
            f"In {dtype}, the map and the sum seem to take {' and '.join(calls)}, but reading "
            f"their result takes {seconds(wall[both])}. Synchronised, the map takes "
            f"{seconds(wall[mapping])}: {hidden}. NumPy on one core takes {seconds(wall[on_cpu])}."
        )
    maps = [
        case["median"].item()
        for key, case in groups(dataset, "where", "dtype", "step")
        if key[2] == "map"
    ]
    if len(maps) == 2:
        findings.append(
            f"On this GPU the map takes {maps[1] / maps[0]:.1f} times as long in float64."
        )
    return findings


def _draw(dataset: xr.Dataset, figure: Figure) -> None:
    axes, times = figure.subplots(), _times(dataset)
    places = np.arange(len(times))
    for side, label in enumerate(("until the call returns", "until the work is done")):
        medians = [np.median(samples[side]) for samples in times.values()]
        bars = axes.barh(places + 0.4 * side - 0.2, medians, 0.4, label=label)
        axes.bar_label(bars, fmt=seconds, fontsize="small", padding=3)
    axes.set_yticks(places, [f"{where}, {dtype}, {step}" for where, dtype, step in times])
    axes.set(xscale="log", xlabel="seconds", xmargin=0.1)
    axes.invert_yaxis()
    axes.legend()


STUDY = Study("async", _curves, _explain, _draw, needs_gpu=True)
