import numpy as np
import pytest
import sinter

from planted import memory, planted
from shotmill import discard_curve, load, merge, plot_discards, to_grid
from shotmill.analysis.sinter_points import csv_lines

# 800 shots, of which 80 have a confidence of 1 and 120 of 2.5. Those hold all 40 errors.
BY_CONFIDENCE = {
    f"confidence_{name}[{index}]": count
    for index, counts in {0: (0, 0), 2: (80, 36), 5: (120, 4), 9: (100, 0), 80: (500, 0)}.items()
    for name, count in zip(("shots", "errors"), counts, strict=True)
}
POINT = memory("surface", 3, 0.01, 40, 1000, discards=200, seed=1)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return planted(tmp_path_factory.mktemp("sweep"), [POINT | BY_CONFIDENCE | {"id": "a"}])


def test_the_share_includes_postselection_and_the_interval_is_sinters(sweep):
    curve = discard_curve(to_grid(sweep, "p", "distance")).sel(code="surface").squeeze()
    assert curve.min_confidence.values.tolist() == [0, 1, 2.5, 4.5, 40]
    np.testing.assert_allclose(curve.discarded_share, [0.2, 0.2, 0.28, 0.4, 0.5])
    np.testing.assert_allclose(curve.rate, [0.05, 0.05, 4 / 720, np.nan, np.nan])
    fit = sinter.fit_binomial(num_shots=720, num_hits=4, max_likelihood_factor=1000)
    assert curve.rate_high.sel(min_confidence=2.5) == pytest.approx(fit.high, rel=0.01)
    assert curve.notes == []


def test_a_drawn_curve_ends_with_its_first_bound(sweep):
    line, bound = plot_discards(sweep).axes[0].lines
    np.testing.assert_allclose(line.get_xydata(), [[0.2, 0.05], [0.28, 4 / 720]])
    np.testing.assert_allclose(bound.get_xydata(), [[0.4, 1 - 1000 ** (-1 / 600)]])


def test_seeds_pool_and_one_without_confidences_changes_no_rate(sweep, tmp_path):
    others = planted(tmp_path, [POINT | BY_CONFIDENCE | {"seed": 2}, POINT | {"seed": 3}])
    pooled, alone = discard_curve(merge(sweep, others)), discard_curve(sweep)
    np.testing.assert_array_equal(pooled.kept_shots, 2 * alone.kept_shots)
    np.testing.assert_allclose(pooled.rate, alone.rate)
    np.testing.assert_allclose(pooled.discarded_share, alone.discarded_share)
    assert pooled.notes == ["For 1 point, only some shots have counts by confidence."]


def test_a_longer_copy_without_confidences_does_not_lose_them(sweep, tmp_path):
    longer = planted(tmp_path / "longer", [POINT | {"id": "a", "shots": 5000}])
    (file := tmp_path / "a.csv").write_text("\n".join(csv_lines(longer)))
    assert discard_curve(load(file)).notes == ["Left out 1 point with no counts by confidence."]
    for merged in (merge(file, sweep), merge(sweep, longer, sweep)):
        assert merged.shots.values.tolist() == [5000]
        assert merged.confidence_errors.values.tolist() == [[0, 36, 4, 0, 0]]
