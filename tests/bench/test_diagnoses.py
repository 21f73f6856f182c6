"""Each diagnosis finds what is planted, and stays silent on noise."""

from itertools import pairwise

import numpy as np
import pytest

from shotmill.bench import diagnoses
from shotmill.bench.compare import _verdict
from shotmill.timing.summary import summarise, usable

SIZES = np.arange(1, 2561, 48)
WORK = np.array([0, 2, 4, 6, 10, 16, 20, 32, 48, 64, 80, 96, 128, 192, 256, 384])
BLOCKS = np.arange(280, 1320, 16)
TRIALS = 100


def noisy(values, seed, noise=0.01):
    """With the long upper tail that timings have."""
    rng = np.random.default_rng(seed)
    values = np.asarray(values, float)
    return values * (
        1 + noise * (rng.normal(size=values.shape) + rng.exponential(size=values.shape))
    )


def repeated(times, seed, noise=0.005):
    return list(noisy(np.repeat(np.array(times)[:, None], 30, axis=1), seed, noise))


def test_a_planted_period_is_found():
    times = 20 + SIZES / 200 + np.sin(2 * np.pi * SIZES / 256)
    assert diagnoses.find_period(SIZES, noisy(times, 0)).period == pytest.approx(256, rel=0.02)


def test_a_planted_sawtooth_is_found():
    rates = BLOCKS / np.ceil(BLOCKS / 264)
    assert diagnoses.find_sawtooth(BLOCKS, noisy(rates, 0)).period == pytest.approx(264, rel=0.02)


def test_the_reported_sawtooth_of_14_sms_is_found():
    rates = [146.5, 152.7, 157.7, 162.7, 167.5, 170.9, 149.7, 153.7]
    rates += [158.6, 160.2, 164.1, 167.4, 170.5, 148.6, 150.5, 152.7]
    assert diagnoses.find_sawtooth(range(16), rates).period == pytest.approx(7, abs=0.3)


@pytest.mark.parametrize("seed", range(5))
def test_the_reported_dip_of_a_gtx_580_is_found(seed):
    dip = diagnoses.find_dip(repeated([1462, 1462, 1430, 1383, 1335, 1549, 1690], seed))
    assert (dip.index, dip.depth) == (4, pytest.approx(0.087, abs=0.01))


def test_a_planted_knee_is_found():
    times = np.maximum(60, 4 + 0.7 * WORK)
    assert diagnoses.find_knee(WORK, noisy(times, 0)) == pytest.approx(80, rel=0.05)


def test_a_planted_wait_is_found():
    calls = repeated([33, 5400], 0)
    assert diagnoses.find_hidden_wait(*calls) == pytest.approx(5400 / 33, rel=0.02)


def test_a_line_is_recovered_and_its_intervals_cover():
    shots = np.array([1, 30, 300, 1000, 3000, 10_000])

    def line(fixed, marginal, seed):
        noise = np.random.default_rng(seed).normal(1, 0.03, len(shots))
        return diagnoses.fit_line(shots, (fixed + marginal * shots) * noise)

    fits = [line(1, 1e-3, seed) for seed in range(400)]
    assert np.mean([fit.fixed.low < 1 < fit.fixed.high for fit in fits]) > 0.9
    assert np.mean([fit.marginal.low < 1e-3 < fit.marginal.high for fit in fits]) > 0.9
    assert diagnoses.break_even(line(2, 1e-4, 0), fits[1]) == pytest.approx(1111, rel=0.15)
    assert np.mean([diagnoses.break_even(*pair) is None for pair in pairwise(fits)]) >= 0.95


@pytest.mark.parametrize(
    "alarm",
    [
        lambda seed: diagnoses.find_period(SIZES, noisy(20 + SIZES / 200, seed)),
        lambda seed: diagnoses.find_sawtooth(BLOCKS[:32], noisy(np.ones(32), seed)),
        lambda seed: diagnoses.find_dip(repeated([1462] * 7, seed, noise=0.03)),
        lambda seed: diagnoses.find_knee(WORK, noisy(np.ones(16), seed)),
        lambda seed: diagnoses.find_knee(WORK, noisy(10 + WORK, seed)),
        lambda seed: diagnoses.find_hidden_wait(*repeated([10, 10], seed, noise=0.2)),
        lambda seed: (
            _verdict(*repeated([1, 1], seed, noise=0.1), 1.05) in ("faster", "slower") or None
        ),
    ],
    ids=["period", "sawtooth", "dip", "knee, flat", "knee, straight", "wait", "regression"],
)
def test_noise_raises_few_alarms(alarm):
    assert sum(alarm(seed) is not None for seed in range(TRIALS)) <= 0.05 * TRIALS


@pytest.mark.parametrize(
    ("ratio", "noise", "verdict"),
    [(1.1, 0.005, "slower"), (0.9, 0.005, "faster"), (1.01, 0.005, "same"), (1.05, 0.1, "unclear")],
)
def test_a_change_gets_its_verdict(ratio, noise, verdict):
    assert _verdict(*repeated([1, ratio], 0, noise), 1.05) == verdict


def test_the_medians_interval_covers_and_leaves_out_throttled_samples():
    draws = np.random.default_rng(0).lognormal(size=(2000, 25))
    assert 0.94 < np.mean([each.low < 1 < each.high for each in map(summarise, draws)]) < 0.98
    assert usable([*range(5), 9, np.nan], [0] * 5 + [1, 0]).tolist() == [*range(5)]
    assert usable([1, 2], [1, 1]).tolist() == [1, 2]
