import numpy as np
import pytest
import stim

from shotmill import Model, ShotmillError, memory_circuit
from shotmill.problems.codes import BICYCLE_CODES, bicycle_circuit
from support import built_in, public_file


@pytest.mark.parametrize("basis", ["X", "Z"])
@pytest.mark.parametrize(
    ("code", "n", "k"),
    [("bb72", 72, 12), ("bb90", 90, 8), ("bb108", 108, 8), ("bb144", 144, 12), ("bb288", 288, 12)],
)
def test_bicycle_codes_have_their_published_sizes(code, n, k, basis):
    model = built_in(code, 0.001, basis=basis, rounds=2)  # Stim checks that it is deterministic
    assert (model.num_detectors, model.num_observables) == (2 * n, k)
    assert len(model.basis_detectors) == 3 * n // 2
    x, z = (BICYCLE_CODES[code].code.check_matrix(each).toarray() for each in "XZ")
    assert not (x @ z.T % 2).any()


def test_the_gross_code_has_the_published_graph():
    model = built_in("bb144", 0.003)
    assert (*model.checks.shape, model.checks.nnz) == (1728, 67_752, 391_320)
    assert (*model.basis_model.checks.shape, model.basis_model.checks.nnz) == (936, 8784, 30_672)


@pytest.mark.parametrize(
    ("code", "options", "fingerprint"),
    [
        ("bb72", {}, "ba2f0ebd3ace41ab"),
        ("bb90", {"basis": "X", "rounds": 2}, "11ea41ec24ddf9ec"),
        ("surface", {"distance": 3}, "e091bcf480750d0b"),
    ],
)
def test_built_in_models_are_those_that_released_stores_resume_on(code, options, fingerprint):
    assert built_in(code, 0.003, **options).fingerprint.startswith(fingerprint)


@pytest.mark.parametrize("a", ["x^3+y+y^2", "X³ + Y + Y²", "x**9+y^{-5} + y*y", "x^3y^0+y^(1)+yy"])
def test_a_polynomial_means_the_same_however_it_is_written(a):
    circuit = bicycle_circuit(6, 6, a, "y^3+x+x^2", 0.003, rounds=2)
    assert circuit == memory_circuit("bb72", 0.003, rounds=2)


@pytest.mark.parametrize("basis", ["X", "Z"])
@pytest.mark.parametrize(
    ("ell", "m", "a", "b", "k"),
    [
        (3, 3, "x+1+y", "x+1+xy^2", 4),
        (4, 4, "1+x", "1+y", 2),  # the toric code
        (24, 1, "1+x^2+x^8+x^15", "1+x^2+x^12+x^17", 6),  # [[48,6,8]], arXiv:1904.02703
        (63, 1, "1+x+x^14+x^16+x^22", "1+x^3+x^13+x^20+x^42", 28),  # [[126,28,8]], likewise
        (7, 1, "1+x+x^3", "1+x^2+x^3+x^4", 6),  # B is (1 + x)·A, so k is twice A's degree
    ],
)
def test_bicycle_codes_of_any_weight_have_a_valid_cycle(ell, m, a, b, k, basis):
    circuit = bicycle_circuit(ell, m, a, b, 0.001, rounds=2, basis=basis)
    assert Model.from_circuit(circuit).num_observables == k  # Stim checks that it is deterministic
    for layer in str(circuit).split("TICK"):
        busy = [q for line in layer.splitlines() if "CX" in line for q in line.split()[1:]]
        assert len(busy) == len(set(busy))


@pytest.mark.parametrize(
    ("ell", "a", "message"),
    [
        (6, "x^3+z", "has the term 'z'"),
        (6, "x3+y", "has the term 'x3'"),
        (6, "x-1", "has the term 'x-1'"),
        (6, "x+", "has the term ''"),
        (6, "x+x^7", r"x and x\^7 are equal"),
        (6, "x", "no logical qubit"),
        (10**12, "x+y", "12,000,000,000,000 qubits, and the limit is 50,000"),
    ],
)
def test_a_bad_bicycle_code_is_refused(ell, a, message):
    with pytest.raises(ShotmillError, match=message):
        bicycle_circuit(ell, 6, a, "y^3+x+x^2", 0.001, rounds=1)


def test_the_built_in_noise_is_that_of_ibms_circuit():
    ours = built_in("bb72", 0.003).basis_model
    theirs = Model.from_circuit(public_file("circuits/relay_bb72_Z_p0.003.stim")).basis_model
    # They differ in the idling of the last cycle, which touches a few faults.
    assert ours.priors.sum() == pytest.approx(theirs.priors.sum(), rel=0.02)
    assert np.isin(ours.priors.round(9), theirs.priors.round(9)).mean() > 0.95


@pytest.mark.parametrize(
    ("code", "options", "message"),
    [
        ("repetition", {"distance": 3, "basis": "X"}, 'no memory in basis "X"'),
        ("color", {"distance": 3, "basis": "X"}, 'no memory in basis "X"'),
        ("color", {"distance": 4}, "odd"),
        ("surface", {}, "needs a distance"),
        ("bb72", {"distance": 5}, "has distance 6"),
        ("bb73", {}, "must be one of"),
        ("bb72", {"noise": "sd6"}, "must be one of uniform, .*si1000"),
    ],
)
def test_what_a_code_lacks_is_refused(code, options, message):
    with pytest.raises(ShotmillError, match=message):
        memory_circuit(code, 0.001, **options)


@pytest.mark.parametrize("basis", ["X", "Z"])
def test_basis_detectors_are_the_stabilisers_that_the_first_round_fixes(basis):
    model = built_in("surface", 0.001, distance=5, basis=basis)
    places = model.circuit.get_detector_coordinates()
    own = {(x, y) for x, y, time in places.values() if time == 0}
    assert model.basis_detectors.tolist() == [d for d, (x, y, _) in places.items() if (x, y) in own]


def test_basis_detectors_do_not_depend_on_the_gate_set():
    circuit, with_cz = memory_circuit("surface", 0.001, distance=3), stim.Circuit()
    for gate in circuit.flattened():
        if gate.name == "CX":
            with_cz.append("H", gate.targets_copy()[1::2])
            with_cz.append("CZ", gate.targets_copy())
            with_cz.append("HERALDED_ERASE", [], 0.01)
            with_cz.append("DEPOLARIZE2", gate.targets_copy(), 0.001)
            with_cz.append("H", gate.targets_copy()[1::2])
        else:
            with_cz.append(gate)
    found, expected = (Model.from_circuit(each).basis_detectors for each in (with_cz, circuit))
    assert found.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "name", ["tess_surface_code_Z_d11_si1000_p0.001", "relay_color_d5_Z_p0.003"]
)
def test_basis_detectors_match_the_annotations_of_public_circuits(name):
    model = Model.from_circuit(public_file(f"circuits/{name}.stim"))
    in_z = [d for d, at in model.circuit.get_detector_coordinates().items() if at[3] >= 3]
    assert model.basis_detectors.tolist() == in_z


def test_every_detector_of_a_repetition_code_is_in_its_basis():
    model = built_in("repetition", 0.01, distance=5)
    assert len(model.basis_detectors) == model.num_detectors


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: built_in("color", 0.001, distance=3), "needs a CSS memory"),
        (lambda: Model.from_circuit(stim.Circuit("M(0.1) 0\nDETECTOR rec[-1]")), "an observable"),
    ],
)
def test_basis_says_why_it_cannot(model, message):
    with pytest.raises(ShotmillError, match=message):
        _ = model().basis_detectors
