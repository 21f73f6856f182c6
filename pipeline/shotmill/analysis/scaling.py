"""The finite-size scaling fit of a threshold.

Near the threshold, the rate is a function of x = (p − threshold) · distance^(1/ν) alone. We take
that function to be a quadratic.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, least_squares
from scipy.stats import chi2

from shotmill.analysis.rates import Floats
from shotmill.errors import ShotmillError

_FEWEST_POINTS = 8  # for five parameters
_LEAST_CHANCE = 0.01  # of a fit's χ²
_POWERS = 0.1, 3.0  # the bounds of 1/ν


class ScalingFit(NamedTuple):
    """`thresholds` has the fitted one, and then one for each resample."""

    thresholds: Floats
    exponent: float
    points: int


def fit_scaling(p: Floats, distances: Floats, rates: Floats) -> ScalingFit:
    """`rates` has a column for each point: what was seen, and then a row for each resample.

    The form holds only near the threshold, so the farthest point is left out until the rest fit.
    """
    kept, errors = np.arange(len(p)), rates[1:].std(axis=0)
    while len(kept) >= _FEWEST_POINTS and len(np.unique(distances[kept])) > 1:
        found, x = _fit(p[kept], distances[kept], rates[0, kept], errors[kept])
        if chi2.sf(2 * found.cost, len(kept) - len(found.x)) >= _LEAST_CHANCE:
            threshold, power = found.x[:2]
            if found.active_mask.any():
                break
            # Each resample is refitted to first order, which is enough for so small a change.
            changes = (rates[:, kept] - rates[0, kept]) / errors[kept]
            thresholds = threshold + changes @ np.linalg.pinv(found.jac)[0]
            return ScalingFit(thresholds, 1 / power, len(kept))
        kept = np.delete(kept, abs(x).argmax())
    raise ShotmillError(
        f"no {_FEWEST_POINTS} points of two or more distances fit a threshold between p = "
        f"{p.min(initial=1):g} and {p.max(initial=0):g}. Add p close to it, on both sides."
    )


def _fit(
    p: Floats, distances: Floats, rates: Floats, errors: Floats
) -> tuple[OptimizeResult, Floats]:
    """The parameters are the threshold, 1/ν and the quadratic's. Also returns each point's x."""

    def scaled(threshold: float, power: float) -> Floats:
        return np.asarray((p - threshold) / p.mean() * (distances / distances.max()) ** power)

    def residuals(values: Floats) -> Floats:
        return np.asarray((np.polyval(values[2:], scaled(*values[:2])) - rates) / errors)

    def start(threshold: float) -> Floats:
        powers = np.vander(scaled(threshold, 0.7), 3) / errors[:, None]
        return np.array([threshold, 0.7, *np.linalg.lstsq(powers, rates / errors)[0]])

    ends = p.min() * (1 - 1e-9), p.max() * (1 + 1e-9)
    starts = map(start, np.linspace(*ends, 12)[1:-1])
    bounds = np.transpose([ends, _POWERS, *[(-np.inf, np.inf)] * 3])
    best = min(starts, key=lambda values: np.square(residuals(values)).sum())
    found = least_squares(residuals, best, bounds=bounds, x_scale="jac")
    return found, scaled(*found.x[:2])
