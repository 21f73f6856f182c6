"""Correlated stages, and the cascade that is made of them."""

import pickle

import numpy as np
import pytest
import stim
from scipy.special import expit

from shotmill import Auto, Decoder, MinSum, Model, Relay, SumProduct, default_decoder
from shotmill.decoding import bits
from shotmill.decoding.answers import Answers
from shotmill.decoding.devices import open_backend
from shotmill.decoding.precision import with_precision
from shotmill.decoding.recipe import Recipe
from shotmill.decoding.stages.propagation import Disturbance, PriorMaker
from shotmill.decoding.views import Views
from shotmill.sampling.experiment import Experiment, Job
from support import built_in, significantly_worse, stim_shots, syndromes_of


def failures(model, settings, backend, shots):
    events, truth = stim_shots(model, shots)
    found = Decoder(model, settings, backend=backend).decode(events)
    return (found.observables != truth).any(axis=1)


def test_a_fault_found_in_the_other_basis_raises_its_partner():
    """Half of a Bell pair suffers X, Y or Z. Given that it was Y or Z, it was Y 1 time in 4."""
    circuit = stim.Circuit("""
        H 0
        CX 0 1
        X_ERROR(0.002) 0
        Y_ERROR(0.001) 0
        Z_ERROR(0.003) 0
        MPP X0*X1 Z0*Z1
        DETECTOR rec[-2]
        DETECTOR rec[-1]
        OBSERVABLE_INCLUDE(0) rec[-1]
    """)
    links = Views(Model.from_circuit(circuit)).links("basis")
    other = bits.pack(np.array([[False], [True]]))
    priors = PriorMaker(links, "float64", open_backend("cpu"))(other, other[:, :0], Disturbance())
    np.testing.assert_allclose(expit(priors).ravel(), [0.0021, 0.25], rtol=0.02)


def test_correlated_priors_make_fewer_errors_than_one_basis_alone(backend):
    model = built_in("bb72", 0.004)
    alone, helped = (
        failures(model, Relay(detectors=which, legs=5), backend, 1500)
        for which in ("basis", "correlated")
    )
    assert significantly_worse(alone, helped)


@pytest.mark.parametrize("kind", [MinSum, SumProduct])
def test_a_correlated_answer_explains_its_basis(kind, backend):
    model = built_in("bb72", 0.005, rounds=2)
    events, _ = stim_shots(model, 100)
    settings = kind(detectors="correlated", max_iterations=4, osd_order=0)
    found = Decoder(model, settings, backend=backend).decode(events, corrections=True)
    explained = syndromes_of(model.basis_model.checks, found.corrections)
    np.testing.assert_array_equal(explained, events[:, model.basis_detectors])


def test_with_no_other_basis_correlated_is_basis(backend):
    model = built_in("repetition", 0.1, distance=5)
    alone, helped = (
        failures(model, MinSum(detectors=which), backend, 500) for which in ("basis", "correlated")
    )
    assert 0 < alone.sum() == helped.sum()


def test_a_shot_with_too_few_solutions_is_unconverged(backend):
    model = built_in("bb72", 0.006, rounds=2)
    events, short = stim_shots(model, 300)[0], {"detectors": "basis", "legs": 2, "solutions": 3}
    one, three = (
        Decoder(model, Relay(**short, min_solutions=least), backend=backend).decode(events)
        for least in (1, 3)
    )
    assert 0 < three.converged.sum() < one.converged.sum()
    np.testing.assert_array_equal(one.observables, three.observables)


def test_the_default_is_no_worse_than_relay_5_or_osd(backend):
    model = built_in("surface", 0.015, distance=3)
    ours = failures(model, None, backend, 4000)
    assert ours.sum() > 200
    for theirs in (Relay(solutions=5), MinSum(max_iterations=80, osd_order=10)):
        assert not significantly_worse(ours, failures(model, theirs, backend, 4000))


def test_an_attempt_gives_the_final_answers_of_the_shots_that_need_no_more(backend):
    model = built_in("bb144", 0.002, rounds=2)
    device = open_backend(backend)
    chain = Recipe.of(model, with_precision(default_decoder(model), backend)).build(device)
    events = device.xp.asarray(bits.pack(stim_shots(model, 200)[0]))
    needs_more, *attempted = map(device.to_host, chain.attempt(events))
    final = Answers(*map(device.to_host, chain.decode(events)))
    assert set(final.stage[~needs_more]) == {0, 1}
    assert final.stage[needs_more].min() == 2
    np.testing.assert_equal(Answers(*attempted).take(~needs_more), final.take(~needs_more))


def test_the_defaults_corrections_are_in_the_models_own_columns(backend):
    model = built_in("surface", 0.01, distance=3)
    events, _ = stim_shots(model, 50)
    decoder = pickle.loads(pickle.dumps(Decoder(model, Auto(precision="float32"), backend=backend)))
    found = decoder.decode(events, corrections=True)
    np.testing.assert_array_equal(syndromes_of(model.checks, found.corrections), events)


@pytest.mark.parametrize("postselected", [[], [3, 7]], ids=str)
def test_counts_do_not_depend_on_how_many_shots_wait_for_a_later_stage(postselected, backend):
    model = built_in("surface", 0.015, distance=3).postselect(postselected)
    job, found = Job.of(model, with_precision(default_decoder(model), backend), 0), []
    for room in (1 << 24, 1 << 14):
        device = open_backend(backend)
        device.workspace_bytes = room
        found.append(Experiment(job, device).run(np.array([5, 16, 900, 2000])))
    np.testing.assert_equal(found[0].counts, found[1].counts)
    np.testing.assert_array_equal(found[0].failed_shots, found[1].failed_shots)
