"""Decoders compared from a store, against decoding the same shots again."""

import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import shotmill
from shotmill import Decoder, ShotmillError, Sweep, compare_decoders, load, merge, replay
from shotmill.store import failure_lists
from shotmill.store.sweeps import Store, writing
from shotmill_flows.cli.main import app
from support import ROOT, counts_of

DECODERS = [
    {"kind": "min_sum", "name": "short", "max_iterations": 1},
    {"kind": "min_sum", "name": "long", "max_iterations": 30},
]
CODE = {"code": "surface", "distance": 3, "p": 0.02}
COUNTS = ["shared_shots", "shared_errors", "against_errors", "both_errors"]


@pytest.fixture
def run(cluster, tmp_path):
    def run(name="a.zarr", *, decoders=DECODERS, problem=CODE, seed=0, **stop):
        estimator = stop.pop("estimator", "direct")
        sweep = Sweep(
            seed=seed, estimator=estimator, stop=stop, problems=[problem], decoders=decoders
        )
        address = cluster.scheduler_address
        return shotmill.collect(sweep, tmp_path / name, backend="cpu", scheduler=address)

    return run


def failures(dataset, shots):
    """Whether each of those shots fails, for the long decoder and for the short one."""
    for name in ("long", "short"):
        again = replay(dataset.sel(decoder=name), range(shots))
        result = Decoder(again.model, again.settings, backend="cpu").decode(again.events)
        yield (result.observables != again.observables).any(axis=1) & ~again.discarded


def expected(dataset, shots):
    long, short = (each[shots] for each in failures(dataset, max(shots) + 1))
    return [len(shots), long.sum(), short.sum(), (long & short).sum()]


def found(dataset):
    return [compare_decoders(dataset, "short")[name].item() for name in COUNTS]


def show(*arguments):
    return CliRunner().invoke(app, ["show", *map(str, arguments)], catch_exceptions=False).stdout


def test_points_of_different_lengths_are_compared_wherever_their_results_go(run, tmp_path):
    _, early, dataset = (run(max_errors=errors) for errors in (50, 150, 700))
    assert counts_of(dataset) == counts_of(run("at once.zarr", max_errors=700))
    shorter, longer = sorted(dataset.shots.values)
    assert shorter < longer
    assert found(dataset) == (counts := expected(dataset, range(shorter)))
    assert compare_decoders(dataset, "short").notes == []

    for name in ("a.zip", "a.nc", "a.csv"):
        shotmill.export(tmp_path / "a.zarr", tmp_path / name)
    shotmill.repair(tmp_path / "a.zarr", tmp_path / "repaired.zarr")
    copies = [load(tmp_path / name) for name in ("a.zip", "a.nc", "repaired.zarr")]
    copies += [merge(early, dataset), merge(dataset, early), shotmill.to_grid(dataset, "decoder")]
    copies += [dataset.where(dataset.p > 0, drop=True), merge(tmp_path / "a.csv", dataset)]
    assert [found(each) for each in copies] == [counts] * len(copies)
    # The CSV's points are the longer, but only the store's say which shots failed.
    assert found(merge(tmp_path / "a.csv", early))[1:] == found(early)[1:]
    with pytest.raises(ShotmillError, match="no record of which shots failed"):
        found(load(tmp_path / "a.csv"))

    row = show(tmp_path / "a.zarr", "--against", "short").splitlines()[2].replace(",", "").split()
    assert row[-8:-3] == [*map(str, counts), f"{counts[1] / counts[2]:#.4g}"]


def test_seeds_are_paired_one_by_one(run):
    parts = [found(run(seed=seed, max_errors=200).sel(seed=seed)) for seed in (1, 2)]
    dataset = run(seed=3, decoders=DECODERS[1:], max_shots=100)
    assert found(dataset) == np.sum(parts, axis=0).tolist()
    assert "1 point with no shots in common" in compare_decoders(dataset, "short").notes[0]
    with pytest.raises(ShotmillError, match="pool_seeds"):
        found(shotmill.pool_seeds(dataset))


def test_postselection_discards_the_same_shots_for_both(run):
    dataset = run(problem=CODE | {"postselect": [0, 1]}, max_errors=300)
    assert dataset.discards.min() > 100
    assert found(dataset) == expected(dataset, range(dataset.shots.min().item()))
    assert compare_decoders(dataset, "short").notes == []


