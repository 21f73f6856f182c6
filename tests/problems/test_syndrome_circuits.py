import hashlib
from collections import Counter

import numpy as np
import pytest
import stim
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from css_codes import HAMMING, bb72, hypergraph_product, rotated_surface, shuffled
from shotmill import Decoder, Model, Relay, ShotmillError, css_circuit, memory_circuit
from support import stim_shots

mod2 = pytest.importorskip("ldpc.mod2")


def layers(circuit):
    return [stim.Circuit(text) for text in str(circuit.flattened()).split("TICK")]


def stims_distance(circuit, most_events):
    return len(
        circuit.search_for_undetectable_logical_errors(
            dont_explore_detection_event_sets_with_size_above=most_events,
            dont_explore_edges_with_degree_above=most_events,
            dont_explore_edges_increasing_symptom_degree=False,
        )
    )


@settings(max_examples=20, deadline=None)
@given(
    seed=st.integers(0, 2**32),
    qubits=st.integers(1, 12),
    x_checks=st.integers(1, 5),
    z_checks=st.integers(1, 5),
    rounds=st.integers(1, 8),
    basis=st.sampled_from("XZ"),
    noise=st.sampled_from(["uniform", "si1000"]),
)
def test_random_codes_get_circuits_that_measure_their_checks(
    seed, qubits, x_checks, z_checks, rounds, basis, noise
):
    rng = np.random.default_rng(seed)
    hx = (rng.random((x_checks, qubits)) < 0.35).astype(np.uint8)
    kernel = mod2.nullspace(hx).toarray()
    hz = (rng.integers(2, size=(z_checks, len(kernel))) @ kernel % 2).astype(np.uint8)
    assume(k := qubits - mod2.rank(hx) - mod2.rank(hz))
    circuit = css_circuit(hx, hz, 0.001, noise=noise, basis=basis, rounds=rounds)

    circuit.detector_error_model()  # Stim refuses a detector or an observable that is random.
    own, other = (m[m.any(axis=1)] for m in ((hx, hz) if basis == "X" else (hz, hx)))
    assert circuit.num_observables == k
    assert circuit.num_detectors == (rounds + 1) * len(own) + (rounds - 1) * len(other)
    gates = circuit.without_noise()
    for layer in layers(gates):
        used = Counter(t.value for each in layer for t in each.targets_copy() if t.is_qubit_target)
        assert set(used.values()) <= {1}

    # A qubit that starts out flipped fires its own checks, in the first round only.
    qubit = int(rng.integers(qubits))
    flipped = stim.Circuit()
    for each in gates.flattened():
        flipped.append(each)
        if each.name in ("R", "RX") and stim.GateTarget(qubit) in each.targets_copy():
            flipped.append("Z_ERROR" if basis == "X" else "X_ERROR", qubit, 1)
    (events,) = flipped.compile_detector_sampler().sample(1)
    assert np.flatnonzero(events).tolist() == np.flatnonzero(own[:, qubit]).tolist()


@pytest.mark.parametrize("basis", ["X", "Z"])
@pytest.mark.parametrize(
    ("code", "distance"),
    [
        (shuffled(rotated_surface(3)), 3),
        (rotated_surface(4), 4),
        (shuffled(rotated_surface(5)), 5),
        (shuffled(hypergraph_product(HAMMING)), 3),
        (hypergraph_product(np.eye(3, 4, dtype=int) + np.eye(3, 4, 1, dtype=int)), 4),
    ],
    ids=["surface-3", "surface-4", "surface-5", "hamming-product", "unrotated-4"],
)
def test_surface_and_product_codes_keep_their_distance(code, distance, basis):
    circuit = css_circuit(*code, 0.001, noise="uniform", basis=basis, rounds=2)
    assert stims_distance(circuit, 4) == distance


@pytest.mark.parametrize(("code", "depth"), [(rotated_surface(7), 6), (bb72(), 8)])
def test_a_round_is_as_shallow_as_the_published_one(code, depth):
    short, long = (css_circuit(*shuffled(code), 0, noise="uniform", rounds=r) for r in (6, 7))
    assert long.num_ticks - short.num_ticks == depth


def test_uniform_noise_is_the_built_in_bicycle_codes():
    """Both have 8 layers and the same gates, so each round must add the same noise."""

    def of_one_round(make):
        short, long = (
            Counter(
                (each.name, *each.gate_args_copy())
                for each in make(rounds).flattened()
                for target in each.targets_copy()
                if each.name != "DETECTOR" and not is_on_ancilla(each, target)
            )
            for rounds in (6, 7)
        )
        return long - short

    def is_on_ancilla(instruction, target):  # which here is always about to be reset
        return instruction.name == "DEPOLARIZE1" and target.value >= 72

    ours = of_one_round(lambda r: css_circuit(*bb72(), 0.003, noise="uniform", rounds=r))
    assert ours == of_one_round(lambda r: memory_circuit("bb72", 0.003, rounds=r))
    readout = [
        each.gate_args_copy()
        for each in css_circuit(*bb72(), 0.003, noise="uniform").flattened()
        if each.name == "M" and each.targets_copy()[0].value < 72
    ]
    assert readout == [[], []]


@pytest.mark.parametrize(("noise", "p"), [("uniform", 0.004), ("si1000", 0.002)])
def test_bb72_from_matrices_makes_at_most_twice_the_built_ins_errors(noise, p):
    def errors(circuit):
        model = Model.from_circuit(circuit)
        events, truth = stim_shots(model, 3000)
        decoder = Decoder(model, Relay(detectors="basis", legs=5, osd_order=0), backend="cpu")
        return (decoder.decode(events).observables != truth).any(axis=1).sum()

    built_in = errors(memory_circuit("bb72", p, noise=noise))
    assert 50 < errors(css_circuit(*shuffled(bb72()), p, noise=noise, rounds=6)) < 2 * built_in


def test_a_code_always_gets_the_same_circuit():
    """Stored points' identities depend on it. Steane's code goes through the whole search."""
    circuits = (css_circuit(*code, 0, noise="uniform") for code in ((HAMMING, HAMMING), bb72()))
    digest = hashlib.sha256("".join(map(str, circuits)).encode()).hexdigest()
    assert digest.startswith("e0224f1294322b50")


@pytest.mark.parametrize(
    ("hx", "hz", "options", "message"),
    [
        (HAMMING, np.eye(1, 7), {}, "row 0 of hx and row 0 of hz.*do not commute"),
        ([[1, 1]], [[1, 1]], {}, "no logical qubit"),
        (np.ones((1, 102)), np.ones((1, 102)), {}, "hx: has 102 ones in one row"),
        (HAMMING, HAMMING, {"noise": "circuit"}, "must be one of .*si1000"),
        (HAMMING, HAMMING, {"noise": "si1000", "p": 0.2}, "from 0 to 0.1"),
    ],
)
def test_bad_input_is_refused(hx, hz, options, message):
    with pytest.raises(ShotmillError, match=message):
        css_circuit(hx, hz, **{"p": 0.01, "noise": "uniform"} | options)
