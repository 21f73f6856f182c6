"""A study's store, which holds its latest run and keeps every earlier one.

    zarr.json       the latest run's device and findings, and a list of all that follows
    curve-00000/    a Zarr group for each curve of the latest run
    run-TIME/       each earlier run, as a store of its own

A nightly history has only the `run-TIME` folders. A folder is written whole before the root lists
it, so a crash loses at most the curve that was being added, and a missing folder is damage.
"""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
import xarray as xr

from shotmill.errors import ShotmillError
from shotmill.formats.atomic import atomic_folder, remove_drafts
from shotmill.formats.text_files import FilePath
from shotmill.store import storage
from shotmill.store.label_index import with_label_index
from shotmill.store.locations import Source, open_store
from shotmill.store.migration import upgraded_study_attributes
from shotmill.store.paths import Readable
from shotmill.store.schema import HISTORY_KEY, STUDY_KEY
from shotmill.store.study_curves import check_curve, curve_dataset, join_curves
from shotmill.timing.timer import Measurement

Attributes = dict[str, Any]
P = TypeVar("P", bound=Readable)

_RUN_NAME = "run-%Y%m%dT%H%M%S.%fZ"


class StudyStore:
    """Writes one run of a study. Get it from `writing_study`.

    It continues the store's latest run if that is unfinished, and otherwise begins a new one.

    Attributes:
        attrs: The run's attributes. They are written with each curve, and by `finish`.
        keys: The key of each curve that the run has, by the curve's name.
        last_device: The name of the device of the store's latest run, if it has one.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.attrs = path, _attributes(path)
        self.last_device: str | None = self.attrs.get("device", {}).get("name")
        groups = [_group_attributes(folder) for folder in _curve_folders(path, self.attrs)]
        self.keys: dict[str, str] = {group["curve"]: group["key"] for group in groups}
        if self.attrs["finished"]:
            self.begin_new_run()

    def begin_new_run(self) -> None:
        """The store does not change until the new run's first curve is added."""
        self.attrs, self.keys = _new_attributes(self.attrs[STUDY_KEY]), {}

    def add(
        self,
        curve: str,
        key: str,
        cases: Sequence[Mapping[str, Any]],
        measurements: Sequence[Measurement],
        gpu_uuid: str,
    ) -> None:
        """`key` stands for all that was asked of the curve, and `cases` are its parameters."""
        if not self.keys:
            self.attrs["earlier_runs"] = self._archive_latest_run()
        dataset = curve_dataset(measurements, gpu_uuid)
        dataset.attrs = {"curve": curve, "key": key, "parameters": list(cases)}
        self.attrs["curves"] = len(self.keys) + 1
        folder = _curve_folders(self.path, self.attrs)[-1]
        shutil.rmtree(folder, ignore_errors=True)  # A crash may have left it unlisted.
        storage.write_dataset(folder, dataset)
        storage.write_attributes(self.path, self.attrs)
        self.keys[curve] = key

    def finish(self, findings: list[str]) -> None:
        """Mark the run as finished, so that the next one measures afresh."""
        self.attrs.update(findings=findings, finished=True)
        if self.keys:
            storage.write_attributes(self.path, self.attrs)

    def _archive_latest_run(self) -> list[str]:
        """Move the latest run into a folder of its own. Returns the names of all such folders."""
        latest = _attributes(self.path)
        runs: list[str] = latest["earlier_runs"]
        if folders := _curve_folders(self.path, latest):
            written = (self.path / storage.METADATA_FILE).stat().st_mtime
            name = _run_name(datetime.fromtimestamp(written, UTC), self.path)
            with atomic_folder(self.path / name) as draft:
                _write_run(draft, latest, [*map(storage.read_dataset, folders)])
            runs = [*runs, name]
            storage.write_attributes(self.path, _new_attributes(latest[STUDY_KEY], runs))
            for folder in folders:
                shutil.rmtree(folder)
        return runs


@contextmanager
def writing_study(path: FilePath, study: str) -> Iterator[StudyStore]:
    with _holding(path := storage.store_path(path), study, history=False):
        yield StudyStore(path)


@contextmanager
def adding_to_history(path: Path, study: str) -> Iterator[Path]:
    """Give a place for one run of a study, which joins the history at `path` if it ends well."""
    with _holding(path, study, history=True):
        name, attrs = _run_name(datetime.now(UTC), path), _attributes(path)
        with atomic_folder(path / name) as draft:
            yield draft
        storage.write_attributes(path, attrs | {"earlier_runs": [*attrs["earlier_runs"], name]})


def runs_in_history(path: P) -> list[P]:
    """The stores of a history's runs, or of a study's earlier runs. The oldest is first."""
    return [path / name for name in _attributes(path)["earlier_runs"]]


def load_study(source: Source) -> xr.Dataset:
    """A study's latest run, with a row for each `case`, indexed by its curve and its parameters.

    A history gives all of its runs, along the dimension `time`.
    """
    attrs = _attributes(path := open_store(source))
    with _advising_repair(path):
        if HISTORY_KEY in attrs:
            labels, dataset = _history(path)
        else:
            attrs, labels, dataset = _latest_run(path)
    index = xr.Coordinates.from_pandas_multiindex(pd.MultiIndex.from_frame(labels), "case")
    return with_label_index(dataset.assign_coords(index), "case").assign_attrs(attrs)


