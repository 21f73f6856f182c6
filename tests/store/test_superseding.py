"""Which points are current, after the edits and reruns that users make."""

import numpy as np
import pytest
import stim
import xarray as xr

from shotmill import Model, Sweep, load, merge, pool_seeds, to_grid
from shotmill.sampling.saved_model import encode_model, file_name, read_model
from shotmill.store.sweeps import Contents, writing
from shotmill.sweep.plan import Plan
from support import ragged_model

RELAY = {"kind": "relay"}


def cascade(iterations):
    return {"kind": "cascade", "stages": [{"kind": "min_sum", "max_iterations": iterations}, RELAY]}


@pytest.fixture
def run(tmp_path):
    """Stands in for a run on a file whose prior is `errors` in 100, and counts that many."""

    def run(errors, *decoders, seed=0, store="a.zarr", labels=None):
        (file := tmp_path / "m.dem").write_text(f"error({errors / 100}) D0 L0")
        problems = [{"files": str(file), "labels": labels or {}}]
        sweep = Sweep(
            seed=seed, stop={"max_shots": 100}, problems=problems, decoders=decoders or [RELAY]
        )
        plan = Plan(sweep, "cpu", Contents(tmp_path / store))
        with writing(tmp_path / store) as held:
            held.declare([point.labels for point in plan.points], ["shots", "errors"])
            held.commit({point.id: {"shots": 100, "errors": errors} for point in plan.points})
        return load(tmp_path / store).assign_attrs(set_aside=plan.newly_superseded)

    return run


def flags(dataset):
    return "".join("old " if flag else "new " for flag in dataset.superseded.values).strip()


def test_seeds_are_superseded_and_restored_together(run):
    run(1, seed=0)
    assert flags(run(1, seed=1)) == "new new"
    edited = run(2, seed=2)
    assert (flags(edited), edited.set_aside) == ("old old new", 2)
    assert pool_seeds(edited).sel(decoder="relay").errors.item() == 2
    reverted = run(1, seed=0)
    assert (flags(reverted), reverted.set_aside) == ("new new old", 1)
    assert pool_seeds(reverted).sel(decoder="relay").shots.item() == 200
    assert run(1, seed=0).set_aside == 0


def test_precisions_stand_side_by_side_until_the_file_changes(run):
    run(1, RELAY | {"precision": "float64"})
    assert flags(run(1)) == "new new"
    assert flags(run(2)) == "old old new"


def test_other_settings_are_other_labels(run):
    run(1)
    assert flags(run(1, RELAY | {"legs": 3})) == "new new"


def test_an_edited_file_supersedes_the_decoders_that_the_run_left_out(run):
    run(1, RELAY, cascade(1))
    assert flags(run(2)) == "old old new"
    assert flags(run(1, RELAY, cascade(1))) == "new new old"


def test_namesakes_in_one_sweep_are_current_until_one_is_edited(run):
    assert flags(run(1, cascade(1), cascade(2))) == "new new"
    alone = run(1, cascade(1))
    assert flags(alone) == flags(merge(alone)) == "new new"
    assert flags(run(1, cascade(1), cascade(3))) == "new old new"


def test_a_deleted_label_goes(run):
    assert run(1, labels={"rounds": 30, "chip": "a"}).rounds.item() == 30
    dataset = run(1)
    assert dataset.rounds.isnull().all()
    assert "chip" not in dataset.coords


def test_labels_tell_two_files_apart_in_whatever_order(run):
    run(1, labels={"chip": "a", "day": 1})
    assert flags(run(2, labels={"chip": "b", "day": 1})) == "new new"
    assert flags(run(3, labels={"day": 1, "chip": "a"})) == "old new new"


def test_selecting_prefers_the_current_point(run, tmp_path):
    run(1, labels={"code": "c", "p": 0.5})
    dataset = run(2, labels={"code": "c", "p": 0.5})
    assert dataset.sel(code="c", p=0.5).errors.item() == 2
    assert dataset.errors.sel(code="c").sel(p=0.5).item() == 2
    assert dataset.sel(code="c", superseded=True).errors.item() == 1
    assert dataset.where(dataset.errors > 0, drop=True).sel(code="c").errors.item() == 2
    assert dataset.where(dataset.superseded, drop=True).sel(code="c").errors.item() == 1
    assert to_grid(dataset, "code", "p").errors.item() == 2
    assert to_grid(dataset, "superseded").errors.values.tolist() == [2, 1]
    assert xr.open_zarr(tmp_path / "a.zarr").superseded.values.tolist() == [1, 0]


def test_between_stores_the_later_version_wins(run):
    old, new = run(1), run(2, seed=1, store="b.zarr")
    assert (flags(merge(old, new)), flags(merge(new, old))) == ("old new", "new old")
    assert flags(merge(run(1), new)) == "new old"
    assert flags(merge(old, run(1, seed=1, store="c.zarr"))) == "new new"


def test_different_cascades_of_different_stores_are_both_current(run):
    assert flags(merge(run(1, cascade(1)), run(1, cascade(2), store="b.zarr"))) == "new new"


def test_an_earlier_copy_does_not_bring_a_point_back(run):
    other_seed, copy = run(1, cascade(1), seed=1, store="b.zarr"), run(1, cascade(1))
    edited = run(1, cascade(2))
    assert flags(merge(copy, other_seed, edited)) == "old old new"
    assert flags(merge(edited.sel(superseded=True))) == "old"


TAIL = "M 0 1\nDETECTOR(0, 0, 0, 1) rec[-1]\nDETECTOR rec[-2]\nOBSERVABLE_INCLUDE(0) rec[-1]"
TAGGED = "".join(f"X_ERROR[{tag}]({0.1 / i}) 0 1\n" for i, tag in enumerate(["a", r"(b\C", "a"], 3))


@pytest.mark.parametrize(
    "model",
    [
        Model.from_circuit(stim.Circuit(f"REPEAT 3 {{\n{TAGGED}}}\n{TAIL}")),
        Model.from_circuit(stim.Circuit(TAGGED + TAIL)).postselect("fourth_coordinate"),
        Model.from_circuit(
            stim.Circuit(f"E(0.123456789) X0\nELSE_CORRELATED_ERROR(0.2) X1\n{TAIL}")
        ),
        Model.from_dem(stim.DetectorErrorModel(f"error({1 / 3}) D0 ^ D1 L0\nerror({1e-9 / 7}) D2")),
        ragged_model().postselect([3]),
        ragged_model().with_basis([0, 2]),
    ],
    ids=["tags", "postselected", "exclusive", "dem", "matrices", "given basis"],
)
def test_a_saved_model_is_exactly_the_model(model, tmp_path):
    (file := tmp_path / file_name(content := encode_model(model))).write_bytes(content)
    found = read_model(file)
    assert (found.fingerprint, found.circuit, found.dem) == (
        model.fingerprint,
        model.circuit,
        model.dem,
    )
    np.testing.assert_equal(found.given_basis, model.given_basis)


def test_relay_has_a_label_for_its_usual_min_solutions(run):
    dataset = run(1, RELAY | {"solutions": 2}, RELAY | {"solutions": 2, "min_solutions": 2})
    assert to_grid(dataset, "min_solutions").min_solutions.values.tolist() == [1, 2]
    assert flags(dataset) == "new new"


def test_min_sum_keeps_its_released_id_and_sum_product_which_rounds_differently_does_not(run):
    min_sum, sum_product = run(1, {"kind": "min_sum"}, {"kind": "sum_product"}).id.values
    assert min_sum.startswith("68797cf954632cb2")
    assert not sum_product.startswith("50242d99d3cca84c")
