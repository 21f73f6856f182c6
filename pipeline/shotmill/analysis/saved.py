"""A sweep's dataset as xarray saves it, in netCDF or in Zarr."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from shotmill.analysis.labels import split_labels
from shotmill.errors import ShotmillError
from shotmill.store.paths import METADATA_FILE
from shotmill.store.schema import CHECKSUM_KEY, FORMAT_KEY, MICROSECONDS, VARIABLES
from shotmill.store.sweeps import resembles_sweep

_ENGINES = {b"\x89HDF": "h5netcdf", b"CDF\x01": "scipy", b"CDF\x02": "scipy"}  # by first bytes
_NEEDED = [*(each.name for each in VARIABLES if each != MICROSECONDS), "seconds", "id"]


class Runs(list[dict[str, Any]]):
    """`attrs["runs"]`. A netCDF attribute cannot be nested, so there it is saved as JSON text."""

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(json.dumps(self).encode())


def saved_engine(path: Path) -> str | None:
    """xarray's engine for a dataset that it saved at `path`. None for anything else."""
    if path.is_file():
        with path.open("rb") as stream:
            return _ENGINES.get(stream.read(4))
    if (path / ".zgroup").is_file():
        return "zarr"
    if resembles_sweep(path) or not (path / "id" / METADATA_FILE).is_file():
        return None
    root = (path / METADATA_FILE).read_bytes() if (path / METADATA_FILE).is_file() else b""
    is_store = not root or any(key.encode() in root for key in (FORMAT_KEY, CHECKSUM_KEY))
    return None if is_store else "zarr"


def read_saved(path: Path, engine: str) -> tuple[xr.Dataset, pd.DataFrame]:
    """The variables along `point`, and a row of labels for each point."""
    options = {"consolidated": False} if engine == "zarr" else {}
    try:
        dataset = xr.load_dataset(path, engine=engine, **options).drop_encoding()
        if isinstance(runs := dataset.attrs.get("runs", []), str | bytes):
            runs = json.loads(runs)
    except (OSError, ValueError, KeyError, TypeError, IndexError, RuntimeError) as error:
        raise ShotmillError(f"{path} cannot be read as a saved dataset: {error}") from None
    if lacking := [name for name in _NEEDED if name not in dataset.variables]:
        raise ShotmillError(
            f"{path} is not a store, nor a sweep's dataset with all its variables: it has no "
            f"{lacking[0]}. Open it with xarray.open_dataset."
        )
    texts = {name: each for name, each in dataset.variables.items() if each.dtype.kind in "UT"}
    dataset = dataset.assign({name: each.astype(object) for name, each in texts.items()})
    bare, labels = split_labels(dataset)
    return bare.assign_attrs(runs=Runs(runs)), labels.mask(labels.eq(""))
