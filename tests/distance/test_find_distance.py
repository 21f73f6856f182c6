from itertools import combinations

import numpy as np
import pytest
import stim

from css_codes import HAMMING, bb72, hypergraph_product, rotated_surface, shuffled
from shotmill import Model, ShotmillError, css_circuit, find_distance, memory_circuit
from shotmill.bit_matrices import BitMatrix
from shotmill.distance.lone_faults import low_distance_warning
from shotmill.distance.symmetries import Symmetries
from support import built_in, dem_model


def proven_weight(model, **options):
    """The weight of a bound, once its faults have been multiplied out."""
    found = find_distance(model, **{"seconds": 60, "backend": "cpu", "threads": 1} | options)
    assert len(set(found.faults)) == found.weight
    assert (model.priors[found.faults] > 0).all()
    assert not (model.checks[:, found.faults].toarray().sum(axis=1) % 2).any()
    assert (model.observables[:, found.faults].toarray().sum(axis=1) % 2).any()
    return found.weight


@pytest.mark.parametrize(
    ("code", "published"), [("bb72", 6), ("bb90", 8), ("bb108", 8), ("bb144", 10)]
)
def test_published_circuit_distances_are_reached(code, published):
    assert proven_weight(built_in(code, 0.001), target=published) == published


def test_bb288s_distance_is_reached_among_symmetric_errors_however_it_is_numbered():
    model, rng = built_in("bb288", 0.001, rounds=1), np.random.default_rng(0)
    rows, columns = map(rng.permutation, model.checks.shape)
    checks, observables = model.checks[rows][:, columns], model.observables[:, columns]
    assert proven_weight(Model.from_matrices(checks, 0.001, observables), target=16) == 16


def test_a_symmetry_only_reorders_the_rows():
    checks, rng = shuffled(bb72())[0], np.random.default_rng(0)
    symmetries = Symmetries(BitMatrix(checks))
    images = {tuple(image) for _ in range(20) if (image := symmetries.draw(rng)) is not None}
    assert len(images) > 10
    for image in images:
        assert sorted(checks[:, image].tolist()) == sorted(checks.tolist())
    assert not Symmetries(BitMatrix(rng.integers(2, size=(20, 40)))).are_possible


@pytest.mark.gpu
def test_the_gross_codes_circuit_distance_is_reached_on_a_gpu():
    assert proven_weight(built_in("bb144", 0.001), target=10, backend="gpu") == 10


@pytest.mark.parametrize(
    "circuit",
    [
        memory_circuit("repetition", 0.01, distance=7, rounds=9),
        memory_circuit("surface", 0.001, distance=4, basis="X", noise="si1000"),
        memory_circuit("color", 0.001, distance=3),
        memory_circuit("color", 0.001, distance=5, rounds=2),
        css_circuit(HAMMING, HAMMING, 0.01),
        css_circuit(HAMMING, HAMMING, 0.01, noise="uniform", rounds=3),
    ],
    ids=["repetition", "surface", "color-3", "color-5", "steane", "steane-circuit"],
)
def test_small_circuits_agree_with_stims_search(circuit):
    expected = circuit.search_for_undetectable_logical_errors(
        dont_explore_detection_event_sets_with_size_above=5,
        dont_explore_edges_with_degree_above=5,
        dont_explore_edges_increasing_symptom_degree=False,
    )
    assert proven_weight(Model.from_circuit(circuit), target=len(expected)) == len(expected)


@pytest.mark.parametrize("seed", range(6))
def test_random_matrices_agree_with_trying_every_set(seed):
    rng = np.random.default_rng(seed)
    checks, observables = rng.integers(2, size=(10, 16)), rng.integers(2, size=(3, 16))
    priors = rng.choice([0, 1e-9, 0.1, 0.5, 0.9, 1], 16, p=[0.1, 0.1, 0.5, 0.1, 0.1, 0.1])
    least = next(
        size
        for size in range(1, 17)
        for faults in map(list, combinations(np.flatnonzero(priors), size))
        if not (checks[:, faults].sum(axis=1) % 2).any()
        and (observables[:, faults].sum(axis=1) % 2).any()
    )
    assert proven_weight(Model.from_matrices(checks, priors, observables), target=least) == least


