import numpy as np
import pytest
import stim

from shotmill import Model
from shotmill.decoding import bits
from shotmill.decoding.devices import open_backend
from shotmill.sampling.cpu import philox
from shotmill.sampling.shots import shot_source, split_row
from support import built_in, stim_shots

HERALDED = stim.Circuit("HERALDED_ERASE(0.3) 0\nM 0\nDETECTOR rec[-1]\nDETECTOR rec[-2]")


def draw(model, start, count, backend="cpu", seed=3):
    """Detectors, then observables."""
    device = open_backend(backend)
    rows = device.to_host(shot_source(model, seed).sampler(device)(start, count))
    sizes = model.num_detectors, model.num_observables
    return np.hstack([*map(bits.unpack, split_row(rows, model.num_detectors), sizes)])


@pytest.mark.parametrize(
    ("key", "low", "high", "expected"),
    [  # Random123's known answers, as 64-bit halves
        (0, 0, 0, (0xE169C58D6627E8D5, 0x9B00DBD8BC57AC4C)),
        (2**64 - 1, 2**64 - 1, 2**64 - 1, (0x41C83B0E408F276D, 0x6D5451FDA20BC7C6)),
    ],
)
def test_philox_gives_its_known_answers(key, low, high, expected):
    assert philox(np.uint64(key), np.uint64(low), np.uint64(high)) == expected


@pytest.mark.parametrize(
    "model",
    [lambda: built_in("surface", 0.01, distance=3), lambda: built_in("bb72", 0.004, rounds=2)],
    ids=["surface", "bb72"],
)
def test_rates_and_pair_correlations_agree_with_stim(model, backend):
    model, shots = model(), 200_000
    samples = draw(model, 0, shots, backend), np.hstack(stim_shots(model, shots))
    ours, theirs = (each.T.astype(np.float32) @ each.astype(np.float32) for each in samples)
    pooled = (ours + theirs) / (2 * shots)
    deviations = (ours - theirs) / np.sqrt(2 * shots * pooled * (1 - pooled))
    assert abs(deviations).max() < 5
    assert 0.8 < deviations.std() < 1.2


def test_every_prior_is_met(backend):
    priors = np.array([0, 1e-30, 0.001, 0.3, 0.4999, 0.5, 0.7, 0.999, 1])
    rates = draw(Model.from_matrices(np.eye(9), priors), 0, 200_000, backend).mean(axis=0)
    assert (abs(rates - priors) <= 4.5 * np.sqrt(priors * (1 - priors) / 200_000)).all()


@pytest.mark.parametrize(
    "model", [lambda: built_in("surface", 0.05, distance=3), lambda: Model.from_circuit(HERALDED)]
)
def test_a_shot_depends_on_its_index_and_the_seed_alone(model, backend):
    model, start = model(), 2**33 - 1500
    whole = draw(model, start, 3000)
    parts = [draw(model, start + at, n, backend) for at, n in ((0, 1), (1, 1998), (1999, 1001))]
    np.testing.assert_array_equal(np.vstack(parts), whole)
    assert (draw(model, start, 3000, seed=4) != whole).any()
    assert (draw(model, start - 2**32, 3000) != whole).any()
