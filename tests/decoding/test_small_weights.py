"""The default is exact on small models, and never miscorrects a lone fault of any."""

from itertools import product

import numpy as np
import pytest
import stim
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from shotmill import (
    Decoder,
    MinSum,
    Model,
    ShotmillError,
    Table,
    css_circuit,
    default_decoder,
    memory_circuit,
)
from support import built_in, dem_model, matrix_shots, ragged_model, stim_shots, syndromes_of


def hamming(rows):
    return (np.arange(1, 2**rows) >> np.arange(rows)[:, None]) & 1


def hamming_code(rows, p):
    return Model.from_circuit(css_circuit(hamming(rows), hamming(rows), p))


def weights(model, faults):
    return faults @ np.abs(np.log(np.clip(model.priors, 1e-200, 1) / (1 - model.priors + 1e-200)))


@pytest.mark.parametrize(("p", "rate"), [(0.001, 9.3e-6), (0.02, 0.0035), (0.15, 0.131)])
def test_the_steane_codes_error_rate_is_the_least_possible(p, rate, backend):
    """Every one of the 4^7 Pauli errors is decoded, and the wrong ones' chances are added up."""
    paulis = np.array(list(product(range(4), repeat=7)))
    x, z, checks = paulis & 1, paulis >> 1, hamming(3)
    events = np.hstack([z @ checks.T, x @ checks.T]) % 2
    model = hamming_code(3, p)
    singles = np.hstack([np.zeros((7, 3), int), checks.T])  # what a lone X fires
    predicted = Decoder(model, backend=backend).decode(np.vstack([singles, events])).observables
    wrong = predicted[7:, 0] != x @ predicted[:7, 0] % 2
    assert np.where(paulis > 0, p / 3, 1 - p).prod(axis=1) @ wrong == pytest.approx(rate, rel=0.02)


@pytest.mark.parametrize(
    "model",
    [
        lambda: hamming_code(3, 0.001),
        lambda: hamming_code(4, 0.001),
        lambda: hamming_code(5, 0.001),
        lambda: built_in("surface", 0.001, distance=3, basis="X", noise="si1000"),
        lambda: built_in("color", 0.001, distance=5),
        lambda: built_in("bb72", 0.001, rounds=2),
    ],
    ids=["steane", "15-7-3", "31-21-3", "surface", "colour", "bb72"],
)
def test_a_lone_fault_is_corrected_unless_a_likelier_explanation_exists(model, backend):
    model = model()
    events, truth = model.checks.T.toarray(), model.observables.T.toarray()
    found = Decoder(model, backend=backend).decode(events, corrections=True)
    np.testing.assert_array_equal(syndromes_of(model.checks, found.corrections), events)
    wrong = (found.observables != truth).any(axis=1) & events.any(axis=1)
    own = np.log(1 / model.priors - 1)
    assert (weights(model, found.corrections)[wrong] <= own[wrong] + 1e-6).all()


small_models = st.tuples(
    st.integers(1, 5), st.integers(0, 3), st.integers(1, 9), st.integers(0, 99)
)


@given(small_models)
def test_a_small_model_gets_its_likeliest_class(backend, sizes):
    detectors, observables, faults, seed = sizes
    rng = np.random.default_rng(sizes)
    rows = rng.random((detectors + observables, faults)) < rng.choice([0.2, 0.5])
    priors = rng.choice([0, 1e-9, 0.01, 0.1, 0.2, 0.4, 0.5, 0.8, 1], faults)
    model = Model.from_matrices(rows[:detectors], priors, rows[detectors:])

    sets = np.array(list(product([False, True], repeat=faults)))
    keys = (sets @ rows.T.astype(int) % 2) @ (1 << np.arange(len(rows)))
    chances = np.bincount(keys, np.where(sets, priors, 1 - priors).prod(axis=1), 1 << len(rows))
    chances = chances.reshape(1 << observables, 1 << detectors)
    events = np.arange(1 << detectors)[:, None] >> np.arange(detectors) & 1
    found = Decoder(model, backend=backend).decode(events, corrections=True)

    possible = chances.sum(axis=0) > 0
    np.testing.assert_array_equal(found.converged, possible, err_msg=f"seed {seed}")
    chosen = chances[found.observables @ (1 << np.arange(observables)), np.arange(len(events))]
    np.testing.assert_allclose(chosen, chances.max(axis=0), rtol=1e-9)
    explained = found.corrections[possible] @ rows.T.astype(int) % 2
    np.testing.assert_array_equal(explained, np.hstack([events, found.observables])[possible])


