"""The ensemble, against exhaustive search and against the decoders that it is made of."""

import numpy as np
import pytest

from shotmill import Decoder, Ensemble, Model, Relay, Table
from shotmill.decoding.distance import HIGH_DISTANCE, rough_distance
from shotmill.decoding.views import Views
from support import built_in, matrix_shots, stim_shots, syndromes_of


def lightest_by_class(model):
    """(classes, syndromes): the least weight of each, by trying every fault on every state."""
    rows = np.vstack([model.checks.toarray(), model.observables.toarray()])
    least = np.full(1 << len(rows), np.inf)
    least[0], states = 0, np.arange(len(least))
    for key, p in zip((1 << np.arange(len(rows))) @ rows, model.priors, strict=True):
        least = np.minimum(least, least[states ^ key] + np.log(1 / p - 1))
    return least.reshape(-1, 1 << model.num_detectors)


def test_it_finds_the_lightest_solution_and_the_gap_to_the_other_class(backend):
    model = built_in("surface", 0.02, distance=3, rounds=2)
    events = stim_shots(model, 400)[0]
    least = lightest_by_class(model)[:, events @ (1 << np.arange(model.num_detectors))]
    found = Decoder(model, Ensemble(members=16), backend=backend).decode(events, corrections=True)

    np.testing.assert_array_equal(syndromes_of(model.checks, found.corrections), events)
    np.testing.assert_allclose(found.weight, found.corrections @ np.log(1 / model.priors - 1), 1e-5)
    assert np.isclose(found.weight, least.min(axis=0), atol=1e-3).mean() > 0.98
    gaps = np.abs(least[0] - least[1])
    assert (close := gaps < 1.5).sum() > 30
    assert np.isclose(found.confidence[close], gaps[close], atol=1e-3).mean() > 0.9


def test_more_members_never_find_a_heavier_solution_on_average(backend):
    model = built_in("bb72", 0.008, rounds=2)
    events = stim_shots(model, 60)[0]
    one, five = (
        Decoder(model, Ensemble(members=members, steps=3), backend=backend).decode(events).weight
        for members in (1, 5)
    )
    assert (five <= one).all()
    assert (five < one - 1).sum() > 10


def test_a_model_with_one_basis_is_decoded_whole(backend):
    checks = np.random.default_rng(0).random((12, 30)) < 0.25
    model = Model.from_matrices(checks, np.linspace(0.01, 0.1, 30))
    events = matrix_shots(model, 200)[0]
    exact, found = (
        Decoder(model, s, backend=backend).decode(events) for s in (Table(), Ensemble())
    )
    assert np.isclose(found.weight, exact.weight, atol=1e-3).mean() > 0.98


def test_a_shot_that_no_run_solves_is_unconverged(backend):
    model = built_in("bb72", 0.02, rounds=2)
    weak = Ensemble(members=2, steps=2, decoder=Relay(first_iterations=1, legs=0))
    found = Decoder(model, weak, backend=backend).decode(stim_shots(model, 20)[0])
    assert not found.converged.any()
    assert (found.confidence == 0).all()
    assert np.isinf(found.weight).all()


@pytest.mark.parametrize(
    ("code", "options", "distance"),
    [
        ("surface", {"distance": 3}, 3),
        ("surface", {"distance": 11, "rounds": 3}, 11),
        ("repetition", {"distance": 9}, 9),
        ("bb72", {"rounds": 2}, 6),
        ("bb108", {}, 8),
        ("bb144", {}, HIGH_DISTANCE),  # Its logical errors of 10 and 11 faults are few.
    ],
)
def test_the_rough_distance_of_known_codes(code, options, distance):
    graph = Views(built_in(code, 0.001, **options)).graph("basis")
    assert rough_distance(graph) == distance