def repair_study(store: Source, out: FilePath) -> list[str]:
    """Copy the undamaged curves of every run to a new store. Returns the damage that it met."""
    path, damage = open_store(store), []
    out = storage.new_folder_outside(path, out)

    def copy(source: Readable, target: Path, runs: Sequence[str] = ()) -> bool:
        attrs, curves = _attributes(source), []
        for folder in _curve_folders(source, attrs):
            try:
                curves.append(storage.read_dataset(folder))
            except storage.DamagedStoreError as error:
                damage.append(str(error))
                attrs = attrs | {"finished": False, "findings": []}
        if curves or source is path:
            _write_run(target, attrs, curves, runs)
        return bool(curves)

    with atomic_folder(out) as draft:
        kept = []
        for run in runs_in_history(path):
            try:
                kept += [run.name] * copy(_listed(run), draft / run.name)
            except storage.DamagedStoreError as error:
                damage.append(str(error))
        copy(path, draft, kept)
    return damage


def check_study(path: Readable) -> None:
    """Raise if any file of any of the store's runs is damaged."""
    with _advising_repair(path):
        for run in (path, *runs_in_history(path)):
            for folder in _curve_folders(run, _attributes(_listed(run))):
                check_curve(folder)


@contextmanager
def _holding(path: Path, study: str, *, history: bool) -> Iterator[None]:
    """Lock a study's store or its history, and check it. It is made first if need be."""
    if storage.is_vacant(path):
        with atomic_folder(path) as draft:
            kind = {HISTORY_KEY: 1} if history else {}
            storage.write_attributes(draft, _new_attributes(study) | kind)
    attrs = storage.read_attributes(path)
    if (held := attrs.get(STUDY_KEY)) != study or (HISTORY_KEY in attrs) != history:
        what = f"the {'history of' if HISTORY_KEY in attrs else 'study'} {held}"
        raise ShotmillError(
            f"{path} holds {what if held else 'a sweep'}. Choose another store for {study}."
        )
    with storage.locked(path, path / ".lock"):
        check_study(path)
        remove_drafts(path)
        yield


@contextmanager
def _advising_repair(path: Readable) -> Iterator[None]:
    try:
        yield
    except storage.DamagedStoreError as error:
        raise storage.DamagedStoreError(
            f"{error}. To copy the undamaged curves to a new store, run: "
            f"shotmill repair {shlex.quote(str(path))} --out NEW"
        ) from None


def _attributes(path: Readable) -> Attributes:
    return upgraded_study_attributes(path, storage.read_attributes(path))


def _group_attributes(folder: Path) -> Attributes:
    return dict(storage.read_metadata(folder / storage.METADATA_FILE)["attributes"])


def _new_attributes(study: str, earlier_runs: Sequence[str] = ()) -> Attributes:
    return {STUDY_KEY: study, "curves": 0, "earlier_runs": list(earlier_runs), "finished": False}


def _listed(run: P) -> P:
    """A run that its store lists must exist, so its absence is damage and not a wrong path."""
    storage.read_file(run / storage.METADATA_FILE)
    return run


def _curve_folders(path: P, attrs: Attributes) -> list[P]:
    return [path / f"curve-{number:05}" for number in range(attrs["curves"])]


def _run_name(when: datetime, path: Path) -> str:
    """A name that is free in `path`. File times may be too coarse to tell two runs apart."""
    while (path / when.strftime(_RUN_NAME)).exists():
        when += datetime.resolution
    return when.strftime(_RUN_NAME)


def _write_run(
    path: Path, attrs: Attributes, curves: list[xr.Dataset], earlier_runs: Sequence[str] = ()
) -> None:
    attrs = attrs | {"curves": len(curves), "earlier_runs": list(earlier_runs)}
    for folder, curve in zip(_curve_folders(path, attrs), curves, strict=True):
        storage.write_dataset(folder, curve)
    storage.write_attributes(path, attrs)


def _latest_run(path: Readable) -> tuple[Attributes, pd.DataFrame, xr.Dataset]:
    """The run's attributes, its cases' labels, and its data."""
    attrs, curves, damage = _attributes(path), [], None
    try:
        curves = [*map(storage.read_dataset, _curve_folders(path, attrs))]
    except storage.DamagedStoreError as error:
        damage = error
    if _attributes(path)["earlier_runs"] != attrs["earlier_runs"]:  # A new run began meanwhile.
        return _latest_run(path)
    if damage:
        raise damage
    if not curves and attrs["earlier_runs"]:  # The new run's first curve is not there yet.
        return _latest_run(_listed(path / attrs["earlier_runs"][-1]))
    if not curves:
        raise ShotmillError(f"{path} holds no measurements yet")
    if not attrs["finished"]:
        attrs["findings"] = ["This run is unfinished, so some of its curves may be missing."]
    return attrs, *join_curves(curves)


def _history(path: Readable) -> tuple[pd.DataFrame, xr.Dataset]:
    """Cases are matched by their labels, since a later release may add or drop some."""
    if not (runs := runs_in_history(path)):
        raise ShotmillError(f"{path} holds no measurements yet")
    attrs, labels, datasets = zip(*(_latest_run(_listed(run)) for run in runs), strict=True)
    every = pd.concat(labels, keys=range(len(runs)))
    numbers = every.groupby(list(every), dropna=False, sort=False).ngroup()
    dataset = xr.concat(
        [each.assign_coords(case=numbers[run].to_numpy()) for run, each in enumerate(datasets)],
        pd.DatetimeIndex([datetime.strptime(run.name, _RUN_NAME) for run in runs], name="time"),
        join="outer",
        data_vars="all",
        fill_value={"throttled": False, "failure": "not measured", "gpu_uuid": ""},
    )
    devices = [each["device"]["name"] for each in attrs]
    return every[~numbers.duplicated()], dataset.assign_coords(device=("time", devices))