def test_an_error_through_time_is_found_though_no_window_holds_it():
    chain = ";".join(f"error(0.1) D{i} D{i + 1}" for i in range(11))
    model = dem_model(f"error(0.1) D0;{chain};error(0.1) D11 L0")
    assert proven_weight(model, seconds=1, target=13) == 13


def test_faults_of_both_bases_count_where_they_are_no_sum_of_others():
    """Each basis alone needs five faults. Three that lie in both make a shorter error."""
    chains = [
        f"error(0.1) D{start}{flip};error(0.1) D{start + 3};"
        + ";".join(f"error(0.1) D{i} D{i + 1}" for i in range(start, start + 3))
        for start, flip in ((0, " L0"), (4, ""))
    ]
    mixed = "error(0.1) D0 D4 L0;error(0.1) D0 D2 D4 D6;error(0.1) D2 D6"
    model = dem_model(";".join([*chains, mixed])).with_basis([0, 1, 2, 3])
    assert proven_weight(model, seconds=1) == 3


@pytest.mark.parametrize(
    ("code", "distance"),
    [(rotated_surface(9), 9), (hypergraph_product(HAMMING), 3), (bb72(), 6)],
    ids=["surface", "product", "bb72"],
)
def test_no_lighter_error_is_found_in_generated_circuits(code, distance):
    model = Model.from_circuit(css_circuit(*shuffled(code), 0.001, noise="uniform", rounds=3))
    assert proven_weight(model, target=distance) == distance
    assert proven_weight(model, seconds=0.3) >= distance


@pytest.mark.parametrize(
    ("text", "faults", "warning"),
    [
        ("error(0.1) L0; error(0.2) D0", [1], "distance 1: fault 1 flips L0 and fires no"),
        (
            "error(0.2) D0 D1 L1; error(0.01) D0 D1 L0 L1; error(0.1) D0",
            [1, 2],
            "at most 2: faults 1 and 2 both fire D0 D1, but differ in L0",
        ),
    ],
)
def test_one_or_two_faults_are_found_with_no_search(text, faults, warning):
    found = find_distance(model := dem_model(text), seconds=0)
    assert (found.faults.tolist(), found.is_exact) == (faults, True)
    assert warning in low_distance_warning(model)


def test_no_warning_is_given_of_faults_that_cannot_do_harm():
    assert low_distance_warning(built_in("surface", 0.001, distance=3)) is None
    assert (
        low_distance_warning(dem_model("error(0.1) D0; error(0.1) D0 L0").postselect([0])) is None
    )
    assert low_distance_warning(Model.from_matrices([[1, 1]], [0.1, 0], [[0, 1]])) is None


@pytest.mark.parametrize("text", ["error(0.1) D0 L0; error(0.1) D0 D1", "logical_observable L0"])
def test_a_model_with_no_logical_error_has_no_bound(text):
    found = find_distance(dem_model(text), seconds=0.05, backend="cpu")
    assert (found.weight, found.faults.tolist(), found.is_exact) == (None, [], False)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (stim.Circuit(), {}, "model is a Circuit"),
        (dem_model("error(0.1) D0"), {}, "no observables"),
        (dem_model("error(0.1) L0"), {"seconds": float("nan")}, "seconds is nan"),
        (dem_model("error(0.1) L0"), {"seconds": "5"}, "seconds is '5'"),
        (dem_model("error(0.1) L0"), {"target": 2.5}, "target is 2.5"),
        (dem_model("error(0.1) L0"), {"seed": -1}, "seed is -1"),
        (dem_model("error(0.1) L0"), {"backend": "tpu"}, "backend is 'tpu'"),
    ],
)
def test_bad_input_is_refused(model, options, message):
    with pytest.raises(ShotmillError, match=message):
        find_distance(model, **options)
