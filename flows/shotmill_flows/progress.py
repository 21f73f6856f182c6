"""Showing a run's progress: a live table on a terminal, and now and then a line in a log."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.table import Table

from shotmill.engine.run import Run
from shotmill_flows.tables import progress_line, progress_table

_LOG_SECONDS = 10
_TABLE_FRAME_ROWS = 5


@contextmanager
def showing_progress(run: Run, console: Console) -> Iterator[None]:
    if console.is_terminal:

        def table() -> Table:
            statuses = [run.status(point) for point in run.plan.points]
            return progress_table(
                statuses, max(1, console.height - _TABLE_FRAME_ROWS), console.width
            )

        with Live(get_renderable=table, console=console, transient=True, refresh_per_second=2):
            yield
        return

    ended = threading.Event()

    def log() -> None:
        while not ended.wait(_LOG_SECONDS):
            unfinished = (each for each in map(run.status, run.plan.points) if not each.finished)
            for place, status in enumerate(unfinished):
                if status.shots or place == 0:
                    console.out(progress_line(status), highlight=False)

    threading.Thread(target=log, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
