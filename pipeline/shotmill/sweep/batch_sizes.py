"""Which shots of a point to hand out next. This affects speed and waste, never counts."""

import math

import numpy as np

from shotmill.decoding.devices import BackendName
from shotmill.sampling import tally
from shotmill.sampling.blocks import round_up
from shotmill.sampling.experiment import Batch
from shotmill.sweep.spec import MAX_SHOTS
from shotmill.sweep.totals import PointTotals

_USUAL_SECONDS = 0.25  # of a batch: long beside a round trip, short beside a user's patience
_BRIEF_SECONDS = 0.05
_LONGEST_SECONDS = 5.0
_BATCHES_PER_SECOND = 50  # over all workers: a small part of what one scheduler can pass on
_MOST_SHOTS = 1 << 27
_MOST_FIRST_SHOTS = 1 << 14
_GROWTH = 6  # of a batch over all shots so far, since few shots can miss the hard ones
_TAPER = 8  # how much smaller a sweep's last batches may be, so that its workers end together
_MEMORY = 0.7  # the weight that older batches keep in the estimates

# About how many shots a device decodes side by side, and how often over it should be kept busy
# for as long as a batch's hardest shot takes. A GPU needs less, as its batches overlap.
_WIDTH: dict[BackendName, int] = {"cpu": 8, "gpu": 512}
_DEPTH: dict[BackendName, int] = {"cpu": 8, "gpu": 2}
_UPDATES_PER_SECOND: dict[BackendName, float] = {"cpu": 5e8, "gpu": 1e11}  # roughly


class BatchSizer:
    def __init__(self, ledger: PointTotals, backend: BackendName, work: float = math.inf) -> None:
        """`work` is the edge updates of a hard shot, and sizes the first batch."""
        brief = _USUAL_SECONDS * _UPDATES_PER_SECOND[backend] / work
        self._first = min(brief, _MOST_FIRST_SHOTS)
        self._ledger, self._backend = ledger, backend
        self._issued = ledger.shots
        self._seen = 0
        self._shots = self._seconds = self._iterations = self._hardest = 0.0  # of recent batches

    def observe(self, batch: Batch) -> None:
        totals = batch.blocks.counts.sum(axis=0)
        bins = np.flatnonzero(totals[tally.HISTOGRAM : tally.OBSERVABLE_ERRORS])
        self._seen += batch.stop - batch.start
        self._shots = _MEMORY * self._shots + batch.stop - batch.start
        self._seconds = _MEMORY * self._seconds + batch.seconds
        self._iterations = _MEMORY * self._iterations + totals[tally.ITERATIONS]
        self._hardest = max(_MEMORY * self._hardest, tally.ITERATION_BINS[bins.max(initial=0)])

    @property
    def speed(self) -> float | None:
        """Shots a second, on one worker."""
        return self._shots / self._seconds if self._seconds else None

    def shots_left(self, *, assumed_errors: int = 0) -> float:
        """How many more shots the point is likely to need. Infinite if nothing tells yet."""
        ledger, stop = self._ledger, self._ledger.stop
        limits = [math.inf]
        if stop.max_shots is not None:
            limits.append(stop.max_shots - ledger.shots)
        if (
            stop.max_errors is not None
            and ledger.shots
            and (seen := ledger.errors + assumed_errors)
        ):
            limits.append((stop.max_errors - ledger.errors) * ledger.shots / seen)
        if stop.max_seconds is not None and self.speed:
            limits.append((stop.max_seconds - ledger.seconds) * self.speed)
        return max(0, min(limits))

    def take(self, workers: int, points: int = 1) -> tuple[int, int] | None:
        """The next batch's shots, or None if those already out may well be enough. The point is
        one of `points` that have `workers` to share, so it is split no more than they need."""
        ledger, sharers = self._ledger, math.ceil(workers / points)
        least = max(2 * _WIDTH[self._backend], 0 if self.speed else self._first)
        # Assuming one more error than was seen errs towards too few shots, which wastes none.
        wanted = max(least, self.shots_left(assumed_errors=1)) if self.speed else least * sharers
        most = ledger.stop.max_shots or MAX_SHOTS
        horizon = int(min(ledger.shots + wanted, most))
        if ledger.finished or self._issued >= horizon:
            return None
        size, left = self._size(workers), horizon - self._issued
        if workers > 1:
            size = min(size, max(size / _TAPER, left / (2 * sharers)))
        size = min(size, wanted / sharers, left)
        start = self._issued
        self._issued = min(round_up(start + math.ceil(max(least, size))), most)
        return start, self._issued

    def _size(self, workers: int) -> float:
        if not self.speed:
            return 0
        lanes = _WIDTH[self._backend] * _DEPTH[self._backend]
        balanced = lanes * self._hardest * self._shots / max(1, self._iterations)
        usual = max(_USUAL_SECONDS, workers / _BATCHES_PER_SECOND)
        timely = max(usual * self.speed, min(balanced, _LONGEST_SECONDS * self.speed))
        trusted = max(_GROWTH * self._seen, _BRIEF_SECONDS * self.speed)
        return min(timely, trusted, _MOST_SHOTS)
