"""Showing a run's progress: a live table on a terminal, and now and then a line in a log."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.table import Table

from shotmill.sweep.run import Run
from shotmill_flows.repeating import repeating
from shotmill_flows.tables.progress import progress_line, progress_table

LOG_SECONDS = 10
_LOGGED_POINTS = 20
_TABLE_FRAME_ROWS = 5


def showing_progress(run: Run, console: Console) -> AbstractContextManager[Any]:
    if not console.is_terminal:
        return logging_progress([run], partial(console.out, highlight=False))

    def table() -> Table:
        statuses = [run.status(point) for point in run.plan.points]
        return progress_table(statuses, max(1, console.height - _TABLE_FRAME_ROWS), console.width)

    return Live(get_renderable=table, console=console, transient=True, refresh_per_second=2)


def logging_progress(
    runs: Sequence[Run], write: Callable[[str], object]
) -> AbstractContextManager[None]:
    """Every 10 s, write a line for each point that has gained shots, or else for the next one."""
    logged: dict[tuple[int, str], int] = {}

    def log() -> None:
        for index, run in enumerate(runs):
            pending = [each for each in map(run.status, run.plan.points) if not each.finished]
            moved = (s for s in pending if s.shots != logged.get((index, s.point.id), 0))
            upcoming = pending[:1] if len(runs) == 1 else []  # Several sweeps take turns.
            for status in list(islice(moved, _LOGGED_POINTS)) or upcoming:
                logged[index, status.point.id] = status.shots
                write(progress_line(status))

    return repeating(log, LOG_SECONDS)