def test_a_decoder_that_discards_is_pointed_out(run):
    wary = {"kind": "sinter", "decoder": "wary", "module_function": "wary_decoder:decoders"}
    dataset = run(decoders=[DECODERS[0], wary], max_errors=20)
    assert "discard different shots" in compare_decoders(dataset, "short").notes[0]


def test_a_full_list_ends_the_comparison(run, monkeypatch):
    monkeypatch.setattr(failure_lists, "FAILED_SHOTS_KEPT", 300)
    run(max_shots=2000)
    dataset = run(max_shots=3000)
    stop = min(np.flatnonzero(each)[299] + 1 for each in failures(dataset, 3000))
    assert found(dataset) == expected(dataset, range(stop))
    assert "only some of the shots" in compare_decoders(dataset, "short").notes[0]


def test_points_with_no_list_are_compared_on_their_first_errors_and_later_shots(run, tmp_path):
    run(max_shots=2000)
    shutil.rmtree(tmp_path / "a.zarr" / "extras" / "failures")
    stop = (before := load(tmp_path / "a.zarr")).failed_shots.max("failure").min().item() + 1
    assert found(before) == expected(before, range(stop))
    dataset = run(max_shots=3000)
    assert found(dataset) == expected(dataset, [*range(stop), *range(2000, 3000)])


def test_a_run_that_dies_between_a_list_and_its_counts_loses_nothing(run, tmp_path, monkeypatch):
    def commit(store, points, real=Store.commit):
        if any("shots" in each for each in points.values()):
            raise KeyboardInterrupt
        real(store, points)

    before = run(max_shots=1000)
    monkeypatch.setattr(Store, "commit", commit)
    with pytest.raises(KeyboardInterrupt):
        run(max_shots=3000)
    monkeypatch.undo()
    killed = load(tmp_path / "a.zarr")
    assert (killed.packed_failures != before.packed_failures).any()
    assert found(killed) == found(before)
    assert found(run(max_shots=3000)) == expected(before, range(3000))


def test_a_list_is_checked_and_is_dropped_with_its_point(run, tmp_path):
    first, second = run(max_shots=1000).id.values
    lists = tmp_path / "a.zarr" / "extras" / "failures"
    with writing(tmp_path / "a.zarr") as store:
        store.drop([first])
    assert [each.name for each in lists.iterdir()] == [second]
    (lists / second).write_bytes((lists / second).read_bytes()[:-9])
    with pytest.raises(ShotmillError, match=f"{second} does not match its checksum"):
        load(tmp_path / "a.zarr")
    assert shotmill.repair(tmp_path / "a.zarr", tmp_path / "b.zarr").kept == 1


def test_an_estimate_has_no_paired_test(run):
    problem = {"code": "repetition", "distance": 5, "p": [1e-4, 0.1]}
    compared = compare_decoders(run(problem=problem, estimator="rare", max_errors=30), "short")
    assert compared.p.values.tolist() == [0.1]
    assert compared.notes == [
        "Left out 1 point where a rate is estimated: an estimate has no paired test."
    ]


def test_one_decoder_of_a_grid_is_picked_by_its_labels(run, tmp_path):
    run(decoders=[{"kind": "min_sum", "scale": [0.5, 1]}], max_shots=500)
    against = tmp_path / "a.zarr", "--against", "min_sum"
    with pytest.raises(ShotmillError, match=r"differ in scale.*such as scale=0\.5"):
        show(*against)
    assert "min_sum (scale=0.5)" in show(*against, "--against", "scale=1", "--sort", "ratio")
    with pytest.raises(ShotmillError, match="--csv does not apply to --against"):
        show(*against, "--csv")


def test_a_store_of_format_1_is_compared_on_its_first_errors(tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "store" / "released-0.2.1.zip", tmp_path)
    dataset = load(tmp_path / "sweep.zarr").sel(problem=["memory"])
    compared = compare_decoders(dataset, {"id": dataset.id.values[0]})
    first, *others = (set(row[row >= 0]) for row in dataset.failed_shots.values)
    assert compared.shared_errors.values.tolist() == [94, 81, 94, 94]
    assert compared.both_errors.values.tolist() == [len(first & each) for each in others]
