"""Moving a dataset's labels to and from a table, and selecting and naming points by them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from shotmill.errors import ShotmillError
from shotmill.store.label_index import with_label_index
from shotmill.store.schema import LABELS

_NAMES = [label.name for label in LABELS]
_TEXTS = [label.name for label in LABELS if label.dtype is str]
BOOKKEEPING = [label.name for label in LABELS if not label.indexed]
OPTION_PREFIX = "option_"  # of the label that each option of an external decoder has
SETTING_PREFIX = "setting_"  # of those that `varied_settings.py` adds
DECODER_PREFIXES = OPTION_PREFIX, SETTING_PREFIX
DECODER_LABELS = [name for name in _NAMES[_NAMES.index("decoder") :] if name not in BOOKKEEPING]

SHORT_NAMES = {"distance": "d", "rounds": "r"}  # as sinter's users know them
_DECODER_NAMES = ("decoder", "kind", "sinter_decoder")
_MOST_LISTED = 20
_WORDING = {"problem": "", "code": "", "decoder": "", "noise": " noise", "basis": " basis"}


def split_labels(dataset: xr.Dataset) -> tuple[xr.Dataset, pd.DataFrame]:
    """The bare variables along `point`, and a row of labels for each point.

    The dataset may have been through `.sel`, `.where` or `to_grid`.
    """
    if "shots" not in dataset or "errors" not in dataset or "case" in dataset.dims:
        raise ShotmillError("this needs the counts of a sweep, as `shotmill.load` gives them")
    dims = dataset.shots.dims
    filled = np.argwhere(dataset.shots.notnull().values)  # a grid has empty cells
    picks = {dim: xr.Variable("point", along) for dim, along in zip(dims, filled.T, strict=True)}
    if dims == ("point",) and len(filled) == dataset.sizes["point"]:
        picks = {}  # Picking every point would only copy them all.
    columns = {
        name: np.broadcast_to(values.variable.isel(picks, missing_dims="ignore"), len(filled))
        for name, values in dataset.coords.items()
        if name != "point" and set(values.dims) <= set(dims)
    }
    labels = pd.DataFrame({name: columns[name] for name in (*_NAMES, *columns) if name in columns})
    labels = labels.astype({name: object for name in _TEXTS if name in labels})  # even if all NaN
    bare = dataset.drop_vars(["point", *columns], errors="ignore")
    bare = bare.isel(picks) if dims else bare.expand_dims("point")
    return bare.transpose("point", ...), labels


def with_labels(bare: xr.Dataset, labels: pd.DataFrame, dimension: str = "point") -> xr.Dataset:
    """Attach labels. All but `BOOKKEEPING` share an index, so `.sel` takes several at once."""
    columns = {str(name): values.to_numpy() for name, values in labels.items()}
    indexed = {name: values for name, values in columns.items() if name not in BOOKKEEPING}
    index = pd.MultiIndex.from_arrays(list(indexed.values()), names=list(indexed))
    # pandas narrows a level to int or bool even if a value is missing, which xarray would cast.
    levels = zip(index.levels, indexed.values(), strict=True)
    index = index.set_levels([level.astype(values.dtype) for level, values in levels])
    dataset = bare.assign_coords(
        {name: (dimension, values) for name, values in columns.items() if name not in indexed}
    ).assign_coords(xr.Coordinates.from_pandas_multiindex(index, dimension))
    for label in LABELS:
        if label.name in columns:
            dataset[label.name].attrs["long_name"] = label.meaning
    return with_label_index(dataset, dimension)


def with_indexed_labels(dataset: xr.Dataset) -> xr.Dataset:
    """Put back the labels that `reset_index(label, drop=True)` takes along with that one."""
    if "point" not in dataset.xindexes or "superseded" in dataset.coords:
        return dataset
    index = dataset.indexes["point"]
    lost = [name for name in index.names if name not in dataset.coords]
    return dataset.assign_coords({n: ("point", index.get_level_values(n).to_numpy()) for n in lost})


def current_points(dataset: xr.Dataset) -> tuple[xr.Dataset, list[str]]:
    """The points that no later run has replaced, and a note for the reader if there were others.

    Every table, figure and estimate starts with this step.
    """
    bare, labels = split_labels(dataset)
    if "superseded" not in labels or not (old := (labels["superseded"] == 1).to_numpy()).any():
        return dataset, []
    note = f"Left out {count_of(old.sum(), 'superseded point')}, which a later run replaced."
    return with_labels(bare.isel(point=~old), labels[~old]), [note]


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * int(number != 1)}"


def fill_labels(dataset: xr.Dataset, **values: Any) -> xr.Dataset:
    """Give labels to the points that lack them, as in `fill_labels(ds, num_observables=1)`.

    A value that names another label copies it: `rounds="distance"`.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> filled = shotmill.fill_labels(ds, noise="uniform")
        >>> set(filled.noise.values)
        {'uniform'}
    """
    bare, labels = split_labels(dataset)
    check_labels(labels, values)
    numeric = set(_NAMES) - set(_TEXTS)
    for name, value in values.items():
        filling = labels[value] if isinstance(value, str) and value in labels else value
        filled = labels[name].astype(object).where(labels[name].notna(), filling)
        try:
            labels[name] = pd.to_numeric(filled) if name in numeric else filled
        except (ValueError, TypeError):
            raise ShotmillError(
                f"{name} is {value!r}, but must be a number or the name of a label of numbers"
            ) from None
    return with_labels(bare, labels)


def select(dataset: xr.Dataset, wanted: Iterable[tuple[str, str]]) -> xr.Dataset:
    """The points that have, for each label named, one of the values typed for it."""
    return dataset.isel(point=matching_points(split_labels(dataset)[1], wanted))


def matching_points(labels: pd.DataFrame, wanted: Iterable[tuple[str, str]]) -> NDArray[np.bool_]:
    """Whether each row has, for each label named, one of the values typed for it. One must."""
    matches: dict[str, Any] = {}
    for name, text in wanted:
        check_labels(labels, [name])
        numbers = pd.to_numeric(labels[name], errors="coerce")
        found = (labels[name].astype("str") == text) | (numbers == pd.to_numeric(text, "coerce"))
        if not found.any():
            known = labels[name].dropna().unique()[:_MOST_LISTED].tolist()
            raise ShotmillError(f"no point has {name}={text}. Its values include {known}.")
        matches[name] = found | matches.get(name, False)
    if not (kept := pd.DataFrame(matches).all(axis=1)).any():
        raise ShotmillError(f"no point has all of those {' and '.join(matches)}. Ask for less.")
    return np.asarray(kept)


def check_labels(labels: pd.DataFrame, names: Iterable[str]) -> None:
    if unknown := [name for name in names if name not in labels]:
        known = [name for name in labels.dropna(axis=1, how="all") if name not in BOOKKEEPING]
        raise ShotmillError(f"there is no label {unknown[0]!r}. These points have {known}.")


def other_labels(labels: pd.DataFrame) -> list[str]:
    """The labels that came from file names, a CSV's metadata or the user."""
    return [name for name in labels.columns if name not in (*_NAMES, *option_labels(labels))]


