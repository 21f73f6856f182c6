"""Helpers that studies share, to select samples from a dataset and to put numbers into words."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from shotmill.bench.diagnoses import Cycle, Line
from shotmill.timing.summary import usable

NOT_SEEN = "not seen on this device"

seconds = EngFormatter("s", places=1).format_data


def succeeded(dataset: xr.Dataset) -> xr.Dataset:
    return dataset.isel(case=dataset.failure.values == "")


def samples_of(cases: xr.Dataset, name: str = "device_seconds") -> list[NDArray[np.float64]]:
    """Each case's warm samples, without the throttled ones."""
    return [*map(usable, cases[name].values, cases.throttled.values)]


def groups(cases: xr.Dataset, *labels: str) -> Iterator[tuple[Any, xr.Dataset]]:
    """The cases that share each value of some labels, in the order that they were measured."""
    table = cases.indexes["case"].to_frame(index=False)
    for key, rows in table.groupby(labels[0] if len(labels) == 1 else list(labels), sort=False):
        yield key, cases.isel(case=rows.index.to_numpy())


def case_names(dataset: xr.Dataset) -> list[str]:
    labels = dataset.indexes["case"].to_frame(index=False).convert_dtypes().to_dict("records")
    return [
        ", ".join(
            f"{name}={value}" for name, value in case.items() if pd.notna(value) and name != "curve"
        )
        or case["curve"]
        for case in labels
    ]


def describe_line(line: Line, unit: str) -> str:
    fixed, marginal = (
        f"{seconds(each.value)} ({seconds(each.low)} to {seconds(each.high)})" for each in line
    )
    return f"{fixed} once, and {marginal} {unit}"


def describe_cycle(cycle: Cycle | None, kind: str, unit: str) -> str:
    if cycle is None:
        return f"a {kind} is {NOT_SEEN}"
    return (
        f"a {kind} of {cycle.period:,.0f} {unit}, with a swing of {cycle.swing:.0%} "
        f"(P = {cycle.chance:.3f})"
    )
