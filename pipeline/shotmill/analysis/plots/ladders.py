"""The ladders of estimates, drawn among the rates at higher p, with which they should agree."""

import xarray as xr
from matplotlib.axes import Axes

from shotmill.analysis.estimates import is_estimated
from shotmill.analysis.labels import current_points, split_labels
from shotmill.analysis.plots.figures import Entry
from shotmill.analysis.rates import Per, convert, rounds_and_qubits


def draw_ladders(axes: Axes, dataset: xr.Dataset, per: Per) -> list[Entry]:
    """A dot for each level above the last, at p times its scale. The axes keep their limits."""
    points = current_points(dataset)[0]
    if "ladder_rate" not in points:
        return []
    points = points.isel(point=is_estimated(points))
    scales, rates = (points[name].values.T for name in ("ladder_scale", "ladder_rate"))
    places = scales * split_labels(points)[1]["p"].to_numpy(float)
    rates = convert(rates, per, *rounds_and_qubits(points, per))
    if not (shown := (scales > 1) & (rates > 0) & (places > 0)).any():
        return []
    (dots,) = axes.plot(places[shown], rates[shown], ".", color="0.15", markersize=3, zorder=3)
    return [(dots, "dots: estimates at raised noise")]
