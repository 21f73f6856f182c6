"""The rare estimator against rates that are known exactly, from every set of faults."""

from functools import cache

import numpy as np
import pytest
import xarray as xr
from scipy.sparse import block_diag
from scipy.stats import ttest_1samp

from shotmill import Decoder, MinSum, Model, ShotmillError, Stop, Table
from shotmill.analysis.estimates import estimate_variables
from shotmill.analysis.rates import likelihood_interval, shot_rates
from shotmill.decoding.devices import open_backend
from shotmill.decoding.views import Views
from shotmill.sampling.blocks import block_edges
from shotmill.sampling.experiment import Batch, Experiment, Job
from shotmill.sampling.rare.ladder import Ladder, from_log, from_stored, to_log, to_stored
from shotmill.sampling.rare.lower_bound import lower_bound
from shotmill.sampling.rare.thinning import find_roots, step_down
from shotmill.sweep.identity import RARE_REVISION
from shotmill.sweep.rare_totals import RareTotals
from support import built_in

BRIEF = MinSum(max_iterations=2, precision="float32")


def repetition(bits, p):
    priors = p * np.random.default_rng(bits).uniform(0.2, 2, bits)
    checks = np.eye(bits - 1, bits) + np.eye(bits - 1, bits, 1)
    return Model.from_matrices(checks, priors, np.ones((1, bits)))


def surface(p):
    """The 13-qubit surface code under bit flips."""
    rows = [(0, 1, 3), (1, 2, 4), (3, 5, 6, 8), (4, 6, 7, 9), (8, 10, 11), (9, 11, 12)]
    checks = [np.isin(np.arange(13), row) for row in rows]
    return Model.from_matrices(checks, p, [np.isin(np.arange(13), (0, 5, 10))])


def side_by_side(*models):
    checks, flips = (block_diag([getattr(m, k) for m in models]) for k in ("checks", "observables"))
    return Model.from_matrices(checks, np.concatenate([m.priors for m in models]), flips)


HEAVY_TAIL, HEAVIER_TAIL = "heavy tail, 1e-11", "heavier tail, 1e-12"
CASES = {
    "repetition, 1e-6": (repetition(5, 5e-3), Table()),
    "repetition, 1e-12": (repetition(9, 1.5e-3), Table()),
    "repetition, 1e-20": (repetition(7, 4e-6), Table()),
    "surface, 1e-13": (surface(1e-7), Table()),
    "not monotone, 1e-9": (repetition(11, 2e-5), BRIEF),
    # The short code rules the rate, but has too few of the failures at raised noise for the pilot.
    HEAVY_TAIL: (side_by_side(repetition(11, 1e-4), repetition(3, 2.5e-6)), Table()),
    # As on the gross code at p = 1e-4, a hundred roots are worth one error.
    HEAVIER_TAIL: (side_by_side(repetition(11, 1e-4), repetition(3, 1e-6)), Table()),
}


@cache
def every_set(name):
    """Whether each set of faults fails, and its probability. Set i has the bits of i."""
    model, settings = CASES[name]
    faults = np.arange(2**model.num_faults)[:, None] >> np.arange(model.num_faults) & 1
    found = Decoder(model, settings, backend="cpu").decode((model.checks @ faults.T).T % 2)
    fails = (found.observables != (model.observables @ faults.T).T % 2).any(axis=1)
    return fails, np.where(faults, model.priors, 1 - model.priors).prod(axis=1)


def run(model, settings, seed, backend="cpu", size=1 << 17, workspace=None, error=0.15):
    """As a sweep does, to that relative error."""
    device = open_backend(backend, threads=1)
    device.workspace_bytes = workspace or device.workspace_bytes
    experiment = Experiment(Job.of(model, settings, seed), device)
    totals = RareTotals(Stop(relative_error=error), settings, model.num_observables, {})
    totals.add_pilot(Batch(0, 0, experiment.estimate(block_edges(0, 0), Ladder()), 0, ""))
    while totals.is_estimated and not totals.finished:
        start, stop = totals.shots, totals.shots + size
        blocks = experiment.estimate(block_edges(start, stop), totals.ladder)
        totals.add(Batch(start, stop, blocks, 0, ""))
    return totals


def ratios_and_coverage(name, seeds, error=0.15):
    (fails, chances), runs = every_set(name), [run(*CASES[name], s, error=error) for s in seeds]
    rates, worths = np.transpose([(each.rate, each.worth) for each in runs])
    _, low, high = likelihood_interval(worths, worths / rates)
    exact = chances[fails].sum()
    return rates / exact, np.mean((low <= exact) & (exact <= high)), exact


def test_the_brief_decoder_is_not_monotone():
    fails = every_set("not monotone, 1e-9")[0]
    assert (fails & ~fails[np.arange(len(fails)) | 1 << 3]).sum() > 100


@pytest.mark.parametrize("name", [name for name in CASES if "tail" not in name])
def test_a_few_estimates_are_near_the_exact_rate(name):
    ratios, coverage, _ = ratios_and_coverage(name, range(3))
    assert coverage == 1
    assert ratios.mean() == pytest.approx(1, abs=0.25)


