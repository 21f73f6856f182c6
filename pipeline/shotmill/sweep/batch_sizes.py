"""How many shots go in a point's next batch. This affects the speed, but never the counts."""

import math

import numpy as np

from shotmill.decoding.nesting import stages_of
from shotmill.decoding.precision import BackendName
from shotmill.decoding.settings import External
from shotmill.sampling.blocks import block_size, round_up
from shotmill.sampling.counters import ITERATION_BINS, ITERATION_HISTOGRAM, ITERATIONS
from shotmill.sampling.experiment import Batch
from shotmill.sampling.rare.ladder import SUMS
from shotmill.sweep.spec import MAX_SHOTS
from shotmill.sweep.totals import PointTotals

# A batch should last much longer than its trip to the worker, and still show steady progress.
_USUAL_SECONDS = 0.25
_BRIEF_SECONDS = 0.05
_LONGEST_SECONDS = 5.0
_BATCHES_PER_SECOND = 50  # over all workers, which is well within what one scheduler can handle
_MOST_BATCHES_PER_SECOND = 200  # likewise, and only while a point begins or ends
_MOST_BRIEF_BATCHES = 16  # out at once, of a point whose batches have yet to grow to that length
_MOST_SHOTS = 1 << 27
_MOST_FIRST_SHOTS = 1 << 14
_MOST_COUNTS = 1 << 22  # over a batch's blocks. It binds only with thousands of observables.
# A few shots may hold no hard ones, so a batch is at most this many times the shots so far.
_GROWTH = 6
_TAPER = 8  # how much smaller a sweep's last batches may be, so that its workers end together
_DECAY = 0.7  # the weight that older batches keep in the estimates

# A device decodes about _WIDTH shots side by side. A batch should last _DEPTH times as long as its
# hardest shot, or most of the device would wait for that one. A GPU's batches overlap, so it needs
# less depth.
_WIDTH: dict[BackendName, int] = {"cpu": 8, "gpu": 512}
_DEPTH: dict[BackendName, int] = {"cpu": 8, "gpu": 2}
# On a GPU a batch has a fixed cost, which sliding windows raise to seconds. The quickest batch so
# far bounds that cost, and a batch should last some times as long.
_FIXED_COSTS: dict[BackendName, int] = {"cpu": 0, "gpu": 4}
_MOST_FIXED_SECONDS = 8.0
# Going down a ladder takes hundreds of calls however few roots there are, so it needs many.
_LEAST_ROOTS: dict[BackendName, int] = {"cpu": 16, "gpu": 256}
_LONGEST_DESCENT_SECONDS: dict[BackendName, float] = {"cpu": 20, "gpu": 120}
_UPDATES_PER_SECOND: dict[BackendName, float] = {"cpu": 5e8, "gpu": 1e11}  # roughly
# Someone else's decoder may take any time over a shot, so its batches grow from a single one. A
# GPU's worker spreads them over the host's cores, which all wait for the hardest shot.
_EXTERNAL_SECONDS: dict[BackendName, float] = {"cpu": _USUAL_SECONDS, "gpu": 2.0}


