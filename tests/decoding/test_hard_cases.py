"""Small inputs that decoders often get wrong. The answers are the maximum-likelihood ones."""

import numpy as np
import pytest
import stim
from scipy.special import logit

from shotmill import Decoder, MinSum, Model, Relay, ShotmillError, SumProduct
from shotmill.decoding.devices import open_backend
from shotmill.decoding.precision import with_precision
from shotmill.decoding.recipe import Recipe
from shotmill.sampling.experiment import Experiment, Job
from shotmill.sampling.shots import shot_source
from support import assert_same_answers, built_in, dem_model, stim_shots

KINDS = [MinSum, SumProduct, Relay]
CHAIN = [[1, 1, 0], [0, 1, 1]]
CASES = {
    "same detectors": ("error(0.2) D0; error(0.01) D0 L0", [0], []),
    "same detectors, reversed": ("error(0.01) D0 L0; error(0.2) D0", [0], []),
    "repeated target": ("error(0.2) D0 D0 D1 L0; error(0.01) D1; error(0.01) D0", [1], [0]),
    "separator": (
        "error(0.1) D0 ^ D1; error(0.2) D0 D2 L0; error(0.2) D2; error(0.01) D1",
        [0],
        [0],
    ),
    "priors above a half": ("error(0.9) D0 L0; error(0.8) D0 D1; error(0.7) D1", [], [0]),
    "prior 0": ("error(0) D0 L0; error(0.1) D0 D1; error(0.1) D1", [0], []),
    "prior 1": ("error(1) D0; error(0.1) D0 D1 L0; error(0.1) D1", [0], []),
    "prior a half": ("error(0.5) D0 D1; error(0.1) D0 L0; error(0.01) D1", [1], [0]),
    "check of degree 1": ("error(0.1) D0 D1 L0; error(0.1) D1 D2; error(0.1) D2 D3", [0, 3], [0]),
    "many observables": ("error(0.1) D0 L70; error(0.1) D1 L8", [0, 1], [8, 70]),
    "more rows than columns": ("error(0.1) D0 L0; detector D1; detector D2", [0], [0]),
    "likely and unseen": ("error(0.9) L0; error(0.1) D0", [], [0]),
    "no detectors": ("error(0.9) L0", [], [0]),
    "no faults": ("detector D0; logical_observable L0", [], []),
}


