"""The tables of a study: its times, its times over the nights, and how two runs compare."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd
from rich.table import Table

from shotmill.bench.reading import case_names, seconds
from shotmill_flows.tables.layout import make_table

if TYPE_CHECKING:
    import xarray as xr

    from shotmill.bench.compare import Change


def study_table(dataset: xr.Dataset) -> Table:
    names = ("first_device_seconds", "minimum", "median", "low", "high")
    times = zip(*(dataset[name].values for name in names), strict=True)
    rows = zip(case_names(dataset), dataset.failure.values, times, strict=True)
    return make_table(
        ["first call", *names[1:]],
        (
            [
                f"{case}: {failure}" if failure else case,
                *("" if math.isnan(t) else seconds(t) for t in row),
            ]
            for case, failure, row in rows
        ),
        texts=["case"],
    )


def speeds_table(speeds: pd.DataFrame) -> Table:
    """A row for each case and a column for each night, from `nightly.speeds.speeds`."""
    nights = dict(zip(speeds["run"], speeds["night"], strict=True))
    cells: dict[str, dict[str, str]] = {case: dict.fromkeys(nights, "") for case in speeds["case"]}
    for row in speeds.itertuples():
        cells[row.case][row.run] = "failed" if row.failure else seconds(row.median)
    rows = ([case, *times.values()] for case, times in cells.items())
    return make_table([night[5:] for night in nights.values()], rows, texts=["case"])


def changes_table(changes: Sequence[Change]) -> Table:
    rows = (
        [case, verdict, "" if math.isnan(ratio) else f"{ratio:.3f}"]
        for case, verdict, ratio in changes
    )
    return make_table(["new/old"], rows, texts=["case", "verdict"])
