"""The rows and lines that show a sweep's points while it runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from rich.table import Table

from shotmill.analysis.rates import error_rate
from shotmill.errors import printable
from shotmill_flows.tables.layout import make_table, rate_and_interval, width_of

if TYPE_CHECKING:
    from shotmill.sweep.run import Status

_COUNTS = ("shots", "errors", "rate per shot")
_LEAST_LABEL = 10
_LONGEST_ESTIMATE = timedelta(days=1000)


def progress_table(statuses: Sequence[Status], most_rows: int, width: int) -> Table:
    """A row for each point or, if they do not all fit, for those near the first unfinished one."""
    done = sum(status.finished for status in statuses)
    current = next((i for i, status in enumerate(statuses) if not status.finished), len(statuses))
    first = max(0, min(current - most_rows // 2, len(statuses) - most_rows))
    table = make_table(
        [*_COUNTS, "shots/s", "time left"],
        (_progress_row(status) for status in statuses[first : first + most_rows]),
    )
    table.columns[0].max_width = max(_LEAST_LABEL, width - width_of(table.columns[1:]) - 1)
    for column in table.columns[:2]:  # one line for each point, so that `most_rows` holds
        column.no_wrap, column.overflow = True, "ellipsis"
    table.caption = f"{done} of {len(statuses)} points done"
    return table


def progress_line(status: Status) -> str:
    _, _, shots, errors, rate, speed, left = _progress_row(status)
    ending = f", {speed} shots/s, {left} left" if speed else f", {left or 'on its first batch'}"
    name = printable(status.point.name)
    done = f"{errors} errors in {shots} shots" if errors else f"{shots} root shots"
    return f"{name}: {done}, rate per shot {rate or 'unknown'}{ending}"


def _progress_row(status: Status) -> list[str]:
    speed, left = "", "failed" if status.failure else "done" if status.finished else ""
    if status.shots_per_second is not None and status.seconds_left is not None:
        speed, left = f"{status.shots_per_second:,.0f}", "unknown"
        if status.seconds_left < _LONGEST_ESTIMATE.total_seconds():
            left = str(timedelta(seconds=math.ceil(status.seconds_left)))
    labels = status.point.labels
    rate, _ = rate_and_interval(*error_rate(status.errors, status.shots - status.discards))
    counts = f"{status.shots:,}", f"{status.errors:,}"
    if status.estimate is not None:
        rate, counts = f"≈ {status.estimate:.2e}" if status.estimate > 0 else "", (counts[0], "")
    effort = " (effort=high)" if labels.get("effort") == "high" else ""
    return [labels["problem"], labels["decoder"] + effort, *counts, rate, speed, left]