def test_sixteen_independent_detectors_are_tabulated_however_many_repeat_them(backend):
    chain = np.eye(16, 17, dtype=int) + np.eye(16, 17, 1, dtype=int)
    redundant = np.vstack([chain, np.random.default_rng(0).integers(0, 2, (100, 16)) @ chain % 2])
    model = Model.from_matrices(redundant, 0.3, np.eye(1, 17))
    assert default_decoder(model).stages == (Table(),)
    faults = np.random.default_rng(1).random((500, 17)) < 0.3
    found = Decoder(model, backend=backend).decode(syndromes_of(model.checks, faults))
    np.testing.assert_array_equal(found.observables[:, 0], faults[:, 0] ^ (faults.sum(axis=1) > 8))
    odds = np.abs(17 - 2 * faults.sum(axis=1)) * np.log(0.7 / 0.3)
    np.testing.assert_allclose(found.confidence, odds, atol=0.01)


def test_a_table_refuses_a_large_model():
    with pytest.raises(ShotmillError, match="16 independent detectors"):
        Decoder(built_in("bb72", 0.001, rounds=2), Table(), backend="cpu").decode(
            np.zeros((1, 144))
        )


def test_the_default_ignores_idle_qubits_and_the_circuit_itself():
    circuit = memory_circuit("bb72", 0.003, rounds=2)
    models = (
        Model.from_circuit(circuit),
        Model.from_circuit(circuit + stim.Circuit("I 200")),
        Model.from_dem(circuit.detector_error_model()),
    )
    assert len({default_decoder(model) for model in models}) == 1


def test_parts_are_decoded_as_if_alone(backend):
    patch = built_in("surface", 0.008, distance=5, rounds=2)
    parts = [patch, hamming_code(3, 0.05), patch, ragged_model(), dem_model("error(0.2) D0 D1")]
    shots = [matrix_shots(part, 150, seed)[0] for seed, part in enumerate(parts)]
    checks, flips = (
        sparse.block_diag([getattr(part, name) for part in parts], "csc")
        for name in ("checks", "observables")
    )
    # The parts' detectors take turns, as they do in the rounds of one circuit.
    order = np.argsort(np.concatenate([np.arange(p.num_detectors) for p in parts]), kind="stable")
    whole = Model.from_matrices(checks[order], np.concatenate([p.priors for p in parts]), flips)
    events = np.hstack(shots)[:, order]

    found = Decoder(whole, backend=backend).decode(events, corrections=True)
    alone = [Decoder(p, backend=backend).decode(s) for p, s in zip(parts, shots, strict=True)]
    np.testing.assert_array_equal(found.observables, np.hstack([a.observables for a in alone]))
    np.testing.assert_array_equal(syndromes_of(whole.checks, found.corrections), events)


@pytest.mark.parametrize("settings", [None, MinSum(osd_order=0)], ids=["default", "min-sum"])
def test_detectors_that_no_fault_fires_cost_no_kernel_anything(settings, backend):
    model = dem_model("error(0.1) D0 L0; error(0.1) D2000000 L1")
    events = np.zeros((3, model.num_detectors), bool)
    events[[0, 1, 2], [0, 2_000_000, 77]] = True
    decoder = Decoder(model, settings, backend=backend)
    found = decoder.decode(events)
    assert found.observables.tolist() == [[1, 0], [0, 1], [0, 0]]
    assert found.converged.tolist() == [True, True, False]
    assert decoder._recipe.views.graph("all").num_checks == 2


@pytest.mark.parametrize("settings", [None, MinSum(osd_order=0)], ids=["default", "min-sum"])
def test_a_great_many_observables_are_kept_sparse(settings, backend):
    one_each = sparse.eye_array(20_000)
    model = Model.from_matrices(one_each, np.linspace(0.01, 0.2, 20_000), one_each)
    events = matrix_shots(model, 4)[0]
    decoder = Decoder(model, settings, backend=backend)
    np.testing.assert_array_equal(decoder.decode(events).observables, events)
    assert decoder._recipe.views.graph("all").observable_words.shape == (20_000, 1)


def test_no_pair_of_faults_defeats_the_default_at_distance_5(backend):
    model = built_in("surface", 0.001, distance=5, rounds=2)
    pairs = np.column_stack(np.triu_indices(model.num_faults, 1))
    events, truth = (
        np.bitwise_xor.reduce(np.packbits(m.T.toarray(), axis=1, bitorder="little")[pairs], axis=1)
        for m in (model.checks, model.observables)
    )
    found = Decoder(model, backend=backend).decode(events, bit_packed=True)
    wrong = (found.observables != truth).any(axis=1)
    assert len(pairs) > 50_000
    assert (found.weight[wrong] <= np.log(1 / model.priors - 1)[pairs[wrong]].sum(axis=1)).all()


def test_the_least_confident_shots_hold_the_errors(backend):
    model = built_in("surface", 0.006, distance=5, rounds=3)
    events, truth = stim_shots(model, 4000)
    found = Decoder(model, backend=backend).decode(events)
    wrong = (found.observables != truth).any(axis=1)
    assert wrong.sum() > 20
    assert wrong[np.argsort(found.confidence)[:400]].sum() > 0.6 * wrong.sum()
