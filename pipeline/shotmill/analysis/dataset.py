"""Loading a store, or a CSV in sinter's format, as an xarray Dataset."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from shotmill.analysis.code_sizes import SIZE_LABELS, sizes_from_sources, with_shared_sizes
from shotmill.analysis.estimates import COUNTS, DIMENSIONS, MEANINGS, estimate_variables
from shotmill.analysis.failures import packed_variable
from shotmill.analysis.labels import DECODER_PREFIXES, OPTION_PREFIX, with_labels
from shotmill.analysis.rates import ESTIMATE_NAMES, RATE_NAMES
from shotmill.analysis.saved import Runs, read_saved, saved_engine
from shotmill.analysis.varied_settings import with_varied_settings
from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath
from shotmill.sampling.counters import Variable
from shotmill.store import schema
from shotmill.store.locations import Source, open_store
from shotmill.store.schema import Label
from shotmill.store.snapshot import MODELS
from shotmill.store.studies import load_study
from shotmill.store.sweeps import Contents, holds_study

Counters = Mapping[str, NDArray[np.int64]]

_TAKEN_NAMES = {
    *(label.name for label in schema.LABELS),
    *(name for variable in schema.VARIABLES for name in (variable.name, variable.dimension)),
    *("point", "seconds", "rate_unit", *RATE_NAMES),
    *(*MEANINGS, *DIMENSIONS, "estimated"),
    *("curve", "case", "smaller_code", "smaller_distance", *ESTIMATE_NAMES),
    *("min_confidence", "discarded_share", "kept_shots", "kept_errors"),
    *(schema.PACKED_FAILURES.name, "shared_shots", "shared_errors", "against_errors"),
    *("both_errors", "ratio_low", "ratio_high", "p_value"),
    *("indexers", "method", "tolerance", "drop"),  # the options of `.sel`
}


def load(path: Source) -> xr.Dataset:
    """Read a store, which may still be being written, or a file of results.

    `path` is a store's folder, its zip, its s3:// URL, or its URL on the results page. Or it is a
    CSV in sinter's format, or a sweep's dataset that was saved as netCDF or Zarr.

    The dataset has a row for each `point`. Its labels share one index, so `.sel` takes several
    at once, as in `ds.sel(code="bb144", p=[0.001, 0.002])`. `attrs["runs"]` holds the spec,
    versions and devices of every run that wrote to the store.

    A point that a later one replaced is kept, with `superseded` true, and `.sel` passes over it.
    Every file of a store is checked, and a damaged one is an error that names it. A study's store
    gives a row for each `case` instead.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> point = ds.sel(distance=3, basis="X", p=0.002)
        >>> point.errors.item(), point.shots.item(), point.superseded.item()
        (1003, 307200, False)
    """
    path = open_store(path)
    if isinstance(path, Path) and (engine := saved_engine(path)):
        return _load_saved(path, engine)
    if isinstance(path, Path) and path.exists() and not path.is_dir():
        return _load_csv(path)
    if holds_study(path):
        return load_study(path)
    contents = Contents(path)
    counters = {name: contents.counts[:, column] for name, column in contents.counters.items()}
    folder = path.absolute() / MODELS
    files = [name and f"{folder}/{name}" for name in contents.labels["model_file"]]
    dataset = _assemble(contents.labels | {"model_file": files}, counters, contents.runs, {})
    lists = (contents.failure_lists.get(identity, b"") for identity in contents.labels["id"])
    return dataset.assign({schema.PACKED_FAILURES.name: packed_variable(lists)})


def to_grid(dataset: xr.Dataset, *dimensions: str) -> xr.Dataset:
    """Spread the points over a grid of labels, as in `to_grid(ds, "code", "p")`.

    A cell with no point is NaN. Two points in one cell are an error: select one, or add the label
    that tells them apart. Superseded points are left out, unless `superseded` is a dimension.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> shotmill.to_grid(ds.sel(basis="Z"), "distance", "p").errors.dims
        ('distance', 'p')
    """
    if "superseded" not in dimensions and "superseded" in dataset.coords:
        old = dataset.superseded.values == 1
        dataset = dataset.isel(point=~old) if old.any() and not old.all() else dataset
    labels = list(dataset.indexes["point"].names)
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


def _load_csv(path: FilePath) -> xr.Dataset:
    from shotmill.analysis.sinter_points import read_csv  # a store has no need of sinter

    points, counts = read_csv(path)
    labels = {label.name: [point.get(label.name) for point in points] for label in schema.LABELS}
    sizes = pd.DataFrame(points, columns=list(SIZE_LABELS), dtype=float).dropna(axis=1, how="all")
    table = pd.DataFrame(counts).fillna(COUNTS)
    table = table.astype({name: np.int64 for name in COUNTS if name in table})
    counters = {str(name): column.to_numpy() for name, column in table.items()}
    return _assemble(labels, counters, [], dict(sizes.items()))


def _load_saved(path: Path, engine: str) -> xr.Dataset:
    """Saving loses the index, and the difference between missing text and empty text."""
    bare, labels = read_saved(path, engine)
    columns = labels.reindex(columns=[label.name for label in schema.LABELS]).astype(object)
    stored = columns.where(columns.notna(), None).to_dict("list")
    stored["seed"] = [None if seed in (None, "nan") else int(seed) for seed in stored["seed"]]
    others = labels.drop(columns=list(stored), errors="ignore")
    return _labelled(bare, stored, dict(others.mask(others.eq("nan")).items()))


def _assemble(
    labels: Mapping[str, Sequence[Any]],
    counters: Counters,
    runs: list[dict[str, Any]],
    others: Mapping[str, Any],
) -> xr.Dataset:
    points = len(labels["id"])
    dataset = xr.Dataset(
        {variable.name: _variable(variable, counters, points) for variable in schema.VARIABLES},
        attrs={"runs": Runs(runs)},
    )
    dataset = dataset.assign(estimate_variables(counters))
    failed = dataset[schema.FAILED_SHOTS.name]
    failed.values[failed.failure.values >= dataset.errors.values[:, None]] = -1
    # A later release may know of more limits.
    limits = np.array([*schema.LIMITS, ""], object).take(dataset.ended_by.values, mode="clip")
    dataset["ended_by"] = dataset.ended_by.copy(data=limits)
    dataset["seconds"] = (dataset.microseconds / 1e6).assign_attrs(dataset.microseconds.attrs)
    return _labelled(dataset.drop_vars("microseconds"), labels, others)


def _labelled(
    bare: xr.Dataset, stored: Mapping[str, Sequence[Any]], others: Mapping[str, Any]
) -> xr.Dataset:
    """`stored` has the labels as a store holds them. `others` fill in what `metadata` lacks, and
    so do the sizes of the points' codes."""
    columns = {label.name: _column(label, stored[label.name]) for label in schema.LABELS}
    columns["superseded"] = np.array([flag == 1 for flag in stored["superseded"]], np.bool_)
    columns["estimator"] = np.array([each or "direct" for each in stored["estimator"]], object)
    columns |= _option_labels(stored["options"]) | _metadata_labels(stored["metadata"])
    sizes = sizes_from_sources(stored).dropna(axis=1, how="all")
    for name, values in (*others.items(), *sizes.items()):
        known = pd.Series(columns.get(name, values))
        filled = known.combine_first(values) if values[known.isna()].count() else known
        columns[name] = filled.to_numpy()
    return with_labels(bare, with_varied_settings(with_shared_sizes(pd.DataFrame(columns))))


