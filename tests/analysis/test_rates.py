import numpy as np
import pytest
import sinter
from scipy.stats import nbinom

from planted import memory, planted
from shotmill import ShotmillError, combine_bases, error_rates, fill_labels, to_grid
from shotmill.analysis.rates import convert, likelihood_interval


def sinters_fit(errors, shots):
    return sinter.fit_binomial(num_shots=shots, num_hits=errors, max_likelihood_factor=1000)


@pytest.mark.parametrize("shots", [1, 2, 60, 10**4, 10**12])
def test_intervals_are_sinters_within_its_rounding(shots):
    for errors in {min(each, shots) for each in (0, 1, 2, 30, 59, 5000, 10**4)}:
        fit = sinters_fit(errors, shots)
        expected = np.array([fit.best, fit.low, fit.high]) * shots
        np.testing.assert_allclose(likelihood_interval(errors, shots) * shots, expected, 1e-4, 0.01)


@pytest.mark.parametrize("qubits", [1, 12])
@pytest.mark.parametrize("rounds", [1, 12])
def test_rates_per_round_are_sinters(qubits, rounds):
    for rate in (0, 1e-7, 0.01, 0.49, 0.5, 0.8, 1):
        expected = sinter.shot_error_rate_to_piece_error_rate(rate, pieces=rounds, values=qubits)
        assert convert(np.float64(rate), "round", rounds, qubits) == pytest.approx(expected)


def test_each_unit_recovers_planted_flips_over_the_kept_shots(tmp_path):
    flips = np.random.default_rng(1).random((200_000, 3, 5)) < 0.02
    wrong = flips.sum(axis=2) % 2 == 1
    point = memory("a", 5, 0.1, wrong.any(axis=1).sum(), 300_000, discards=100_000)
    dataset = planted(tmp_path, [point | {"num_observables": 3}])
    for per, truth in {
        "shot": wrong.any(axis=1).mean(),
        "qubit": wrong.mean(),
        "round": 1 - 0.98**3,
        "qubit-round": 0.02,
    }.items():
        for form in (dataset, dataset.isel(point=0), to_grid(dataset, "code", "p")):
            rates = error_rates(form, per=per)
            assert (
                0.97 * truth < rates.rate_low.item() < truth < rates.rate_high.item() < 1.03 * truth
            )


def test_a_missing_label_is_never_guessed(tmp_path):
    dataset = planted(tmp_path, [{"distance": 4, "shots": 10**6, "errors": 400}])
    with pytest.raises(ShotmillError, match=r"needs the label rounds.*fill_labels"):
        error_rates(dataset, per="round")
    filled = fill_labels(dataset, rounds="distance", num_observables=1)
    assert error_rates(filled, per="round").rate.item() == pytest.approx(1e-4, rel=1e-3)
    with pytest.raises(ShotmillError, match="must be a number"):
        fill_labels(dataset, rounds="many")


@pytest.mark.parametrize("limit", [1, 2, 10, 100])
@pytest.mark.parametrize("rate", [1e-3, 0.02, 0.3])
def test_stopping_on_errors_biases_the_rate_and_keeps_the_coverage(limit, rate):
    """Exactly, over every number of shots at which the last error can come."""
    successes = np.arange(nbinom.isf(1e-9, limit, rate))
    chances = nbinom.pmf(successes, limit, rate)
    best, low, high = likelihood_interval(limit, successes + limit)
    assert chances[(low <= rate) & (rate <= high)].sum() > 0.998
    if limit > 1:
        assert 0.5 < (chances @ best / rate - 1) * (limit - 1) / (1 - rate) <= 1.001


def test_bases_combine_into_a_failure_of_either(tmp_path):
    counts = {0.1: (100, 200), 0.2: (0, 0), 0.3: (0, 50), 0.4: (1000, 3)}
    points = [
        memory("a", 3, p, errors, 1000, basis=basis)
        for p, pair in counts.items()
        for basis, errors in zip("XZ", pair, strict=True)
    ]
    dataset = planted(tmp_path, [*points, memory("a", 3, 0.5, 1, 10)])
    both = combine_bases(dataset).sel(basis="X+Z")
    np.testing.assert_allclose(both.rate, [1 - 0.9 * 0.8, np.nan, 0.05, 1])
    assert sinters_fit(0, 1000).high < both.rate_high[1] < 2 * sinters_fit(0, 1000).high
    assert both.rate_low[3] == pytest.approx(sinters_fit(1000, 1000).low, abs=1e-5)
    assert both.notes == ["Left out 1 point with no X or Z partner."]
    with pytest.raises(ShotmillError, match="no X memory has a Z memory"):
        combine_bases(dataset.sel(basis="Z"))


def test_the_combined_interval_covers_and_is_tighter_than_adding_ends(tmp_path):
    rng, limits, truths = np.random.default_rng(2), (3, 30), np.array([0.02, 0.01])
    points = [
        memory("a", 3, trial + 1.0, limit, limit + rng.negative_binomial(limit, rate), basis=basis)
        for trial in range(300)
        for basis, limit, rate in zip("XZ", limits, truths, strict=True)
    ]
    dataset = planted(tmp_path, points)
    both, truth = combine_bases(dataset), 1 - np.prod(1 - truths)
    assert ((both.rate_low < truth) & (truth < both.rate_high)).mean() >= 0.996
    added = 1 - (1 - error_rates(dataset).rate_high.values).reshape(-1, 2).prod(axis=1)
    assert (both.rate_high.values < added).all()


def test_a_memory_with_two_possible_partners_is_refused(tmp_path):
    bases = {"old": "X", "new": "X", "other": "Z"}
    points = [memory("a", 3, 0.1, 5, 100, model=model, basis=b) for model, b in bases.items()]
    with pytest.raises(ShotmillError, match=r"all \(a, d=3, X basis, .*not clear which"):
        combine_bases(planted(tmp_path, points))
