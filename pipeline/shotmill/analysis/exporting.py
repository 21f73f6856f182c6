"""Results as one file that can be taken away: a zip, netCDF or a CSV."""

import csv
import io
import json
import os
import re
from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import xarray as xr

from shotmill.analysis.dataset import load
from shotmill.analysis.sinter_points import sinter_rows
from shotmill.analysis.tables import table
from shotmill.errors import ShotmillError
from shotmill.formats.atomic import atomic_file, make_folder
from shotmill.formats.sinter_csv import cell_text
from shotmill.formats.text_files import FilePath
from shotmill.store.folder import Folder
from shotmill.store.locations import open_store
from shotmill.store.paths import CopiedPath, Readable, scheme_of, store_path
from shotmill.store.storage import is_within
from shotmill.store.studies import check_study
from shotmill.store.sweeps import Contents, holds_study
from shotmill.store.zips import write_zip

_SINTER_COLUMNS = ("strong_id", "json_metadata", "custom_counts")
_SWEEP_COLUMNS = {
    "id",
    "shots",
    "errors",
    "discards",
    "seconds",
    "iterations",
    "unconverged",
    "ended_by",
}


def export(store: xr.Dataset | FilePath, out: FilePath) -> None:
    """Write results as one file, which appears whole or not at all. `load` reads a sweep's back.

    Args:
        store: Whatever `load` reads, even while a run writes to it. Or else, unless `out` is a
            zip, a dataset.
        out: The file, which is replaced if it exists. Its suffix says what it holds. A ".zip" has
            the whole store. A ".nc" has the dataset, as netCDF. A ".csv" has the rows of `table`,
            and the columns that sinter reads.

    Example:
        >>> import importlib.resources, shotmill
        >>> shotmill.export(importlib.resources.files("shotmill") / "examples/surface.csv", "a.nc")
        >>> shotmill.load("a.nc").sel(distance=3, basis="X", p=0.002).errors.item()
        1003
    """
    file = check_export_path(out, *([] if isinstance(store, xr.Dataset) else [store]))
    content: Any
    if (suffix := file.suffix.lower()) == ".zip":
        content = _checked_copy(store)
    else:
        content = store if isinstance(store, xr.Dataset) else load(store)
    make_folder(file.parent)
    with atomic_file(file) as stream:
        _WRITERS[suffix](stream, content)


def check_export_path(out: FilePath, *sources: FilePath) -> Path:
    """The file that `out` means. It is an error if writing it would alter one of `sources`."""
    file = store_path(out)
    if file.suffix.lower() not in _WRITERS:
        raise ShotmillError(f"{file} must end in one of {', '.join(_WRITERS)}")
    for source in sources:
        if not scheme_of(source) and is_within(file, store_path(source)):
            raise ShotmillError(f"{file} would alter {os.fspath(source)}. Choose another file.")
    return file


def _checked_copy(store: xr.Dataset | FilePath) -> CopiedPath:
    path: Readable | None = None if isinstance(store, xr.Dataset) else open_store(store)
    if path is None or (path.exists() and not path.is_dir()):
        raise ShotmillError("only a whole store can be exported as a .zip. Choose .nc or .csv.")
    is_study = holds_study(path)
    copy = path if isinstance(path, CopiedPath) else Folder(Path(str(path))).copy()
    (check_study if is_study else Contents)(copy)
    return copy


def _write_netcdf(stream: BinaryIO, dataset: xr.Dataset) -> None:
    """Attributes that netCDF cannot hold, such as a study's device, become JSON text."""
    attrs = {
        name: value if type(value) in (str, int, float) else json.dumps(value, default=str)
        for name, value in dataset.attrs.items()
    }
    if odd := [name for name in dataset.coords if re.search(r"[\s/]", str(name))]:
        # netCDF has no such names. `metadata` holds these labels too, and `load` restores them.
        dataset = dataset.drop_indexes(list(dataset.xindexes)).drop_vars(odd)
    try:
        stream.write(dataset.assign_attrs(attrs).to_netcdf(engine="h5netcdf"))
    except ValueError as error:
        raise ShotmillError(f"netCDF cannot hold these results: {error}. Choose .zip.") from None


def _write_csv(stream: BinaryIO, dataset: xr.Dataset) -> None:
    rows = table(dataset)
    if set(rows) >= _SWEEP_COLUMNS:
        rows = _with_sinter_columns(rows, dataset)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, rows.columns))
    writer.writerows(map(_cell, row) for row in rows.itertuples(index=False, name=None))
    stream.write(text.getvalue().encode())


def _with_sinter_columns(rows: pd.DataFrame, dataset: xr.Dataset) -> pd.DataFrame:
    """With these, `load` and sinter read the file. They pass over the other columns."""
    stats = list(sinter_rows(dataset))
    rows = rows.rename(columns={name: f"metadata_{name}" for name in _SINTER_COLUMNS})
    return rows.drop(columns="id").assign(
        decoder=[each.decoder for each in stats],
        strong_id=[each.strong_id for each in stats],
        json_metadata=[json.dumps(each.json_metadata, separators=(",", ":")) for each in stats],
        custom_counts=[json.dumps(each.custom_counts, separators=(",", ":")) for each in stats],
    )


def _cell(value: Any) -> Any:
    return cell_text(value) if isinstance(value, str) else "" if pd.isna(value) else value


_WRITERS: dict[str, Any] = {".zip": write_zip, ".nc": _write_netcdf, ".csv": _write_csv}
