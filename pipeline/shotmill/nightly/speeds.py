"""Each case's speed over the nights of a study, as a table and as a figure."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from shotmill.bench.reading import case_names
from shotmill.errors import printable
from shotmill.store.paths import METADATA_FILE
from shotmill.store.studies import load_study

_RATIOS = (0.5, 0.7, 1, 1.4, 2)
_ROW_INCHES = 0.17


def night_label(run: Path) -> str:
    """When a run of a history began, in UTC, from its folder's name."""
    return f"{pd.Timestamp(run.name.removeprefix('run-')):%Y-%m-%d %H:%M:%S}"


def speeds(runs: Sequence[Path]) -> pd.DataFrame:
    """A row for each case of each run, with its median time and its interval, in seconds.

    `relative` is that time over the case's median across these runs, on the same kind of device.
    """
    nights = [_speeds(run, (run / METADATA_FILE).stat().st_mtime_ns) for run in runs]
    table = pd.concat(nights, ignore_index=True)
    usual = table.groupby(["case", "device"])["median"].transform("median")
    return table.assign(relative=table["median"] / usual)


@lru_cache(1024)
def _speeds(run: Path, version: int) -> pd.DataFrame:
    dataset = load_study(run)
    times = {name: dataset[name].values for name in ("median", "low", "high")}
    # A case that has only a first call is judged by that.
    first = dataset.first_device_seconds.values
    times["median"] = np.where(np.isnan(times["median"]), first, times["median"])
    names = {"run": run.name, "night": night_label(run), "device": dataset.attrs["device"]["name"]}
    return pd.DataFrame(
        {**names, "case": case_names(dataset), **times, "failure": dataset.failure.values}
    )


def plot_speeds(table: pd.DataFrame) -> Figure:
    """A row for each case and a column for each night. Red is slower than usual."""
    cases, nights = table["case"].unique(), table.drop_duplicates("run")
    grid = table.drop_duplicates(["case", "run"]).pivot(
        index="case", columns="run", values="relative"
    )
    height = max(2.8, 1.6 + _ROW_INCHES * len(cases))
    figure = Figure(figsize=(10, min(height, 40)), layout="constrained")
    axes = figure.subplots()
    axes.set_facecolor("0.6")
    image = axes.pcolormesh(
        grid.loc[cases, nights["run"]].to_numpy(),
        cmap="RdBu_r",
        norm=LogNorm(_RATIOS[0], _RATIOS[-1]),
        edgecolors="0.85",
        linewidth=0.3,
    )
    small: dict[str, Any] = {"fontsize": "x-small", "parse_math": False}
    axes.set_yticks(np.arange(len(cases)) + 0.5, [printable(c)[:80] for c in cases], **small)
    dates = [night[:16] for night in nights["night"]]
    axes.set_xticks(np.arange(len(dates)) + 0.5, dates, rotation=60, ha="right", **small)
    axes.set(xlabel="night (UTC); grey is failed or not measured", ylim=(len(cases), 0))
    bar = figure.colorbar(image, extend="both", shrink=min(1, 4 / height), anchor=(0, 1))
    bar.set_ticks(_RATIOS, labels=[f"{ratio:g}×" for ratio in _RATIOS])
    bar.ax.yaxis.set_minor_locator(NullLocator())
    bar.set_label("time, over the case's usual")
    return figure
