import pytest
import stim
from hypothesis import given
from hypothesis import strategies as st

from shotmill import Model, ShotmillError, Sweep, memory_circuit
from shotmill.problems.noise import add_noise
from shotmill.sweep.problems import list_problems
from support import built_in, public_file


def circuit(text):
    return stim.Circuit(text.replace(";", "\n"))


def assert_same_faults(found, expected):
    assert found.checks.shape == expected.checks.shape
    assert (found.checks != expected.checks).nnz == 0
    assert (found.observables != expected.observables).nnz == 0
    assert found.priors == pytest.approx(expected.priors, rel=1e-9)


@pytest.mark.parametrize(
    ("name", "p"),
    [
        ("tess_surface_code_Z_d11_si1000_p0.001", 0.001),
        ("tess_superdense_color_code_Z_d11_si1000_p0.001", 0.001),
        ("tess_bb144_Z_si1000_p0.002", 0.002),
    ],
)
def test_si1000_is_the_noise_of_published_circuits(name, p):
    theirs = stim.Circuit.from_file(public_file(f"circuits/{name}.stim"))
    # The bicycle circuit's last layer starts at the end of its loop, with no TICK to say so.
    gates = stim.Circuit(
        str(theirs.without_noise()).replace("}", "}\nTICK" if "bb" in name else "}")
    )
    ours = add_noise(gates, p, noise="si1000")
    assert_same_faults(Model.from_circuit(ours), Model.from_circuit(theirs))


@pytest.mark.parametrize(
    ("noise", "plain", "noisy"),
    [
        (
            "uniform",
            "RX 0;R 1;TICK;TICK;CX 0 1;H 2;TICK;MRX !0",
            "RX 0;Z_ERROR(0.01) 0;R 1;X_ERROR(0.01) 1;DEPOLARIZE1(0.01) 2;TICK;TICK;"
            "CX 0 1;DEPOLARIZE2(0.01) 0 1;H 2;DEPOLARIZE1(0.01) 2;TICK;"
            "MRX(0.01) !0;Z_ERROR(0.01) 0;DEPOLARIZE1(0.01) 1 2",
        ),
        (
            "si1000",
            "REPEAT 1000000000 {;TICK;MR 0;H 1;}",
            "TICK;MR(0.05) 0;X_ERROR(0.02) 0;H 1;DEPOLARIZE1(0.001) 1;REPEAT 999999999 {;"
            "DEPOLARIZE1(0.02) 1;TICK;MR(0.05) 0;X_ERROR(0.02) 0;H 1;DEPOLARIZE1(0.001) 1;};"
            "DEPOLARIZE1(0.02) 1",
        ),
        (
            "uniform",
            "CX 0 1 1 2;TICK",
            "CX 0 1;DEPOLARIZE2(0.01) 0 1;CX 1 2;DEPOLARIZE2(0.01) 1 2;TICK",
        ),
        (
            "uniform",
            "MPP[noiseless] X0*X1;TICK;CX rec[-1] 0 sweep[0] 1;MPAD 0;DETECTOR(1, 2) rec[-1]",
            "MPP[noiseless] X0*X1;TICK;CX rec[-1] 0 sweep[0] 1;MPAD 0;DETECTOR(1, 2) rec[-1]",
        ),
    ],
)
def test_each_operation_gets_its_noise(noise, plain, noisy):
    assert add_noise(circuit(plain), 0.01, noise=noise).approx_equals(circuit(noisy), atol=1e-15)


def test_every_digit_of_p_is_kept():
    noisy = add_noise(circuit("M 0;TICK"), 0.0123456789)
    assert noisy[0].gate_args_copy() == [0.0123456789]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("TICK;REPEAT 2 {;X_ERROR(0.1) 0;}", "already has noise, in X_ERROR"),
        ("TICK;M(0.1) 0", "already has noise, in M"),
        ("TICK;MPP X0*X1", "not defined for MPP"),
        ("TICK;MZZ 0 1", "not defined for MZZ"),
        ("TICK;SPP X0", "not defined for SPP"),
        ("R 0;M 0", "no TICK"),
    ],
)
def test_noise_is_not_guessed(text, message):
    with pytest.raises(ShotmillError, match=message):
        add_noise(circuit(text), 0.001, noise="si1000")


@pytest.mark.parametrize(
    ("code", "distance"), [("bb72", None), ("surface", 3), ("color", 3), ("repetition", 3)]
)
def test_built_in_codes_take_si1000(code, distance):
    noisy = memory_circuit(code, 0.002, noise="si1000", distance=distance, rounds=3)
    uniform = built_in(code, 0.002, distance=distance, rounds=3)
    assert noisy.without_noise().flattened() == uniform.circuit.without_noise().flattened()
    results = {tuple(gate.gate_args_copy()) for gate in noisy.flattened() if gate.name[0] == "M"}
    assert results == {(0.01,)}
    assert Model.from_circuit(noisy).observables.nnz


# Each keeps the qubits in the Z basis, so that every measurement is a detector.
operations = st.sampled_from(
    ["TICK"] * 4
    + ["CX 0 1", "CX 1 2", "CZ 2 3", "SWAP 0 3", "S 0", "X 1 2", "R 3", "Z[noiseless] 2"]
    + [f"{gate};DETECTOR rec[-1]" for gate in ("M 0", "MR 1", "M 2", "MR 3;CX rec[-1] 0")]
)
blocks = st.recursive(
    st.lists(operations, min_size=1, max_size=5).map(";".join),
    lambda parts: st.builds(
        "REPEAT {} {{;{};}}".format,
        st.integers(1, 4),
        st.lists(parts, min_size=1, max_size=3).map(";".join),
    ),
    max_leaves=6,
)


@pytest.mark.parametrize("noise", ["uniform_depolarizing", "si1000"])
@given(st.lists(blocks, min_size=2, max_size=4))
def test_loops_change_nothing_in_the_noise(noise, parts):
    ending = "M 0 1 2 3;" + ";".join(f"DETECTOR rec[-{n}]" for n in range(1, 5))
    looped = circuit(";".join(["R 0 1 2 3;TICK", *parts, ending]))
    found, expected = (add_noise(each, 0.01, noise=noise) for each in (looped, looped.flattened()))
    assert_same_faults(Model.from_circuit(found), Model.from_circuit(expected))


def test_nested_loops_stay_compact():
    looped = circuit("R 0 1 2;REPEAT 1000 {;H 2;REPEAT 1000 {;CX 0 1;TICK;MR 1;};};M 0")
    noisy = add_noise(looped, 0.01, noise="si1000")
    assert noisy.num_measurements == looped.num_measurements
    assert len(str(noisy).splitlines()) < 50


def test_problems_share_a_noise_label_only_if_they_share_the_noise(tmp_path):
    memory_circuit("surface", 0, distance=3).flattened().to_file(path := tmp_path / "gates.stim")
    noises = {"noise": ["uniform", "uniform_depolarizing", "si1000"], "p": 0.003}
    entries = [{"code": "surface", "distance": 3, **noises}, {"files": path, **noises}]
    models = {}
    for problem in list_problems(Sweep(stop={"max_shots": 1}, problems=entries)):
        models.setdefault(problem.labels()["noise"], []).append(problem.build())
    assert [len(models[name]) for name in noises["noise"]] == [1, 2, 2]
    assert_same_faults(*models["uniform_depolarizing"])
    assert_same_faults(*models["si1000"])
    assert models["uniform"][0].priors.sum() < 0.9 * models["uniform_depolarizing"][0].priors.sum()
