"""A store as an xarray Dataset."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from shotmill.errors import ShotmillError
from shotmill.problems.files import FilePath
from shotmill.results import schema
from shotmill.results.schema import Label, Variable
from shotmill.results.store import Contents, open_group
from shotmill.results.study_store import load_study


def load(path: FilePath) -> xr.Dataset:
    """Read a sweep's results into memory. The store may still be being written.

    The dataset has a row for each `point`. Its labels share one index, so `.sel` takes several
    at once, as in `ds.sel(code="bb144", decoder="relay-5")`. `attrs["runs"]` holds the spec,
    versions and devices of every run that wrote to the store.

    A study's store gives a row for each `case` instead.
    """
    if schema.STUDY_KEY in open_group(path).attrs:
        return load_study(path)
    contents = Contents(path)
    dataset = xr.Dataset(
        {variable.name: _variable(variable, contents) for variable in schema.VARIABLES},
        attrs={schema.FORMAT_KEY: schema.FORMAT, "runs": contents.runs},
    )
    failed = dataset[schema.FAILED_SHOTS.name]
    failed.values[failed.failure.values >= dataset.errors.values[:, None]] = -1
    dataset["seconds"] = (dataset.microseconds / 1e6).assign_attrs(dataset.microseconds.attrs)

    columns = {label: _column(label, contents.labels[label.name]) for label in schema.LABELS}
    indexed = {label.name: values for label, values in columns.items() if label.indexed}
    index = pd.MultiIndex.from_arrays(list(indexed.values()), names=list(indexed))
    dataset = dataset.drop_vars("microseconds").assign_coords(
        xr.Coordinates.from_pandas_multiindex(index, "point")
    )
    for label, values in columns.items():
        if not label.indexed:
            dataset.coords[label.name] = ("point", values)
        dataset[label.name].attrs["long_name"] = label.meaning
    return dataset


def to_grid(dataset: xr.Dataset, *dimensions: str) -> xr.Dataset:
    """Spread the points over a grid of labels, as in `to_grid(ds, "code", "p")`.

    A cell with no point is NaN. Two points in one cell are an error: select one, or add the label
    that tells them apart.
    """
    labels = [name for name in dataset.xindexes.get_all_coords("point") if name != "point"]
    if not dimensions or set(dimensions) - set(labels):
        raise ShotmillError(f"a grid needs labels from {labels}, not {list(dimensions)}")
    table = pd.DataFrame({name: dataset[name].values for name in labels})
    cells = table.groupby(list(dimensions), dropna=False)
    if len(crowded := cells.filter(lambda cell: len(cell) > 1)):
        differing = crowded.groupby(list(dimensions), dropna=False).nunique(dropna=False).max() > 1
        raise ShotmillError(
            f"several points share a cell of {' × '.join(dimensions)}. They differ in "
            f"{', '.join(differing.index[differing]) or 'id'}: select on it, or add it."
        )
    flat = dataset.drop_vars(["point", *labels])
    flat = flat.assign_coords({name: ("point", dataset[name].values) for name in labels})
    if len(dimensions) == 1:
        return flat.swap_dims(point=dimensions[0]).sortby(dimensions[0])
    return flat.set_index(point=list(dimensions)).unstack("point").sortby(list(dimensions))


def _variable(variable: Variable, contents: Contents) -> xr.DataArray:
    attrs = {"long_name": variable.meaning}
    if variable.dimension is None:
        values = np.zeros(len(contents.rows), np.int64)  # where no point has had a use for it
        if variable.name in contents.counters:
            values = contents.counts[:, contents.counters[variable.name]]
        return xr.DataArray(values, dims="point", attrs=attrs)
    pattern = re.compile(rf"{variable.name}\[(\d+)]")
    found = ((pattern.fullmatch(name), column) for name, column in contents.counters.items())
    columns = dict(sorted((int(match[1]), column) for match, column in found if match))
    return xr.DataArray(
        contents.counts[:, list(columns.values())],
        dims=("point", variable.dimension),
        coords={variable.dimension: list(columns)},
        attrs=attrs,
    )


def _column(label: Label, stored: list[Any]) -> NDArray[Any]:
    """A label in its natural type, with NaN wherever it is missing."""
    if label.dtype is str:
        read = _number_or_text if label.kind == "number or text" else str
        return np.array([read(text) if text else np.nan for text in stored], object)
    values = np.array(stored, label.dtype)
    if label.kind == "flag":
        return np.array([np.nan if np.isnan(value) else bool(value) for value in values], object)
    whole = label.kind == "integer" and not np.isnan(values).any()
    return values.astype(np.int64) if whole else values


def _number_or_text(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text
