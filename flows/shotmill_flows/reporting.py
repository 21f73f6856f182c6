"""What a flow run shows in Prefect's UI: live progress, a table and a plot.

Users' labels go only where the UI shows plain text (logs, names and table cells), or are escaped.
"""

import base64
import io
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import cast
from uuid import UUID

import httpx
import xarray as xr
from matplotlib.figure import Figure
from prefect.artifacts import (
    create_image_artifact,
    create_progress_artifact,
    create_table_artifact,
    update_progress_artifact,
)
from rich.table import Table

from shotmill import load, plot_rates, plot_study
from shotmill.sweep.run import Run, Status
from shotmill_flows.cli.tables import results_table, study_table
from shotmill_flows.progress import logging_progress
from shotmill_flows.repeating import repeating
from shotmill_flows.session import log

_PROGRESS_SECONDS = 2
_MOST_ROWS = 1000

_drawing = threading.Lock()  # Served runs are threads, and Matplotlib is not thread-safe.


@contextmanager
def reporting_progress(runs: Sequence[Run], share_done: Callable[[], float]) -> Iterator[None]:
    """Keep a progress bar and the log up to date. If the server is down, the run goes on."""
    bar = cache(lambda: create_progress_artifact(0, description="Progress"))

    def update() -> None:
        with suppress(httpx.HTTPError):
            update_progress_artifact(cast(UUID, bar()), round(100 * min(1, share_done()), 1))

    with repeating(update, _PROGRESS_SECONDS), logging_progress(runs, log):
        yield
    update()


def share_done(status: Status) -> float:
    if status.finished or not status.shots_per_second or status.seconds_left is None:
        return float(status.finished)
    return status.shots / max(1, status.shots + status.shots_per_second * status.seconds_left)


def publish_sweep(run: Run) -> None:
    dataset = load(run.path)
    dataset = dataset.isel(point=dataset.id.isin([point.id for point in run.plan.points]).values)
    table = results_table(dataset.isel(point=slice(_MOST_ROWS)), width=1 << 30)
    rest = f" (the first {_MOST_ROWS:,} points)" * (dataset.sizes["point"] > _MOST_ROWS)
    _publish(table, lambda: plot_rates(dataset), f"{run.path.name}{rest}")


def publish_study(dataset: xr.Dataset, title: str) -> None:
    _publish(study_table(dataset), lambda: plot_study(dataset), title)


def _publish(table: Table, draw: Callable[[], Figure], title: str) -> None:
    columns = {str(column.header): list(map(str, column.cells)) for column in table.columns}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    create_table_artifact(rows, description=_plain(title))
    with _drawing:
        draw().savefig(image := io.BytesIO(), format="png", dpi=100)
    address = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    create_image_artifact(address, description=_plain(title))


def _plain(text: str) -> str:
    """Markdown that shows as this text."""
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(text.split()))
