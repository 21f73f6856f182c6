"""The totals of a point whose estimator is "rare"."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shotmill.decoding.settings import Settings
from shotmill.sampling.counters import Variable
from shotmill.sampling.experiment import Batch
from shotmill.sampling.rare import ladder as rare
from shotmill.sampling.rare.ladder import (
    KEPT_SETS,
    LEAST_WORTH_OF_MANY,
    MANY_ROOTS,
    MOST_LEVELS,
    MOST_SET_FAULTS,
    Floats,
    Ladder,
    least_worth,
)
from shotmill.sampling.tally import Counts
from shotmill.sweep.spec import Stop
from shotmill.sweep.totals import PointTotals

_WIDTHS = dict.fromkeys((rare.LEVELS, rare.ROOT_SHOTS, rare.BOUND), 1)
_WIDTHS[rare.FAILING] = KEPT_SETS * MOST_SET_FAULTS
_WIDTHS |= dict.fromkeys((rare.SCALES, rare.UNITS, rare.SUMS, rare.SQUARES), MOST_LEVELS)
_COLUMNS = {each.name: list(map(each.column, range(width))) for each, width in _WIDTHS.items()}
_FLOATS = rare.SUMS.name, rare.SQUARES.name
RARE_COUNTERS = [column for columns in _COLUMNS.values() for column in columns]


class RareTotals(PointTotals):
    """First it waits for the pilot. If that finds errors to be common, they are counted as usual.
    Otherwise the counters of shots stay at 0, and `shots` is the number of root shots."""

    def __init__(
        self, stop: Stop, settings: Settings, observables: int, stored: Mapping[str, int]
    ) -> None:
        super().__init__(stop, settings, observables, stored)
        for name, columns in _COLUMNS.items():
            self._totals[name] = np.array([stored.get(column, 0) for column in columns], np.int64)
        self._totals.update({name: rare.from_stored(self._totals[name]) for name in _FLOATS})

    @property
    def ladder(self) -> Ladder:
        levels = self._of(rare.LEVELS)[0]
        return Ladder(*(tuple(self._of(v)[:levels].tolist()) for v in (rare.SCALES, rare.UNITS)))

    @property
    def is_estimated(self) -> bool:
        return self._last > 0

    @property
    def shots(self) -> int:
        return int(self._of(rare.ROOT_SHOTS)[0]) if self.is_estimated else super().shots

    @property
    def rate(self) -> float:
        """The estimate, if there is one."""
        unit, total = (self._of(each)[self._last] for each in (rare.UNITS, rare.SUMS))
        return float(rare.rate_of(unit, total, self.shots))

    @property
    def worth(self) -> float:
        if not self.is_estimated:
            return super().worth
        return float(self._worth(self._of(rare.SUMS), self._of(rare.SQUARES), self.shots))

    @property
    def worth_wanted(self) -> int | None:
        wanted = super().worth_wanted
        if not (wanted and self.is_estimated):
            return wanted
        return max(wanted, int(least_worth(self._of(rare.SUMS)[0])))

    def shots_to_worth(self, assumed_errors: int) -> float:
        shots = super().shots_to_worth(assumed_errors)
        if not ((wanted := self.stop.errors_wanted) and self.is_estimated):
            return shots
        to_roots = self._shots_to(MANY_ROOTS, self._of(rare.SUMS)[0], assumed_errors)
        to_less = self._shots_to(max(wanted, LEAST_WORTH_OF_MANY), self.worth, assumed_errors)
        return min(shots, max(to_roots, to_less))

    def add_pilot(self, batch: Batch) -> None:
        for name, values in batch.blocks.counts.items():
            self._totals[name][: len(values)] = values
        self.seconds += batch.seconds

    def counts(self) -> dict[str, int]:
        totals = self._totals | {name: rare.to_stored(self._totals[name]) for name in _FLOATS}
        values = np.concatenate([totals[name] for name in _COLUMNS]).tolist()
        return super().counts() | dict(zip(RARE_COUNTERS, values, strict=True))

    @property
    def _last(self) -> int:
        return int(self._of(rare.LEVELS)[0]) - 1

    def _of(self, variable: Variable) -> NDArray[Any]:
        return self._totals[variable.name]

    def _after_each(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        """The total after each block. Floats round alike in any batches if added one by one."""
        return np.cumsum(np.insert(values, 0, self._totals[name], axis=0), axis=0)[1:]

    def _add_blocks(self, name: str, values: NDArray[Any]) -> None:
        if name not in _FLOATS:
            return super()._add_blocks(name, values)
        self._totals[name] = self._after_each(name, values)[-1]
        return None

    def _has_worth(self, counts: Counts, wanted: int) -> NDArray[np.bool_]:
        if not self.is_estimated:
            return super()._has_worth(counts, wanted)
        sums, squares = (self._after_each(name, counts[name]) for name in _FLOATS)
        worth = self._worth(sums, squares, self.shots + np.cumsum(counts[rare.ROOT_SHOTS.name]))
        return worth >= np.maximum(wanted, least_worth(sums[:, 0]))

    def _worth(self, sums: Floats, squares: Floats, root_shots: ArrayLike) -> Floats:
        """At the last level. The levels are along the last axis."""
        sums, squares = sums[..., self._last], squares[..., self._last]
        rate = rare.rate_of(self._of(rare.UNITS)[self._last], sums, root_shots)
        return rare.backed(rare.worth_of(sums, squares), rate, self._of(rare.BOUND)[0])

    def _keep_failures(self, failures: NDArray[np.int64]) -> None:
        """Of sets of one size, those with the earliest roots are kept."""
        if not self.is_estimated:
            return super()._keep_failures(failures)
        kept = self._of(rare.FAILING).reshape(KEPT_SETS, MOST_SET_FAULTS)
        found: Iterable[Any] = (*kept, *failures[failures[:, 0] < self.shots, 1:])
        distinct = dict.fromkeys(tuple(faults) for faults in found if faults.any())
        for row, faults in zip(kept, sorted(distinct, key=np.count_nonzero), strict=False):
            row[:] = faults
        return None
