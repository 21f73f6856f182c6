"""Tables for the terminal. Users' labels go in as `Text`, so Rich reads no markup in them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from rich import box
from rich.cells import cell_len
from rich.table import Column, Table
from rich.text import Text

from shotmill.analysis.curves import curve_names
from shotmill.analysis.labels import BOOKKEEPING, describe, group_numbers, split_labels
from shotmill.analysis.rates import ESTIMATE_NAMES, RATE_NAMES, Per, error_rate, error_rates
from shotmill.errors import printable

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from numpy.typing import NDArray
    from rich.console import Console

    from shotmill.bench.compare import Change
    from shotmill.sweep.run import Status

_COUNTS = ("shots", "errors", "error rate")
_SMALLER = ["smaller_code", "smaller_distance"]
_LEAST_LABEL = 10
_MOST_RICH_ROWS = 100
_LONGEST_ESTIMATE = timedelta(days=1000)


def progress_table(statuses: Sequence[Status], most_rows: int, width: int) -> Table:
    """A row for each point or, if they do not all fit, for those near the first unfinished one."""
    done = sum(status.finished for status in statuses)
    current = next((i for i, status in enumerate(statuses) if not status.finished), len(statuses))
    first = max(0, min(current - most_rows // 2, len(statuses) - most_rows))
    table = _table(
        [*_COUNTS, "shots/s", "time left"],
        (_progress_row(status) for status in statuses[first : first + most_rows]),
    )
    table.columns[0].max_width = max(_LEAST_LABEL, width - _width(table.columns[1:]) - 1)
    for column in table.columns[:2]:  # one line for each point, so that `most_rows` holds
        column.no_wrap, column.overflow = True, "ellipsis"
    table.caption = f"{done} of {len(statuses)} points done"
    return table


def progress_line(status: Status) -> str:
    _, _, shots, errors, rate, speed, left = _progress_row(status)
    ending = f", {speed} shots/s, {left} left" if speed else f", {left or 'on its first batch'}"
    name = printable(status.point.name)
    return f"{name}: {errors} errors in {shots} shots, rate {rate or 'unknown'}{ending}"


def results_table(dataset: xr.Dataset, width: int, per: Per = "shot") -> Table:
    """A row for each point. The last columns are left out if names would otherwise wrap."""
    rated, labels = split_labels(error_rates(dataset, per=per))
    rates, intervals = zip(*_rate_cells(rated), strict=True) if len(labels) else ((), ())
    unconverged = rated.unconverged.values
    columns = {
        "shots": _whole(rated.shots.values),
        "discards": _whole(rated.discards.values),
        "errors": _whole(rated.errors.values),
        _rate_header(per): [
            rate or "failed" * failed
            for rate, failed in zip(rates, labels["failed"].notna().tolist(), strict=True)
        ],
        "interval": intervals,
        "unconverged": _whole(unconverged),
        "seconds": [f"{time:,.1f}" for time in rated.seconds.values.tolist()],
    }
    if not rated.discards.any():
        del columns["discards"]
    if labels["settings"].isna().all() and not unconverged.any():  # another program's CSV
        del columns["unconverged"]
    rows = zip(*_point_names(labels), *columns.values(), strict=True)
    table = _table(list(columns), rows)
    while _width(table.columns) > width and table.columns[-1].header != _rate_header(per):
        table.columns.pop()
    return table


def failure_lines(dataset: xr.Dataset) -> list[str]:
    """Why points could not be decoded, with a line for each cause."""
    labels = split_labels(dataset)[1]
    return [
        f"Failed: {points['problem'].iloc[0]}, {points['decoder'].iloc[0]}"
        + f" and {len(points) - 1:,} more" * (len(points) > 1)
        + f": {cause}"
        for cause, points in labels.groupby("failed", sort=False)
    ]


def combined_table(rated: xr.Dataset, per: Per) -> Table:
    """The table of what `combine_bases` returns."""
    names = curve_names(rated.indexes["point"].to_frame(index=False))
    rows = ([name, *cells] for name, cells in zip(names, _rate_cells(rated), strict=True))
    return _table([_rate_header(per), "interval"], rows, texts=["memories"])


def estimates_table(estimates: xr.Dataset) -> Table:
    """The table of thresholds, pseudo-thresholds or suppression factors."""
    labels = estimates.indexes["curve"].to_frame(index=False)
    texts = {"curve": curve_names(labels.drop(columns=_SMALLER, errors="ignore"))}
    if "smaller_distance" in labels:
        texts["against"] = describe(labels[_SMALLER].set_axis(["code", "distance"], axis=1))
    found = zip(*(estimates[name].values for name in ESTIMATE_NAMES), strict=True)
    rows, refusals = [], []
    for *names, (best, low, high, refusal) in zip(*texts.values(), found, strict=True):
        if refusal:
            rows.append([*names, "none", ""])
            refusals.append(printable(f"{names[0]}: {refusal}"))
        else:
            rows.append([*names, f"{best:#.3g}", f"{low:#.3g}–{high:#.3g}"])
    quantity = f"{estimates.quantity} (per {estimates.per})"
    headers = [quantity, f"{100 * estimates.confidence:g}% interval"]
    table = _table(headers, rows, texts=list(texts))
    table.caption, table.caption_justify = Text("\n".join(refusals)), "left"
    return table


def print_table(console: Console, table: Table) -> None:
    """Print a table. A long one that needs no wrapping is padded here, since Rich is slow."""
    if table.row_count <= _MOST_RICH_ROWS or _width(table.columns) > console.width:
        console.print(table)
        return
    padded = []
    for column in table.columns:
        texts = [str(text) for text in (column.header, *column.cells)]
        longest = max(map(cell_len, texts))
        pad = str.rjust if column.justify == "right" else str.ljust
        padded.append([pad(text, longest + len(text) - cell_len(text)) for text in texts])
    header, *rows = map("  ".join, zip(*padded, strict=True))
    print(header, "─" * cell_len(header), *rows, sep="\n", file=console.file)
    if table.caption:
        console.print(table.caption)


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
    numbers: list[str], rows: Iterable[Sequence[str]], texts: Sequence[str] = ("problem", "decoder")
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
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def _width(columns: Sequence[Column]) -> int:
    texts = ([column.header, *column.cells] for column in columns)
    return sum(max(len(str(text)) for text in each) + 2 for each in texts) - 1


def _progress_row(status: Status) -> list[str]:
    speed, left = "", "failed" if status.failure else "done" if status.finished else ""
    if status.shots_per_second is not None and status.seconds_left is not None:
        speed, left = f"{status.shots_per_second:,.0f}", "unknown"
        if status.seconds_left < _LONGEST_ESTIMATE.total_seconds():
            left = str(timedelta(seconds=math.ceil(status.seconds_left)))
    labels = status.point.labels
    rate, _ = _rate_and_interval(*error_rate(status.errors, status.shots - status.discards))
    counts = f"{status.shots:,}", f"{status.errors:,}"
    effort = " (effort=high)" if labels.get("effort") == "high" else ""
    return [labels["problem"], labels["decoder"] + effort, *counts, rate, speed, left]


def _point_names(labels: pd.DataFrame) -> tuple[list[str], list[str]]:
    """Each point's problem and decoder, with the labels that differ where those are the same."""
    names = labels[["problem", "decoder"]].fillna("")
    names["decoder"] += labels["superseded"].map({True: " (superseded)", False: ""})
    twins = group_numbers(names)
    indexed = labels.drop(columns=BOOKKEEPING)
    differs = indexed.groupby(twins).transform("nunique", dropna=False) > 1
    shown = indexed.astype(object).where(differs)
    shown["id"] = labels["id"].astype("str").str[:8].where(indexed.duplicated(keep=False))
    told = describe(shown.dropna(axis=1, how="all"))
    decoders = zip(names["decoder"], told, strict=True)
    return names["problem"].tolist(), [f"{name} ({by})" if by else name for name, by in decoders]


def _whole(counts: NDArray[Any]) -> list[str]:
    return [f"{count:,}" for count in counts.astype(int).tolist()]


def _rate_header(per: Per) -> str:
    return "error rate" if per == "shot" else f"rate per {per}"


def _rate_cells(rated: xr.Dataset) -> list[tuple[str, str]]:
    rates = zip(*(rated[name].values.tolist() for name in RATE_NAMES), strict=True)
    return [_rate_and_interval(*rate) for rate in rates]


def _rate_and_interval(best: float, low: float, high: float) -> tuple[str, str]:
    if math.isnan(best):
        return "" if math.isnan(high) else f"< {high:.2e}", ""
    return f"{best:.2e}", f"{low:.1e}–{high:.1e}"