def decode_one(model, settings, backend, fired):
    events = np.isin(np.arange(model.num_detectors), fired)[None]
    decoder = Decoder(model, settings, backend=backend)
    return decoder.decode(events, corrections=True, posteriors=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("case", CASES)
def test_the_likeliest_answer_is_found(case, kind, backend):
    dem, fired, flipped = CASES[case]
    result = decode_one(dem_model(dem), kind(osd_order=2), backend, fired)
    assert np.flatnonzero(result.observables).tolist() == flipped
    assert result.converged.all()
    assert np.isfinite(result.posteriors).all()


@pytest.mark.parametrize("osd_order", [None, 0, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_an_impossible_syndrome_is_unconverged(kind, osd_order, backend):
    model = dem_model("error(0.1) D0 L0; detector D1")
    assert not decode_one(model, kind(osd_order=osd_order), backend, [1]).converged.any()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("p", [1e-18, 1e-300])
def test_tiny_priors_stay_finite(p, kind, backend):
    result = decode_one(Model.from_matrices(CHAIN, p), kind(), backend, [0])
    assert result.corrections.tolist() == [[1, 0, 0]]
    assert np.isfinite(result.posteriors).all()


@pytest.mark.parametrize("iterations", [1, 100])
def test_an_osd_order_above_the_spare_columns(iterations, backend):
    settings = MinSum(osd_order=60, max_iterations=iterations, scale=0.5)
    result = decode_one(Model.from_matrices(CHAIN, 0.1), settings, backend, [0])
    assert result.corrections.tolist() == [[1, 0, 0]]


@pytest.mark.parametrize("kind", [MinSum, SumProduct])
def test_where_bp_cannot_decide_osd_does(kind, backend):
    model = Model.from_matrices([[1, 1]], 0.1)
    assert not decode_one(model, kind(), backend, [0]).converged.any()
    assert decode_one(model, kind(osd_order=0), backend, [0]).corrections.sum() == 1


def test_twin_faults_are_one():
    assert dem_model("error(0.3) D0; error(0.3) D0").priors == pytest.approx([0.42])


def test_an_undetectable_logical_fault_is_counted(backend):
    model = dem_model("error(0.1) L0; error(0.2) D0")
    job = Job(shot_source(model, 0), Recipe.of(model, with_precision(MinSum(), backend)))
    counts = Experiment(job, open_backend(backend)).run(np.array([0, 40_000])).counts
    assert counts["errors"][0] == pytest.approx(4000, abs=240)  # four deviations


def test_exclusive_faults_never_fire_together(backend):
    text = "E(0.2) X0\nELSE_CORRELATED_ERROR(0.25) X1\nM 0 1\nDETECTOR rec[-2]\nDETECTOR rec[-1]"
    device = open_backend(backend)
    sample = shot_source(Model.from_circuit(stim.Circuit(text)), 0).sampler(device)
    patterns = np.bincount(device.to_host(sample(0, 20_000))[:, 0], minlength=4)
    assert patterns / 20_000 == pytest.approx([0.6, 0.2, 0.2, 0], abs=0.015)
    assert patterns[3] == 0


def test_bits_are_packed_as_stim_packs_them(backend):
    decoder = Decoder(dem_model("error(0.1) D0 L0 L8; error(0.1) D9 L1"), MinSum(), backend=backend)
    events = np.array([[1, 0], [0, 2]], np.uint8)
    result = decoder.decode(events, bit_packed=True, corrections=True)
    assert result.observables.tolist() == [[1, 1], [2, 0]]
    assert result.corrections.tolist() == [[1], [2]]


def test_a_shot_does_not_depend_on_its_neighbours(backend):
    model = built_in("surface", 0.01, distance=3)
    events = stim_shots(model, 2000)[0]
    decoder = Decoder(model, Relay(solutions=2, legs=5), backend=backend)
    whole = decoder.decode(events)
    for part in (slice(None, None, -1), slice(1000), slice(1000, None), slice(0)):
        expected = type(whole)(*(x if x is None else x[part] for x in vars(whole).values()))
        assert_same_answers(decoder.decode(events[part]), expected)


@pytest.mark.parametrize(
    ("events", "bit_packed", "message"),
    [
        ([[0, 0], [0, 2]], False, r"events\[1, 1\] is 2"),
        ([[np.nan, 0]], False, r"events\[0, 0\] is nan"),
        ([[0, 0, 0]], False, r"shape \(1, 3\).* 2 detectors"),
        ([0, 0], False, r"shape \(2,\)"),
        ([[0], [0, 0]], False, "same length"),
        ([["0", "1"]], False, "dtype"),
        (np.zeros((1, 1), np.uint8), False, "pass bit_packed=True"),
        (np.array([[0], [4]], np.uint8), True, r"events\[1\] has a bit set beyond"),
        ([[1]], True, "must be uint8"),
    ],
)
def test_nonsense_events_are_named(events, bit_packed, message, backend):
    decoder = Decoder(Model.from_matrices(CHAIN, 0.1), backend=backend)
    with pytest.raises(ShotmillError, match=message):
        decoder.decode(events, bit_packed=bit_packed)


@pytest.mark.parametrize(
    "priors",
    [
        [1e-30, 1e-25, 1e-12, 1e-12],
        [0.5, 1e-20, 1e-30],
        [0.5, 0.5, 0.01],
        [0.4999, 0.49999, 0.5, 0.3],
        [0.2],
        [0.5] * 300 + [0.1],
        [0.001] * 300,
    ],
    ids=["tiny", "erased", "twice erased", "nearly erased", "alone", "wide and erased", "wide"],
)
def test_sum_product_in_float32_is_exact_on_one_check_with_any_priors(priors, backend):
    model = Model.from_matrices(np.ones((1, len(priors))), priors)
    settings = SumProduct(max_iterations=1, precision="float32")
    found = Decoder(model, settings, backend=backend).decode([[0]], posteriors=True).posteriors[0]
    with np.errstate(divide="ignore"):
        log_biases = np.log1p(-2 * np.array(priors))
        odd = [-np.expm1(np.delete(log_biases, own).sum()) / 2 for own in range(len(priors))]
    np.testing.assert_allclose(found, np.minimum(-logit(odd), 80) - logit(priors), 1e-6, 2e-5)
