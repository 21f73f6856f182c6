"""Any one file of a store, deleted, cut short or with a bit flipped."""

import random
import shutil

import pytest
from typer.testing import CliRunner

from shotmill import ShotmillError, Sweep, load
from shotmill.store.repair import repair
from shotmill.store.studies import writing_study
from shotmill.store.sweeps import Contents, writing
from shotmill.sweep.plan import Plan
from shotmill.timing.clocks import Sample
from shotmill.timing.timer import Measurement
from shotmill_flows.cli.repair import app
from support import ROOT

SWEEP = Sweep(
    stop={"max_shots": 100},
    problems=[{"code": "repetition", "distance": 3, "p": [0.01, 0.02]}],
    decoders=[{"kind": "min_sum", "max_iterations": i + 1} for i in range(10)],
)


@pytest.fixture
def store(tmp_path):
    points = Plan(SWEEP, "cpu", Contents(path := tmp_path / "a.zarr")).points
    with writing(path) as store:
        store.declare([point.labels for point in points], ["shots", "errors"])
        store.commit({point.id: {"shots": 100, "errors": i} for i, point in enumerate(points)})
        store.runs.append({"seconds": 1.5})
        store.save_runs()
    return path


@pytest.fixture
def old_store(tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "store" / "released-0.2.1.zip", tmp_path)
    return tmp_path / "sweep.zarr"


def files_of(folder):
    return {file: file.read_bytes() for file in sorted(folder.rglob("*")) if file.is_file()}


def facts(path, rows=slice(None)):
    contents = Contents(path)
    labels = {name: repr(column[rows]) for name, column in contents.labels.items()}
    return labels, contents.counters, contents.counts[rows].tolist(), contents.runs


def outcome(path):
    try:
        return facts(path)
    except ShotmillError as error:
        return str(error)


def flipped(content, rng):
    at = rng.randrange(len(content))
    return content[:at] + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]


@pytest.mark.parametrize("flips", [1, pytest.param(30, marks=pytest.mark.slow)])
def test_any_damage_is_harmless_or_reported_by_name(store, flips):
    expected, rng, reported = facts(store), random.Random(0), 0
    files = {file: content for file, content in files_of(store).items() if content}
    for file, whole in files.items():
        cut = whole[: rng.randrange(len(whole))]
        for content in (None, cut, *(flipped(whole, rng) for _ in range(flips))):
            file.unlink() if content is None else file.write_bytes(content)
            found = outcome(store)
            assert found == expected or (str(file) in found and "shotmill repair" in found)
            reported += found != expected
        file.write_bytes(whole)
    assert reported > 2 * len(files) > 160


def test_nothing_writes_to_a_damaged_store(store):
    (store / "id" / "c.0").unlink()
    (store / "counts" / ".lock").unlink(missing_ok=True)
    before = files_of(store)
    with pytest.raises(ShotmillError, match=r"id/c\.0 is missing"), writing(store):
        pass
    assert files_of(store) == before


def test_a_chunk_from_before_the_root_is_noticed(store):
    earlier = (store / "id" / "c.0").read_bytes()
    with writing(store) as held:
        held.declare([{"id": "new"}], [])
    (store / "id" / "c.0").write_bytes(earlier)
    with pytest.raises(ShotmillError, match=r"id/c\.0 is older"):
        load(store)


@pytest.mark.parametrize(
    "name", ["zarr.json", "id/c.0", "p/c.0", "counter/c.0", "counts/zarr.json", "extras/backup"]
)
def test_repair_loses_nothing_to_a_file_that_holds_no_counts(store, name, tmp_path):
    expected = facts(store)
    (store / name).unlink()
    before, found = files_of(store), repair(store, tmp_path / "new")
    assert (found.damage, found.lost) == ([f"{store / name} is missing"], [])
    assert facts(tmp_path / "new") == expected
    assert files_of(store) == before


