"""A point's totals. Batches come back in any order, and are added in the order of their shots."""

import math
from collections.abc import Mapping
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shotmill.decoding.settings import Settings
from shotmill.sampling.blocks import round_up
from shotmill.sampling.counters import COUNTERS, DISCARDS, ERRORS, SHOTS
from shotmill.sampling.experiment import Batch
from shotmill.sampling.tally import Counts
from shotmill.store.failure_lists import FailureList
from shotmill.store.schema import ENDED_BY, FAILED_SHOTS, FIRST_FAILURES, LIMITS, MICROSECONDS
from shotmill.sweep.spec import Stop

_FAILURES = [FAILED_SHOTS.column(index) for index in range(FIRST_FAILURES)]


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
        self.stop, self.settings, self._observables = stop, settings, observables
        self.seconds = stored.get(MICROSECONDS.name, 0) / 1e6
        self._totals: dict[str, NDArray[Any]] = {
            name: np.array([stored.get(column, 0) for column in columns], np.int64)
            for name, columns in _columns(settings, observables).items()
        }
        self._failed_shots = [stored[name] for name in _FAILURES[: self.errors]]
        self._early: dict[int, Batch] = {}  # waiting for the shots before them
        # The errors since `failure_list` was last called, and the shots and errors before them.
        self._unlisted: list[NDArray[np.int64]] = []
        self._listed = int(self._totals[SHOTS.name][0]), self.errors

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

    def shots_to_worth(self, assumed_errors: int) -> float:
        """How many more shots `worth_wanted` is likely to take. Infinite if nothing tells."""
        return self._shots_to(self.worth_wanted or math.inf, self.worth, assumed_errors)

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
        for name, columns in _columns(self.settings, self._observables).items():
            counts.update(zip(columns, self._totals[name].tolist(), strict=True))
        return counts | {MICROSECONDS.name: round(self.seconds * 1e6)} | self.ending()

    def failure_list(self, stored: bytes) -> bytes:
        """The point's packed list: the `stored` one, and the errors since this was last called.

        It is empty while the counters have room for every error.
        """
        (shots, errors), unlisted = self._listed, self._unlisted
        self._listed, self._unlisted = (self.shots, self.errors), []
        if self.errors <= FIRST_FAILURES or not unlisted:
            return stored
        earlier = FailureList.of_first(np.array(self._failed_shots[:errors], int), errors, shots)
        if stored and errors > FIRST_FAILURES:
            earlier = FailureList.unpack(stored).within(0, shots)
        if earlier.is_full:
            return stored
        return earlier.followed_by(FailureList(shots, self.shots, np.concatenate(unlisted))).pack()

    def ending(self) -> dict[str, int]:
        """The one of those columns that new limits can change, with no new shot."""
        return {ENDED_BY.name: LIMITS.index(self.ended_by)}

    def _append(self, batch: Batch) -> None:
        counts, blocks, wanted = batch.blocks.counts, slice(None), self.stop.errors_wanted
        if wanted and (enough := self._has_worth(counts, wanted)).any():
            blocks = slice(enough.argmax() + 1)
        for name, values in counts.items():
            self._add_blocks(name, values[blocks])
        self.seconds += batch.seconds * (self.shots - batch.start) / (batch.stop - batch.start)
        self._keep_failures(batch.blocks.failed_shots)

    def _add_blocks(self, name: str, values: NDArray[Any]) -> None:
        self._totals[name] += values.sum(axis=0)

    def _has_worth(self, counts: Counts, wanted: int) -> NDArray[np.bool_]:
        """Whether the point would be worth enough after each of these blocks."""
        return self.errors + np.cumsum(counts[ERRORS.name]) >= wanted

    def _shots_to(self, wanted: float, found: float, assumed: int) -> float:
        """Until something that grows with the shots has risen from `found` to `wanted`."""
        if not (self.shots and found + assumed):
            return math.inf
        return (wanted - found) * self.shots / (found + assumed)

    def _keep_failures(self, failures: NDArray[np.int64]) -> None:
        self._unlisted.append(counted := failures[failures < self.shots])
        self._failed_shots += counted[: FIRST_FAILURES - len(self._failed_shots)].tolist()
