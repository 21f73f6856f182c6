"""Tables for the terminal. Users' labels go in as `Text`, so Rich reads no markup in them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich import box
from rich.cells import cell_len
from rich.table import Column, Table
from rich.text import Text

from shotmill.analysis.curves import curve_names
from shotmill.analysis.labels import (
    BOOKKEEPING,
    count_of,
    describe,
    differing_settings,
    group_numbers,
    split_labels,
)
from shotmill.analysis.rates import ESTIMATE_NAMES, RATE_NAMES, Per, error_rate, error_rates
from shotmill.errors import printable

if TYPE_CHECKING:
    import xarray as xr
    from numpy.typing import NDArray
    from rich.console import Console

    from shotmill.bench.compare import Change
    from shotmill.sweep.run import Status

_COUNTS = ("shots", "errors", "rate per shot")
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
    return f"{name}: {errors} errors in {shots} shots, rate per shot {rate or 'unknown'}{ending}"


def results_table(
    dataset: xr.Dataset,
    width: int | None,
    per: Per = "shot",
    *,
    rows: slice = slice(None),
    first: str | None = None,
) -> Table:
    """A row for each point, or for those in `rows`. The label `first` gets a column of its own.

    Columns that matter less are left out if names would otherwise wrap at `width`.
    """
    rated, labels = split_labels(error_rates(dataset, per=per))
    texts = {first: labels.pop(first).astype("str").tolist()[rows]} if first else {}
    texts |= _point_names(labels, rows, within=dataset[first].values if first else 0)
    shown, failed = rated.isel(point=rows), labels["failed"].notna().tolist()[rows]
    rates, intervals = zip(*_rate_cells(shown), strict=True) if failed else ((), ())
    numbers = {
        "shots": _whole(shown.shots.values),
        "discards": _whole(shown.discards.values),
        "errors": _whole(shown.errors.values),
        _rate_header(per): [
            rate or "failed" * has for rate, has in zip(rates, failed, strict=True)
        ],
        "interval": intervals,
        "ended by": shown.ended_by.values.tolist(),
        "unconverged": _whole(shown.unconverged.values),
        "seconds": [f"{time:,.1f}" for time in shown.seconds.values.tolist()],
    }
    if not rated.discards.any():
        del numbers["discards"]
    if not any(rated.ended_by.values):
        del numbers["ended by"]
    if labels["settings"].isna().all() and not rated.unconverged.any():  # another program's CSV
        del numbers["unconverged"]
    table = _table([*numbers], zip(*texts.values(), *numbers.values(), strict=True), [*texts])
    for header in ("seconds", "unconverged", "interval"):
        if width and _width(table.columns) > width:
            table.columns = [column for column in table.columns if column.header != header]
    return table


def rows_of(table: Table) -> list[tuple[str, ...]]:
    return list(zip(*(map(str, column.cells) for column in table.columns), strict=True))


def records(table: Table) -> list[dict[str, str]]:
    """Each row's text, by its column's header."""
    headers = [str(column.header) for column in table.columns]
    return [dict(zip(headers, row, strict=True)) for row in rows_of(table)]


def endings_line(dataset: xr.Dataset) -> str:
    """Such as "2 points reached max_errors, and 1 point reached max_seconds."."""
    counts = sorted(Counter(dataset.ended_by.values.tolist()).items(), key=lambda each: not each[0])
    *first, last = (
        f"{count_of(count, 'point')} reached {limit or 'no limit'}" for limit, count in counts
    )
    return ", ".join([*first, "and " * bool(first) + last]) + "."


def totals_line(dataset: xr.Dataset) -> str:
    errors, shots = (count_of(int(dataset[f"{noun}s"].sum()), noun) for noun in ("error", "shot"))
    ended = dataset.ended_by.values.tolist()
    endings = endings_line(dataset) if any(ended) else ""
    return f"{count_of(len(ended), 'point')}, with {errors} in {shots}. {endings}".strip()


def failure_lines(dataset: xr.Dataset) -> list[str]:
    """Why points could not be decoded, with a line for each cause."""
    labels = split_labels(dataset)[1]
    return [
        f"Failed: {points['problem'].iloc[0]}, {points['decoder'].iloc[0]}"
        + f" and {len(points) - 1:,} more" * (len(points) > 1)
        + f": {cause}"
        for cause, points in labels.groupby("failed", sort=False)
    ]


def combined_table(rated: xr.Dataset, per: Per, *, rows: slice = slice(None)) -> Table:
    """The table of what `combine_bases` returns."""
    names = _curve_names(rated.indexes["point"].to_frame(index=False))
    lines = [[name, *cells] for name, cells in zip(names, _rate_cells(rated), strict=True)]
    return _table([_rate_header(per), "interval"], lines[rows], texts=["memories"])


def estimates_table(estimates: xr.Dataset) -> Table:
    """The table of thresholds, pseudo-thresholds or suppression factors."""
    labels = estimates.indexes["curve"].to_frame(index=False)
    texts = {"curve": _curve_names(labels.drop(columns=_SMALLER, errors="ignore"))}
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


def speeds_table(speeds: pd.DataFrame) -> Table:
    """A row for each case and a column for each night, from `nightly.speeds.speeds`."""
    from shotmill.bench.reading import seconds

    nights = dict(zip(speeds["run"], speeds["night"], strict=True))
    cells: dict[str, dict[str, str]] = {case: dict.fromkeys(nights, "") for case in speeds["case"]}
    for row in speeds.itertuples():
        cells[row.case][row.run] = "failed" if row.failure else seconds(row.median)
    rows = ([case, *times.values()] for case, times in cells.items())
    return _table([night[5:] for night in nights.values()], rows, texts=["case"])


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


def _point_names(labels: pd.DataFrame, rows: slice, within: Any) -> dict[str, list[str]]:
    """Each point's problem and decoder, with the settings in which the decoders differ.

    Points that have the same of both, and of `within`, also get the other labels that differ.
    """
    names = labels[["problem", "decoder"]].fillna("")
    names["decoder"] += labels["superseded"].map({True: " (superseded)", False: ""})
    twins = group_numbers(names.assign(within=within))
    indexed = labels.drop(columns=BOOKKEEPING)
    differs = indexed.groupby(twins).transform("nunique", dropna=False) > 1
    differs[differing_settings(indexed)] = True
    shown = indexed[rows].astype(object).where(differs[rows])
    alike = pd.DataFrame({"twins": twins, "labels": group_numbers(indexed)}).duplicated(keep=False)
    shown["id"] = labels["id"].astype("str").str[:8].where(alike)
    return {
        "problem": names["problem"].tolist()[rows],
        "decoder": _told_apart(names["decoder"].tolist()[rows], shown.dropna(axis=1, how="all")),
    }


def _curve_names(labels: pd.DataFrame) -> list[str]:
    settings = differing_settings(labels)
    return _told_apart(curve_names(labels.drop(columns=settings)), labels[settings])


def _told_apart(names: list[str], labels: pd.DataFrame) -> list[str]:
    return [f"{n} ({by})" if by else n for n, by in zip(names, describe(labels), strict=True)]


def _whole(counts: NDArray[Any]) -> list[str]:
    return [f"{count:,}" for count in counts.astype(int).tolist()]


def _rate_header(per: Per) -> str:
    return f"rate per {per}"


def _rate_cells(rated: xr.Dataset) -> list[tuple[str, str]]:
    rates = zip(*(rated[name].values.tolist() for name in RATE_NAMES), strict=True)
    return [_rate_and_interval(*rate) for rate in rates]


def _rate_and_interval(best: float, low: float, high: float) -> tuple[str, str]:
    if math.isnan(best):
        return "" if math.isnan(high) else f"< {high:.2e}", ""
    return f"{best:.2e}", f"{low:.1e}–{high:.1e}"
