"""The rare estimator from a sweep to its store, its tables and its figures."""

import io

import numpy as np
import pytest
import sinter
import stim
import xarray as xr

import shotmill
from commands import Command, wait_until
from shotmill import ShotmillError, Sweep, collect, error_rates, load
from shotmill.analysis.sinter_points import csv_lines
from shotmill.store.sweeps import Contents
from support import counts_of, small_sweep

BRIEF = {"kind": "min_sum", "max_iterations": 8, "osd_order": 4, "detectors": "basis"}
CODES = {"code": "surface", "distance": [3, 5], "rounds": 1, "basis": ["X", "Z"], "p": 1e-5}
ONE = {"code": "surface", "distance": 3, "rounds": 1, "p": 2e-4}


def rare(problems=ONE, decoders=BRIEF, seed=0, **stop):
    stop = stop or {"relative_error": 0.18}
    return Sweep(estimator="rare", seed=seed, stop=stop, problems=problems, decoders=decoders)


@pytest.fixture(scope="module")
def run(cluster):
    return lambda sweep, out: collect(sweep, out, scheduler=cluster.scheduler_address)


@pytest.fixture(scope="module")
def mixed(run, tmp_path_factory):
    """Estimates, a point that the pilot chose to count, and a direct point."""
    out = tmp_path_factory.mktemp("rare") / "a.zarr"
    run(rare([CODES, ONE, ONE | {"p": 0.02}]), out)
    return run(Sweep(stop={"relative_error": 0.1}, problems=ONE, decoders=BRIEF), out)


def test_an_estimate_agrees_with_a_count_and_is_never_shown_as_one(mixed):
    rates = error_rates(mixed)
    estimated, counted = (rates.sel(p=2e-4, estimator=each) for each in ("rare", "direct"))
    assert estimated.rate_low.item() < counted.rate.item() < estimated.rate_high.item()
    assert (estimated.shots.item(), estimated.errors.item()) == (0, 0)
    assert (100 <= counted.errors.item() < 110, counted.ended_by.item()) == (True, "relative_error")
    assert 31 <= estimated.worth.item() < 33
    common = rates.sel(p=0.02)
    assert (common.root_shots.item(), common.errors.item() >= 31) == (0, True)

    stats = sinter.read_stats_from_csv_files(io.StringIO("\n".join(csv_lines(mixed))))
    assert sorted(each.errors for each in stats)[:5] == [0] * 5


def test_the_ladder_falls_to_the_estimate(mixed):
    point = mixed.sel(distance=5, basis="Z").squeeze().dropna("level")
    assert (point.ladder_rate.diff("level") < 0).all()
    assert (point.ladder_scale[-1], point.ladder_rate[-1]) == (1, point.estimated_rate)


def test_estimates_are_combined_compared_and_drawn(mixed):
    low = mixed.sel(p=1e-5)
    both = shotmill.combine_bases(low).sel(distance=5)
    assert both.estimated.item()
    assert both.rate.item() == pytest.approx(low.sel(distance=5).estimated_rate.sum().item())
    factors = shotmill.suppression_factors(low)
    assert ((factors.estimate_low > 100) & (factors.estimate < factors.estimate_high)).all()
    legend = shotmill.plot_rates(mixed).axes[0].get_legend()
    assert "hollow: estimated, not counted" in [text.get_text() for text in legend.get_texts()]
    for plot in (shotmill.plot_speed, shotmill.plot_iterations, shotmill.plot_discards):
        assert plot(mixed).axes[0].has_data()


def test_a_ladder_is_drawn_at_p_times_its_scales(mixed):
    point = mixed.sel(distance=[5], basis=["Z"])
    dots = shotmill.plot_rates(point, per="shot", break_even=False, ladders=True).axes[0].lines[-1]
    above = point.squeeze().dropna("level").isel(level=slice(-1))
    np.testing.assert_allclose(dots.get_xydata().T, [1e-5 * above.ladder_scale, above.ladder_rate])
    counted = shotmill.plot_rates(mixed.sel(p=[0.02]), break_even=False, ladders=True)
    assert len(counted.axes[0].lines) == 1
    with pytest.raises(ShotmillError, match="only against p"):
        shotmill.plot_rates(mixed, x="distance", ladders=True)


@pytest.mark.parametrize("name", ["a.csv", "a.nc"])
def test_estimates_survive_an_export_and_a_merge(mixed, tmp_path, name):
    shotmill.export(mixed, tmp_path / name)
    again = load(tmp_path / name)
    for each in (again, shotmill.merge(again, mixed.sel(distance=3))):
        found, expected = (shotmill.table(ds).set_index("id").sort_index() for ds in (each, mixed))
        columns = ["rate", "rate_low", "worth", "root_shots", "roots"]
        np.testing.assert_allclose(found[columns], expected[columns])
        assert found.estimator.tolist() == expected.estimator.tolist()