class BatchSizer:
    def __init__(self, totals: PointTotals, backend: BackendName, work: float = math.inf) -> None:
        """`work` is the edge updates of a hard shot, and sizes the first batch."""
        brief = _USUAL_SECONDS * _UPDATES_PER_SECOND[backend] / work
        self._first = min(brief, _MOST_FIRST_SHOTS)
        self._totals, self._backend = totals, backend
        self._is_external = any(isinstance(s, External) for s in stages_of(totals.settings))
        self._issued, self._least = totals.shots, 1 if self._is_external else 2 * _WIDTH[backend]
        self._batches_out = self._roots = 0
        self._seen, self._quickest = 0, _MOST_FIXED_SECONDS
        self._shots = self._seconds = self._iterations = self._hardest = 0.0  # of recent batches

    def observe(self, batch: Batch) -> None:
        counts = batch.blocks.counts
        self._batches_out -= 1
        self._seen += batch.stop - batch.start
        self._quickest = min(self._quickest, batch.seconds)
        self._shots = _DECAY * self._shots + batch.stop - batch.start
        self._seconds = _DECAY * self._seconds + batch.seconds
        if ITERATIONS.name in counts:
            bins = np.flatnonzero(counts[ITERATION_HISTOGRAM.name].any(axis=0))
            self._iterations = _DECAY * self._iterations + counts[ITERATIONS.name].sum()
            self._hardest = max(_DECAY * self._hardest, ITERATION_BINS[bins.max(initial=0)])
        else:
            self._roots += counts[SUMS.name][:, 0].sum()
            self._least = max(1, int(self._least_root_shots()))

    def _least_root_shots(self) -> float:
        seconds_left = (self._totals.stop.max_seconds or math.inf) - self._totals.seconds
        longest = min(_LONGEST_DESCENT_SECONDS[self._backend], seconds_left)
        timely = longest * self._shots / self._seconds
        if self._is_external:
            timely = min(timely, _GROWTH * self._seen, self.shots_left())
        enough = _LEAST_ROOTS[self._backend] * self._seen / (self._roots + 1)
        return min(timely, enough, _MOST_SHOTS)

    @property
    def speed(self) -> float | None:
        """Shots a second, on one worker."""
        return self._shots / self._seconds if self._seconds else None

    def shots_left(self, *, assumed_errors: int = 0) -> float:
        """How many more shots the point is likely to need. Infinite if nothing tells yet."""
        totals, stop = self._totals, self._totals.stop
        limits = [max(totals.shots_to_worth(assumed_errors), round_up(totals.shots) - totals.shots)]
        if stop.max_shots is not None:
            limits.append(stop.max_shots - totals.shots)
        if stop.max_seconds is not None and self.speed:
            limits.append((stop.max_seconds - totals.seconds) * self.speed)
        return max(0, min(limits))

    def take(self, workers: int, points: int = 1) -> tuple[int, int] | None:
        """The start and stop of the next batch, or None if the batches already sent may be enough,
        or should come back first so that the next can be longer.

        This point and others, `points` in all, share `workers`. It is split among no more than
        its share of them.
        """
        totals, sharers = self._totals, math.ceil(workers / points)
        least = max(self._least, 0 if self.speed else self._first)
        # Assuming one more error than was seen errs towards too few shots, which wastes none.
        wanted = max(least, self.shots_left(assumed_errors=1)) if self.speed else least * sharers
        most = totals.stop.max_shots or MAX_SHOTS
        horizon = int(min(totals.shots + wanted, most))
        if totals.finished or self._issued >= horizon:
            return None
        size, left = self._size(workers), horizon - self._issued
        shortest = min((self.speed or 1) * workers / _MOST_BATCHES_PER_SECOND, _MOST_SHOTS)
        if size < shortest and self._batches_out >= _MOST_BRIEF_BATCHES:
            return None
        if workers > 1:
            size = min(size, max(size / _TAPER, shortest, left / (2 * sharers)))
        size = min(size, wanted / sharers, left)
        start = self._issued
        size = min(max(least, size), max(1, _MOST_COUNTS // totals.width) * block_size(start))
        stop = start + math.ceil(size)
        self._issued = min(stop if self._is_external else round_up(stop), most)
        self._batches_out += 1
        return start, self._issued

    def _size(self, workers: int) -> float:
        if not self.speed:
            return 0
        lanes = _WIDTH[self._backend] * _DEPTH[self._backend]
        balanced = lanes * self._hardest * self._shots / max(1, self._iterations)
        amortised = _FIXED_COSTS[self._backend] * self._quickest
        usual = max(_USUAL_SECONDS, workers / _BATCHES_PER_SECOND, amortised)
        if self._is_external:
            usual = max(usual, _EXTERNAL_SECONDS[self._backend])
            return min(usual * self.speed, _GROWTH * self._seen, _MOST_SHOTS)
        timely = max(usual * self.speed, min(balanced, _LONGEST_SECONDS * self.speed))
        trusted = max(_GROWTH * self._seen, _BRIEF_SECONDS * self.speed)
        return min(timely, trusted, _MOST_SHOTS)
