"""Stores of studies are whole or say which file is not, and those of 0.2.1 still open."""

import json
import random
import shutil
import zipfile
from pathlib import Path

import pytest
import xarray as xr

from shotmill import ShotmillError, load
from shotmill.store import storage
from shotmill.store.studies import adding_to_history, repair_study, runs_in_history, writing_study
from shotmill.timing.clocks import Sample
from shotmill.timing.timer import Measurement


def add_run(path, seconds, curves="ab"):
    sample = Sample(seconds, seconds, seconds)
    with writing_study(path, "naps") as store:
        store.attrs["device"] = {"name": "made up"}
        for name in curves:
            store.add(name, "", [{"size": 1, "how": name}], [Measurement(sample, [sample] * 6)], "")
        store.finish([])


def add_night(path, seconds):
    with adding_to_history(path, "naps") as draft:
        add_run(draft, seconds)


def files_of(path):
    return {f: f.read_bytes() for f in sorted(path.rglob("[!.]*")) if f.is_file()}


def medians(path):
    return load(path)["median"].fillna(-1).values.tolist()


@pytest.fixture
def released(tmp_path):
    """A study and a history that 0.2.1 wrote, and the medians that it read from them."""
    with zipfile.ZipFile(Path(__file__).with_name("released-0.2.1.zip")) as archive:
        archive.extractall(tmp_path)
    return json.loads((tmp_path / "medians.json").read_text())


def test_released_stores_open_unaltered_and_gain_runs(released, tmp_path):
    study, history, before = tmp_path / "study.zarr", tmp_path / "history.zarr", files_of(tmp_path)
    assert {name: medians(tmp_path / name) for name in released} == released
    assert files_of(tmp_path) == before

    old = load(study)
    add_run(study, 5)
    (kept,) = runs_in_history(study)
    assert (medians(study), load(kept).findings) == ([5, 5], old.findings)
    assert load(kept).equals(old)

    add_night(history, 5)
    assert [row[:2] for row in medians(history)] == [*released["history.zarr"], [-1, -1]]
    assert medians(history)[2][2:] == [5, 5]


def test_a_curve_missing_from_a_released_store_is_noticed(released, tmp_path):
    shutil.rmtree(tmp_path / "study.zarr" / "curve-00000")
    with pytest.raises(ShotmillError, match=r"curve-00000/zarr\.json is missing.*shotmill repair"):
        load(tmp_path / "study.zarr")


@pytest.mark.parametrize("add", [add_run, add_night])
def test_damage_is_named_and_nothing_is_written_over_it(add, tmp_path):
    for seconds in (1, 2):
        add(tmp_path, seconds)
    whole, expected, rng = files_of(tmp_path), medians(tmp_path), random.Random(0)
    roots = [file for file in whole if not file.parent.parent.name.startswith(("c", "sample"))]
    roots = [file for file in roots if file.name == "zarr.json"]
    for file in [*roots, *rng.sample(list(whole), 6)]:
        flipped = bytearray(content := whole[file])
        flipped[rng.choice([i for i, byte in enumerate(content) if byte not in b" \n"])] ^= 1
        for damaged in (None, content[: len(content) // 2], flipped):
            file.unlink() if damaged is None else file.write_bytes(damaged)
            with pytest.raises(ShotmillError, match=str(file)):
                add(tmp_path, 3)
        try:
            assert medians(tmp_path) == expected
        except ShotmillError as error:
            assert str(file) in str(error)  # noqa: PT017
        file.write_bytes(content)
    assert files_of(tmp_path) == whole


def test_the_undamaged_curves_can_be_kept(tmp_path):
    for seconds in (1, 2, 3):
        add_run(store := tmp_path / "a", seconds)
    first, second = runs_in_history(store)
    shutil.rmtree(first)
    (store / "curve-00000" / "failure" / "c" / "0").unlink()
    assert len(repair_study(store, out := tmp_path / "b")) == 2
    assert (medians(out), medians(out / second.name)) == ([3], [2, 2])
    assert (load(out).curve.values.tolist(), load(out).finished) == (["b"], False)


@pytest.mark.parametrize("writes", range(5))
def test_a_crash_while_a_run_is_added_loses_no_run(writes, tmp_path, monkeypatch):
    def crash_after(function):
        def call(*arguments):
            function(*arguments)
            if next(count) == writes:
                raise KeyboardInterrupt

        return call

    add_run(tmp_path, 1, "a")
    count = iter(range(100))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        for name in ("write_attributes", "write_dataset"):
            patch.setattr(storage, name, crash_after(getattr(storage, name)))
        add_run(tmp_path, 2, "a")
    assert medians(tmp_path) in ([1], [2])
    with writing_study(tmp_path, "naps") as store:
        store.begin_new_run()
        store.add("c", "", [{"size": 1}], [Measurement(Sample(3, 3, 3), [Sample(3, 3, 3)])], "")
    assert (medians(tmp_path), medians(runs_in_history(tmp_path)[0])) == ([3], [1])


def test_plain_xarray_reads_a_curve_and_a_users_files_are_left(tmp_path):
    add_run(tmp_path, 1, "a")
    (notes := tmp_path / ".run-notes.partial").write_text("mine")
    add_run(tmp_path, 2, "a")
    assert xr.open_zarr(tmp_path / "curve-00000").first_device_seconds.values.tolist() == [2]
    assert notes.read_text() == "mine"