@pytest.mark.slow
@pytest.mark.timeout(3000)
@pytest.mark.parametrize("name", CASES)
def test_many_estimates_have_no_bias_and_their_intervals_cover(name):
    error = 0.35 if name == HEAVIER_TAIL else 0.15
    ratios, coverage, exact = ratios_and_coverage(name, range(1000, 1200), error)
    print(f"{name}: {exact:.2g}, ratio {ratios.mean():.3f} ± {ratios.std():.3f}, {coverage:.1%}")
    assert ttest_1samp(ratios, 1).pvalue > 0.001
    assert ratios.std() == pytest.approx(error, rel=0.25)
    assert coverage >= 0.95


def test_the_result_depends_on_neither_batches_nor_memory_nor_backend(backend):
    model = built_in("surface", 1e-4, distance=3, rounds=1)
    settings = MinSum(max_iterations=5, osd_order=2, precision="float32")
    small = run(model, settings, 0, backend, size=1 << 15, workspace=1 << 21)
    assert small.counts() == run(model, settings, 0).counts()
    assert small.ended_by == "relative_error"


def test_a_heavy_tail_is_estimated_rightly_and_as_it_was():
    """If this estimate changes, `RARE_REVISION` must be raised."""
    totals, (fails, chances) = run(*CASES[HEAVY_TAIL], 0), every_set(HEAVY_TAIL)
    _, low, high = likelihood_interval(totals.worth, totals.worth / totals.rate)
    assert low < chances[fails].sum() < high
    assert (RARE_REVISION, totals.shots, f"{totals.rate:.6g}") == (3, 1622016, "1.39353e-11")


def test_a_thousand_roots_back_an_interval_at_less_worth():
    totals = run(*CASES[HEAVIER_TAIL], 0, error=0.35)
    columns = {name: np.array([count]) for name, count in totals.counts().items()}
    counted = {name: ("point", columns[name]) for name in ("shots", "errors")}
    point = xr.Dataset(estimate_variables(columns) | counted)
    assert (point.roots.item(), 9 <= point.worth.item() < 30) == (1000, True)
    fails, chances = every_set(HEAVIER_TAIL)
    _, low, high = shot_rates(point)
    assert low < chances[fails].sum() < high
    for weaker in ({"roots": point.roots - 1}, {"worth": point.worth * 0 + 7.9}):
        assert np.isnan(shot_rates(point.assign(weaker))[1:]).all()


@pytest.mark.parametrize("name", CASES)
def test_the_lower_bound_is_one_and_is_exact_for_a_repetition_code(name):
    fails, chances = every_set(name)
    ratio = lower_bound(Views(CASES[name][0])) / chances[fails].sum()
    assert ratio == pytest.approx(1) if name.startswith("repetition") else 0 < ratio <= 1


def test_an_estimate_far_below_the_lower_bound_is_worth_one_error():
    model, settings = CASES["repetition, 1e-6"]
    stored = run(model, settings, 0).counts()
    stored["log_lower_bound"] += int(to_log(4))
    totals = RareTotals(Stop(relative_error=0.15), settings, 1, stored)
    assert (totals.worth, totals.finished) == (1, False)
    assert estimate_variables({k: np.array([v]) for k, v in stored.items()})["worth"] == 1


def test_trying_more_at_once_changes_no_weight():
    model, settings = CASES["not monotone, 1e-9"]
    space = Experiment(Job.of(model, settings, 0), open_backend("cpu")).hits
    roots = find_roots(space, space.key, range(2000), 5000)
    few, many = (step_down(space, roots, (5000, 3000), 4, least) for least in (1, 512))
    assert few.weights.max() > 1
    np.testing.assert_equal(few, many)


def test_sums_of_any_size_are_stored_whole_and_in_order():
    sums = np.array([0, 1, 2**52 - 1, 2**52, 2**52 + 1, 2.0**63, 1e100])
    assert to_stored(sums).tolist()[:5] == sums.tolist()[:5]
    assert (np.diff(to_stored(sums)) > 0).all()
    np.testing.assert_array_equal(from_stored(to_stored(sums)), sums)


def test_the_pilot_starts_where_roots_are_scarce_and_ends_at_the_model():
    totals = run(*CASES["repetition, 1e-12"], 0)
    scales, roots = from_log(totals.ladder.log_scales), totals.counts()["ladder_sum[0]"]
    assert (np.diff(scales) < 0).all()
    assert scales[-1] == 1
    assert 3e-5 < roots / totals.shots < 2e-3


@pytest.mark.parametrize(
    "model",
    [repetition(3, 0.1), Model.from_matrices(np.eye(3), 1e-6, np.eye(1, 3))],
    ids=["common errors", "no errors at any noise"],
)
def test_the_pilot_may_choose_to_count(model):
    assert run(model, Table(), 0).ladder.levels == 1


def test_a_fault_that_is_likelier_than_not_is_scaled_by_its_absence():
    model, settings = CASES["repetition, 1e-6"]
    flipped = Model(
        model.checks, model.observables, np.append(1 - model.priors[0], model.priors[1:])
    )
    fails, chances = every_set("repetition, 1e-6")
    assert run(flipped, settings, 0).rate == pytest.approx(chances[fails].sum(), rel=0.4)


def test_a_floor_that_no_root_would_show_is_refused():
    model = CASES["repetition, 1e-20"][0]
    checks = np.pad(model.checks.toarray(), [(0, 0), (0, 1)])
    with_floor = Model.from_matrices(checks, [*model.priors, 1e-15], np.ones((1, 8)))
    with pytest.raises(ShotmillError, match="probability of 1e-15 in all"):
        run(with_floor, Table(), 0)
