"""The variables of points whose rates were estimated and not counted.

A dataset has them only if one of its points was run with the rare estimator.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from shotmill.sampling.counters import Variable
from shotmill.sampling.rare import ladder as stored
from shotmill.sampling.rare.ladder import (
    KEPT_SETS,
    MOST_SET_FAULTS,
    from_log,
    from_stored,
    rate_of,
    worth_of,
)

MEANINGS = {
    "root_shots": "shots drawn at raised noise. It is 0 for a point whose errors were counted",
    "roots": "how many of those failed",
    "estimated_rate": "the estimate of errors per shot",
    "worth": "how many counted errors would give as precise a rate",
    "ladder_scale": "by how much the noise is raised at this level",
    "ladder_rate": "the estimate of the same decoder's errors per shot at that noise",
    "ladder_worth": "the worth of that estimate",
    "failing_faults": "the model's columns for each of the smallest failing sets, then −1",
}
SUMMARY = ("root_shots", "roots", "estimated_rate", "worth")
COUNTS = dict.fromkeys(SUMMARY[:2], 0)  # the whole numbers among those, and their blanks
DIMENSIONS = ("level", "failing_set", "failing_fault")
BLANKS: dict[str, Any] = dict.fromkeys(MEANINGS, np.nan) | COUNTS | {"failing_faults": -1}


def is_estimated(dataset: xr.Dataset) -> NDArray[np.bool_]:
    """For each point, whether it has root shots. Its `shots` and `errors` are then 0."""
    if "root_shots" not in dataset:
        return np.zeros(dataset.shots.shape, np.bool_)
    return np.asarray(dataset.root_shots.values > 0)


def estimate_variables(counters: Mapping[str, NDArray[Any]]) -> dict[str, xr.Variable]:
    """From a store's columns, or from a CSV's, which has only the summary."""
    values: dict[str, Any] = {}
    if stored.LEVELS.name in counters:
        values = _from_sums(counters)
    elif SUMMARY[0] in counters:
        values = {name: ("point", counters[name]) for name in SUMMARY}
    return {
        name: xr.Variable(dims, data, {"long_name": MEANINGS[name]})
        for name, (dims, data) in values.items()
    }


def _from_sums(counters: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    def columns(variable: Variable, count: int) -> NDArray[np.int64]:
        return np.column_stack([counters[variable.column(index)] for index in range(count)])

    shots = counters[stored.ROOT_SHOTS.name]
    levels = counters[stored.LEVELS.name] * (shots > 0)
    most = levels.max(initial=1)
    scales, units = (columns(each, most) for each in (stored.SCALES, stored.UNITS))
    sums, squares = (from_stored(columns(each, most)) for each in (stored.SUMS, stored.SQUARES))
    ladder = [from_log(scales), rate_of(units, sums, shots[:, None]), worth_of(sums, squares)]
    scale, rate, worth = np.where(np.arange(most) < levels[:, None], ladder, np.nan)
    bottom, along = (np.arange(len(shots)), levels - 1), ("point", DIMENSIONS[0])
    faults = columns(stored.FAILING, KEPT_SETS * MOST_SET_FAULTS) - 1
    return {
        "root_shots": ("point", shots),
        "roots": ("point", sums[:, 0].astype(np.int64)),
        "estimated_rate": ("point", rate[bottom]),
        "worth": (
            "point",
            stored.backed(worth[bottom], rate[bottom], counters.get(stored.BOUND.name, 0)),
        ),
        "ladder_scale": (along, scale),
        "ladder_rate": (along, rate),
        "ladder_worth": (along, worth),
        "failing_faults": (
            ("point", *DIMENSIONS[1:]),
            faults.reshape(-1, KEPT_SETS, MOST_SET_FAULTS),
        ),
    }


def pool_estimates(bare: xr.Dataset, pools: NDArray[np.int64], pooled: xr.Dataset) -> None:
    """Write into `pooled` the mean of each pool's estimates, weighted by their root shots. Seeds
    have ladders of their own, so a pool of several has none."""
    shots, found, rate, worth = (np.nan_to_num(bare[name].values) for name in SUMMARY)
    total, roots, errors = (np.bincount(pools, each) for each in (shots, found, shots * rate))
    variance = np.bincount(pools, (shots * rate) ** 2 / np.maximum(worth, 1))
    several = (np.bincount(pools) > 1) & (total > 0)
    for name in MEANINGS.keys() & set(pooled):
        pooled[name].values[several] = BLANKS[name]
    with np.errstate(invalid="ignore"):
        summary = total, roots, errors / total, np.nan_to_num(errors**2 / variance)
    for name, values in zip(SUMMARY, summary, strict=True):
        pooled[name].values[several] = values[several]
