"""Tests for the shapes that GPU timings take. Each returns None unless it is confident.

All work at the 1% level, and count every period, phase or place that they try.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats

Floats = NDArray[np.float64]

_LEVEL = 0.01
_SHUFFLES = 999
_LEAST_POINTS = 8
_LEAST_DIP = 0.01


class Estimate(NamedTuple):
    """With its 95% interval."""

    value: float
    low: float
    high: float


class Line(NamedTuple):
    fixed: Estimate
    marginal: Estimate


class Cycle(NamedTuple):
    period: float
    swing: float  # from trough to peak, as a share of the mean
    chance: float


class Dip(NamedTuple):
    index: int  # type: ignore[assignment]
    depth: float  # as a share of the first case's time


def _weighted_fit(columns: list[Any], times: Floats) -> tuple[Floats, float, Floats]:
    """Least squares of relative errors: the coefficients, the squared misfit, and the design."""
    design = np.column_stack(np.broadcast_arrays(*columns)) / times[:, None]
    scales = np.linalg.norm(design, axis=0)
    solution = np.linalg.lstsq(design / scales, np.ones(len(times)))[0] / scales
    return solution, float(((design @ solution - 1) ** 2).sum()), design


def fit_line(counts: ArrayLike, times: ArrayLike) -> Line | None:
    """time = fixed + count × marginal."""
    counts, times = np.asarray(counts, float), np.asarray(times, float)
    if len(set(counts)) < 3:
        return None
    values, misfit, design = _weighted_fit([1.0, counts], times)
    freedom = len(times) - 2
    errors = np.sqrt(misfit / freedom * np.diag(np.linalg.inv(design.T @ design)))
    margins = stats.t.ppf(0.975, freedom) * errors
    return Line(*(Estimate(v, v - m, v + m) for v, m in zip(values, margins, strict=True)))


def break_even(dear_to_start: Line, dear_to_run: Line) -> float | None:
    """The count from which the first is quicker, if its marginal cost is clearly the lower."""
    if dear_to_start.marginal.high >= dear_to_run.marginal.low:
        return None
    saving = dear_to_run.marginal.value - dear_to_start.marginal.value
    return max(1.0, (dear_to_start.fixed.value - dear_to_run.fixed.value) / saving)


def find_period(sizes: ArrayLike, times: ArrayLike) -> Cycle | None:
    """A wave on top of a smooth trend, that repeats at least three times."""
    sizes = np.asarray(sizes, float)
    if len(sizes) < 2 * _LEAST_POINTS:
        return None
    span = np.ptp(sizes)
    periods = span / np.arange(3, len(sizes) / 2.5, 0.05)
    angles = 2 * np.pi * sizes / periods[:, None]
    return _best_cycle(sizes, times, periods, np.stack([np.sin(angles), np.cos(angles)], -1), 3)


def find_sawtooth(blocks: ArrayLike, rates: ArrayLike) -> Cycle | None:
    """A rate that climbs and then falls at once, again and again, as waves of blocks fill."""
    blocks = np.asarray(blocks, float)
    if len(blocks) < _LEAST_POINTS:
        return None
    span, step = np.ptp(blocks), np.median(np.diff(np.sort(blocks)))
    tried = [
        (period, blocks.min() + (phase + 0.5) * step)
        for period in step * np.arange(3, span / step / 2 + 0.01, 0.25)
        for phase in range(int(np.ceil(period / step)))
    ]
    periods, phases = np.array(tried).T
    teeth = ((blocks - phases[:, None]) / periods[:, None] % 1)[..., None]
    return _best_cycle(blocks, rates, periods, teeth, 1)


def _best_cycle(
    places: Floats, values: ArrayLike, periods: Floats, shapes: Floats, trend_degree: int
) -> Cycle | None:
    """The shape that explains most of what the trend leaves, if shuffled data rarely do as well.

    `shapes` is (candidates, points, terms). Outliers are clipped, since timings have long tails.
    """
    values = np.asarray(values, float)
    trend = np.linalg.qr(np.vander(stats.zscore(places), trend_degree + 1))[0]

    def detrended(columns: Floats) -> Floats:
        return np.array(columns - trend @ (trend.T @ columns))

    residuals = detrended(values)
    if (limit := 3 * stats.median_abs_deviation(residuals, scale="normal")) < 1e-9 * values.mean():
        return None
    residuals = detrended(np.clip(residuals - np.median(residuals), -limit, limit))
    shuffled = np.random.default_rng(0).permuted(np.tile(residuals, (_SHUFFLES, 1)), axis=1)
    trials = detrended(np.vstack([residuals, shuffled]).T)
    bases = np.linalg.qr(detrended(shapes))[0]
    explained = ((bases.transpose(0, 2, 1) @ (trials / np.linalg.norm(trials, axis=0))) ** 2).sum(1)

    best, peaks = explained[:, 0].argmax(), explained.max(axis=0)
    if (chance := float((peaks >= peaks[0]).mean())) > _LEVEL:
        return None
    fitted = bases[best] @ (bases[best].T @ residuals)
    return Cycle(float(periods[best]), float(np.ptp(fitted) / values.mean()), chance)


def find_dip(samples: list[Floats]) -> Dip | None:
    """The quickest of the cases that beat the first by 1%, though they do more work."""
    base = samples[0] * (1 - _LEAST_DIP)
    level = _LEVEL / max(1, len(samples) - 1)
    quicker = [
        index
        for index, later in enumerate(samples[1:], 1)
        if stats.mannwhitneyu(later, base, alternative="less").pvalue < level
    ]
    if not quicker:
        return None
    best = min(quicker, key=lambda index: np.median(samples[index]))
    return Dip(best, float(1 - np.median(samples[best]) / np.median(samples[0])))


def find_knee(work: ArrayLike, times: ArrayLike) -> float | None:
    """The work up to which the time is flat, and from which it climbs."""
    work, times = np.asarray(work, float), np.asarray(times, float)
    if len(work) < _LEAST_POINTS:
        return None
    ordered = np.sort(work)
    knees = np.interp(np.arange(1, len(work) - 2, 0.1), np.arange(len(work)), ordered)
    fits = [_weighted_fit([1.0, np.maximum(work - knee, 0)], times) for knee in knees]
    best = min(range(len(fits)), key=lambda index: fits[index][1])
    (_, slope), bent, _ = fits[best]
    straight, freedom = _weighted_fit([1.0, work], times)[1], len(work) - 3
    ratio = (straight - bent) / max(bent / freedom, 1e-12)
    sure = slope > 0 and stats.f.sf(ratio, 1, freedom) < _LEVEL / len(work)
    return float(knees[best]) if sure else None


def find_hidden_wait(enqueue: Floats, wall: Floats) -> float | None:
    """How many times longer the work takes than its call, if that is clearly more than twice."""
    longer = int((wall > 2 * enqueue).sum())
    if not len(wall) or stats.binomtest(longer, len(wall), alternative="greater").pvalue > _LEVEL:
        return None
    return float(np.median(wall) / np.median(enqueue))
