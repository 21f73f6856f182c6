"""The indexes that let `.sel` take several labels of one dimension, as values, lists or slices.

xarray's own index for several labels takes no lists, warns when a variable is assigned, and cannot
be saved. All three come from its coordinate of tuples. So here the same pandas MultiIndex is shared
by two indexes: `LabelIndex` for the labels, and `RowIndex` for the dimension's own coordinate,
which numbers the rows. Both align datasets by their labels.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from xarray.core.indexing import IndexSelResult
from xarray.indexes import PandasIndex, PandasMultiIndex

from shotmill.errors import ShotmillError

Rows = NDArray[np.intp]

# Of Python objects, xarray cannot save bools, or a mixture of numbers and text. It would also round
# a large seed if another is missing. The keys are pandas' names for what an array holds.
_SAVED_AS: dict[str, Any] = {"boolean": np.float64} | dict.fromkeys(
    ("mixed", "mixed-integer", "mixed-integer-float", "integer"), np.dtypes.StringDType()
)


class _SharedIndex(xr.Index):
    """`plain` has the labels of the rows, and `numbers` their places when they were loaded."""

    def __init__(self, plain: Any, numbers: Rows) -> None:
        self.plain, self.numbers = plain, numbers

    @classmethod
    def concat(
        cls, indexes: Sequence[Self], dim: Hashable, positions: Iterable[Any] | None = None
    ) -> Self:
        places = None if positions is None else list(positions)
        plain = PandasMultiIndex.concat([each.plain for each in indexes], dim, places)
        numbers = np.concatenate([each.numbers for each in indexes])
        if places is not None:
            numbers = numbers[np.argsort(np.concatenate(places))]
        return cls(plain, numbers if pd.Index(numbers).is_unique else np.arange(len(numbers)))

    def to_pandas_index(self) -> Any:
        return self.plain.index

    def isel(self, indexers: Mapping[Any, Any]) -> Self | None:
        if (plain := self.plain.isel(indexers)) is None:
            return None
        rows = indexers[self.plain.dim]
        return type(self)(plain, self.numbers[rows.data if isinstance(rows, xr.Variable) else rows])

    def equals(self, other: xr.Index, *, exclude: frozenset[Hashable] | None = None) -> bool:
        return isinstance(other, _SharedIndex) and bool(self.plain.equals(other.plain))

    def join(self, other: Self, how: Any = "inner") -> Self:
        plain = self.plain.join(other.plain, how)
        if how != "inner" or not self.plain.index.is_unique:
            return type(self)(plain, np.arange(len(plain.index)))
        return type(self)(plain, self.numbers[self.plain.index.get_indexer(plain.index)])

    def reindex_like(self, other: Self) -> dict[Hashable, Any]:
        return dict(self.plain.reindex_like(other.plain))

    def roll(self, shifts: Mapping[Any, int]) -> Self:
        return type(self)(self.plain.roll(shifts), np.roll(self.numbers, shifts[self.plain.dim]))

    def rename(self, name_dict: Mapping[Any, Any], dims_dict: Mapping[Any, Any]) -> Self:
        return type(self)(self.plain.rename(name_dict, dims_dict), self.numbers)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.numbers)} rows along {self.plain.dim!r})"


class RowIndex(_SharedIndex):
    """Selects by the rows' numbers or, as xarray's own index does, by a tuple or a dict."""

    def create_variables(self, variables: Mapping[Any, Any] | None = None) -> Any:
        return self._by_number().create_variables(variables)

    def sel(self, labels: dict[Any, Any], method: Any = None, tolerance: Any = None) -> Any:
        (wanted,) = labels.values()
        if isinstance(wanted, tuple):
            wanted = dict(zip(self.plain.index.names, wanted, strict=False))
        if isinstance(wanted, dict):
            return LabelIndex(self.plain, self.numbers).sel(wanted, method, tolerance)
        if isinstance(wanted, pd.MultiIndex):  # as from `drop_isel`
            return self.plain.sel(labels, method, tolerance)
        return self._by_number().sel(labels, method, tolerance)

    def _by_number(self) -> PandasIndex:
        return PandasIndex(pd.Index(self.numbers), self.plain.dim)


class LabelIndex(_SharedIndex):
    """Selects the rows that match every label. A label with one value becomes a scalar.

    Superseded points are given only where no current one matches, or if they are asked for.
    """

    def create_variables(self, variables: Mapping[Any, Any] | None = None) -> Any:
        made = self.plain.create_variables(variables)
        labels = {}
        for level in self.plain.index.levels:
            label = made[level.name]
            labels[level.name] = xr.Variable(label.dims, label.values, label.attrs)
            if level.dtype == object and level.inferred_type in _SAVED_AS:
                labels[level.name].encoding["dtype"] = _SAVED_AS[level.inferred_type]
        return labels

    def unstack(self) -> Any:
        return self.plain.unstack()

    def sel(self, labels: dict[Any, Any], method: Any = None, tolerance: Any = None) -> Any:
        index, dim = self.plain.index, self.plain.dim
        columns = {name: index.get_level_values(name) for name in labels}
        ranks = [_ranks(columns[name], labels[name], method, tolerance) for name in labels]
        rows = np.lexsort(ranks[::-1])
        rows = rows[np.min(ranks, axis=0)[rows] >= 0]
        if "superseded" in index.names and "superseded" not in labels:
            old = index.get_level_values("superseded").to_numpy()[rows] == 1
            rows = rows if old.all() else rows[~old]
        single = [k for k, v in labels.items() if not isinstance(v, slice) and not np.ndim(v)]
        if not len(rows):
            if any(isinstance(each, slice) or not np.size(each) for each in labels.values()):
                return IndexSelResult({dim: rows})
            raise KeyError(f"no {dim} has all of {labels}")
        if not single:
            return IndexSelResult({dim: rows})
        if len(single) == index.nlevels and len(rows) == 1:
            return IndexSelResult({dim: rows[0]})
        return self._without(single[: index.nlevels - 1], rows)

    def _without(self, names: list[Any], rows: Rows) -> IndexSelResult:
        """These rows, with the labels `names` as scalars. A lone label becomes the dimension."""
        dim, plain = self.plain.dim, self.plain[rows]
        variables = plain.create_variables()
        scalars = {name: xr.Variable((), variables[name].values[:1].reshape(())) for name in names}
        rest = [name for name in plain.index.names if name not in names]
        result = IndexSelResult({dim: rows}, drop_indexes=names)
        if len(rest) > 1:
            kept = _coordinates(plain.keep_levels(dict.fromkeys(rest)), self.numbers[rows])
        else:
            kept = xr.Coordinates({rest[0]: variables[rest[0]].values})
            result = replace(result, drop_coords=[dim], rename_dims={dim: rest[0]})
        return replace(result, indexes=dict(kept.xindexes), variables={**kept.variables, **scalars})


def with_label_index(dataset: xr.Dataset, dimension: str) -> xr.Dataset:
    """The dataset with these indexes in place of xarray's MultiIndex along `dimension`."""
    plain = dataset.xindexes[dimension]
    old = dict(dataset.xindexes.get_all_coords(dimension))
    coordinates = _coordinates(plain, np.arange(dataset.sizes[dimension]), old)
    return dataset.drop_vars(old).assign_coords(coordinates)