def option_labels(labels: pd.DataFrame) -> list[str]:
    """The labels of a decoder that are not in the store's schema."""
    return [name for name in labels.columns if name.startswith(DECODER_PREFIXES)]


def decoder_label_names(labels: pd.DataFrame) -> list[str]:
    """The labels that describe a decoder, with those of its options."""
    return [*DECODER_LABELS, *option_labels(labels)]


def group_numbers(labels: pd.DataFrame) -> NDArray[np.int64]:
    """A number for each row, counting from 0, which rows with the same labels share."""
    numbers = np.zeros(len(labels), np.int64)
    for _, values in labels.items():
        codes, distinct = pd.factorize(values.to_numpy(), use_na_sentinel=False)
        numbers = pd.factorize(numbers * len(distinct) + codes)[0]
    return numbers


def first_rows(numbers: NDArray[np.int64]) -> NDArray[np.intp]:
    """Where each group first appears."""
    return np.unique(numbers, return_index=True)[1]


def telling_labels(
    labels: pd.DataFrame, names: Iterable[str], *, given: Sequence[str] = ()
) -> list[str]:
    """Of `names`, those that tell apart rows which the `given` and the earlier ones do not."""
    chosen, groups = [], group_numbers(labels[list(given)])
    for name in names:
        finer = group_numbers(pd.DataFrame({"group": groups, "label": labels[name].to_numpy()}))
        if finer.max(initial=0) > groups.max(initial=0):
            chosen.append(name)
            groups = finer
    return chosen


def differing_settings(labels: pd.DataFrame) -> list[str]:
    """The settings that two of the decoders both have, with different values.

    Tables and legends show these even where names differ, or one decoder would seem to beat another
    that was only set up otherwise. To have no OSD is a value too.
    """
    settings = [n for n in decoder_label_names(labels) if n in labels and n not in _DECODER_NAMES]
    return [name for name in settings if labels[name].nunique(dropna=name != "osd_order") > 1]


def describe(labels: pd.DataFrame) -> list[str]:
    """Each row in words, such as "bb72, d=6, Z basis, relay". Missing labels are left out."""
    terms = [
        [_term(str(name), value) for value in values.tolist()] for name, values in labels.items()
    ]
    return [", ".join(filter(None, row)) for row in zip([""] * len(labels), *terms, strict=True)]


def _term(name: str, value: Any) -> str:
    if pd.isna(value):
        return ""
    text = f"{value:.10g}" if isinstance(value, float) else str(value)
    return text + _WORDING[name] if name in _WORDING else f"{SHORT_NAMES.get(name, name)}={text}"