def test_the_command_says_what_was_lost(store, tmp_path):
    expected, model = facts(store, slice(16, 20)), Contents(store).labels["model_file"][-1]
    (store / "counts" / "c.0.0").write_bytes(b"\0" * 4096)
    lines = CliRunner().invoke(app, [str(store), "--out", f"{tmp_path}/b"]).output.splitlines()
    assert lines[0] == f"Damaged: {store}/counts/c.0.0 does not match its checksum"
    assert lines[1] == "Lost: repetition d=3 r=3 Z p=0.01, min_sum, seed 0"
    assert lines[17] == f"Kept 4 of 20 points in {tmp_path}/b."
    assert facts(tmp_path / "b") == expected

    (store / "extras" / "models" / model).unlink()
    assert repair(store, tmp_path / "c").without_model == 4
    assert load(tmp_path / "c").errors.values.tolist() == [16, 17, 18, 19]
    for out in (store, store / "inside", tmp_path / "b"):
        with pytest.raises(ShotmillError, match="must be a new folder"):
            repair(store, out)
    with pytest.raises(ShotmillError, match="does not exist"):
        repair(tmp_path / "absent", tmp_path / "d")


def test_the_command_repairs_a_study_too(tmp_path):
    sample = Sample(1, 1, 1)
    with writing_study(store := tmp_path / "a", "naps") as study:
        for name in "ab":
            study.add(name, "", [{"size": 1}], [Measurement(sample, [sample] * 6)], "")
    (chunk := store / "curve-00000" / "failure" / "c" / "0").unlink()
    output = CliRunner().invoke(app, [str(store), "--out", f"{tmp_path}/b"]).output
    assert output.startswith(f"Damaged: {chunk} is missing")
    assert load(tmp_path / "b").curve.values.tolist() == ["b"]


def test_format_1_notices_any_file_that_is_missing_or_cut_short(old_store):
    for file, whole in files_of(old_store).items():
        for content in (None, whole[:-2]) if whole else ():
            file.unlink() if content is None else file.write_bytes(content)
            assert str(file) in outcome(old_store)
        file.write_bytes(whole)


@pytest.mark.parametrize("name", ["p", "seed", "counts"])
def test_format_1_notices_a_chunk_that_went_with_its_folder(old_store, name):
    shutil.rmtree(old_store / name / "c")
    assert f"{name}/c/0" in outcome(old_store)


def test_a_flipped_bit_in_format_1_never_gives_a_traceback_or_other_shots(old_store):
    rng, expected = random.Random(0), Contents(old_store).counts[:, 0].tolist()
    for name in ("zarr.json", "counts/c/0/0", "settings/c/0", "counter/c/0"):
        whole = (file := old_store / name).read_bytes()
        for _ in range(20):
            file.write_bytes(flipped(whole, rng))
            found = outcome(old_store)
            assert isinstance(found, str) or [row[0] for row in found[2]] == expected
        file.write_bytes(whole)


@pytest.mark.parametrize(
    ("name", "first_kept"), [("p/c/0", 0), ("problem/c/0", 0), ("counts/c/0/0", 16)]
)
def test_format_1_can_be_repaired(old_store, name, first_kept, tmp_path):
    expected = facts(old_store, slice(first_kept, None))
    (old_store / name).unlink()
    assert len(repair(old_store, tmp_path / "new").lost) == first_kept
    assert facts(tmp_path / "new") == expected


def test_format_1_keeps_its_counts_without_its_root_but_not_without_its_ids(old_store, tmp_path):
    counts = facts(old_store)[2]
    (old_store / "zarr.json").write_text("{")
    assert repair(old_store, tmp_path / "new").lost_runs
    assert facts(tmp_path / "new")[2] == counts
    (old_store / "id" / "c" / "0").unlink()
    with pytest.raises(ShotmillError, match=r"no point of .* can be kept"):
        repair(old_store, tmp_path / "other")
