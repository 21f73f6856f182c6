"""The search among explanations of one or two faults, and how a chain weighs searches' answers."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotmill import Cascade, Decoder, Ensemble, Lookup, MinSum, Model
from support import built_in, dem_model, stim_shots, syndromes_of


@given(st.integers(0, 999), st.sampled_from([1, 2]))
def test_it_finds_the_lightest_explanation_that_enumeration_does(backend, seed, max_faults):
    rng = np.random.default_rng(seed)
    rows = rng.random((8, 14)) < 0.25
    model = Model.from_matrices(rows[:6], rng.uniform(0.001, 0.3, 14), rows[6:])
    sets = [each for size in range(3) for each in combinations(range(14), size)]
    faults = np.array([np.isin(np.arange(14), each) for each in sets])
    keys = syndromes_of(model.checks, faults) @ (1 << np.arange(6))
    weights, lightest = np.log(1 / model.priors - 1), np.full(64, np.inf)
    np.minimum.at(lightest, keys, faults @ weights)
    lightest[~np.isin(np.arange(64), keys[faults.sum(axis=1) <= max_faults])] = np.inf

    events = np.arange(64)[:, None] >> np.arange(6) & 1
    decoder = Decoder(model, Lookup(max_faults=max_faults), backend=backend)
    found = decoder.decode(events, corrections=True)
    np.testing.assert_allclose(found.weight, lightest, atol=1e-5)
    solved, answers = found.converged, found.corrections[found.converged]
    np.testing.assert_allclose(answers @ weights, lightest[solved], atol=1e-5)
    np.testing.assert_array_equal(syndromes_of(model.checks, answers), events[solved])
    np.testing.assert_array_equal(
        syndromes_of(model.observables, answers), found.observables[solved]
    )


def test_its_confidence_is_the_gap_to_the_other_class(backend):
    model = dem_model("error(0.01) D0 L0; error(0.05) D0 D1; error(0.05) D1")
    found = Decoder(model, Lookup(), backend=backend).decode([[1, 0]])
    assert found.observables.tolist() == [[True]]
    assert found.confidence[0] == pytest.approx(np.log(19 * 19 / 99), abs=1e-4)


def test_of_two_searches_the_lighter_answer_stands_and_the_other_is_its_rival(backend):
    model = built_in("surface", 0.01, distance=3)
    events = stim_shots(model, 2000)[0]
    poor = Ensemble(members=1, steps=2, jitter=0.9, decoder=MinSum(max_iterations=1, osd_order=0))
    first, second, both = (
        Decoder(model, settings, backend=backend).decode(events)
        for settings in (Lookup(), poor, Cascade(stages=[Lookup(min_confidence=40), poor]))
    )
    np.testing.assert_array_equal(both.weight, np.minimum(first.weight, second.weight))
    lighter = (first.weight < second.weight)[:, None]
    expected = np.where(lighter, first.observables, second.observables)
    np.testing.assert_array_equal(both.observables, expected)
    rivals = first.converged & (first.observables != second.observables)[:, 0]
    assert (rivals & lighter[:, 0]).sum() > 5
    assert (both.confidence <= abs(first.weight - second.weight) + 1e-4)[rivals].all()
