"""Whole sweeps, on real Dask clusters."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from shotmill import (
    Decoder,
    ShotmillError,
    Sweep,
    collect,
    discard_curve,
    error_rates,
    load,
    plot_rates,
    replay,
)
from shotmill.cluster.pool import WorkerPool
from shotmill.store.sweeps import Contents, writing
from shotmill.sweep.plan import Plan
from shotmill.sweep.run import open_run
from support import ROOT, built_in, counts_of, small_sweep, stim_shots, syndromes_of

CASCADE = {
    "kind": "cascade",
    "stages": [
        {"kind": "min_sum", "max_iterations": 2},
        {"kind": "relay", "first_iterations": 5, "legs": 0},
    ],
}


@pytest.fixture
def run(cluster, tmp_path):
    return lambda sweep, name="a.zarr": collect(
        sweep, tmp_path / name, backend="cpu", scheduler=cluster.scheduler_address
    )


@pytest.mark.parametrize("stop", [{"max_shots": 50_001}, {"max_errors": 2000}], ids=str)
def test_counts_do_not_depend_on_the_workers(run, stop, tmp_path):
    sweep = small_sweep(stop, p=(0.005, 0.02))
    alone = collect(sweep, tmp_path / "alone.zarr", backend="cpu", workers=1)
    assert counts_of(alone) == counts_of(run(sweep))


def test_each_point_says_which_limit_ended_it(run, cluster, tmp_path):
    def ended_by(**stop):
        return run(small_sweep(stop, p=(1e-5, 0.05))).ended_by.values.tolist()

    assert ended_by(max_errors=10, max_shots=2000) == ["max_shots", "max_errors"]
    assert ended_by(max_seconds=1e-6) == ["max_seconds"] * 2  # with no new shot
    with (
        WorkerPool("cpu", scheduler=cluster.scheduler_address) as pool,
        open_run(small_sweep({"max_errors": 10}, p=(1e-5, 0.05)), tmp_path / "a.zarr", pool),
    ):
        assert load(tmp_path / "a.zarr").ended_by.values.tolist() == ["", "max_errors"]


def test_the_stored_counts_are_those_of_the_replayed_shots(run):
    point = run(small_sweep({"max_shots": 3000}, decoders=[CASCADE], seed=9)).isel(point=0)
    shots = replay(point, range(3000))
    result = Decoder(shots.model, shots.settings, backend="cpu").decode(shots.events)
    failed = np.flatnonzero(result.observables != shots.observables)

    assert point.errors == point.observable_errors[0] == len(failed) > 100
    assert point.unconverged == (~result.converged).sum() > 0
    assert point.iterations == result.iterations.sum()
    assert point.stage_shots.values.tolist() == [3000, result.stage.sum()]
    histogram = np.histogram(result.iterations, [*point.iteration_bin.values, np.inf])[0]
    assert point.iteration_histogram.values.tolist() == histogram.tolist()
    assert replay(point).shots.tolist() == failed[:100].tolist()
    np.testing.assert_array_equal(syndromes_of(shots.model.checks, shots.faults), shots.events)


def test_the_default_is_one_decoder_for_each_effort_and_its_mistakes_repeat(run):
    problems = [{"code": "surface", "distance": [3, 5], "p": 0.01}]
    decoders = [{"kind": "auto"}, {"kind": "auto", "effort": "high"}]
    dataset = run(Sweep(stop={"max_shots": 300}, problems=problems, decoders=decoders))
    legend = plot_rates(dataset, x="distance").axes[0].get_legend().get_texts()
    assert [text.get_text() for text in legend] == ["effort=normal", "effort=high"]
    for index in range(4):
        failures = replay(dataset.isel(point=index))
        result = Decoder(failures.model, failures.settings, backend="cpu").decode(failures.events)
        assert (result.observables != failures.observables).sum() == dataset.errors[index] > 5


def test_a_released_store_gains_confidences_for_its_later_shots_and_a_new_default(run, tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "store" / "released-0.2.1.zip", tmp_path)
    problems = [{"code": "repetition", "distance": 3, "p": 0.05}]
    decoders = [{"kind": "auto"}, {"kind": "relay"}]
    sweep = Sweep(seed=3, stop={"max_shots": 2500}, problems=problems, decoders=decoders)
    dataset = run(sweep, "sweep.zarr")
    defaults = dataset.where((dataset.p == 0.05) & (dataset.decoder == "auto"), drop=True)
    assert defaults.shots.values.tolist() == [1000, 2500]
    assert defaults.superseded.values.tolist() == [True, False]

    shots = replay(dataset.sel(p=0.05, decoder="relay"), range(1000, 2500))
    result = Decoder(shots.model, shots.settings, backend="cpu").decode(shots.events)
    kept = result.confidence[:, None] >= np.arange(81) / 2
    curve = discard_curve(dataset).sel(decoder="relay").squeeze()
    np.testing.assert_allclose(curve.discarded_share, 1 - kept.mean(axis=0))
    errors = (kept & (result.observables != shots.observables)).sum(axis=0)
    assert curve.kept_errors.values.tolist() == errors.tolist()
    assert len(set(errors)) > 3
    assert curve.notes[1:] == [
        "Left out 13 points with no counts by confidence.",
        "For 1 point, only some shots have counts by confidence.",
    ]


def test_replay_wants_one_point_and_its_own_model(run):
    dataset = run(small_sweep({"max_shots": 100}, p=(0.01, 0.02)))
    with pytest.raises(ShotmillError, match="Select one"):
        replay(dataset)
    with pytest.raises(ShotmillError, match="not the model"):
        replay(dataset.sel(p=0.01), model=built_in("surface", 0.02, distance=3))


def test_a_baseline_meets_the_same_shots_and_agrees_with_stim(run):
    pymatching = pytest.importorskip("pymatching")
    baseline = {"kind": "sinter", "decoder": "pymatching"}
    dataset = run(small_sweep({"max_shots": 20_000}, decoders=[baseline, {"kind": "relay"}]))
    theirs, failures = dataset.sel(decoder="pymatching"), replay(dataset.sel(decoder="pymatching"))
    dem = failures.model.circuit.detector_error_model(decompose_errors=True)
    matching = pymatching.Matching.from_detector_error_model(dem)
    assert (matching.decode_batch(failures.events) != failures.observables).all()
    assert len(np.intersect1d(*dataset.failed_shots.values)) > 50

    events, truth = stim_shots(failures.model, 200_000)
    rate = (matching.decode_batch(events) != truth).mean()
    assert error_rates(theirs).rate_low < rate < error_rates(theirs).rate_high


def test_limits_are_totals_and_new_points_extend_a_store(run):
    first = run(small_sweep({"max_shots": 1001}))
    assert counts_of(run(small_sweep({"max_shots": 500}))) == counts_of(first)
    larger = small_sweep({"max_shots": 30_000}, p=(0.02, 0.01))
    extended = run(larger)
    assert counts_of(extended) == counts_of(run(larger, "fresh.zarr"))

    assert [each["spec"]["stop"]["max_shots"] for each in extended.runs] == [1001, 500, 30_000]
    assert Sweep.model_validate(extended.runs[-1]["spec"]) == larger
    assert extended.runs[-1]["devices"]
    assert {"shotmill", "stim"} < set(extended.runs[-1]["versions"])


def test_changed_settings_make_a_new_point_and_a_changed_name_does_not(run):
    def sweep(name, iterations, shots):
        decoder = {"kind": "min_sum", "name": name, "max_iterations": iterations}
        return small_sweep({"max_shots": shots}, decoders=[decoder])

    run(sweep("a", 5, 2000))
    run(sweep("a", 6, 100))
    dataset = run(sweep("b", 5, 100))
    assert dataset.decoder.values.tolist() == ["b", "a"]
    assert dataset.shots.values.tolist() == [2000, 100]


def test_a_time_limit_ends_a_point(run):
    point = run(small_sweep({"max_seconds": 0.5}))
    assert point.seconds >= 0.5
    assert point.iteration_histogram.sum() == point.shots > 0


def test_a_point_never_mixes_precisions(tmp_path):
    def begin(sweep, backend, path):
        point = Plan(sweep, backend, Contents(path)).points[0]
        with writing(path) as store:
            store.declare([point.labels], point.counters)
            store.commit({point.id: {"shots": 64}})
        return point

    sweep = small_sweep({"max_shots": 1000}, decoders=[{"kind": "relay"}])
    assert begin(sweep, "gpu", tmp_path / "gpu").settings.precision == "float16"
    with pytest.raises(ShotmillError, match=r'float16\. Choose the backend "gpu"'):
        collect(sweep, tmp_path / "gpu", backend="cpu")
    on_cpu = begin(sweep, "cpu", tmp_path / "cpu")
    assert Plan(sweep, "gpu", Contents(tmp_path / "cpu")).points[0].id == on_cpu.id


def test_a_script_needs_no_main_guard_and_no_prefect(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, shotmill\n"
        "problem = shotmill.BuiltIn(code='repetition', distance=3, p=0.1)\n"
        "sweep = shotmill.Sweep(stop=shotmill.Stop(max_shots=64), problems=[problem])\n"
        "dataset = shotmill.collect(sweep, 'a.zarr', backend='cpu', workers=1)\n"
        "print(dataset.shots.item(), 'prefect' in sys.modules)\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == ("64 False\n", "")


def test_a_store_of_the_first_release_opens_and_resumes(run, tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "store" / "released-0.1.0.zip", tmp_path)
    old = load(tmp_path / "sweep.zarr")
    assert (old.errors.values.tolist(), old.discards.values.tolist()) == ([55, 143], [0, 0])
    sweep = small_sweep({"max_shots": 5000}, p=(0.005, 0.01), seed=3)
    resumed, fresh = (run(sweep, name).drop_dims("confidence_bin") for name in ("sweep.zarr", "a"))
    lists = "packed_failures"  # The old release kept only the first hundred.
    assert counts_of(resumed.drop_vars(lists)) == counts_of(fresh.drop_vars(lists))


def test_a_store_of_format_1_keeps_its_ids_and_resumes(run, tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "store" / "released-0.2.1.zip", tmp_path)
    problems = [{"code": "repetition", "distance": 3, "p": [0.02, 0.05]}]
    decoders = [{"kind": "relay"}, {"kind": "sinter", "decoder": "pymatching"}]
    sweep = Sweep(seed=3, stop={"max_shots": 2000}, problems=problems, decoders=decoders)
    resumed, fresh = run(sweep, "sweep.zarr"), run(sweep)
    # Nothing recorded which PyMatching the old points used, so those two begin again.
    assert (resumed.sizes["point"], resumed.superseded.sum()) == (22, 5 + 2)
    for decoder in ("relay", "pymatching"):
        found, expected = (
            each.sel(code="repetition", decoder=decoder) for each in (resumed, fresh)
        )
        assert found.id.values.tolist() == expected.id.values.tolist()
        assert found.failed_shots.values.tolist() == expected.failed_shots.values.tolist()
        assert found.shots.values.tolist() == [2000, 2000]
    assert '"pymatching": "' in found.decoder_packages.values[0]


def test_an_edited_file_supersedes_its_points_and_both_still_replay(run, tmp_path):
    def edit_and_run(p):
        file.write_text(f"X_ERROR({p}) 0\nM 0\nOBSERVABLE_INCLUDE(0) rec[-1]\nDETECTOR")
        return run(Sweep(stop={"max_shots": 200}, problems=[{"files": str(file)}]))

    file = tmp_path / "memory.stim"
    old = edit_and_run(0.3).errors.item()
    dataset = edit_and_run(0.1)
    file.unlink()
    assert dataset.superseded.values.tolist() == [True, False]
    assert dataset.sel(problem="memory").errors.item() < old
    for point, p in ((dataset.sel(problem="memory"), 0.1), (dataset.sel(superseded=True), 0.3)):
        failures = replay(point)
        assert failures.model.priors.tolist() == pytest.approx([p])
        assert failures.observables.sum() == point.errors.item()
    assert replay(dataset).model.priors.tolist() == pytest.approx([0.1])

    reverted = edit_and_run(0.3)
    assert reverted.superseded.values.tolist() == [False, True]
    assert reverted.seconds[0] == dataset.seconds[0]
