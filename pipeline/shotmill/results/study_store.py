"""A study's store: a Zarr group with a subgroup a curve, which appears whole or not at all."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
import zarr

from shotmill.errors import ShotmillError
from shotmill.problems.files import FilePath
from shotmill.results.folders import drafting, is_vacant, locked
from shotmill.results.schema import FORMAT, FORMAT_KEY, STUDY_KEY
from shotmill.results.store import open_group
from shotmill.timing.clocks import Sample
from shotmill.timing.summary import Summary, summarise, usable
from shotmill.timing.timer import Measurement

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
    path = Path(path)
    if is_vacant(path):
        with drafting(path) as draft:
            zarr.create_group(draft, attributes={FORMAT_KEY: FORMAT, STUDY_KEY: study})
    if (held := open_group(path).attrs.get(STUDY_KEY)) != study:
        what = f"the study {held}" if held else "a sweep"
        raise ShotmillError(f"{path} holds {what}. Choose another store for {study}.")
    with locked(path, path / ".lock"):
        for abandoned in path.glob(".curve-*"):
            shutil.rmtree(abandoned)
        yield StudyStore(path)


def load_study(path: FilePath) -> xr.Dataset:
    """A row a `case`, indexed by its curve and its parameters."""
    attrs = dict(open_group(path).attrs)
    if not (curves := _curves(Path(path))):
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
    index = xr.Coordinates.from_pandas_multiindex(pd.MultiIndex.from_frame(labels), "case")
    return dataset.assign_coords(index).assign_attrs(attrs)


def _curves(path: Path) -> list[xr.Dataset]:
    folders = sorted(path.glob("curve-*"))
    return [xr.open_zarr(folder, consolidated=False, chunks=None) for folder in folders]
