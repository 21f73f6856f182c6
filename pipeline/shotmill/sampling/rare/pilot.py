"""Choosing a ladder, from a small trial on shots of its own.

The trial adapts as it goes, which would bias an estimate, so nothing of it is kept but the ladder.
Its budgets are counts and never times, so every machine chooses the same one.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shotmill.decoding.bits import Array
from shotmill.errors import ShotmillError
from shotmill.problems.keys import split_mix as draw
from shotmill.sampling.rare.hits import Hits
from shotmill.sampling.rare.ladder import MOST_LEVELS, Floats, Ladder
from shotmill.sampling.rare.thinning import Failures, find_roots, step_down

COUNTING = Ladder((0,), (0,))

# Roots cost more at a lower scale, but more of them hold the failures that matter at the bottom.
# So the ladder starts below this rate, where a root costs as much as so many tries at each level.
_START_RATE, _ROOT_TRIES = 5e-4, 30
# A trial has few copies, so its steps must be short. The ladder's are longer. A failure is reached
# only through shots that fail at every level, and with fewer levels more of the roots lead to it.
_KEPT_IN_TRIAL, _KEPT_IN_LADDER = 0.3, 0.03  # of the weight, by one step
_PILOT_INDEX = 2**63 - 1  # No shot of the estimate has this index.
_SEARCH_SHOTS, _SEARCH_FAILURES, _SEARCH_FACTOR = 512, 4, 1.25
_LEAST_SHARE, _NEGLIGIBLE = 0.01, 0.1  # of the rate at the top, and of that at the bottom
_ROOTS_PER_ERROR = 4  # About so many roots are worth as much as one counted error.
_FIRST_ROOTS, _SECOND_ROOTS, _TRIES = 48, 32, 200
_LEAST_COPIES, _MOST_COPIES = 8, 64  # for each root, on average, in a step as short as a trial's


class _Level(NamedTuple):
    scale: float
    rate: float
    cost: float  # of coming down to it, for each shot that is tried
    steps_left: float  # if each is as long as the next


def choose_ladder(space: Hits) -> Ladder:
    """Errors are counted if that is the cheaper way, or if even far more noise gives none.

    A first trial finds where to start. Its failures are so large that their rate falls far too
    steeply further down, so the steps come from a second trial, with roots like the estimate's.
    """
    key = draw(space.key, _PILOT_INDEX)
    if (scale := _failing_scale(space, key)) is None or scale == 1:
        return COUNTING
    first_trial = _trial(space, draw(key, 0), scale, _FIRST_ROOTS)
    scale = next((each.scale for each in first_trial if _is_start(space, draw(key, 1), each)), 1)
    if scale == 1:
        return COUNTING
    ladder, counting_is_cheaper = ladder_from(space, scale)
    return COUNTING if counting_is_cheaper else ladder


def ladder_from(space: Hits, scale: float) -> tuple[Ladder, bool]:
    """The ladder that starts at this scale, and whether counting errors would cost less."""
    key = draw(space.key, _PILOT_INDEX)
    levels = list(_trial(space, draw(key, 2), scale, _SECOND_ROOTS))
    scales, rates, costs, _ = np.array(levels).T
    root_cost, error_cost = (_failure_cost(space, draw(key, 1), levels[end]) for end in (0, -1))
    copies = np.clip(5 * np.sqrt(root_cost / costs.sum()), _LEAST_COPIES, _MOST_COPIES)
    counting_is_cheaper = error_cost < _ROOTS_PER_ERROR * (root_cost + copies * costs.sum())
    if not counting_is_cheaper:
        _check_lone_faults(space, levels[0], levels[-1])
    return _in_long_steps(scales, rates, copies), bool(counting_is_cheaper)


def _in_long_steps(scales: Floats, rates: Floats, copies: float) -> Ladder:
    """The ladder along a trial's levels whose steps each keep the same share of the weight.

    Fewer copies survive a longer step, and the others are cheap to decode, so it gets more.
    """
    falls = np.log(rates[0] / rates)
    steps = min(int(np.ceil(falls[-1] / -np.log(_KEPT_IN_LADDER))), MOST_LEVELS - 1)
    even = np.linspace(0, falls[-1], steps + 1)
    copies *= np.sqrt(_KEPT_IN_TRIAL / max(np.exp(-even[1]), _KEPT_IN_LADDER))
    scales = np.exp(np.interp(even, falls, np.log(scales)))
    return Ladder.of(scales, [1, *(np.exp(-even[:-1]) / copies)])


def _is_start(space: Hits, key: Array, level: _Level) -> bool:
    if level.rate > _START_RATE:
        return False
    return _failure_cost(space, key, level) >= _ROOT_TRIES * level.cost * level.steps_left


def _failure_cost(space: Hits, key: Array, level: _Level) -> float:
    """Of drawing and decoding shots at that level until one fails."""
    before = space.cost
    find_roots(space, key, range(_SEARCH_SHOTS), level.scale)
    return (space.cost - before) / _SEARCH_SHOTS / level.rate


def _check_lone_faults(space: Hits, top: _Level, bottom: _Level) -> None:
    """A fault that fails by itself may matter at the bottom, and yet be in too few roots to be met.
    Nothing in an estimate would show that, so the faults that are so unlikely are each tried."""
    xp, least = space.backend.xp, _LEAST_SHARE * top.rate / top.scale
    unlikely, floor = np.flatnonzero(space.rates < least), 0.0
    for part in space.parts(len(unlikely), 1):
        failed = space.fails(xp.asarray(unlikely[part, None], np.uint32))
        floor += space.rates[unlikely[part]] @ space.backend.to_host(failed)
    if _NEGLIGIBLE * bottom.rate < floor < least:
        raise ShotmillError(
            f"lone faults with a probability of {floor:.2g} in all are decoded wrongly, so the "
            "rate is about that or more. They are too unlikely to be met at raised noise, so the "
            "rare estimator would miss them. Leave them out of the model to estimate the rest"
        )


def _failing_scale(space: Hits, key: Array) -> float | None:
    """The least scale that was tried at which about one shot in a hundred fails."""
    scale = 1.0
    while space.mean:
        if len(find_roots(space, key, range(_SEARCH_SHOTS), scale).roots) >= _SEARCH_FAILURES:
            return scale
        # Too few shots would have a hit at all until the mean is a hundredth.
        scale = max(scale * _SEARCH_FACTOR, 0.01 / space.mean)
        if scale * space.mean > space.detectors + 64:
            break
    return None


def _trial(space: Hits, key: Array, scale: float, roots: int) -> Iterator[_Level]:
    """Go down to a scale of 1, in steps that each keep about the same share of the weight."""
    failures, shots = _enough_roots(space, key, scale, roots)
    last, step = _Level(scale, len(failures.roots) / shots, 0, 0), 0.1
    yield last
    while last.scale > 1:
        step, before = min(step, np.log(last.scale)), space.cost
        lower = 1.0 if step == np.log(last.scale) else last.scale * np.exp(-step)
        copies = _TRIES / int(failures.weights.sum())
        below = step_down(space, failures, (last.scale, lower), copies)
        if len(below.roots) < _TRIES * _KEPT_IN_TRIAL / 4:
            step /= 2
            continue
        kept = min(int(below.weights.sum()) / _TRIES, 0.9)
        failures, step = below, step * min(2, np.log(_KEPT_IN_TRIAL) / np.log(kept))
        last = _Level(lower, last.rate * kept, (space.cost - before) / _TRIES, np.log(lower) / step)
        yield last


def _enough_roots(space: Hits, key: Array, scale: float, roots: int) -> tuple[Failures, int]:
    """At least so many failures, and the number of shots that gave them."""
    parts, shots = [], range(4 * _SEARCH_SHOTS)
    while True:
        parts.append(find_roots(space, key, shots, scale))
        if (found := sum(len(part.roots) for part in parts)) >= roots:
            return Failures.joined(parts, space), shots.stop
        shots = range(shots.stop, int(shots.stop * np.clip(roots / (found + 1), 1.2, 4)))
