"""Heralded noise: its shots against Stim's, and its answers against the best that can be given."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import stim
from scipy.stats import chi2_contingency

from shotmill import Auto, Decoder, MinSum, Model, Relay, Sinter
from shotmill.decoding import bits
from shotmill.decoding.devices import open_backend
from shotmill.decoding.heralded import recipe_for
from shotmill.problems.heralds import find_heralds
from shotmill.sampling.experiment import Experiment, Job
from shotmill.sampling.shots import HeraldSource, split_row
from support import assert_same_answers, stim_shots, syndromes_of

BELL = "MPP X0*X1 Z0*Z1;"
SEEN = "MPP X0*X1 Z0*Z1; DETECTOR rec[-1] rec[-{}]; OBSERVABLE_INCLUDE(0) rec[-2] rec[-{}]"
ONE, TWO = SEEN.format(4, 5), SEEN.format(5, 6)
LONE = "DETECTOR rec[-1];"
SMALL = {
    "erasure": f"{BELL} HERALDED_ERASE(0.4123456789) 0; {LONE} {ONE}",
    "certain": f"{BELL} HERALDED_ERASE(1) 0; {LONE} {ONE}",
    "biased": f"{BELL} HERALDED_PAULI_CHANNEL_1(0.05, 0.1, 0.2, 0.55) 0; {LONE} {ONE}",
    "never the identity": f"{BELL} HERALDED_PAULI_CHANNEL_1(0, 0.1, 0.3, 0) 1; {LONE} {ONE}",
    "mixed": f"{BELL} X_ERROR(0.8) 0; DEPOLARIZE1(0.1) 1; HERALDED_ERASE(0.3) 0 1; {LONE} "
    f"DETECTOR rec[-2]; {TWO}",
    "fed back, and seen twice": f"{BELL} HERALDED_PAULI_CHANNEL_1(0.2, 0.1, 0, 0.05) 0; "
    f"CZ rec[-1] 1; {LONE} {LONE} {ONE}; DETECTOR rec[-1] rec[-3] rec[-4]",
    "outcomes alike": "HERALDED_PAULI_CHANNEL_1(0.15, 0.2, 0.05, 0.15) 0; DETECTOR rec[-1]; M 0; "
    "OBSERVABLE_INCLUDE(0) rec[-1]",
}


def model_of(text):
    return Model.from_circuit(stim.Circuit(text.replace(";", "\n")))


def erased_surface_code(distance=5, erasure=0.3):
    options = {"distance": distance, "rounds": 2, "before_round_data_depolarization": 0.01}
    lines = stim.Circuit.generated("surface_code:unrotated_memory_z", **options).flattened()
    noisy = [place for place, line in enumerate(lines) if line.name == "DEPOLARIZE1"]
    qubits = lines[noisy[0]].targets_copy()
    circuit = lines[: noisy[0]]  # The heralds come before every other measurement.
    circuit.append("HERALDED_ERASE", qubits, erasure)
    for back in range(len(qubits)):
        circuit.append("DETECTOR", stim.target_rec(-1 - back))
    return Model.from_circuit(circuit + lines[noisy[0] :])


def drawn(model, start, count, backend="cpu"):
    device = open_backend(backend)
    rows = HeraldSource.of(model, find_heralds(model), 3).sampler(device)(start, count)
    events, flips = split_row(device.to_host(rows), model.num_detectors)
    return bits.unpack(events, model.num_detectors), bits.unpack(flips, model.num_observables)


def histogram(events, flips):
    rows = np.hstack([flips, events])
    return np.bincount(rows @ (1 << np.arange(rows.shape[1])), minlength=1 << rows.shape[1])


@pytest.mark.parametrize("case", SMALL)
def test_shots_are_distributed_as_stims_and_get_the_likeliest_answer(case):
    model = model_of(SMALL[case])
    events, flips = drawn(model, 0, 100_000)
    counts = np.array([histogram(events, flips), histogram(*stim_shots(model, 100_000))])
    assert np.array_equal(counts[0] > 0, counts[1] > 0)
    assert chi2_contingency(counts[:, counts[0] > 0]).pvalue > 1e-3
    assert np.array_equal(drawn(model, 777, 50)[0], events[777:827])

    events = np.unique(events, axis=0)
    result = Decoder(model).decode(events, corrections=True)
    assert np.array_equal(syndromes_of(model.checks, result.corrections), events)
    assert np.array_equal(syndromes_of(model.observables, result.corrections), result.observables)
    assert (model.checks[:1] @ result.corrections.T.astype(int)).max() == 1  # one outcome a herald
    seen = counts[1].reshape(-1, 2)[events @ (1 << np.arange(model.num_detectors))]
    chosen = np.where(result.observables[:, 0], seen[:, 1], seen[:, 0])
    assert (chosen > 0.8 * seen.max(axis=1)).all()


@pytest.mark.parametrize(
    "text",
    [
        f"{BELL} HERALDED_ERASE(0.3) 0; {ONE}",
        f"{BELL} HERALDED_ERASE(0.3) 0 1; {LONE} DETECTOR rec[-1] rec[-2]; {TWO}",
        f"{BELL} HERALDED_ERASE(0.3) 0; {LONE} E(0.2) X0; ELSE_CORRELATED_ERROR(0.3) Z0; {ONE}",
    ],
    ids=["no detector", "a shared detector", "other exclusive faults"],
)
def test_other_circuits_are_left_to_stim(text):
    model = model_of(text)
    assert find_heralds(model) is None
    assert Decoder(model).decode(stim_shots(model, 100)[0]).converged.all()


@pytest.mark.parametrize(
    "settings", [Auto(), Relay(detectors="basis", legs=5, osd_order=0)], ids=["default", "basis"]
)
def test_heralds_help_and_corrections_keep_their_columns(settings):
    model = erased_surface_code()
    events, truth = stim_shots(model, 300)
    result = Decoder(model, settings).decode(events, corrections=True, posteriors=True)
    shown = model if isinstance(settings, Auto) else model.basis_model
    kept = events if shown is model else events[:, model.basis_detectors]
    assert np.array_equal(syndromes_of(shown.checks, result.corrections), kept)
    assert result.posteriors.shape == result.corrections.shape

    blind = Decoder(replace(model, sampled_circuit=None), MinSum(detectors="basis", osd_order=5))
    errors = (result.observables != truth).sum()
    assert 2 * errors < (blind.decode(events).observables != truth).sum()


def test_relay_on_all_detectors_does_not_stall_on_erased_qubits():
    model = erased_surface_code()
    assert Decoder(model, Relay(legs=10)).decode(stim_shots(model, 200)[0]).converged.mean() > 0.95


def test_a_pickled_decoder_keeps_its_heralds():
    decoder = Decoder(model := model_of(SMALL["erasure"]))
    copy, events = pickle.loads(pickle.dumps(decoder)), stim_shots(model, 20)[0]
    assert find_heralds(copy.model) is not None
    assert_same_answers(copy.decode(events), decoder.decode(events))


def test_a_sinter_decoder_takes_heralds_as_detectors():
    model = erased_surface_code(3, 0.01)
    events, truth = stim_shots(model, 200)
    result = Decoder(model, Sinter(decoder="pymatching"), threads=1).decode(events)
    assert (result.observables != truth).mean() < 0.05


@pytest.mark.parametrize("backend", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_an_experiment_counts_what_the_decoder_gets_wrong_on_the_cpu(backend):
    model = erased_surface_code(erasure=0.4)
    decoder = Decoder(model, Auto(precision="float32"), backend="cpu")
    events, truth = drawn(model, 0, 300)
    assert np.array_equal(drawn(model, 0, 300, backend)[0], events)
    expected = decoder.decode(events, corrections=True)
    same = Decoder(model, decoder.settings, backend=backend)
    assert_same_answers(same.decode(events, corrections=True), expected)

    job = Job(HeraldSource.of(model, find_heralds(model), 3), recipe_for(model, decoder.settings))
    (device := open_backend(backend)).workspace_bytes = 1 << 20  # which makes many slices
    found = Experiment(pickle.loads(pickle.dumps(job)), device).run(np.array([0, 300]))
    assert len(found.failed_shots) > 5
    assert np.array_equal(found.failed_shots, np.flatnonzero(expected.observables != truth))
