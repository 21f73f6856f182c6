"""The index along `point`, which makes `.sel` pass over superseded points."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from xarray.indexes import PandasMultiIndex


class PointIndex(PandasMultiIndex):
    """Selects by labels as xarray's own index does, but prefers current points.

    Superseded points are given only where no current one matches, as with `superseded=True`.
    """

    def sel(self, labels: dict[Any, Any], method: Any = None, tolerance: Any = None) -> Any:
        plain: Any = PandasMultiIndex.sel
        found = plain(self, labels, method, tolerance)
        if "superseded" not in self.index.names or self.dim in labels:
            return found
        matches = np.atleast_1d(np.arange(len(self.index))[found.dim_indexers[self.dim]])
        old = self.index.get_level_values("superseded").to_numpy(np.bool_)[matches]
        if old.all() or not old.any():
            return found
        current = matches[~old]
        return replace(
            plain(self.isel({self.dim: current}), labels), dim_indexers={self.dim: current}
        )


def preferring_current(dataset: xr.Dataset) -> xr.Dataset:
    """The dataset with a `PointIndex` in place of its plain index along `point`."""
    plain: Any = dataset.xindexes["point"]
    index = PointIndex(plain.index, "point", plain.level_coords_dtype)
    variables = index.create_variables(dict(dataset.xindexes.get_all_coords("point")))
    return dataset.assign_coords(xr.Coordinates(variables, dict.fromkeys(variables, index)))
