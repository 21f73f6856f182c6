"""Putting results together, without counting any shot twice."""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from shotmill.analysis.code_sizes import with_shared_sizes
from shotmill.analysis.dataset import load
from shotmill.analysis.estimates import BLANKS, is_estimated, pool_estimates
from shotmill.analysis.failures import unpacked
from shotmill.analysis.labels import (
    BOOKKEEPING,
    first_rows,
    group_numbers,
    split_labels,
    with_labels,
)
from shotmill.analysis.saved import Runs
from shotmill.analysis.varied_settings import with_varied_settings
from shotmill.errors import ShotmillError, located
from shotmill.formats.text_files import FilePath
from shotmill.sampling.counters import CONFIDENCE_ERRORS, CONFIDENCE_SHOTS
from shotmill.store import schema
from shotmill.store.paths import shown
from shotmill.store.superseding import slots

_FAILED = schema.FAILED_SHOTS.name
_ENDED_BY = schema.ENDED_BY.name
_PACKED = schema.PACKED_FAILURES.name
_COUNTS = [*(variable.name for variable in schema.VARIABLES), "seconds", _PACKED, *BLANKS]


def merge(*sources: xr.Dataset | FilePath) -> xr.Dataset:
    """The points of several datasets, stores or sinter CSVs, each point once.

    A point covers shots 0 to n − 1, so of two copies with one `id` the longer holds every shot
    of the shorter, and only it is kept. Other seeds stay apart until `pool_seeds`. Where two
    sources have different versions of a point under the same labels, the earlier is superseded.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> merged = shotmill.merge(ds.sel(distance=3), ds)
        >>> merged.sizes["point"], ds.sizes["point"]
        (24, 24)
    """
    if not sources:
        raise ShotmillError("merge needs at least one dataset, store or CSV")
    parts, tables, runs = [], [], []
    for number, source in enumerate(sources, 1):
        dataset = source if isinstance(source, xr.Dataset) else load(source)
        with located(f"dataset {number}" if isinstance(source, xr.Dataset) else shown(source)):
            bare, labels = split_labels(dataset)
        parts.append(_counts(bare))
        tables.append(labels)
        runs += [run for run in dataset.attrs.get("runs", ()) if run not in runs]
    fill = {**dict.fromkeys(_COUNTS, 0), _FAILED: -1, _ENDED_BY: "", _PACKED: "", **BLANKS}
    # An outer join needs an index, and the ladders may be of different lengths.
    parts = [p.assign_coords(level=p.level) if "level" in p.dims else p for p in parts]
    bare = xr.concat(
        parts, "point", data_vars="all", coords="minimal", join="outer", fill_value=fill
    )
    labels = pd.concat(tables, ignore_index=True)

    origins = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    changed = pd.factorize(labels["last_changed"].fillna(""), sort=True)[0]
    labels["superseded"] = _superseded(labels, origins, changed)

    points = group_numbers(labels[["id"]])
    # On a tie a store's copy wins, since a CSV has no histograms or failed shots.
    lengths = bare.shots + bare.get("root_shots", 0)
    best_first = np.lexsort((-changed, labels["source"].isna(), -lengths.values))
    kept = best_first[first_rows(points[best_first])]
    merged = bare.isel(point=kept)
    # Some variables may cover only a part of a point's shots, so their fullest copy is kept.
    for names, covered in _partial_variables(bare, is_copy=np.bincount(points)[points] > 1):
        fullest_first = best_first[np.argsort(-covered[best_first], kind="stable")]
        merged.update(bare[names].isel(point=fullest_first[first_rows(points[fullest_first])]))
    labels = with_varied_settings(with_shared_sizes(labels.iloc[kept]))
    return with_labels(merged, labels).assign_attrs(runs=Runs(runs))


def _partial_variables(
    bare: xr.Dataset, is_copy: NDArray[np.bool_]
) -> Iterator[tuple[list[str], NDArray[Any]]]:
    """Those variables, each with a measure of how much it covers in each copy of a point."""
    if CONFIDENCE_SHOTS.name in bare:
        names = [CONFIDENCE_SHOTS.name, CONFIDENCE_ERRORS.name]
        yield names, bare[CONFIDENCE_SHOTS.name].values.sum(axis=1)
    if _FAILED in bare:
        yield [_FAILED], (bare[_FAILED].values >= 0).sum(axis=1)
    if _PACKED in bare:
        lists = map(unpacked, np.where(is_copy, bare[_PACKED].values, ""))
        yield [_PACKED], np.array([each.stop - each.start for each in lists])


