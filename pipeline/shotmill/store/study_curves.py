"""The Zarr group that holds one curve of a study, and the dataset that several such groups make."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from shotmill.store import storage
from shotmill.store.paths import Readable
from shotmill.timing.clocks import Sample
from shotmill.timing.summary import Summary, summarise, usable
from shotmill.timing.timer import Measurement

_TIMES = ("device", "enqueue", "wall")
_SAMPLE_NAMES = [f"{name}_seconds" if name in _TIMES else name for name in Sample._fields]
RESERVED_NAMES = {
    *("case", "curve", "sample", "failure", "gpu_uuid", *Summary._fields),
    *(_SAMPLE_NAMES + [f"first_{name}" for name in _SAMPLE_NAMES]),
}


def curve_dataset(measurements: Sequence[Measurement], gpu_uuid: str) -> xr.Dataset:
    longest = max(1, *(len(each.samples) for each in measurements))
    samples = np.full((len(measurements), 1 + longest, len(_SAMPLE_NAMES)), np.nan)
    for rows, each in zip(samples, measurements, strict=True):
        if each.first:
            rows[: 1 + len(each.samples)] = [each.first, *each.samples]
    dataset = xr.Dataset()
    for column, name in enumerate(_SAMPLE_NAMES):
        dataset[name] = ("case", "sample"), samples[:, 1:, column]
        dataset[f"first_{name}"] = "case", samples[:, 0, column]
    for name, values in pd.DataFrame([each.facts for each in measurements]).items():
        dataset[name] = "case", values.to_numpy(np.float64)
    dataset["failure"] = "case", np.array([each.failure for each in measurements], object)
    dataset["gpu_uuid"] = "case", np.full(len(measurements), gpu_uuid, object)
    return dataset


def join_curves(curves: list[xr.Dataset]) -> tuple[pd.DataFrame, xr.Dataset]:
    """The labels of all the curves' cases, and their samples and summaries along `case`."""
    labels = pd.DataFrame(
        {"curve": each.attrs["curve"], **case}
        for each in curves
        for case in each.attrs["parameters"]
    )
    numbered = [each.assign_coords(sample=range(each.sizes["sample"])) for each in curves]
    dataset = xr.concat(numbered, "case", join="outer", data_vars="all", combine_attrs="drop")
    dataset["throttled"] = dataset.throttled == 1
    rows = zip(dataset.device_seconds.values, dataset.throttled.values, strict=True)
    summaries = np.array([summarise(usable(*row)) for row in rows])
    for name, values in zip(Summary._fields, summaries.T, strict=True):
        dataset[name] = "case", values
    return labels, dataset


def check_curve(folder: Readable) -> None:
    """Raise if a file is damaged. This is far quicker than reading the curve as a dataset."""
    for name in storage.arrays_of(storage.read_metadata(folder / storage.METADATA_FILE)):
        array = storage.read_metadata(folder / name / storage.METADATA_FILE, checked=True)
        for key in storage.chunk_keys(array).values():
            storage.read_checked(folder / name / key)
