import pickle

import numpy as np
import pytest
import stim
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from shotmill import Model, ShotmillError, memory_circuit
from support import dem_model


def faults_of(model):
    columns = zip(model.checks.T.toarray(), model.observables.T.toarray(), strict=True)
    keys = [tuple(tuple(np.flatnonzero(part)) for part in column) for column in columns]
    return dict(zip(keys, model.priors, strict=True))


targets = st.lists(st.sampled_from(["D0", "D1", "D2", "D11", "L0", "L1"]), min_size=1, max_size=4)
lines = st.lists(st.tuples(st.floats(0.001, 0.999), st.lists(targets, min_size=1, max_size=2)))


def as_text(errors):
    return ";".join(f"error({p}) {' ^ '.join(map(' '.join, parts))}" for p, parts in errors)


@given(lines, st.randoms())
def test_a_dem_means_what_its_lines_say_in_any_order(errors, random):
    biases = {}
    for p, parts in errors:
        odd = {name for part in parts for name in part if sum(q.count(name) for q in parts) % 2}
        key = tuple(tuple(sorted(int(n[1:]) for n in odd if n[0] == kind)) for kind in "DL")
        biases[key] = biases.get(key, 1) * (1 - 2 * p)
    biases.pop(((), ()), None)
    model = dem_model(as_text(errors))
    assert faults_of(model) == pytest.approx({key: (1 - bias) / 2 for key, bias in biases.items()})
    random.shuffle(errors)
    assert dem_model(as_text(errors)).fingerprint == model.fingerprint


def test_loops_shifts_and_tags_are_followed():
    model = dem_model("repeat 2 {;error[a (D7) b](0.1) D0 D1 L0;shift_detectors 1;};detector D3")
    assert faults_of(model) == {((0, 1), (0,)): 0.1, ((1, 2), (0,)): 0.1}
    assert model.num_detectors == 6


def test_a_circuit_and_its_split_dem_give_one_model():
    circuit = memory_circuit("surface", 0.01, distance=3)
    split = Model.from_dem(circuit.detector_error_model(decompose_errors=True))
    assert faults_of(split) == pytest.approx(faults_of(Model.from_circuit(circuit)))


def test_matrices_keep_the_callers_columns_and_are_copied():
    checks = sparse.coo_array(([1.0, 0.0, 1.0, 1.0], ([0, 1, 0, 1], [0, 0, 1, 3])), shape=(2, 4))
    model = Model.from_matrices(checks, [0.1, 0.1, 0, 1])
    assert model.checks.toarray().tolist() == [[1, 1, 0, 0], [0, 0, 0, 1]]
    assert model.priors.tolist() == [0.1, 0.1, 0, 1]
    assert checks.nnz == 4


@pytest.mark.parametrize(
    ("checks", "priors", "observables", "message"),
    [
        ([[1, 1]], [0.1, np.nan], None, r"priors\[1\] is nan"),
        ([[1, 1]], [-0.1, 0.1], None, r"priors\[0\] is -0.1"),
        ([[1, 1]], [0.1, 1.5], None, r"priors\[1\] is 1.5"),
        ([[1, 1]], [0.1] * 3, None, r"shape \(3,\), but checks has 2 columns"),
        ([[1, 2]], 0.1, None, r"checks\[0, 1\] is 2"),
        ([1, 1], 0.1, None, "two dimensions"),
        ([[1, 1]], 0.1, [[1]], "observables has 1 columns"),
        ([["a"]], 0.1, None, "not a matrix of numbers"),
    ],
)
def test_nonsense_is_named(checks, priors, observables, message):
    with pytest.raises(ShotmillError, match=message):
        Model.from_matrices(checks, priors, observables)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    circuit = memory_circuit("repetition", 0.01, distance=3)
    path = tmp_path / "mémoire à 3.stim"
    path.write_bytes(f"\n{circuit}\n\n".replace("\n", "\r\n").encode("utf-8-sig"))
    assert Model.from_circuit(path).fingerprint == Model.from_circuit(circuit).fingerprint


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.stim", b"FROB 1", "is not a Stim circuit.*FROB"),
        ("a.stim", "H 0".encode("utf-16"), "Save it as UTF-8"),
        ("a.stim", b"H 0\nM 0\nDETECTOR rec[-1]", "non-deterministic"),
        ("a.stim", b"REPEAT 1000000000 {\nH 0\n}", "limit is 100,000,000"),
        ("a.dem", b"error(0.1) D1000000000000", "limit is 10,000,000"),
        ("a.dem", b"repeat 1000000000 {\nerror(0.1) D0\n}", "limit is 100,000,000"),
        ("a.dem", b"shift_detectors 1000000000000\nerror(0.1) L0", "limit is 10,000,000"),
        ("a.dem", b"error(1.5) D0", "1.5"),
        ("a.dem", b"error(0.1) D0\n\0error(0.1) D1", "NUL byte"),
        ("a.dem", None, "No such file"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ShotmillError, match=f"{name}: .*{message}"):
        (Model.from_dem if name.endswith("dem") else Model.from_circuit)(tmp_path / name)


def test_a_circuit_that_must_be_sampled_keeps_every_digit():
    def exclusive(p):
        return stim.Circuit(f"E({p}) X0\nELSE_CORRELATED_ERROR(0.25) X1\nM 0 1\nDETECTOR rec[-1]")

    model = pickle.loads(pickle.dumps(Model.from_circuit(exclusive(0.123456789))))
    assert stim.Circuit(model.sampled_circuit) == exclusive(0.123456789)
    assert Model.from_circuit(memory_circuit("color", 0.01, distance=3)).sampled_circuit is None
