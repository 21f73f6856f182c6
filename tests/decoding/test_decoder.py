import pickle

import numpy as np
import pytest
from pydantic import ValidationError

from shotmill import Cascade, Decoder, MinSum, Relay, ShotmillError, SumProduct
from shotmill.decoding import devices
from shotmill.decoding.cards import Gpu
from shotmill.decoding.cpu import backend as cpu
from shotmill.decoding.precision import with_precision
from support import assert_same_answers, built_in, significantly_worse, stim_shots, syndromes_of


@pytest.fixture(scope="module")
def model():
    return built_in("bb72", 0.006, rounds=2)


@pytest.fixture(scope="module")
def events(model):
    return stim_shots(model, 200)[0]


def test_a_cascade_hands_on_only_what_is_unconverged(model, events, backend):
    stages = [
        MinSum(max_iterations=2, detectors="basis"),
        Relay(first_iterations=5, legs=1, leg_iterations=5),
        MinSum(max_iterations=3, detectors="basis", osd_order=0),
    ]
    alone = [Decoder(model, stage, backend=backend).decode(events) for stage in stages]
    result = Decoder(model, Cascade(stages=stages), backend=backend).decode(events)

    last = np.argmax([each.converged for each in alone], axis=0)
    assert set(last) == {0, 1, 2}
    np.testing.assert_array_equal(result.stage, last)
    picked = last, np.arange(len(events))
    np.testing.assert_array_equal(
        result.observables, np.array([a.observables for a in alone])[picked]
    )
    totals = np.cumsum([each.iterations for each in alone], axis=0)
    np.testing.assert_array_equal(result.iterations, totals[picked])


@pytest.mark.parametrize("detectors", ["basis", "correlated"])
def test_a_cascade_over_different_detectors_corrects_them_all(detectors, model, events, backend):
    stages = [MinSum(max_iterations=3, detectors=detectors), MinSum(osd_order=0)]
    decoder = Decoder(model, Cascade(stages=stages), backend=backend)
    plain, found = decoder.decode(events), decoder.decode(events, corrections=True)
    assert set(found.stage) == {0, 1}
    np.testing.assert_array_equal(found.observables, plain.observables)
    np.testing.assert_array_equal(syndromes_of(model.checks, found.corrections), events)
    flips = syndromes_of(model.observables, found.corrections)
    np.testing.assert_array_equal(flips, plain.observables)


def test_a_solution_outlasts_a_later_stage_that_finds_none(model, events, backend):
    short = {"detectors": "basis", "legs": 2, "solutions": 3}
    stages = [Relay(**short, min_solutions=3), MinSum(detectors="basis", max_iterations=1)]
    first, both = (
        Decoder(model, settings, backend=backend).decode(events)
        for settings in (Relay(**short), Cascade(stages=stages))
    )
    outlasting = first.converged & ~both.converged
    assert outlasting.sum() > 10
    np.testing.assert_array_equal(both.observables[outlasting], first.observables[outlasting])


def test_a_doubtful_shot_goes_on_though_it_has_converged(model, events, backend):
    quick = MinSum(detectors="basis", max_iterations=20)
    alone = Decoder(model, quick, backend=backend).decode(events)
    least = float(np.median(alone.confidence[alone.converged]))
    stages = [quick.model_copy(update={"min_confidence": least}), Relay(detectors="basis")]
    both = Decoder(model, Cascade(stages=stages), backend=backend).decode(events)
    np.testing.assert_array_equal(both.stage, alone.confidence < least)
    assert (both.stage & alone.converged).any()


@pytest.mark.parametrize("osd_order", [None, 0, 5])
@pytest.mark.parametrize("solutions", [1, 3])
def test_the_weight_is_that_of_the_corrections(solutions, osd_order, model, events, backend):
    settings = Relay(first_iterations=5, legs=3, solutions=solutions, osd_order=osd_order)
    found = Decoder(model, settings, backend=backend).decode(events, corrections=True)
    weights = np.where(found.converged, found.corrections @ np.log(1 / model.priors - 1), np.inf)
    np.testing.assert_allclose(found.weight, weights, atol=1e-4)


