import numpy as np
import pytest
import stim
from scipy import sparse

from css_codes import HAMMING
from shotmill import Model, ShotmillError
from shotmill.problems.css import css_circuit
from shotmill.problems.css_code import logical_operators
from support import public_file

mod2 = pytest.importorskip("ldpc.mod2")


def toric(size):
    ring, one = sparse.eye(size) + sparse.eye(size, k=1), sparse.eye(size)
    ring += sparse.eye(size, k=1 - size)
    hx = sparse.hstack([sparse.kron(ring, one), sparse.kron(one, ring.T)])
    hz = sparse.hstack([sparse.kron(one, ring), sparse.kron(ring.T, one)])
    return sparse.csc_array(hx, dtype=np.uint8), sparse.csc_array(hz, dtype=np.uint8)


@pytest.mark.parametrize("seed", range(5))
def test_logical_operators_commute_and_complete_the_stabilisers(seed):
    rng = np.random.default_rng(seed)
    hx = (rng.random((12, 40)) < 0.2).astype(np.uint8)
    kernel = mod2.nullspace(hx).toarray()
    hz = (rng.integers(2, size=(15, len(kernel))) @ kernel % 2).astype(np.uint8)
    found = logical_operators(sparse.csc_array(hz), sparse.csc_array(hx))
    logicals = np.array([np.isin(range(40), qubits) for qubits in found], np.uint8)
    assert not (hx @ logicals.T % 2).any()
    assert len(logicals) == 40 - mod2.rank(hx) - mod2.rank(hz)
    assert mod2.rank(np.vstack([hz, logicals])) == 40 - mod2.rank(hx)


@pytest.mark.parametrize("basis", ["X", "Z"])
def test_code_capacity_depolarises_each_qubit_once(basis):
    model = Model.from_circuit(css_circuit(HAMMING, HAMMING, 0.03, basis=basis))
    assert (model.num_detectors, model.num_faults, model.num_observables) == (6, 21, 1)
    seen = model.basis_model
    assert sorted(seen.checks.T.toarray().tolist()) == sorted(HAMMING.T.tolist())
    assert seen.priors == pytest.approx(np.full(7, 0.02))


def test_phenomenological_noise_is_stims():
    hz = np.eye(4, 5) + np.eye(4, 5, 1)
    ours = css_circuit(np.zeros((1, 5)), hz, 0.03, noise="phenomenological", rounds=4)
    theirs = stim.Circuit.generated(
        "repetition_code:memory",
        distance=5,
        rounds=4,
        before_round_data_depolarization=0.03,
        before_measure_flip_probability=0.03,
    )
    readout = max(i for i, gate in enumerate(theirs) if gate.name == "X_ERROR")
    theirs.pop(readout)  # ours is perfect
    found, expected = (
        dict(zip(map(bytes, model.checks.T.toarray()), model.priors, strict=True))
        for model in map(Model.from_circuit, (ours, theirs))
    )
    assert found == pytest.approx(expected)


def test_a_code_of_thousands_of_qubits_keeps_its_distance():
    circuit = css_circuit(*toric(40), 0.01)
    assert circuit.num_observables == 2
    assert len(circuit.shortest_graphlike_error()) == 40


def test_a_published_pair_has_its_published_size_and_distance():
    files = (public_file(f"matrices/vecdec_Q{basis}40.mtx") for basis in "XZ")
    circuit = css_circuit(*files, 0.01, noise="phenomenological", rounds=3)
    assert (circuit.num_qubits, circuit.num_observables) == (40, 10)
    assert len(circuit.shortest_graphlike_error()) == 4


@pytest.mark.parametrize(
    ("hx", "hz", "message"),
    [
        (HAMMING, [[0] * 7, [0, 0, 0, 1, 0, 0, 0]], "row 2 of hx and row 1 of hz.*do not commute"),
        (HAMMING, HAMMING.T, "hx has 7 columns and hz has 3"),
        ([[1, 1]], [[1, 1]], "no logical qubit"),
        (sparse.eye(1, 10**6), sparse.eye(1, 10**6), "1,000,000 qubits, and the limit"),
    ],
)
def test_what_is_not_a_css_code_is_refused(hx, hz, message):
    with pytest.raises(ShotmillError, match=message):
        css_circuit(hx, hz, 0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"p": -0.1}, "p is -0.1, but must be from 0 to 0.5"),
        ({"p": float("nan")}, "p is nan"),
        ({"p": [0.1, 0.2]}, "must be one number"),
        ({"rounds": 2.5, "noise": "uniform"}, "must be a whole number"),
        ({"hx": np.transpose(HAMMING), "hz": np.transpose(HAMMING)}, "commute.*transpose them"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with pytest.raises(ShotmillError, match=message):
        css_circuit(**{"hx": HAMMING, "hz": HAMMING, "p": 0.01} | options)