def _superseded(labels: pd.DataFrame, origins: NDArray[Any], changed: NDArray[Any]) -> Any:
    """For each row of several sources, whether its point is superseded in the merged dataset.

    `origins` numbers each row's source, and `changed` ranks the rows by their `last_changed`.
    """
    table = labels[["id", "point_version", "superseded"]].assign(origin=origins, changed=changed)
    table["superseded"] = table["superseded"] == 1
    # Two stores may well hold two different cascades under one name, so the settings must agree.
    settings = labels["settings"].where(labels["kind"] != "auto")
    table["slot"] = group_numbers(pd.DataFrame({"slot": slots(labels), "settings": settings}))
    table = table.sort_values(["changed", "superseded"])

    # What was last said of a version holds for all of its seeds and copies.
    known = table.dropna(subset="point_version").copy()
    versions = ["slot", "point_version"]
    known["superseded"] = known.groupby(versions)["superseded"].transform("last")
    # Then each slot's current versions are those of the source that asked for it last.
    current = known[~known["superseded"]]
    latest = current[current["changed"] == current.groupby("slot")["changed"].transform("max")]
    winners = current.merge(latest[["slot", "origin"]].drop_duplicates())
    won = pd.MultiIndex.from_frame(known[versions]).isin(
        pd.MultiIndex.from_frame(winners[versions])
    )
    table.loc[known.index, "superseded"] = ~won
    return table.groupby("id")["superseded"].transform("last").sort_index().to_numpy(np.bool_)


def pool_seeds(dataset: xr.Dataset) -> xr.Dataset:
    """Add up the points that differ only in their seed, whose shots are independent.

    A pooled point has no `seed` and no `failed_shots`, and is never pooled again. It has an
    `ended_by` if its parts agree on that. Superseded points are never added to current ones.

    Example:
        >>> import shotmill
        >>> from shotmill.store.sweeps import writing
        >>> with writing("seeds.zarr") as store:  # as two runs with different seeds do
        ...     store.declare([{"id": str(i), "model": "m", "seed": i} for i in (1, 2)], ["shots"])
        ...     store.commit({"1": {"shots": 100}, "2": {"shots": 100}})
        >>> ds = shotmill.load("seeds.zarr")
        >>> ds.shots.values.tolist(), shotmill.pool_seeds(ds).shots.values.tolist()
        ([100, 100], [200])
    """
    bare, labels = split_labels(dataset)
    pools = seed_pools(labels.assign(estimated=is_estimated(bare)))
    first, several = first_rows(pools), np.bincount(pools) > 1
    bare = _counts(bare)
    pooled = bare.isel(point=first).copy(deep=True)
    for name, counts in pooled.items():
        if name in (_FAILED, _PACKED):
            counts.values[several] = -1 if name == _FAILED else ""
        elif name == _ENDED_BY:
            endings = bare[name].values
            counts.values[pools[endings != endings[first][pools]]] = ""
        elif name not in BLANKS:
            counts.values[:] = 0
            np.add.at(counts.values, pools, bare[name].values)
    if is_estimated(bare).any():
        pool_estimates(bare, pools, pooled)
    kept = labels.iloc[first].reset_index(drop=True)
    if several.any():
        kept["seed"] = kept["seed"].astype(object).mask(several)
        kept["id"] = kept["id"].mask(several, labels["id"].groupby(pools).agg(_joint_id))
    return with_labels(pooled, kept)


def seed_pools(labels: pd.DataFrame) -> NDArray[np.int64]:
    """A number for each point, which those that differ only in their seed share."""
    same = labels.drop(
        columns=["seed", *(set(BOOKKEEPING) - {"model", "settings", "point_version"})]
    )
    pools = group_numbers(same)
    # Two points with one seed, as from before and after a change of algorithm, share their shots.
    repeated = pd.DataFrame({"pool": pools, "seed": labels["seed"]}).duplicated()
    alone = repeated | labels["seed"].isna() | labels["model"].isna()
    return np.asarray(pd.factorize(np.where(alone, -1 - labels.index, pools))[0])


def _counts(bare: xr.Dataset) -> xr.Dataset:
    """Only the counts. Rates and other values that were derived from them would be out of date."""
    return bare[[name for name in _COUNTS if name in bare]]


def _joint_id(ids: "pd.Series[str]") -> str:
    return hashlib.sha256(" ".join(sorted(ids)).encode()).hexdigest()
