"""Going down the ladder from failed shots, without bias for any deterministic decoder.

To go from a scale s down to t, keep each hit with the probability t/s, and drop the shot unless
it still fails. That finds a failure at t only through the heavier shots around it that fail too.
So its weight is multiplied by 1/B, where B is the chance that it fails again once fresh hits of the
scale s − t are added. The number of tries until it does is an unbiased estimate of 1/B.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shotmill.decoding.bits import Array, joined, module_of
from shotmill.problems.keys import split_mix as draw
from shotmill.sampling.rare import ladder as stored
from shotmill.sampling.rare.hits import Hits, uniform
from shotmill.sampling.rare.ladder import MOST_SET_FAULTS, Ladder, from_log
from shotmill.sampling.tally import Counts

# Each use of a shot's key draws a key of its own from it first.
_HITS, _ROUNDING, _COPIES, _THINNING, _ADDING, _SHRINKING = range(6)
_MOST_TRIES_AT_ONCE = 4096
_LEAST_GPU_BATCH = 512  # Fewer hard shots would take it nearly as long.
# Of one root at one level. A root may hold a far smaller failing set than any that the pilot met.
# Its weight then falls more slowly than the units do, and its copies would multiply without end.
_MOST_COPIES = 2048
_SHRINKING_SHARES, _SHRINKING_TRIES = (0.6, 0.6, 0.7, 0.7, 0.8, 0.8, 0.9, 0.9), 6


class Failures(NamedTuple):
    """Failed shots at one level, in the order of their roots.

    Attributes:
        roots: int64. The index of the shot that each descends from.
        weights: int64. Times `factors`, they are in the level's units.
        factors: float64. A whole number, which all of a root's shots share.
    """

    hits: Array
    keys: Array
    roots: Array
    weights: Array
    factors: Array

    @classmethod
    def joined(cls, parts: list[Failures], space: Hits) -> Failures:
        hits, *others = zip(*parts, strict=True)
        return cls(space.joined(list(hits)), *map(joined, others))

    def take(self, rows: Array) -> Failures:
        return Failures(*(each[rows] for each in self))


def find_roots(space: Hits, key: Array, shots: range, scale: float) -> Failures:
    """The failures among these shots, drawn at that scale."""
    xp, found = space.backend.xp, []
    for part in space.parts(len(shots), 0):
        indices = xp.arange(shots.start + part.start, shots.start + part.stop)
        failed = indices[space.fresh_failures(draw(draw(key, indices), _HITS), scale)]
        for few in space.parts(len(failed), scale * space.mean):
            keys = draw(key, roots := failed[few])
            hits = space.fresh(draw(keys, _HITS), scale)
            found.append(Failures(hits, keys, roots, xp.ones_like(roots), xp.ones(len(roots))))
    return Failures.joined(found, space)


def step_down(
    space: Hits, above: Failures, scales: tuple[float, float], copies: float, least_batch: int = 1
) -> Failures:
    """From the first of the scales to the second. Each unit of weight gets `copies` tries on
    average, so the new unit is that many times smaller. A root that would get too many tries gets
    fewer, and a factor that makes up for them. `least_batch` changes the cost, but no result."""
    xp, (high, low) = space.backend.xp, scales
    due = above.factors * copies
    factors = xp.floor(_weight_of_root(above) * due / _MOST_COPIES) + 1
    rounding = uniform(draw(above.keys, _ROUNDING))
    counts = (above.weights * due / factors + rounding).astype(np.int64)
    above = above._replace(factors=factors)
    ends, found = xp.cumsum(counts), []
    for part in space.parts(int(counts.sum()), above.hits.shape[1]):
        places = xp.arange(part.start, part.stop)
        parents = xp.searchsorted(ends, places, side="right")
        copy = above.take(parents)
        keys = draw(draw(copy.keys, _COPIES), ends[parents] - places)
        hits, failed = _thin(space, copy.hits, draw(keys, _THINNING), low / high)
        found.append(copy._replace(hits=hits, keys=keys).take(failed))
    below = Failures.joined(found, space)
    return below._replace(weights=_tries_until_failure(space, below, high - low, least_batch))


def _weight_of_root(shots: Failures) -> Array:
    """For each shot, the sum of the weights of all that have its root."""
    xp = module_of(shots.roots)
    first, end = (xp.searchsorted(shots.roots, shots.roots, side) for side in ("left", "right"))
    running = xp.cumsum(shots.weights)
    return running[end - 1] - (running - shots.weights)[first]


def _thin(space: Hits, failed: Array, keys: Array, share: float) -> tuple[Array, Array]:
    """The thinned shots, and whether each still fails."""
    hits = space.thinned(failed, keys, share)
    return hits, space.fails(hits, is_unchanged=space.count(hits) == space.count(failed))


def _tries_until_failure(space: Hits, shots: Failures, scale: float, least_batch: int) -> Array:
    xp, keys = space.backend.xp, draw(shots.keys, _ADDING)
    tries, left = xp.zeros(len(keys), np.int64), xp.arange(len(keys))
    done = 0
    while len(left):
        at_once = min(max(1, 2 * done, least_batch // len(left)), _MOST_TRIES_AT_ONCE)
        failed = []
        for part in space.parts(len(left) * at_once, shots.hits.shape[1] + scale * space.mean):
            places = xp.arange(part.start, part.stop)
            rows = left[places // at_once]
            added = space.fresh(draw(keys[rows], done + places % at_once), scale)
            hits = xp.hstack([shots.hits[rows], added])
            failed.append(space.fails(hits, is_unchanged=space.count(added) == 0))
        outcomes = joined(failed).reshape(len(left), at_once)
        tries[left] = done + outcomes.argmax(axis=1) + 1
        left, done = left[~outcomes.any(axis=1)], done + at_once
    return tries


def descend(
    space: Hits, ladder: Ladder, bounds: NDArray[np.int64]
) -> tuple[Counts, NDArray[np.int64]]:
    """The sums of each block of shots between `bounds`; and small failing sets, as `_shrunk`."""
    scales, units = from_log(ladder.log_scales), np.array(ladder.log_units)
    failures = find_roots(space, space.key, range(bounds[0], bounds[-1]), scales[0])
    sums = np.zeros((2, len(bounds) - 1, stored.MOST_LEVELS))
    _add_weights(space, failures, bounds, sums[..., 0])
    least_batch = 1 if space.backend.xp is np else _LEAST_GPU_BATCH
    for level, step in enumerate(pairwise(scales), 1):
        if len(failures.roots):
            copies = float(from_log(units[level - 1] - units[level]))
            failures = step_down(space, failures, step, copies, least_batch)
            _add_weights(space, failures, bounds, sums[..., level])
    names = stored.ROOT_SHOTS.name, stored.SUMS.name, stored.SQUARES.name
    return dict(zip(names, (np.diff(bounds), *sums), strict=True)), _shrunk(space, failures)


def _add_weights(
    space: Hits, failures: Failures, bounds: NDArray[np.int64], sums: NDArray[Any]
) -> None:
    """Add each root's weight to its block's place in `sums[0]`, and the square to `sums[1]`."""
    roots, firsts = np.unique(space.backend.to_host(failures.roots), return_index=True)
    weights = space.backend.to_host(_weight_of_root(failures) * failures.factors)[firsts]
    blocks = np.searchsorted(bounds, roots, side="right") - 1
    np.add.at(sums[0], blocks, weights)
    np.add.at(sums[1], blocks, weights**2)


def _shrunk(space: Hits, failures: Failures) -> NDArray[np.int64]:
    """A small failing set for each root, found by thinning its first shot further. A row has the
    root, and then 1 + each fault, and then zeros. Sets that are too large are left out."""
    xp, to_host = space.backend.xp, space.backend.to_host
    firsts = xp.asarray(np.unique(to_host(failures.roots), return_index=True)[1])
    found = [np.zeros((0, 1 + MOST_SET_FAULTS), np.int64)]
    for part in space.parts(len(firsts), _SHRINKING_TRIES * failures.hits.shape[1]):
        hits, keys, roots, *_ = failures.take(firsts[part])
        for root, row in zip(to_host(roots), to_host(_smaller(space, hits, keys)), strict=True):
            indices, counts = np.unique(row[row != space.none], return_counts=True)
            faults = space.faults[indices[counts % 2 == 1]]
            if (spare := MOST_SET_FAULTS - len(faults)) >= 0:
                found.append(np.array([[root, *faults + 1, *[0] * spare]]))
    return np.concatenate(found)


def _smaller(space: Hits, hits: Array, keys: Array) -> Array:
    xp, shots = space.backend.xp, len(hits)
    rows, tries = divmod(xp.arange(shots * _SHRINKING_TRIES), _SHRINKING_TRIES)
    for share in _SHRINKING_SHARES if shots else ():
        keys = draw(keys, _SHRINKING)
        thinned, failed = _thin(space, hits[rows], draw(draw(keys, _THINNING)[rows], tries), share)
        options = xp.where(failed[:, None], thinned, hits[rows])
        best = space.count(options).reshape(shots, _SHRINKING_TRIES).argmin(axis=1)
        hits = options[_SHRINKING_TRIES * xp.arange(shots) + best]
    return hits
