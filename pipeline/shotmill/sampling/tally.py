"""Adding up every counter on the device, for each block of shots."""

import numpy as np
from numpy.typing import NDArray

from shotmill.decoding.backend import Backend
from shotmill.decoding.bits import Array
from shotmill.decoding.settings import Settings
from shotmill.sampling.counters import COUNTERS, DISCARDS, SHOTS, STAGE_SHOTS, Add, Outcomes
from shotmill.sampling.kernels import kernels_for

# By name, with a row for each block, and a column for each bin if the counter has a dimension.
Counts = dict[str, NDArray[np.int64]]


class Tally:
    """The counts of the blocks of shots that lie between neighbouring `bounds`."""

    def __init__(
        self, bounds: NDArray[np.int64], settings: Settings, observables: int, backend: Backend
    ) -> None:
        self._backend, self._shots = backend, np.diff(bounds)
        self._widths = [len(counter.labels(settings, observables)) for counter in COUNTERS]
        self._firsts = np.cumsum([0, *self._widths]).tolist()
        self._table = backend.xp.zeros((len(self._shots), self._firsts.pop()), np.int64)

    def add(self, outcomes: Outcomes, edges: Array) -> None:
        """Add rows `edges[i]` up to `edges[i + 1]` of `outcomes` to block i."""
        xp, histogram = self._backend.xp, kernels_for(self._backend).histogram
        for counter, first, width in zip(COUNTERS, self._firsts, self._widths, strict=True):
            add, kept, ends = counter.rule(outcomes), outcomes.kept, edges
            if add.bin is not None and add.bin.ndim == 2:  # Each entry counts as a shot of its own.
                if not (columns := add.bin.shape[1]):
                    continue
                add, kept, ends = Add(bin=add.bin.ravel()), kept.repeat(columns), edges * columns
            arrays = (
                xp.empty(shape, np.uint32)
                if each is None
                else xp.ascontiguousarray(each, np.uint32)
                for each, shape in zip(add, (0, 0, (0, 0)), strict=True)
            )
            histogram(ends, kept, *arrays, self._table, first, width)

    def counts(self) -> Counts:
        """A shot that was not added, or not kept, reached no stage. It counts as a discard."""
        parts = np.split(self._backend.to_host(self._table), self._firsts[1:], axis=1)
        counts = {
            counter.name: (part if counter.dimension else part[:, 0]).copy()
            for counter, part in zip(COUNTERS, parts, strict=True)
        }
        discards = self._shots - counts[STAGE_SHOTS.name][:, 0]
        return {SHOTS.name: self._shots, DISCARDS.name: discards, **counts}