def _coordinates(plain: Any, numbers: Rows, old: Mapping[Any, Any] | None = None) -> xr.Coordinates:
    variables: dict[Hashable, Any] = {}
    indexes: dict[Hashable, xr.Index] = {}
    for index in (RowIndex(plain, numbers), LabelIndex(plain, numbers)):
        variables |= (made := index.create_variables(old))
        indexes |= dict.fromkeys(made, index)
    return xr.Coordinates(variables, indexes)


def _ranks(column: Any, wanted: Any, method: Any, tolerance: Any) -> Any:
    """For each row, its value's place among those `wanted`, or −1 if it is not wanted."""
    codes, distinct = pd.factorize(column.to_numpy(), use_na_sentinel=False)
    if isinstance(wanted, slice):
        return np.where(_within(distinct, wanted, column.name), 0, -1)[codes]
    values = np.atleast_1d(np.asarray(wanted, object)).tolist()
    known = pd.Index(distinct, dtype=object)
    if method:
        ordered = pd.Index(sorted(known.dropna()))
        near = ordered.get_indexer(values, method=method, tolerance=tolerance)
        values = [ordered[i] if i >= 0 else value for i, value in zip(near, values, strict=True)]
    places = {(None if pd.isna(value) else value): place for place, value in enumerate(known)}
    ranks = np.full(len(distinct), -1)
    for rank, value in reversed(list(enumerate(values))):
        if (key := None if pd.isna(value) else value) not in places:
            raise KeyError(f"{column.name} is never {value!r}. It may be {known[:20].tolist()}.")
        ranks[places[key]] = rank
    return ranks[codes]


def _within(values: Any, ends: slice, name: str) -> list[bool]:
    """Both ends are included, as everywhere in `.sel`. Text lies in no range of numbers."""
    if ends.step is not None:
        raise ShotmillError(f"a slice of {name} cannot have a step. Give a list of its values.")
    bounds = [end for end in (ends.start, ends.stop) if end is not None]
    return [
        all(pd.notna(value) and isinstance(value, str) == isinstance(end, str) for end in bounds)
        and (ends.start is None or ends.start <= value)
        and (ends.stop is None or value <= ends.stop)
        for value in values
    ]
