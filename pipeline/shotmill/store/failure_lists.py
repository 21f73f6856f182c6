"""Which of a point's shots failed, beyond the few that lie among its counters.

A point with more errors than those has a file, named by its id. The file is replaced before the
counts are, so it may reach past them, and it says itself which shots it covers. So one that is
older than the counts, or missing, is no damage: fewer shots can then be compared.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shotmill.sampling.counters import FAILED_SHOTS_KEPT
from shotmill.store import storage


class FailureList(NamedTuple):
    """Every error among the shots from `start` up to `stop`, by rising index.

    It starts later than shot 0 only if the point was begun by a release that kept no lists.
    """

    start: int
    stop: int
    shots: NDArray[np.int64]

    @classmethod
    def unpack(cls, content: bytes) -> FailureList:
        steps = np.frombuffer(storage.decompress(content[:-4]), "<i8")
        indices = np.cumsum(steps)
        return cls(int(indices[0]), int(indices[-1]), indices[1:-1])

    def pack(self) -> bytes:
        """The steps from 0 to `start`, through the errors, and to `stop`. They compress well."""
        steps = np.diff(np.concatenate([[0, self.start], self.shots, [self.stop]]))
        return storage.compress(steps.astype("<i8").tobytes())

    @property
    def is_full(self) -> bool:
        return len(self.shots) >= FAILED_SHOTS_KEPT

    def within(self, start: int, stop: int) -> FailureList:
        """The part that covers those shots, which may be empty."""
        start = max(start, self.start)
        stop = max(start, min(stop, self.stop))
        return FailureList(start, stop, self.shots[slice(*self.shots.searchsorted([start, stop]))])

    def followed_by(self, later: FailureList) -> FailureList:
        """With the errors of later shots, as far as there is room. After a gap it starts anew."""
        if self.stop == later.start:
            later = FailureList(self.start, later.stop, np.append(self.shots, later.shots))
        if later.is_full:
            return later.within(0, int(later.shots[FAILED_SHOTS_KEPT - 1]) + 1)
        return later

    @classmethod
    def of_first(cls, first: NDArray[np.int64], errors: int, shots: int) -> FailureList:
        """What the `first` few errors tell of a point that has `errors` in `shots`."""
        return cls(0, shots if len(first) >= errors else int(first.max(initial=-1)) + 1, first)
