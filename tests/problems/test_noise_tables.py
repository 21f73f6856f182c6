from itertools import product

import numpy as np
import pytest
import stim

from css_codes import HAMMING
from shotmill import (
    Decoder,
    Model,
    NoiseTable,
    ShotmillError,
    Sweep,
    add_noise,
    css_circuit,
    memory_circuit,
)
from shotmill.problems.problem import problem_from_json
from shotmill.sampling.saved_model import encode_model, file_name, read_model
from shotmill.sweep.problems import list_problems
from support import matrix_shots

SILENT = dict.fromkeys(["one_qubit", "two_qubit", "reset", "result", "measured", "idle"], 0)
ENTRY = 'stop.max_shots = 1\n[[problems]]\ncode = "surface"\ndistance = 3\np = 0.01\n'

# The last qubit is measured in X between two rounds, so each round's checks on it are random.
GAUGED = stim.Circuit("""
    R 0 1 2
    X_ERROR(0.05) 0 1
    MX 2
    MPP Z0*Z1 Z1*Z2
    DETECTOR rec[-2]
    DETECTOR rec[-1]
    X_ERROR(0.02) 0 1 2
    M 0 1 2
    DETECTOR rec[-3] rec[-2] rec[-5]
    DETECTOR rec[-1]
    OBSERVABLE_INCLUDE(0) rec[-3]
""")


def problems(tmp_path, text):
    (path := tmp_path / "sweep.toml").write_text(text)
    return list(list_problems(Sweep.from_file(path)))


@pytest.mark.parametrize(("p", "bias"), [(0.01, 0.5), (0.01, 10), (0.5, 3), (0.001, 1e12)])
@pytest.mark.parametrize(("gate", "key"), [("I 0", "one_qubit"), ("II 0 1", "two_qubit")])
def test_a_biased_channel_has_each_paulis_probability(gate, key, p, bias):
    """Each qubit is half of a Bell pair, so that every Pauli fires its own detectors."""
    qubits = len(gate.split()) - 1
    checks = "MPP[noiseless] " + " ".join(f"X{q}*X{q + 2} Z{q}*Z{q + 2}" for q in range(qubits))
    detectors = "\n".join(f"DETECTOR rec[{i}] rec[{i - 2 * qubits}]" for i in range(-2 * qubits, 0))
    circuit = stim.Circuit(f"{checks}\nTICK\n{gate}\nTICK\n{checks}\n{detectors}")
    model = Model.from_circuit(
        add_noise(circuit, p, noise=NoiseTable(**SILENT | {key: 1}, bias=bias))
    )
    assert model.sampled_circuit is None

    outcomes = np.arange(4**qubits)
    found = (outcomes == 0).astype(float)
    for fired, prior in zip(2 ** np.arange(2 * qubits) @ model.checks, model.priors, strict=True):
        found = found * (1 - prior) + found[outcomes ^ fired] * prior
    shares = np.array(
        [2 * bias if set(each) <= set("IZ") else 1 for each in product("IZXY", repeat=qubits)][1:]
    )
    assert found[1:] == pytest.approx(p * shares / shares.sum(), rel=1e-6, abs=1e-17)


def test_a_table_can_spell_out_si1000():
    table = NoiseTable(one_qubit=0.1, reset=2, result=5, idle=0.1, waiting=2)
    for make in (
        lambda noise: memory_circuit("surface", 0.002, distance=3, noise=noise),
        lambda noise: css_circuit(HAMMING, HAMMING, 0.002, rounds=2, noise=noise),
    ):
        assert make(table) == make("si1000") != make("uniform_depolarizing")


@pytest.mark.parametrize(("basis", "expected"), [("X", 0.095), ("Z", 0.01)])
def test_a_bias_moves_faults_from_one_memory_to_the_other(basis, expected):
    noise = NoiseTable(base="phenomenological", result=0.3, bias=9)
    model = Model.from_circuit(css_circuit(HAMMING, HAMMING, 0.1, noise=noise, basis=basis))
    assert sorted(model.basis_model.priors) == pytest.approx(sorted([0.03] * 3 + [expected] * 7))


