"""From counts to rates."""

from typing import NamedTuple

import numpy as np
import sinter
import xarray as xr

LIKELIHOOD_FACTOR = 1000  # as in `sinter plot`


class Rate(NamedTuple):
    """Errors a shot. With no errors there is no estimate, only the bound `high`."""

    best: float
    low: float
    high: float


def error_rate(errors: float, shots: float) -> Rate:
    """The rate, and the rates at most 1000 times less likely to give these counts."""
    if not shots > 0:
        return Rate(np.nan, np.nan, np.nan)
    fit = sinter.fit_binomial(
        num_shots=int(shots), num_hits=int(errors), max_likelihood_factor=LIKELIHOOD_FACTOR
    )
    return Rate(fit.best if errors else np.nan, fit.low, fit.high)


def error_rates(dataset: xr.Dataset) -> xr.Dataset:
    """Add `rate`, `rate_low` and `rate_high`: errors a shot, with sinter's likelihood interval.

    Where no error was seen, `rate` is NaN and `rate_high` is the upper bound.
    """
    best, low, high = xr.apply_ufunc(
        np.vectorize(error_rate, otypes=[float] * 3),
        dataset.errors.variable,
        dataset.shots.variable,
        output_core_dims=[[], [], []],
        keep_attrs=False,
    )
    return dataset.assign(rate=best, rate_low=low, rate_high=high)