def test_basis_corrections_are_faults_of_the_basis_model(model, events, backend):
    decoder = Decoder(model, MinSum(detectors="basis", osd_order=0), backend=backend)
    corrections = decoder.decode(events, corrections=True).corrections
    found = syndromes_of(model.basis_model.checks, corrections)
    np.testing.assert_array_equal(found, events[:, model.basis_detectors])


def test_osd_leaves_converged_shots_alone(model, events, backend):
    plain, mended = (
        Decoder(model, MinSum(max_iterations=5, osd_order=order), backend=backend).decode(
            events, corrections=True
        )
        for order in (None, 7)
    )
    assert 0 < plain.converged.mean() < mended.converged.mean() == 1
    assert (plain.corrections == mended.corrections)[plain.converged].all()


def test_a_sweep_over_more_faults_finds_lighter_solutions(model, events, backend):
    sweeps = [{"osd_order": 0}, *({"osd_order": 7, "osd_faults": n} for n in (1, 80, 10**6, None))]
    none, one, some, too_many, every = (
        Decoder(model, MinSum(max_iterations=5, **sweep), backend=backend).decode(events).weight
        for sweep in sweeps
    )
    np.testing.assert_array_equal(none, one)  # The likeliest fault is always a pivot.
    np.testing.assert_array_equal(too_many, every)
    assert ((every <= some) & (some <= none)).all()
    assert every.sum() < some.sum() < none.sum()


def test_the_lowest_posterior_ranks_better_with_all_detectors(model, backend):
    events, truth = stim_shots(model, 600)

    def failures(ranking):
        settings = MinSum(max_iterations=10, osd_order=0, osd_ranking=ranking)
        return (Decoder(model, settings, backend=backend).decode(events).observables != truth).any(
            1
        )

    assert significantly_worse(failures("final"), failures("lowest"))


def test_a_decoder_pickles(model, events, backend):
    decoder = Decoder(model, Relay(detectors="basis", solutions=2), backend=backend)
    expected = decoder.decode(events)
    assert_same_answers(pickle.loads(pickle.dumps(decoder)).decode(events), expected)


def test_threads_and_memory_change_nothing(model, events, monkeypatch):
    def decode(threads):
        settings = MinSum(max_iterations=4, osd_order=1)
        return Decoder(model, settings, backend="cpu", threads=threads).decode(
            events, posteriors=True
        )

    expected = decode(1)
    assert_same_answers(decode(3), expected)
    monkeypatch.setattr(cpu, "_free_bytes", lambda: 4 << 20)
    assert_same_answers(decode(3), expected)
    monkeypatch.setattr(cpu, "_free_bytes", lambda: 1 << 16)
    with pytest.raises(ShotmillError, match="GiB of memory"):
        decode(1)


def test_a_gpu_is_never_swapped_for_a_cpu(model, monkeypatch):
    with pytest.raises(ShotmillError, match="CPU cannot decode in float16"):
        Decoder(model, MinSum(precision="float16"), backend="cpu")
    monkeypatch.setattr(devices, "visible_gpus", list)
    with pytest.raises(ShotmillError, match="no NVIDIA GPU"):
        Decoder(model, backend="gpu")
    monkeypatch.setattr(devices, "visible_gpus", lambda: [Gpu("A100", (8, 0), 1, 12)])
    with pytest.raises(ShotmillError, match=r"A100.*absent_package is not installed.*cuda12"):
        devices.choose_backend("auto", needs=("absent_package",))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solution": 5}, "Did you mean 'solutions'"),
        ({"gamma_min": 0.7}, "above gamma_max"),
        ({"legs": 10**9}, "the limit is"),
        ({"gamma0": float("nan")}, "gamma0"),
        ({"osd_order": True}, "must be a number"),
        ({"osd_ranking": "lowest"}, "Set osd_order"),
        ({"osd_order": 0, "osd_faults": 5}, "osd_order is at least 1"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValidationError, match=message):
        Relay(**options)


def test_auto_is_float16_on_a_gpu_unless_min_sum_is_left_to_guess():
    stages = [MinSum(), SumProduct(), Relay(), MinSum(osd_order=0), MinSum()]
    chosen = [s.precision for s in with_precision(Cascade(stages=stages), "gpu").stages]
    assert chosen == ["float16", "float32", "float16", "float16", "float32"]
