import errno
import fcntl
import itertools
import json
import shutil
import threading
from pathlib import Path

import pytest
import xarray as xr
import zarr

from growing import at_every_step, files_of, grow, shots_of_whole
from shotmill import ShotmillError, load
from shotmill.problems.problem import problem_from_json
from shotmill.store import storage
from shotmill.store.sweeps import SAVED_MODEL, Contents, writing
from support import ROOT


def test_a_store_is_whole_at_every_step_of_growing(tmp_path, monkeypatch):
    """The counters outgrow their chunk, which is the hardest change."""
    store, numbers, states = tmp_path / "a.zarr", itertools.count(), set()
    grow(store, 2)

    def look():
        state = tuple(shots_of_whole(contents := Contents(store)))
        if next(numbers) % 30 == 0 or state not in states:
            assert xr.open_zarr(store).counts.values.tolist() == contents.counts.tolist()
            killed = shutil.copytree(store, tmp_path / "killed")
            grow(killed, 19, 3000)
            assert shots_of_whole(Contents(killed))[:19] == [19] * 19
            assert not list(killed.rglob(".shotmill-draft-*"))
            shutil.rmtree(killed)
        states.add(state)

    at_every_step(monkeypatch, lambda: grow(store, 20, 1100), look)
    assert {(2, 2), (2, 2, *[0] * 18), (20,) * 20} <= states


