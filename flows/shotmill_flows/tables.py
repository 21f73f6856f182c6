"""Tables for the terminal. Users' labels go in as `Text`, so Rich reads no markup in them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from rich import box
from rich.table import Column, Table
from rich.text import Text

from shotmill.results.statistics import error_rate

if TYPE_CHECKING:
    import xarray as xr

    from shotmill.bench.compare import Change
    from shotmill.engine.run import Status

_COUNTS = ("shots", "errors", "error rate")
_LEAST_LABEL = 10
_LONGEST_ESTIMATE = timedelta(days=1000)


def progress_table(statuses: Sequence[Status], most_rows: int, width: int) -> Table:
    """If not every point fits, those around the first unfinished one."""
    done = sum(status.finished for status in statuses)
    current = next((i for i, status in enumerate(statuses) if not status.finished), len(statuses))
    first = max(0, min(current - most_rows // 2, len(statuses) - most_rows))
    table = _table(
        [*_COUNTS, "shots/s", "time left"],
        (_progress_row(status) for status in statuses[first : first + most_rows]),
    )
    table.columns[0].max_width = max(_LEAST_LABEL, width - _width(table.columns[1:]) - 1)
    for column in table.columns[:2]:  # a line a point, so that `most_rows` holds
        column.no_wrap, column.overflow = True, "ellipsis"
    table.caption = f"{done} of {len(statuses)} points done"
    return table


def progress_line(status: Status) -> str:
    _, _, shots, errors, rate, speed, left = _progress_row(status)
    pace = f", {speed} shots/s, {left} left" if speed else f", {left or 'on its first batch'}"
    return f"{status.point.name}: {errors} errors in {shots} shots, rate {rate or 'unknown'}{pace}"


def results_table(dataset: xr.Dataset, width: int) -> Table:
    """The last columns are left out where that saves wrapping the names."""
    points = dataset.indexes["point"].to_frame(index=False)
    names = points.decoder.astype(str)
    # Points that share their names are told apart by the labels in which they differ.
    for _, twins in points.groupby(["problem", "decoder"]):
        differing = twins.loc[:, twins.nunique(dropna=False) > 1]
        for row, labels in differing.iterrows() if len(twins) > 1 else ():
            told = [
                f"{k}={v:g}" if isinstance(v, float) else f"{k}={v}"
                for k, v in labels.dropna().items()
            ]
            names[row] += f" ({', '.join(told) or 'id=' + dataset.id.values[row][:8]})"
    counts = (
        dataset[name].values.tolist() for name in ("shots", "errors", "unconverged", "seconds")
    )
    table = _table(
        [*_COUNTS, "interval", "unconverged", "seconds"],
        (
            [
                problem,
                name,
                *_counts(shots, errors),
                _interval(shots, errors),
                f"{failed:,}",
                f"{time:,.1f}",
            ]
            for problem, name, shots, errors, failed, time in zip(
                points.problem, names, *counts, strict=True
            )
        ),
    )
    while _width(table.columns) > width and table.columns[-1].header not in _COUNTS:
        table.columns.pop()
    return table


def study_table(dataset: xr.Dataset) -> Table:
    from shotmill.bench.reading import case_names, seconds

    names = ("first_device_seconds", "minimum", "median", "low", "high")
    times = zip(*(dataset[name].values for name in names), strict=True)
    rows = zip(case_names(dataset), dataset.failure.values, times, strict=True)
    return _table(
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


def changes_table(changes: Sequence[Change]) -> Table:
    rows = (
        [case, verdict, "" if math.isnan(ratio) else f"{ratio:.3f}"]
        for case, verdict, ratio in changes
    )
    return _table(["new/old"], rows, texts=["case", "verdict"])


def _table(
    numbers: list[str], rows: Iterable[list[str]], texts: Sequence[str] = ("problem", "decoder")
) -> Table:
    table = Table(
        *(Column(name, overflow="fold") for name in texts),
        *(Column(name, justify="right", no_wrap=True) for name in numbers),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def _width(columns: Sequence[Column]) -> int:
    texts = ([column.header, *column.cells] for column in columns)
    return sum(max(len(str(text)) for text in each) + 2 for each in texts) - 1


def _progress_row(status: Status) -> list[str]:
    speed, left = "", "done" if status.finished else ""
    if status.shots_per_second is not None and status.seconds_left is not None:
        speed, left = f"{status.shots_per_second:,.0f}", "unknown"
        if status.seconds_left < _LONGEST_ESTIMATE.total_seconds():
            left = str(timedelta(seconds=math.ceil(status.seconds_left)))
    labels = status.point.labels
    return [
        labels["problem"],
        labels["decoder"],
        *_counts(status.shots, status.errors),
        speed,
        left,
    ]


def _counts(shots: int, errors: int) -> list[str]:
    rate = ""
    if shots:
        rate = f"{errors / shots:.2e}" if errors else f"< {error_rate(0, shots).high:.2e}"
    return [f"{shots:,}", f"{errors:,}", rate]


def _interval(shots: int, errors: int) -> str:
    rate = error_rate(errors, shots)
    return f"{rate.low:.1e}–{rate.high:.1e}" if errors else ""
