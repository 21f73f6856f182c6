"""A point's totals. Batches come back in any order, and are added in the order of their shots."""

from collections.abc import Mapping

import numpy as np

from shotmill.decoding.description import stage_count
from shotmill.decoding.settings import Settings
from shotmill.sampling import tally
from shotmill.sampling.blocks import block_edges, round_up
from shotmill.sampling.experiment import FAILED_SHOTS_KEPT, Batch
from shotmill.store import schema
from shotmill.sweep.spec import Stop


def _columns(settings: Settings, observables: int) -> dict[str, int]:
    """For each counter of the store that a tally feeds, the tally's column."""
    bins = tally.ITERATION_BINS[settings.most_iterations >= tally.ITERATION_BINS].tolist()
    columns = {
        schema.ERRORS.name: tally.ERRORS,
        schema.UNCONVERGED.name: tally.UNCONVERGED,
        schema.ITERATIONS.name: tally.ITERATIONS,
    }
    for variable, first, indices in (
        (schema.STAGE_SHOTS, tally.LAST_STAGE, range(stage_count(settings))),
        (schema.ITERATION_HISTOGRAM, tally.HISTOGRAM, bins),
        (schema.OBSERVABLE_ERRORS, tally.OBSERVABLE_ERRORS, range(observables)),
    ):
        columns |= {variable.counter(index): first + i for i, index in enumerate(indices)}
    return columns


_FAILURES = [schema.FAILED_SHOTS.counter(index) for index in range(FAILED_SHOTS_KEPT)]


def counter_names(settings: Settings, observables: int) -> list[str]:
    return [
        schema.SHOTS.name,
        schema.DISCARDS.name,
        schema.MICROSECONDS.name,
        *_columns(settings, observables),
        *_FAILURES,
    ]


class PointTotals:
    """Always covers shots 0 to `shots` − 1, with no gap."""

    def __init__(
        self, stop: Stop, settings: Settings, observables: int, stored: Mapping[str, int]
    ) -> None:
        self.stop = stop
        self.shots = stored.get(schema.SHOTS.name, 0)
        self.discards = stored.get(schema.DISCARDS.name, 0)
        self.seconds = stored.get(schema.MICROSECONDS.name, 0) / 1e6
        self._settings, self._observables = settings, observables
        self._totals = np.zeros(tally.OBSERVABLE_ERRORS + observables, np.int64)
        for name, column in _columns(settings, observables).items():
            self._totals[column] = stored.get(name, 0)
        self._failed_shots = [stored[name] for name in _FAILURES[: self.errors]]
        self._early: dict[int, Batch] = {}  # waiting for the shots before them

    @property
    def errors(self) -> int:
        return int(self._totals[tally.ERRORS])

    @property
    def finished(self) -> bool:
        stop, at_edge = self.stop, self.shots == round_up(self.shots)
        return (
            (stop.max_shots is not None and self.shots >= stop.max_shots)
            or (stop.max_errors is not None and self.errors >= stop.max_errors and at_edge)
            or (stop.max_seconds is not None and self.seconds >= stop.max_seconds)
        )

    def add(self, batch: Batch) -> bool:
        """Take in a batch. Returns whether the totals changed."""
        before = self.shots
        self._early[batch.start] = batch
        while not self.finished and self.shots in self._early:
            self._append(self._early.pop(self.shots))
        if self.finished:
            self._early.clear()
        return self.shots > before

    def counts(self) -> dict[str, int]:
        """The totals, as the store's counters."""
        columns = _columns(self._settings, self._observables)
        return {
            schema.SHOTS.name: self.shots,
            schema.DISCARDS.name: self.discards,
            schema.MICROSECONDS.name: round(self.seconds * 1e6),
            **{name: int(self._totals[column]) for name, column in columns.items()},
            **dict(zip(_FAILURES, self._failed_shots, strict=False)),
        }

    def _append(self, batch: Batch) -> None:
        counts = batch.blocks.counts
        if self.stop.max_errors is not None:
            errors = self.errors + np.cumsum(counts[:, tally.ERRORS])
            counts = counts[: np.searchsorted(errors, self.stop.max_errors) + 1]
        self.shots = int(block_edges(batch.start, batch.stop)[len(counts)])
        self.seconds += batch.seconds * (self.shots - batch.start) / (batch.stop - batch.start)

        self.discards += tally.discards(counts, self.shots - batch.start)
        added = counts.sum(axis=0)
        stages = slice(tally.LAST_STAGE, tally.HISTOGRAM)
        added[stages] = np.cumsum(added[stages][::-1])[::-1]  # from "ended in" to "reached"
        self._totals += added
        self._failed_shots += [int(i) for i in batch.blocks.failed_shots if i < self.shots]
        del self._failed_shots[FAILED_SHOTS_KEPT:]
