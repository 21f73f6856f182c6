"""A study's store: a Zarr group with a subgroup a curve, which appears whole or not at all.

A history is a group of such stores, one for each time that the study was run.
"""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from shotmill.analysis.labels import group_numbers
from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath
from shotmill.store.schema import FORMAT, FORMAT_KEY, HISTORY_KEY, STUDY_KEY
from shotmill.store.storage import drafting, is_vacant, locked
from shotmill.store.sweeps import open_group
from shotmill.timing.clocks import Sample
from shotmill.timing.summary import Summary, summarise, usable
from shotmill.timing.timer import Measurement

_RUN_NAME = "run-%Y%m%dT%H%M%S.%fZ"
_TIMES = ("device", "enqueue", "wall")
_SAMPLE_NAMES = [f"{name}_seconds" if name in _TIMES else name for name in Sample._fields]
RESERVED_NAMES = {
    *("case", "curve", "sample", "failure", "gpu_uuid", *Summary._fields),
    *(_SAMPLE_NAMES + [f"first_{name}" for name in _SAMPLE_NAMES]),
}


class StudyStore:
    """The one writer. Get it from `writing_study`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.attrs: Any = zarr.open_group(path, mode="r+").attrs
        self.keys = {each.attrs["curve"]: each.attrs["key"] for each in _curves(path)}

    def add(
        self,
        curve: str,
        key: str,
        cases: Sequence[Mapping[str, Any]],
        measurements: Sequence[Measurement],
        gpu_uuid: str,
    ) -> None:
        """`key` stands for all that was asked of the curve, and `cases` are its parameters."""
        longest = max(1, *(len(each.samples) for each in measurements))
        samples = np.full((len(cases), 1 + longest, len(_SAMPLE_NAMES)), np.nan)
        for rows, each in zip(samples, measurements, strict=True):
            if each.first:
                rows[: 1 + len(each.samples)] = [each.first, *each.samples]
        dataset = xr.Dataset(attrs={"curve": curve, "key": key, "parameters": list(cases)})
        for column, name in enumerate(_SAMPLE_NAMES):
            dataset[name] = ("case", "sample"), samples[:, 1:, column]
            dataset[f"first_{name}"] = "case", samples[:, 0, column]
        for name, values in pd.DataFrame([each.facts for each in measurements]).items():
            dataset[name] = "case", values.to_numpy(np.float64)
        dataset["failure"] = "case", np.array([each.failure for each in measurements], object)
        dataset["gpu_uuid"] = "case", np.full(len(cases), gpu_uuid, object)
        with drafting(self.path / f"curve-{len(self.keys):05}") as draft:
            dataset.to_zarr(draft, consolidated=False)
        self.keys[curve] = key


@contextmanager
def writing_study(path: FilePath, study: str) -> Iterator[StudyStore]:
    with _holding(Path(path), study, history=False):
        yield StudyStore(Path(path))


@contextmanager
def _holding(path: Path, study: str, *, history: bool) -> Iterator[None]:
    """Lock a study's store or its history, making it first if need be."""
    if is_vacant(path):
        attributes = {FORMAT_KEY: FORMAT, STUDY_KEY: study} | ({HISTORY_KEY: 1} if history else {})
        with drafting(path) as draft:
            zarr.create_group(draft, attributes=attributes)
    attrs = open_group(path).attrs
    if (held := attrs.get(STUDY_KEY)) != study or (HISTORY_KEY in attrs) != history:
        what = f"the {'history of' if HISTORY_KEY in attrs else 'study'} {held}"
        raise ShotmillError(
            f"{path} holds {what if held else 'a sweep'}. Choose another store for {study}."
        )
    with locked(path, path / ".lock"):
        for abandoned in (*path.glob(".curve-*"), *path.glob(".run-*")):
            shutil.rmtree(abandoned)
        yield


def load_study(path: FilePath) -> xr.Dataset:
    """A row a `case`, indexed by its curve and its parameters. A history has `time` as well."""
    attrs = dict(open_group(path).attrs)
    labels, dataset = _history(Path(path)) if attrs.get(HISTORY_KEY) else _cases(Path(path))
    index = xr.Coordinates.from_pandas_multiindex(pd.MultiIndex.from_frame(labels), "case")
    return dataset.assign_coords(index).assign_attrs(attrs)


@contextmanager
def adding_to_history(path: Path, study: str) -> Iterator[Path]:
    """A place for one run of a study, which joins the history at `path` if it ends well."""
    with _holding(path, study, history=True):
        name = datetime.now(UTC).strftime(_RUN_NAME)
        with drafting(path / name) as draft:
            yield draft


def runs_in_history(path: Path) -> list[Path]:
    """Each is a study's store. The oldest is first."""
    return sorted(path.glob("run-*"))


def _cases(path: Path) -> tuple[pd.DataFrame, xr.Dataset]:
    if not (curves := _curves(path)):
        raise ShotmillError(f"{path} holds no measurements yet")
    labels = pd.DataFrame(
        [{"curve": each.attrs["curve"], **case} for each in curves for case in each.parameters]
    )
    numbered = [each.load().assign_coords(sample=range(each.sizes["sample"])) for each in curves]
    dataset = xr.concat(numbered, "case", join="outer", data_vars="all", combine_attrs="drop")
    dataset["throttled"] = dataset.throttled == 1
    rows = zip(dataset.device_seconds.values, dataset.throttled.values, strict=True)
    summaries = np.array([summarise(usable(*row)) for row in rows])
    for name, values in zip(Summary._fields, summaries.T, strict=True):
        dataset[name] = "case", values
    return labels, dataset


def _history(path: Path) -> tuple[pd.DataFrame, xr.Dataset]:
    """Cases are matched by their labels, since a later release may add or drop some."""
    if not (runs := runs_in_history(path)):
        raise ShotmillError(f"{path} holds no measurements yet")
    labels, datasets = zip(*map(_cases, runs), strict=True)
    every = pd.concat(labels, keys=range(len(runs)))
    numbers = pd.Series(group_numbers(every), every.index)
    dataset = xr.concat(
        [each.assign_coords(case=numbers[run].to_numpy()) for run, each in enumerate(datasets)],
        pd.DatetimeIndex([datetime.strptime(run.name, _RUN_NAME) for run in runs], name="time"),
        join="outer",
        data_vars="all",
        fill_value={"throttled": False, "failure": "not measured", "gpu_uuid": ""},
    )
    devices = [cast(Any, open_group(run).attrs)["device"]["name"] for run in runs]
    return every[~numbers.duplicated()], dataset.assign_coords(device=("time", devices))


def _curves(path: Path) -> list[xr.Dataset]:
    folders = sorted(path.glob("curve-*"))
    return [xr.open_zarr(folder, consolidated=False, chunks=None) for folder in folders]
