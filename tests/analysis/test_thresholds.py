import json

import numpy as np
import pytest

from planted import memory, planted
from shotmill import ShotmillError, pseudo_thresholds, suppression_factors, thresholds

THRESHOLD = 0.01
P = (0.004, 0.006, 0.008, 0.0125, 0.016)


def per_round(distance, p):
    return 0.02 * (p / THRESHOLD) ** ((distance + 1) / 2)


def sampled(rng, code, distance, p, *, errors=200, share=1.0, **labels):
    """Five rounds of one qubit, stopped on a count of errors."""
    rate = (1 - (1 - 2 * share * per_round(distance, p)) ** 5) / 2
    shots = errors + rng.negative_binomial(errors, rate)
    return memory(code, distance, p, errors, shots, rounds=5, **labels)


def coverage(found, truth):
    return float(((found.estimate_low < truth) & (truth < found.estimate_high)).mean())


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    """120 independent experiments, told apart by a decoder's setting."""
    rng = np.random.default_rng(3)
    points = [sampled(rng, "a", d, p, legs=n) for n in range(120) for d in (3, 7) for p in P]
    return planted(tmp_path_factory.mktemp("trials"), points)


def test_thresholds_cover_the_planted_one(trials):
    found = thresholds(trials, per="round")
    assert found.sizes["curve"] == 120
    assert 0.9 <= coverage(found, THRESHOLD) < 1
    assert found.estimate.mean() == pytest.approx(THRESHOLD, rel=0.01)


def test_pseudo_thresholds_cover_the_planted_one(trials):
    truth = (THRESHOLD**4 / 0.02) ** (1 / 3)
    found = pseudo_thresholds(trials.sel(distance=7), combine_bases=False, confidence=0.8)
    assert 0.7 <= coverage(found, truth) <= 0.9


def test_suppression_factors_cover_the_planted_one(trials):
    found = suppression_factors(trials.sel(p=0.004))
    assert 0.9 <= coverage(found, THRESHOLD / 0.004) < 1


def test_a_seed_fixes_an_estimate_whatever_else_is_there(trials):
    few = trials.isel(point=slice(30))
    ends = [
        thresholds(dataset, seed=seed).estimate_low.values[-1]
        for dataset, seed in ((few, 0), (few.sel(legs=2), 0), (few, 1))
    ]
    assert ends[0] == ends[1] != ends[2]


def test_a_pseudo_threshold_counts_both_bases_and_every_qubit(tmp_path):
    points = [
        memory("bb72", 6, p, round(1e9 * (1 - (1 - 6 * p**3 / 0.005**2) ** 6)), 10**9)
        | {"basis": basis, "num_observables": 12}
        for p in (0.002, 0.004, 0.006)
        for basis in "XZ"
    ]
    dataset = planted(tmp_path, points)
    assert pseudo_thresholds(dataset).estimate.item() == pytest.approx(0.005, rel=0.01)
    with pytest.raises(ShotmillError, match="combine_bases=False"):
        pseudo_thresholds(dataset.sel(basis="Z"))


def test_codes_pair_within_their_families_on_grids_of_their_own(tmp_path):
    rng = np.random.default_rng(4)
    codes = (("bb144", 12), ("surface", 5), ("bb72", 6), ("surface", 3), ("surface", 7))
    points = [
        sampled(rng, code, d, p * (1 + d / 100), errors=10**5, metadata=json.dumps({"n": d * d}))
        for code, d in codes
        for p in P[:-1]
    ]
    found = thresholds(planted(tmp_path, points), per="round")
    pairs = zip(
        found.code.values, found.smaller_distance.values, found.distance.values, strict=True
    )
    assert sorted(pairs) == [("bb144", 6, 12), ("surface", 3, 5), ("surface", 5, 7)]
    np.testing.assert_allclose(found.estimate, THRESHOLD, rtol=0.02)


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (lambda ds: ds.p < 0.01, "never rises surely above.*Add larger p"),
        (lambda ds: ds.p > 0.01, "nowhere surely below.*Add smaller p"),
        (lambda ds: ds.p == 0.004, "fewer than two values of p"),
        (lambda ds: ds.distance == 3, "Run a second distance"),
    ],
)
def test_data_without_a_crossing_are_refused(trials, wanted, message):
    one = trials.sel(legs=0)
    with pytest.raises(ShotmillError, match=message):
        thresholds(one.where(wanted(one), drop=True))


def test_a_crossing_within_the_noise_is_refused_beside_a_real_one(tmp_path):
    counts = {
        "noise": ((100, 100), (95, 105)),
        "real": ((100, 100), (30, 300)),
        "none": ((9, 9), (0, 0)),
    }
    points = [
        memory("a", distance, p, errors, 10_000, decoder=decoder)
        for decoder, curves in counts.items()
        for distance, curve in zip((3, 5), curves, strict=True)
        for p, errors in zip((0.01, 0.02), curve, strict=True)
    ]
    dataset = planted(tmp_path, points)
    found = thresholds(dataset)
    assert found.estimate.notnull().values.tolist() == [False, True, False]
    assert "nowhere surely below" in found.sel(decoder="noise").refusal.item()
    with pytest.raises(ShotmillError, match="has no errors"):
        suppression_factors(dataset.sel(decoder="none"))