def test_datasets_with_a_shorter_ladder_or_none_are_merged(run, mixed, tmp_path):
    plain = run(small_sweep({"max_shots": 100}), tmp_path / "a.zarr")
    short = mixed.sel(p=[2e-4], estimator=["rare"]).dropna("level")
    merged = shotmill.table(shotmill.merge(plain, short, mixed.sel(distance=5)))
    assert (merged.root_shots > 0).tolist() == [False, True, True, True]
    assert (merged.rate > 0).all()


def test_the_smallest_failing_sets_fail_and_are_explained(mixed):
    point = mixed.sel(distance=3, basis="Z", p=1e-5)
    failures = shotmill.replay(point).explain()
    assert [len(each.faults) for each in failures] == [2] * 8
    assert {each.blame for each in failures} <= {"code", "decoder"}
    assert any(each.blame == "code" and each.answer_weight < each.weight for each in failures)
    assert all(", as from " in gate for each in failures for gate in each.gates)


def test_a_weak_decoder_is_blamed_for_its_own_failures(run, tmp_path):
    weak = {"kind": "min_sum", "max_iterations": 1}
    point = run(rare(ONE | {"p": 1e-8}, weak), tmp_path / "a.zarr")
    first = shotmill.replay(point).explain()[0]
    assert (len(first.faults), first.blame) == (1, "decoder")


def test_limits_are_totals_and_few_roots_claim_no_interval(run, mixed, tmp_path):
    brief = run(rare(max_shots=20_001), tmp_path / "a.zarr")
    rates = error_rates(brief)
    assert (brief.root_shots.item(), rates.rate.item() > 0) == (20_001, True)
    assert np.isnan([rates.rate_low.item(), rates.rate_high.item()]).all()
    assert "Too few roots" in str(shotmill.plot_rates(brief).texts)
    resumed = run(rare(), tmp_path / "a.zarr").squeeze()
    whole = mixed.sel(p=2e-4, estimator="rare").squeeze()
    for name in ("root_shots", "estimated_rate", "worth", "failing_faults"):
        np.testing.assert_array_equal(resumed[name], whole[name])


def test_seeds_are_pooled_by_their_root_shots(run, mixed, tmp_path):
    first, second = mixed.sel(p=[2e-4], estimator=["rare"]), run(rare(seed=1), tmp_path / "a.zarr")
    both = shotmill.merge(first, second)
    pooled = shotmill.pool_seeds(both)
    mean = both.estimated_rate.weighted(xr.DataArray(both.root_shots.values, dims="point")).mean()
    assert pooled.roots.item() == both.roots.sum() == both.ladder_worth.isel(level=0).sum()
    assert pooled.estimated_rate.item() == pytest.approx(mean.item())
    assert pooled.worth.item() == pytest.approx(both.worth.sum().item(), rel=0.15)


def test_a_baseline_and_windows_are_estimated(run, tmp_path):
    problem = {"code": "repetition", "distance": 5, "rounds": 8, "p": 1e-4}
    decoders = [
        {"kind": "sinter", "decoder": "pymatching"},
        {"kind": "window", "width": 6, "step": 3, "decoder": {"kind": "matching"}},
    ]
    rates = error_rates(run(rare(problem, decoders), tmp_path / "a.zarr"))
    assert rates.rate_low.max() < rates.rate_high.min() < 1e-7


def test_what_cannot_be_estimated_is_refused_before_a_store_is_made(run, tmp_path):
    erased = "HERALDED_ERASE(0.01) 0\nM 0\nDETECTOR rec[-2]\nOBSERVABLE_INCLUDE(0) rec[-1]"
    stim.Circuit(erased).to_file(tmp_path / "erased.stim")
    ours = {"kind": "sinter", "module_function": "wary_decoder:decoders"}
    for sweep, reason in [
        (rare({"files": str(tmp_path / "erased.stim")}), "exclude each other"),
        (rare(ONE | {"postselect": [0]}), "is postselected"),
        (rare(decoders=ours | {"decoder": "guessing"}), "random numbers of its own"),
        (rare(decoders=ours | {"decoder": "wary"}), "discards shots"),
    ]:
        with pytest.raises(ShotmillError, match=reason):
            run(sweep, tmp_path / "a.zarr")
    assert not (tmp_path / "a.zarr").exists()


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_result_and_show_marks_it(run, tmp_path):
    (tmp_path / "a.toml").write_text(
        'estimator = "rare"\nstop.relative_error = 0.02\n'
        'problems = [{code = "surface", distance = 3, p = 1e-5}]'
    )
    command, out = (tmp_path, "run", "a.toml", "--out", "a.zarr"), tmp_path / "a.zarr"

    def root_shots():
        stored = Contents(out)
        return sum(stored.counts_of(each).get("root_shots", 0) for each in stored.rows)

    with Command(*command, "--no-prefect", "--workers", 1):  # Leaving it kills it.
        wait_until(root_shots)
    assert load(out).ended_by.item() == ""
    with Command(*command) as resumed:
        code, output = resumed.wait()
    assert (code, "≈" in output) == (0, True), output
    assert counts_of(load(out)) == counts_of(run(tmp_path / "a.toml", tmp_path / "b.zarr"))
