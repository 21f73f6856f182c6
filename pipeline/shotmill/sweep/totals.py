"""A point's totals. Batches come back in any order, and are added in the order of their shots."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shotmill.decoding.settings import Settings
from shotmill.sampling.blocks import round_up
from shotmill.sampling.counters import COUNTERS, DISCARDS, ERRORS, SHOTS
from shotmill.sampling.experiment import FAILED_SHOTS_KEPT, Batch
from shotmill.sampling.tally import Counts
from shotmill.store.schema import ENDED_BY, FAILED_SHOTS, LIMITS, MICROSECONDS
from shotmill.sweep.spec import Stop

_FAILURES = [FAILED_SHOTS.column(index) for index in range(FAILED_SHOTS_KEPT)]


@lru_cache(maxsize=1024)
def _columns(settings: Settings, observables: int) -> dict[str, list[str]]:
    """The store's columns for each variable that is added up."""
    return {each.name: [each.name] for each in (SHOTS, DISCARDS, MICROSECONDS)} | {
        each.name: list(map(each.column, each.labels(settings, observables))) for each in COUNTERS
    }


def counter_names(settings: Settings, observables: int) -> list[str]:
    return [*chain(*_columns(settings, observables).values()), *_FAILURES, ENDED_BY.name]


class PointTotals:
    """Always covers shots 0 to `shots` − 1, with no gap."""

    def __init__(
        self, stop: Stop, settings: Settings, observables: int, stored: Mapping[str, int]
    ) -> None:
        self.stop, self._settings, self._observables = stop, settings, observables
        self.seconds = stored.get(MICROSECONDS.name, 0) / 1e6
        self._totals = {
            name: np.array([stored.get(column, 0) for column in columns], np.int64)
            for name, columns in _columns(settings, observables).items()
        }
        self._failed_shots = [stored[name] for name in _FAILURES[: self.errors]]
        self._early: dict[int, Batch] = {}  # waiting for the shots before them

    @property
    def shots(self) -> int:
        return int(self._totals[SHOTS.name][0])

    @property
    def discards(self) -> int:
        return int(self._totals[DISCARDS.name][0])

    @property
    def errors(self) -> int:
        return int(self._totals[ERRORS.name][0])

    @property
    def worth(self) -> float:
        """How many counted errors the point's rate rests on, or is as good as."""
        return self.errors

    @property
    def worth_wanted(self) -> int | None:
        return self.stop.errors_wanted

    @property
    def width(self) -> int:
        """How many numbers are counted for each block of shots."""
        return sum(map(len, self._totals.values()))

    @property
    def finished(self) -> bool:
        return bool(self.ended_by)

    @property
    def ended_by(self) -> str:
        """The name of the limit that has been reached, or "" if none has."""
        stop, at_edge = self.stop, self.shots == round_up(self.shots)
        if self.worth_wanted and self.worth >= self.worth_wanted and at_edge:
            return "max_errors" if stop.errors_wanted == stop.max_errors else "relative_error"
        if stop.max_shots is not None and self.shots >= stop.max_shots:
            return "max_shots"
        if stop.max_seconds is not None and self.seconds >= stop.max_seconds:
            return "max_seconds"
        return ""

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
        """The totals, by the store's name for each column."""
        counts = dict(zip(_FAILURES, self._failed_shots, strict=False))
        for name, columns in _columns(self._settings, self._observables).items():
            counts.update(zip(columns, self._totals[name].tolist(), strict=True))
        return counts | {MICROSECONDS.name: round(self.seconds * 1e6)} | self.ending()

    def ending(self) -> dict[str, int]:
        """The one of those columns that new limits can change, with no new shot."""
        return {ENDED_BY.name: LIMITS.index(self.ended_by)}

    def _append(self, batch: Batch) -> None:
        counts, blocks = batch.blocks.counts, slice(None)
        if self.worth_wanted and (enough := self._worth_after(counts) >= self.worth_wanted).any():
            blocks = slice(enough.argmax() + 1)
        for name, values in counts.items():
            self._totals[name] += values[blocks].sum(axis=0)
        self.seconds += batch.seconds * (self.shots - batch.start) / (batch.stop - batch.start)
        self._keep_failures(batch.blocks.failed_shots)

    def _worth_after(self, counts: Counts) -> NDArray[Any]:
        """What the worth would be after each of these blocks."""
        return self.errors + np.cumsum(counts[ERRORS.name])

    def _keep_failures(self, failures: NDArray[np.int64]) -> None:
        self._failed_shots += [int(i) for i in failures if i < self.shots]
        del self._failed_shots[FAILED_SHOTS_KEPT:]
