"""Putting points in order, for a table."""

from collections.abc import Sequence

import pandas as pd
import xarray as xr

from shotmill.analysis.labels import BOOKKEEPING
from shotmill.analysis.rates import Per
from shotmill.analysis.tables import table
from shotmill.errors import ShotmillError


def sort_points(dataset: xr.Dataset, keys: Sequence[str], per: Per | None = None) -> xr.Dataset:
    """The points in rising order of the first key, then of the next. A key is a column of `table`,
    with "-" in front for falling order. Points that lack it come last.

    A point with no errors has no rate, so its upper bound stands in for that.
    """
    rows = table(dataset, per=per).reset_index(drop=True)
    if "rate" in rows:
        rows["rate"] = rows["rate"].fillna(rows["rate_high"])
    columns = {}
    for place, key in enumerate(keys):
        if (name := key.removeprefix("-")) not in rows:
            known = [each for each in rows if each not in BOOKKEEPING]
            raise ShotmillError(f"there is no {name!r} to sort by. These points have {known}.")
        # A label may hold numbers and text. The numbers come first.
        columns[2 * place] = pd.to_numeric(rows[name], errors="coerce")
        columns[2 * place + 1] = rows[name].astype("str").where(rows[name].notna())
    rising = [not key.startswith("-") for key in keys for _ in range(2)]
    order = pd.DataFrame(columns).sort_values(list(columns), ascending=rising, kind="stable")
    return dataset.isel(point=order.index.to_numpy())