def test_a_biased_circuit_keeps_its_bases():
    plain, biased = (
        Model.from_circuit(memory_circuit("bb72", 0.002, rounds=2, noise=NoiseTable(bias=bias)))
        for bias in (0.5, 30)
    )
    np.testing.assert_array_equal(biased.other_basis, plain.other_basis)


def test_tables_in_a_spec_are_labelled_and_stored(tmp_path):
    tables = '["si1000", {base = "si1000", result = 2, reset = 2}, {name = "mine", bias = 100}]'
    found = problems(tmp_path, f"{ENTRY}noise = {tables}")
    assert [each.labels()["noise"] for each in found] == ["si1000", "si1000(result:2)", "mine"]
    assert found[2].name == "surface d=3 r=3 Z mine p=0.01"
    assert [problem_from_json(each.model_dump_json()) for each in found] == found
    assert len({each.build().fingerprint for each in found}) == 3


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("{idel = 2}", r"problems\[0\].noise: unknown key 'idel'. Did you mean 'idle'"),
        ("{idle = -1}", "noise.idle: is -1, but must be greater than or equal to 0"),
        ("{idle = true}", "noise.idle: is True, but must be a valid number"),
        ("{bias = 0.1}", "noise.bias: is 0.1, but must be greater than or equal to 0.5"),
        ("{bias = inf}", "noise.bias: is inf, but must be a finite number"),
        ('{name = "si1000"}', "which labels other noise"),
        ('{base = "code_capacity"}', "only for a code that is given as hx and hz"),
        ('{base = "code_capacity", reset = 1}', "has no reset. It takes idle and bias"),
        ('{base = "code_capacity", idle = 0}', "there is no noise"),
        ("{result = 100}", "p is 0.01, but must be from 0 to 0.005"),
        ('"si100"', "noise: is 'si100', but must be 'uniform'"),
    ],
)
def test_a_bad_table_is_named_in_one_line(tmp_path, table, message):
    with pytest.raises(ShotmillError, match=message) as caught:
        [problem.build() for problem in problems(tmp_path, f"{ENTRY}noise = {table}")]
    assert "\n" not in str(caught.value)


def test_gauge_detectors_are_refused_until_the_spec_asks(tmp_path):
    GAUGED.to_file(tmp_path / "gauged.stim")
    text = 'stop.max_shots = 1\n[[problems]]\nfiles = "gauged.stim"\n'
    with pytest.raises(ShotmillError, match=r"non-deterministic.*set gauge_detectors = true"):
        problems(tmp_path, text)[0].build()
    model = problems(tmp_path, text + "gauge_detectors = true")[0].build()

    def histogram(events, observables):
        outcomes = np.hstack([events, observables]) @ 2 ** np.arange(5)
        return np.bincount(outcomes, minlength=32) / len(outcomes)

    events, truth = GAUGED.compile_detector_sampler(seed=1).sample(10**5, separate_observables=True)
    ours = histogram(*matrix_shots(model, 10**5))
    assert ours == pytest.approx(histogram(events, truth), abs=0.008)
    best = histogram(events, truth).reshape(2, 16).min(axis=0).sum()
    errors = (Decoder(model, backend="cpu").decode(events).observables != truth).mean()
    assert errors == pytest.approx(best, abs=0.001)

    (saved := tmp_path / file_name(content := encode_model(model))).write_bytes(content)
    assert read_model(saved).fingerprint == model.fingerprint


def test_asking_for_gauge_detectors_changes_nothing_else():
    circuit = memory_circuit("surface", 0.01, distance=3)
    assert Model.from_circuit(circuit, gauge_detectors=True).circuit == circuit
    random_observable = GAUGED + stim.Circuit("OBSERVABLE_INCLUDE(1) rec[-1]")
    with pytest.raises(ShotmillError, match=r"non-deterministic observables\.$"):
        Model.from_circuit(random_observable, gauge_detectors=True)
    exclusive = stim.Circuit("E(0.1) X0\nELSE_CORRELATED_ERROR(0.1) X1")
    with pytest.raises(ShotmillError, match="no faults that exclude each other"):
        Model.from_circuit(GAUGED[:1] + exclusive + GAUGED[1:], gauge_detectors=True)
