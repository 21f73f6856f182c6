"""Shots as lists of hits, which are drawn, thinned and decoded on the device.

A batch of shots is a uint32 array with a row of faults for each, filled up with `Hits.none`. Every
shot has a 64-bit *key*. Its random numbers follow from that by hashing, and each can serve as a key
in its turn. So what becomes of a shot depends neither on its batch nor on the backend.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from shotmill.decoding.answers import Answers
from shotmill.decoding.backend import Backend, slices
from shotmill.decoding.bit_map import BitMap
from shotmill.decoding.bits import Array, joined
from shotmill.errors import ShotmillError
from shotmill.problems.keys import split_mix as draw
from shotmill.problems.model import Model
from shotmill.sampling.shots import FaultTables, hit_rates, poisson_table, row_bits, split_row

_BYTES_PER_HIT = 64  # of the arrays that drawing or thinning makes
_COST_OF_A_SHOT = 3  # in iterations of BP, beside those that it takes


def uniform(numbers: Array) -> Array:
    """From random uint64s to floats in [0, 1)."""
    return (numbers >> np.uint64(11)).astype(np.float64) * 2.0**-53


class Hits:
    """The hits of one model, and its decoder.

    Attributes:
        none: The index that stands for no hit.
        mean: How many hits a shot has on average, at a scale of 1.
        faults: The model's column for each index.
        rates: The mean number of hits of each index, at a scale of 1.
        key: The point's own key, as an array of one.
        cost: A measure of all the decoding so far, which is the same on every machine.
    """

    def __init__(
        self,
        model: Model,
        tables: FaultTables,
        decode: Callable[[Array], Answers],
        shot_bytes: int,
        backend: Backend,
    ) -> None:
        self.backend, xp = backend, backend.xp
        self.faults, self.detectors = np.flatnonzero(model.folded_priors), model.num_detectors
        self.rates = hit_rates(model)[self.faults]
        self.none, self.mean = len(self.faults), float(self.rates.sum())
        self.key, self.cost = xp.asarray(np.array([tables.key])), 0
        self._decode, self._shot_bytes = decode, shot_bytes
        self._thresholds, self._blank = map(xp.asarray, (tables.fault_thresholds, tables.blank))
        effects = row_bits(model)[:, self.faults]
        effects.resize(effects.shape[0], self.none + 1)
        self._effects = BitMap(effects, backend)

    def parts(self, shots: int, width: float) -> Iterator[slice]:
        """Slices of so many shots of about `width` hits, each of which fits the workspace."""
        size = self._shot_bytes + int(_BYTES_PER_HIT * (width + 4 * width**0.5 + 4))
        return slices(shots, size, self.backend)

    def fresh(self, keys: Array, scale: float) -> Array:
        """A shot for each key, drawn at that scale."""
        xp, (fewest, thresholds) = self.backend.xp, poisson_table(scale * self.mean)
        counts = fewest + xp.searchsorted(xp.asarray(thresholds), draw(keys, 0))
        hits = self._blank_rows(len(keys), int(counts.max()) if len(keys) else 0)
        rows, places = xp.nonzero(xp.arange(hits.shape[1]) < counts[:, None])
        hits[rows, places] = xp.searchsorted(self._thresholds, draw(keys[rows], places + 1))
        return hits

    def thinned(self, hits: Array, keys: Array, share: float) -> Array:
        """Each hit is kept with the probability `share`."""
        xp = self.backend.xp
        is_kept = uniform(draw(keys[:, None], xp.arange(hits.shape[1]))) < share
        return xp.sort(xp.where(is_kept, hits, np.uint32(self.none)), axis=1)

    def count(self, hits: Array) -> Array:
        return (hits != self.none).sum(axis=1)

    def joined(self, parts: list[Array]) -> Array:
        """The parts' shots in order, in rows that are no wider than they need be."""
        width = max(int(self.count(part).max()) if len(part) else 0 for part in parts)
        padded = [self._blank_rows(len(part), width) for part in parts]
        for rows, part in zip(padded, parts, strict=True):
            rows[:, : part.shape[1]] = part[:, : rows.shape[1]]
        return joined(padded)

    def fails(self, hits: Array, *, is_unchanged: Array | None = None) -> Array:
        """Whether the decoder gets each shot wrong. Those that are unchanged failed before."""
        if is_unchanged is not None:
            failed, rows = is_unchanged.copy(), self.backend.xp.flatnonzero(~is_unchanged)
            if len(rows):
                failed[rows] = self.fails(hits[rows])
            return failed
        return self._is_wrong(self._effects.at(hits))

    def fresh_failures(self, keys: Array, scale: float) -> Array:
        """`fails(fresh(keys, scale))`. Only the hits' effects are kept, so that far more shots
        share the decoder's last stages, which take as long for a few as for many."""
        parts = self.parts(len(keys), scale * self.mean)
        return self._is_wrong(joined([self._effects.at(self.fresh(keys[p], scale)) for p in parts]))

    def _is_wrong(self, effects: Array) -> Array:
        effects ^= self._blank
        events, truth = split_row(effects, self.detectors)
        answers = self._decode(events)
        if (answers.confidence < 0).any():
            raise ShotmillError(
                'the decoder discards shots, which estimator = "rare" cannot allow for. '
                'Use estimator = "direct".'
            )
        self.cost += int(answers.iterations.sum()) + _COST_OF_A_SHOT * len(events)
        return (answers.observables != truth).any(axis=1)

    def _blank_rows(self, shots: int, width: int) -> Array:
        return self.backend.xp.full((shots, max(1, width)), self.none, np.uint32)
