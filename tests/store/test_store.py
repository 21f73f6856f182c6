import itertools
import shutil
import threading
from pathlib import Path

import pytest
import xarray as xr
import zarr

from shotmill import ShotmillError, load
from shotmill.store.sweeps import writing

COUNTERS = ["shots", "errors", "unconverged", "iterations", "microseconds"]


def grow(path, points):
    """Adds points and a counter, and gives every counter of every point the same value."""
    counters = [*COUNTERS, *(f"observable_errors[{i}]" for i in range(points))]
    with writing(path) as store:
        store.declare([{"id": str(i), "problem": f"p{i}", "p": i} for i in range(points)], counters)
        store.commit({str(i): dict.fromkeys(counters, points) for i in range(points)})
        store.runs.append({"points": points})
        store.save_runs()


def assert_whole(path):
    dataset, plain = load(path), xr.open_zarr(path)
    assert dataset.problem.values.tolist() == [f"p{i}" for i in range(plain.sizes["point"])]
    for row in plain.counts.values:
        assert row[: len(COUNTERS) + row[0]].tolist() == [row[0]] * (len(COUNTERS) + row[0])
    return dataset.shots.values.tolist()


def test_a_store_is_whole_after_every_single_file_it_writes(tmp_path, monkeypatch):
    """Each copy is what a writer killed at that moment leaves, draft file and all."""
    store, numbers, replace = tmp_path / "a.zarr", itertools.count(), Path.replace
    grow(store, 2)

    def copy_first(draft, target):
        with lock:
            shutil.copytree(store, tmp_path / f"killed-{next(numbers)}")
            replace(draft, target)

    lock = threading.Lock()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_first)
        grow(store, 20)

    states = set()
    for killed in tmp_path.glob("killed-*"):
        state = tuple(assert_whole(killed))
        if state in states and not killed.name.endswith(("0", "5")):  # resuming all takes a minute
            continue
        states.add(state)
        grow(killed, 19)
        assert assert_whole(killed)[:19] == [19] * 19
        assert not list(killed.rglob("*.partial"))
    assert {(2, 2), (2, 2, *[0] * 18), (20,) * 20} <= states


def test_there_is_one_writer_at_a_time(tmp_path):
    with writing(tmp_path / "a.zarr"), pytest.raises(ShotmillError, match="another run"):
        grow(tmp_path / "a.zarr", 1)
    assert load(tmp_path / "a.zarr").sizes["point"] == 0


def test_what_is_not_a_store_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    for path in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(ShotmillError, match="is not a shotmill store"):
            grow(path, 1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["years of work"]
    with pytest.raises(ShotmillError, match="does not exist"):
        load(tmp_path / "absent")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_newer_format_is_refused(tmp_path):
    grow(tmp_path, 1)
    zarr.open_group(tmp_path).attrs["shotmill_format"] = 3
    with pytest.raises(ShotmillError, match="Upgrade shotmill"):
        load(tmp_path)