def test_a_reader_raises_no_false_alarm_while_the_store_grows(tmp_path):
    def write():
        for step in range(4):
            grow(tmp_path, 3 + 8 * step, 600 * 3**step // 2)

    grow(tmp_path, 2)
    (writer := threading.Thread(target=write)).start()
    while writer.is_alive():
        shots_of_whole(Contents(tmp_path))
    assert load(tmp_path).observable_errors.shape == (27, 8100)


def test_a_reader_starts_again_if_the_chunks_are_replaced_under_it(tmp_path, monkeypatch):
    def widen_first(file, read=Path.read_bytes):
        if file.name == "c.0.0":
            monkeypatch.undo()
            grow(tmp_path, 3, 2000)
        return read(file)

    grow(tmp_path, 2)
    monkeypatch.setattr(Path, "read_bytes", widen_first)
    assert shots_of_whole(Contents(tmp_path)) == [3, 3, 3]


@pytest.mark.parametrize("consolidated", [None, False])
def test_plain_xarray_reads_a_store(tmp_path, consolidated):
    grow(tmp_path, 20, 2000)
    plain = xr.open_zarr(tmp_path, consolidated=consolidated)
    assert plain.counts.sel(counter="observable_errors[1999]").values.tolist() == [20] * 20
    assert (plain.counts.p.values.tolist(), plain.runs) == ([*range(20)], [{"points": 20}])


@pytest.fixture
def old_store(tmp_path):
    """Release 0.2.1 ran five decoders on a file and two codes, and again once the file changed."""
    shutil.unpack_archive(ROOT / "tests" / "store" / "released-0.2.1.zip", tmp_path)
    return tmp_path / "sweep.zarr"


def test_format_1_is_read_without_being_altered(old_store):
    before, dataset = files_of(old_store), load(old_store)
    assert files_of(old_store) == before
    assert dataset.sel(problem="memory").errors.values.tolist() == [94, 94, 81, 94, 94]
    assert dataset.superseded.values.tolist() == [True] * 5 + [False] * 15
    assert dataset.errors[:5].values.tolist() == [250, 250, 249, 250, 250]


def test_the_problems_of_older_releases_are_read_in_todays_words(old_store):
    source, problem = (zarr.open_array(old_store / name) for name in ("source", "problem"))
    source[0] = '{"path":"/data/a.stim","name":"a"}'
    source[1] = '{"path":"/data/b.stim","stem":"b","p":0.1,"noise":"uniform"}'
    problem[:2] = ["a", "b uniform p=0.1"]
    dataset = load(old_store).isel(point=[0, 1])
    names = [problem_from_json(text).name for text in dataset.source.values]
    assert names == dataset.problem.values.tolist() == ["a", "b uniform_depolarizing p=0.1"]


def test_the_migration_is_safe_at_every_step(old_store, tmp_path, monkeypatch):
    def migrate(path):
        with writing(path):
            pass

    def facts(path):
        contents = Contents(path)
        return repr(sorted(contents.labels.items())), contents.counts.tolist(), contents.runs

    def look():
        assert facts(old_store) == expected
        formats.append(storage.read_attributes(old_store)["shotmill_format"])
        if len(formats) % 30 == 0 or formats[-2:] == [1, 2]:
            killed.append(shutil.copytree(old_store, tmp_path / f"killed-{len(formats)}"))

    expected, formats, killed = facts(old_store), [], []
    (old_store / "p" / "c" / f"0.{'a' * 32}.partial").touch()
    (old_store / "thesis.pdf.partial").touch()
    at_every_step(monkeypatch, lambda: migrate(old_store), look)
    assert min(formats.count(1), formats.count(2)) > 30
    assert [each.name for each in old_store.rglob("*.partial")] == ["thesis.pdf.partial"]
    assert not list(old_store.glob("*/c"))
    for path in killed:
        assert xr.open_zarr(path).counts.values.tolist() == expected[1]
        migrate(path)
        assert files_of(path) == files_of(old_store)


def test_a_label_of_a_later_release_is_kept(tmp_path):
    grow(tmp_path, 2)
    root = storage.read_metadata(tmp_path / "zarr.json")
    listing = root["consolidated_metadata"]["metadata"]
    listing["novelty"] = listing["problem"]
    shutil.copytree(tmp_path / "problem", tmp_path / "novelty")
    del listing["solutions"]  # and one that the store lacks is added
    (tmp_path / "zarr.json").write_bytes(storage.encode_metadata(root))
    grow(tmp_path, 3)
    plain = xr.open_zarr(tmp_path)
    assert (plain.novelty.values.tolist(), plain.solutions.size) == (["p0", "p1", ""], 3)


def test_there_is_one_writer_at_a_time(tmp_path):
    with writing(tmp_path / "a.zarr"), pytest.raises(ShotmillError, match="another run"):
        grow(tmp_path / "a.zarr", 1)
    assert load(tmp_path / "a.zarr").sizes["point"] == 0


@pytest.mark.filterwarnings("ignore:.*flock")
def test_a_lock_that_outlived_its_run_has_a_way_on(tmp_path, monkeypatch):
    def no_flock(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    grow(tmp_path, 1)
    monkeypatch.setattr(fcntl, "flock", no_flock)
    (lock := tmp_path / "counts" / ".lock").write_text("4242\nanother-node\n")
    with pytest.raises(ShotmillError, match=f"delete {lock}"):
        grow(tmp_path, 2)
    lock.unlink()
    grow(tmp_path, 2)
    assert shots_of_whole(Contents(tmp_path)) == [2, 2]


def test_a_store_goes_where_it_was_named_or_nowhere(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    grow("~/r.zarr", 1)
    assert load("~/r.zarr").shots.item() == 1
    with pytest.raises(ShotmillError, match=r"memory://bucket/r\.zarr is a URL"):
        grow("memory://bucket/r.zarr", 1)
    assert [str(each) for each in Path().glob("*/*")] == ["home/r.zarr"]


def test_what_is_not_a_store_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    for path in (tmp_path, tmp_path / "thesis.tex"):
        with pytest.raises(ShotmillError, match="is not a shotmill store"):
            grow(path, 1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["years of work"]
    with pytest.raises(ShotmillError, match="does not exist"):
        load(tmp_path / "absent")


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "zarr.json").write_text(json.dumps({"attributes": {"shotmill_format": 3}}))
    with pytest.raises(ShotmillError, match="Upgrade shotmill"):
        load(tmp_path)


def test_a_store_is_whole_at_every_step_of_dropping_points(tmp_path, monkeypatch):
    def facts(path):
        contents = Contents(path)
        assert contents.counts[:, 0].tolist() == contents.labels["p"]
        return tuple(contents.rows)

    def drop(path, identities):
        with writing(path) as writer:
            writer.drop(identities)

    def look():
        state = facts(store)
        if next(steps) % 40 == 0 or state not in states:
            assert tuple(xr.open_zarr(store).id.values) == state
            killed.append(shutil.copytree(store, tmp_path / f"killed-{len(killed)}"))
        states.add(state)

    store, steps, states, killed = tmp_path / "a.zarr", itertools.count(), set(), []
    with writing(store) as writer:
        points = [{"id": str(i), "p": i, SAVED_MODEL: bytes([i // 2])} for i in range(20)]
        writer.declare(points, ["shots"])
        writer.commit({str(i): {"shots": i} for i in range(20)})
    unwanted = {"0", "1", "2", "7", "19"}
    at_every_step(monkeypatch, lambda: drop(store, unwanted), look)
    every = tuple(map(str, range(20)))
    assert states == {every, tuple(each for each in every if each not in unwanted)}
    assert len(list(store.glob("extras/models/*"))) == 9
    assert not list(store.glob("*/c.*"))
    for path in killed:
        drop(path, unwanted)
        assert facts(path) == facts(store)
        assert files_of(path).items() >= files_of(store).items()
    drop(store, {"3"})
    assert len(facts(store)) == 14
    drop(store, set(every))
    grow(store, 2)
    assert shots_of_whole(Contents(store)) == [2, 2]
