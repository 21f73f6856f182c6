"""What is gained by throwing away the shots that the decoder is least sure of."""

import numpy as np
import xarray as xr

from shotmill.analysis.curves import Rates
from shotmill.analysis.labels import count_of, with_labels
from shotmill.analysis.rates import kept_shots, likelihood_interval, rate_variables


def discard_curve(dataset: xr.Dataset) -> xr.Dataset:
    """The error rate of the shots that are kept, if those below a confidence are discarded.

    Seeds are pooled. Superseded points, and those with no counts by confidence, are left out.
    A point that has such counts for only some of its shots is judged by those shots.
    `attrs["notes"]` says how many points there are of each sort.

    Returns:
        A dataset along `point` and `min_confidence`, the least confidence that is kept. It has
        `kept_shots` and `kept_errors`; their `rate`, `rate_low` and `rate_high` per shot, as
        `error_rates` gives them; and `discarded_share`, which includes postselection's discards.

    Example:
        >>> import shotmill
        >>> from shotmill.store.sweeps import writing
        >>> counts = {"shots": 100, "errors": 5}  # Ten shots of confidence 0 hold four errors.
        >>> counts |= {"confidence_shots[0]": 10, "confidence_errors[0]": 4}
        >>> counts |= {"confidence_shots[60]": 90, "confidence_errors[60]": 1}
        >>> with writing("counted.zarr") as store:  # as a sweep does
        ...     store.declare([{"id": "a"}], counts)
        ...     store.commit({"a": counts})
        >>> strict = shotmill.discard_curve(shotmill.load("counted.zarr")).sel(min_confidence=30)
        >>> round(strict.discarded_share.item(), 3), round(strict.rate.item(), 3)
        (0.1, 0.011)
    """
    rates = Rates(dataset, "shot")
    rows = np.flatnonzero(rates.counts.confidence_shots.values.any(axis=1))
    points, notes = rates.counts.isel(point=rows), rates.notes
    shots, errors = (
        each.values[:, ::-1].cumsum(axis=1)[:, ::-1]
        for each in (points.confidence_shots, points.confidence_errors)
    )
    counted, kept = shots[:, :1], kept_shots(points)[:, None]
    if lacking := len(rates.labels) - len(rows):
        notes += [f"Left out {count_of(lacking, 'point')} with no counts by confidence."]
    if partial := int(np.count_nonzero(counted < kept)):
        notes += [f"For {count_of(partial, 'point')}, only some shots have counts by confidence."]

    dims = ("point", "min_confidence")
    variables = {
        "discarded_share": (dims, 1 - shots / counted * (kept / points.shots.values[:, None])),
        "kept_shots": (dims, shots),
        "kept_errors": (dims, errors),
        **rate_variables(likelihood_interval(errors, shots), dims, "shot"),
    }
    curves = xr.Dataset(variables, {dims[1]: points.confidence_bin.values}, {"notes": notes})
    return with_labels(curves, rates.labels.iloc[rows])
