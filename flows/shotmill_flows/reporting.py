"""What a flow run shows in Prefect's UI: its progress, a table and a figure."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import fmean
from typing import NamedTuple

import httpx

from shotmill import load, plot_rates
from shotmill.analysis.labels import count_of
from shotmill.analysis.plots.figures import render
from shotmill.analysis.plots.sweeps import natural_unit
from shotmill.analysis.rates import UNITS
from shotmill.sweep.run import Run, Status
from shotmill.sweep.spec import Stop
from shotmill_flows.artifacts import Cards
from shotmill_flows.logs import log
from shotmill_flows.progress import LOG_SECONDS, logging_progress
from shotmill_flows.repeating import repeating
from shotmill_flows.tables.layout import records
from shotmill_flows.tables.sweeps import endings_line, estimator_lines, results_table

_PROGRESS_SECONDS = 5
_MOST_ROWS = 1000
DPI = 100


class Progress(NamedTuple):
    share: float
    detail: str

    @property
    def percent(self) -> int:
        """Rounded down, so that only finished work has 100."""
        return int(100 * min(1, self.share))

    def __str__(self) -> str:
        return f"{self.percent}% done. {self.detail}."


@contextmanager
def reporting_progress(
    cards: Cards, runs: Sequence[Run], measure: Callable[[], Progress]
) -> Iterator[None]:
    """Keep a card and the log up to date. If the server is down, the run goes on.

    The UI reads a card only when it is opened, but it follows the log.
    """
    card = None

    def update() -> None:
        nonlocal card
        with suppress(httpx.HTTPError):
            card = cards.progress((progress := measure()).percent, str(progress), card)

    update()
    try:
        with (
            repeating(update, _PROGRESS_SECONDS),
            repeating(lambda: log(measure()), LOG_SECONDS),
            logging_progress(runs, log),
        ):
            yield
    finally:
        update()


def sweep_progress(run: Run) -> Progress:
    statuses = [run.status(point) for point in run.plan.points]
    shots, errors = sum(s.shots for s in statuses), sum(s.errors for s in statuses)
    return Progress(
        fmean(_share_done(status, run.plan.sweep.stop) for status in statuses),
        f"{sum(s.finished for s in statuses):,} of {count_of(len(statuses), 'point')} finished, "
        f"with {count_of(errors, 'error')} in {count_of(shots, 'shot')}",
    )


def _share_done(status: Status, stop: Stop) -> float:
    """How far a point has come towards the nearest of its limits."""
    totals = status.share_of_errors, status.shots, status.seconds
    limits = 1, stop.max_shots, stop.max_seconds
    shares = [total / limit for total, limit in zip(totals, limits, strict=True) if limit]
    return 1 if status.finished else min(0.99, max(shares))


def publish_sweep(cards: Cards, run: Run) -> str:
    """Publish the run's own points. Returns a sentence that says which limits ended them."""
    dataset = load(run.path)
    dataset = dataset.isel(point=dataset.id.isin([point.id for point in run.plan.points]).values)
    per, points = natural_unit(dataset), dataset.sizes["point"]
    endings = " ".join([endings_line(dataset), *estimator_lines(dataset)])
    rest = f", for the first {_MOST_ROWS:,} points" if points > _MOST_ROWS else ""
    table = results_table(dataset, None, per, rows=slice(_MOST_ROWS))
    cards.table(records(table), f"Error rates {UNITS[per]}{rest}. {endings}")
    figure = render(lambda: plot_rates(dataset, per=per), "png", dpi=DPI)
    cards.figure(figure, f"Error rates {UNITS[per]}.")
    return endings
