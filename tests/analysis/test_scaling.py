import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit

from planted import memory, planted
from shotmill import ShotmillError, Sweep, collect, scaling_thresholds

THRESHOLD, EXPONENT, SHOTS = 0.1, 1.5, 20_000


def sampled(rng, distance, p, **labels):
    """Far from the threshold, the rate is no quadratic."""
    rate = 0.75 * expit(-0.5 + 9 * (p - THRESHOLD) * distance ** (1 / EXPONENT))
    return memory("a", distance, p, rng.binomial(SHOTS, rate), SHOTS, **labels)


def test_the_fit_covers_a_planted_threshold_and_leaves_out_far_points(tmp_path):
    rng, places = np.random.default_rng(0), (0.04, 0.09, 0.095, 0.1, 0.105, 0.11, 0.2)
    points = [sampled(rng, d, p, legs=n) for n in range(40) for d in (8, 12, 20) for p in places]
    found = scaling_thresholds(planted(tmp_path, points))
    covers = (found.estimate_low < THRESHOLD) & (found.estimate_high > THRESHOLD)
    assert covers.mean() >= 0.85
    assert (found.estimate_high - found.estimate_low).median() < 0.003
    assert found.exponent.median() == pytest.approx(EXPONENT, rel=0.1)
    assert 15 <= found.points.median() < 21


@pytest.mark.parametrize("places", [(0.05, 0.06, 0.07, 0.08), (0.09, 0.11)], ids=["below", "few"])
def test_a_threshold_is_never_extrapolated(tmp_path, places):
    points = [sampled(np.random.default_rng(d), d, p) for d in (8, 12, 20) for p in places]
    with pytest.raises(ShotmillError, match="Add p close to it, on both sides"):
        scaling_thresholds(planted(tmp_path, points))


@pytest.mark.slow
def test_the_toric_code_has_its_known_threshold_under_matching(tmp_path):
    problems = []
    for size in (8, 12, 16, 24):
        ring, same = np.eye(size) + np.roll(np.eye(size), 1, axis=1), np.eye(size)
        checks = sparse.hstack([sparse.kron(ring, same), sparse.kron(same, ring)], "csr")
        cut, loop = np.eye(1, size), np.ones((1, size))
        flips = sparse.block_diag([sparse.kron(cut, loop), sparse.kron(loop, cut)], "csr")
        files = {name: tmp_path / f"{name}{size}.npy" for name in ("checks", "observables")}
        for file, matrix in zip(files.values(), (checks, flips), strict=True):
            np.save(file, matrix.toarray().astype(np.uint8))
        places = np.linspace(0.094, 0.112, 7).round(4).tolist()
        given = {name: str(file) for name, file in files.items()}
        problems.append({**given, "p": places, "labels": {"code": "toric", "distance": size}})
    sweep = Sweep(stop={"max_shots": 20_000}, problems=problems, decoders={"kind": "matching"})
    found = scaling_thresholds(collect(sweep, tmp_path / "a.zarr", backend="cpu"))
    print({name: values.item() for name, values in found.items()})
    assert found.estimate.item() == pytest.approx(0.103, abs=0.002)
