import numpy as np
import pytest
from scipy.stats import binomtest, poisson

from shotmill.analysis.paired_errors import PairedErrors


def test_the_published_example():
    """Fagerland, Lydersen and Laake, Statistics in Medicine 33, 2850 (2014)."""
    errors = PairedErrors(both=1, only_ours=1, only_theirs=7)
    assert errors.ratio(0.95) == pytest.approx([0.25, 0.065, 0.907], abs=5e-4)
    assert errors.p_value == pytest.approx(0.070, abs=5e-4)


@pytest.mark.parametrize("counts", [(0, 4), (4, 0), (3, 3), (12, 30), (50_000, 49_000)])
def test_mcnemars_test_is_the_binomial_test_of_the_shots_that_differ(counts):
    errors, differing = PairedErrors(9, *counts), sum(counts)
    worse = binomtest(counts[0], differing, alternative="greater")
    assert errors.p_worse == pytest.approx(worse.pvalue)
    assert errors.p_value == pytest.approx(binomtest(counts[0], differing).pvalue)


def test_with_no_errors_in_common_the_interval_is_wilsons():
    ends = np.array(binomtest(7, 30).proportion_ci(0.9, "wilson"))
    assert PairedErrors(0, 7, 23).ratio(0.9)[1:] == pytest.approx(ends / (1 - ends))


def test_a_decoder_with_no_errors_gives_a_bound():
    errors = PairedErrors(*np.array([[0, 0, 0], [0, 0, 9], [0, 9, 0]]))
    bound = 1.959964**2 / 9
    expected = [[np.nan, 0, np.inf], [0, 0, 1 / bound], [np.inf, bound, np.inf]]
    np.testing.assert_allclose(errors.ratio(0.95), expected, rtol=1e-6)
    assert errors.p_value[0] == 1


@pytest.mark.parametrize("means", [(10, 10, 10), (20, 1, 8), (1, 20, 2), (20, 6, 6)])
def test_the_interval_covers_the_true_ratio(means):
    """The chance is exact: it is added up over all counts, of errors that are rare."""
    counts = np.indices((45, 45, 30)).reshape(3, -1)
    chances = poisson.pmf(counts.T, means).prod(axis=1)
    _, low, high = PairedErrors(*counts).ratio(0.95)
    true = (means[0] + means[1]) / (means[0] + means[2])
    assert 0.94 < chances[(low <= true) & (true <= high)].sum() < 0.965
