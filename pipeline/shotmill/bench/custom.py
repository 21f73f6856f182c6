"""Benchmarking a user's own function."""

from __future__ import annotations

from functools import partial

import numpy as np
import xarray as xr

from shotmill.analysis.plots.figures import check_figure_path
from shotmill.bench import diagnoses
from shotmill.bench.figures import draw_curves, save_figure
from shotmill.bench.reading import describe_cycle, describe_line, groups, samples_of, seconds
from shotmill.bench.run import open_study
from shotmill.bench.study import Curve, Grid, Setup, Study, cases_of
from shotmill.cluster.pool import WorkerPool
from shotmill.decoding.devices import BackendChoice
from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath
from shotmill.store.study_curves import RESERVED_NAMES
from shotmill.timing.timer import Timing

_STRAIGHT = 0.25  # A line is reported if its slope's interval is narrower than this share of it.


def benchmark(
    setup: Setup,
    grid: Grid,
    out: FilePath,
    *,
    timing: Timing | None = None,
    fresh: bool = False,
    figure: FilePath | None = None,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    certs: FilePath | None = None,
) -> xr.Dataset:
    """Time a function over a grid of parameters, and say what shape the times have.

    Args:
        setup: Called on a worker with each combination of `grid`, off the clock. It returns the
            function to time, or a `Case`.
        grid: Values by name. Curves run along the first; each combination of the rest is a curve.
        out: The store. Its earlier runs are kept. An interrupted run is resumed, and otherwise
            everything is measured afresh.
        timing: When to stop sampling, and whether to flush the L2 cache.
        fresh: Give each case a new process.
        figure: Where to save a figure, if anywhere.
        backend: As for `collect`, as are `workers`, `scheduler` and `certs`.

    Returns:
        This run, as `load(out)` gives it. `attrs["findings"]` says what was found.

    Example:
        >>> import shotmill
        >>> def summing(size):
        ...     values = list(range(size))
        ...     return lambda: sum(values)
        >>> quick = shotmill.Timing(max_samples=10)
        >>> grid = {"size": [10, 100_000]}
        >>> times = shotmill.benchmark(summing, grid, "summing.zarr", timing=quick, backend="cpu")
        >>> times["median"].sel(size=10).item() < times["median"].sel(size=100_000).item()
        True
    """
    if not grid:
        raise ShotmillError('grid is empty. Give at least one parameter, such as {"size": [1, 2]}.')
    if taken := RESERVED_NAMES & set(grid):
        raise ShotmillError(
            f"grid has a parameter {taken.pop()!r}, a name that is taken. Rename it."
        )
    if figure is not None:
        check_figure_path(figure)
    along, *others = grid
    by_curve: dict[str, list[dict[str, object]]] = {}
    for case in cases_of(grid):
        name = ", ".join(f"{other}={case[other]}" for other in others) or "all"
        by_curve.setdefault(name, []).append(case)
    curves = [
        Curve(name, setup, cases, timing or Timing(), fresh) for name, cases in by_curve.items()
    ]

    title = getattr(setup, "__name__", "benchmark")
    study = Study(title, lambda _: curves, partial(_explain, along), partial(draw_curves, along))
    with (
        WorkerPool(backend, workers, scheduler, certs) as pool,
        open_study(study, out, pool) as run,
    ):
        dataset = run.conclude()
    if figure is not None:
        save_figure(study.draw, dataset, figure)
    return dataset


def _explain(along: str, dataset: xr.Dataset) -> list[str]:
    findings = []
    for name, cases in groups(dataset.isel(case=dataset["median"].values > 0), "curve"):
        times = cases["median"].values
        seen = [f"{seconds(times.min())} to {seconds(times.max())}"]
        if cases[along].dtype.kind in "iuf":
            seen += _shapes(along, cases.isel(case=np.argsort(cases[along].values)))
        calls = (
            np.concatenate(samples_of(cases, f"{each}_seconds")) for each in ("enqueue", "wall")
        )
        if ratio := diagnoses.find_hidden_wait(*calls):
            seen.append(f"the work takes {ratio:.0f} times as long as the call that starts it")
        findings.append(f"{name}: {'; '.join(seen)}.")
    return findings


def _shapes(along: str, cases: xr.Dataset) -> list[str]:
    places, times, seen = cases[along].values, cases["median"].values, []
    line = diagnoses.fit_line(places, times)
    if (knee := diagnoses.find_knee(places, times)) is not None:
        seen.append(f"flat up to {along} = {knee:.3g}, and climbing from there")
    elif line and line.marginal.high - line.marginal.low < _STRAIGHT * line.marginal.value:
        seen.append(describe_line(line, f"for each unit of {along}"))
    if dip := diagnoses.find_dip(samples_of(cases)):
        seen.append(f"{dip.depth:.1%} quicker at {along} = {places[dip.index]} than at the start")
    steps = np.diff(places)
    if len(steps) and steps.max() <= 2 * steps.min():  # cycles need even spacing
        if tooth := diagnoses.find_sawtooth(places, -times + 2 * times.mean()):
            seen.append(describe_cycle(tooth, "sawtooth", f"in {along}"))
        elif cycle := diagnoses.find_period(places, times):
            seen.append(describe_cycle(cycle, "period", f"in {along}"))
    return seen