def _variable(variable: Variable, counters: Counters, points: int) -> xr.DataArray:
    attrs = {"long_name": variable.meaning}
    if variable.dimension is None:
        unused = np.zeros(points, np.int64)
        return xr.DataArray(counters.get(variable.name, unused), dims="point", attrs=attrs)
    pattern = re.compile(rf"{variable.name}\[(\d+)]")
    indices = sorted(int(match[1]) for name in counters if (match := pattern.fullmatch(name)))
    columns = np.array([counters[variable.column(index)] for index in indices], np.int64)
    return xr.DataArray(
        columns.reshape(len(indices), points).T,
        dims=("point", variable.dimension),
        coords={variable.dimension: np.array(indices, np.int64) * variable.step},
        attrs=attrs,
    )


def _column(label: Label, stored: Sequence[Any]) -> NDArray[Any]:
    """A label in its natural type, with NaN wherever it is missing."""
    if label.dtype is str:
        read = _number_or_text if label.kind == "number or text" else str
        return np.array(
            [read(text) if text not in (None, "") else np.nan for text in stored], object
        )
    if label.kind == "seed" and None in stored:  # a float would round a large one
        return np.array([np.nan if seed is None else seed for seed in stored], object)
    values = np.array(stored, label.dtype)
    if label.kind == "flag":
        return np.array([np.nan if np.isnan(value) else bool(value) for value in values], object)
    whole = label.kind == "integer" and not np.isnan(values).any()
    return values.astype(np.int64) if whole else values


def _number_or_text(text: str) -> float | str:
    with suppress(ValueError):
        return float(text)
    return text


def _metadata_labels(metadata: Sequence[str | None]) -> dict[str, NDArray[Any]]:
    """A label for each key of the points' JSON. A key that is taken gets "metadata_" in front."""
    table, columns = _json_table(metadata), {}
    for key, values in table.items():
        name = f"metadata_{key}" if str(key).startswith(DECODER_PREFIXES) else str(key)
        while name in _TAKEN_NAMES or name in columns or (name != key and name in table):
            name = f"metadata_{name}"
        columns[name] = values.to_numpy()
    return columns


def _option_labels(options: Sequence[str | None]) -> dict[str, NDArray[Any]]:
    table = _json_table(options).add_prefix(OPTION_PREFIX)
    return {str(name): values.to_numpy() for name, values in table.items()}


def _json_table(texts: Sequence[str | None]) -> pd.DataFrame:
    parsed = {text: dict(_flattened(json.loads(text or "{}"))) for text in dict.fromkeys(texts)}
    return pd.DataFrame([parsed[text] for text in texts])


def _flattened(metadata: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested keys are joined by "_", and a list becomes its JSON, which can be selected."""
    for key, value in metadata.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}_")
        elif value is not None:
            listed = isinstance(value, list)
            yield prefix + key, json.dumps(value, separators=(",", ":")) if listed else value
