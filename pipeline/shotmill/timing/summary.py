"""From samples to a figure and its interval."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtr

_LEAST_UNTHROTTLED = 5


class Summary(NamedTuple):
    """`low` to `high` holds the true median with 95% confidence, whatever the distribution.
    Fewer than six samples cannot give that, and leave them NaN."""

    minimum: float
    median: float
    low: float
    high: float


def usable(times: ArrayLike, throttled: ArrayLike) -> NDArray[np.float64]:
    """The samples that exist and were not throttled; or all, where that would leave too few."""
    times = np.asarray(times, np.float64)
    exists = ~np.isnan(times)
    steady = exists & (np.asarray(throttled) != 1)
    return np.array(times[steady if steady.sum() >= _LEAST_UNTHROTTLED else exists])


def summarise(times: ArrayLike) -> Summary:
    ordered = np.sort(times)
    if not (count := len(ordered)):
        return Summary(*[np.nan] * 4)
    outside = int(np.searchsorted(bdtr(np.arange(count), count, 0.5), 0.025, side="right"))
    low, high = (ordered[outside - 1], ordered[-outside]) if outside else (np.nan, np.nan)
    return Summary(ordered[0], float(np.median(ordered)), low, high)
