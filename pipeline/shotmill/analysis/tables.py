"""Results as a pandas table, with a row for each point."""

import pandas as pd
import xarray as xr

from shotmill.analysis.labels import BOOKKEEPING, split_labels
from shotmill.analysis.rates import RATE_NAMES, Per, error_rates
from shotmill.errors import ShotmillError
from shotmill.store.schema import ENDED_BY, PACKED_FAILURES, VARIABLES

_LAST_LABELS = ["num_observables", "failed", "id"]
_ROW_NUMBERS = ("point", "case", "curve")


def table(dataset: xr.Dataset, *, per: Per | None = None) -> pd.DataFrame:
    """A pandas table with a row for each point, or for each case of a study.

    The columns are the labels that any point has, each variable with one value a point, and
    `rate`, `rate_low`, `rate_high` and `rate_unit`. Superseded points are kept, with `superseded`
    true. What `thresholds`, `combine_bases` and `discard_curve` return may be given too.

    Args:
        dataset: Results, or any selection or grid of them.
        per: The unit of the rates, as in `error_rates`. The default keeps any rates that the
            dataset has, and is otherwise "shot".

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> rows = shotmill.table(ds.sel(distance=3, p=0.002))
        >>> rows[["basis", "shots", "errors", "rate_unit"]].values.tolist()[0]
        ['X', 307200, 1003, 'per shot']
    """
    if not isinstance(dataset, xr.Dataset):
        raise ShotmillError(f"table takes a dataset from `load`, not a {type(dataset).__name__}")
    is_sweep = "shots" in dataset and "errors" in dataset and "case" not in dataset.coords
    if per and not is_sweep:
        raise ShotmillError("per needs a sweep's shots and errors. Leave it out.")
    if is_sweep and (per or "rate" not in dataset):
        dataset = error_rates(dataset, per=per or "shot")
    labels, values = _points(dataset) if is_sweep else _other_rows(dataset)
    if (last := RATE_NAMES[-1]) in values and (unit := dataset[last].attrs.get("units")):
        values.insert(values.columns.get_loc(last) + 1, "rate_unit", unit)
    labels = labels.dropna(axis=1, how="all") if len(labels) else labels
    first = labels.drop(columns=BOOKKEEPING, errors="ignore")
    return pd.concat([first, values, labels.filter(_LAST_LABELS)], axis=1).infer_objects()


def _points(dataset: xr.Dataset) -> tuple[pd.DataFrame, pd.DataFrame]:
    bare, labels = split_labels(dataset.drop_vars(PACKED_FAILURES.name, errors="ignore"))
    values = pd.DataFrame({name: each.values for name, each in bare.items() if each.ndim == 1})
    counts = [each.name for each in VARIABLES if each.name in values and each != ENDED_BY]
    # `.where` and a grid turn counts into floats.
    whole = [name for name in counts if (values[name] % 1 == 0).all()]
    return labels, values.astype(dict.fromkeys(whole, "int64"))


def _other_rows(dataset: xr.Dataset) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each cell, except that a study's samples are left out."""
    dataset = dataset.drop_dims("sample", errors="ignore")
    rows = (dataset if dataset.dims else dataset.expand_dims("point")).to_dataframe().reset_index()
    labels = [name for name in dataset.coords if name in rows and name not in _ROW_NUMBERS]
    if "curve" in dataset.coords and "case" in dataset.coords:  # where it is a label
        labels.insert(0, "curve")
    return rows[labels], rows[list(dataset.data_vars)]
