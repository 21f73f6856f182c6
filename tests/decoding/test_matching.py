import json
from importlib.metadata import version

import numpy as np
import pymatching
import pytest
import stim

from shotmill import Cascade, Decoder, Lookup, Model, ShotmillError, Sinter, Sweep, memory_circuit
from shotmill.decoding import description
from shotmill.decoding.edges import is_matchable
from shotmill.decoding.settings import Matching, Parts
from shotmill.decoding.views import Views
from shotmill.store.sweeps import Contents
from shotmill.sweep.plan import Plan

CIRCUIT = memory_circuit("surface", 0.006, distance=5)
SURFACE = Model.from_circuit(CIRCUIT)
EVENTS, FLIPS = CIRCUIT.compile_detector_sampler(seed=1).sample(6000, separate_observables=True)


def errors(observables):
    return (observables != FLIPS).any(axis=1)


def assert_corrections_are_the_answer(model, settings, events, backend):
    decoder = Decoder(model, settings, backend=backend, threads=1)
    plain, result = decoder.decode(events), decoder.decode(events, corrections=True)
    faults = result.corrections.T.astype(int)
    assert np.array_equal(result.observables, plain.observables)
    assert np.array_equal((model.checks @ faults).T % 2, events)
    assert np.array_equal((model.observables @ faults).T % 2, plain.observables)
    return result


def test_matching_from_matrices_is_as_good_as_correlated_pymatching(backend):
    dem = CIRCUIT.detector_error_model(decompose_errors=True)
    peer = pymatching.Matching.from_detector_error_model(dem, enable_correlations=True)
    theirs = errors(peer.decode_batch(EVENTS, enable_correlations=True))
    model = Model.from_matrices(SURFACE.checks, SURFACE.priors, SURFACE.observables)
    result = Decoder(model, Matching(), backend=backend, threads=1).decode(EVENTS)
    ours = errors(result.observables)
    assert ours.sum() <= 1.05 * theirs.sum() < errors(peer.decode_batch(EVENTS)).sum()
    assert result.converged.all()
    assert ours[result.confidence < np.median(result.confidence)].sum() > 0.65 * ours.sum()


def test_corrections_join_the_two_bases_into_the_models_own_faults(backend):
    result = assert_corrections_are_the_answer(SURFACE, Matching(), EVENTS[:200], backend)
    in_both = np.diff(SURFACE.checks.indptr) > 2
    assert result.corrections[:, in_both].any()


def test_a_tie_is_broken_in_the_same_way_with_corrections(backend):
    every = (np.arange(32)[:, None] >> np.arange(5)) & 1
    line = Model.from_matrices(np.eye(5, 6) + np.eye(5, 6, 1), 0.1, np.eye(1, 6))
    result = assert_corrections_are_the_answer(line, Matching(), every, backend)
    assert result.weight == pytest.approx(result.corrections.sum(axis=1) * np.log(9), rel=1e-5)
    assert result.corrections.sum(axis=1).max() == 3


def test_odd_models_get_the_likeliest_answer_or_none(backend):
    dem = """
        error(0.1) D0 D1
        error(0.1) D1 D2 L0
        error(0.01) D3
        error(0.2) D3 L1
        error(0.9) D4 L2
        error(0.1) L0
        detector D5
    """
    decoder = Decoder(Model.from_dem(stim.DetectorErrorModel(dem)), Matching(), backend=backend)
    result = decoder.decode([[1, 0, 1, 1, 1, 0], [0] * 6, [1, 0, 0, 0, 0, 0], [0, 0, 0, 1, 0, 1]])
    assert result.converged.tolist() == [True, True, False, False]
    assert result.observables[:2].astype(int).tolist() == [[1, 1, 1], [0, 0, 0]]
    assert decoder.decode(np.zeros((0, 6))).observables.shape == (0, 3)


def test_a_model_with_larger_faults_is_refused():
    model = Model.from_circuit(memory_circuit("bb72", 0.001, rounds=1))
    assert is_matchable(Views(SURFACE))
    assert not is_matchable(Views(model))
    with pytest.raises(ShotmillError, match="at most two detectors of each basis"):
        Decoder(model, Matching(), backend="cpu").decode(np.zeros((1, model.num_detectors)))


def test_sinter_decoders_take_matrices_and_parts():
    correlated = Sinter(decoder="pymatching-correlated")
    matrices = Model.from_matrices(SURFACE.checks, SURFACE.priors, SURFACE.observables)
    expected = errors(Decoder(SURFACE, correlated, threads=1).decode(EVENTS).observables).sum()
    for settings in (correlated, Parts(decoders=[Cascade(stages=[Lookup(), correlated])])):
        found = Decoder(matrices, settings, threads=1).decode(EVENTS).observables
        assert errors(found).sum() <= expected


def test_pymatchings_version_is_part_of_a_points_identity(monkeypatch, tmp_path):
    sweep = Sweep(
        problems=[{"code": "surface", "distance": 3, "p": 0.01}],
        decoders=[{"kind": "cascade", "stages": [{"kind": "matching"}]}, {"kind": "relay"}],
        stop={"max_shots": 100},
    )
    before = Plan(sweep, "cpu", Contents(tmp_path)).points
    assert json.loads(before[0].labels["decoder_packages"]) == {"pymatching": version("pymatching")}
    monkeypatch.setattr(description, "version", lambda _: "99")
    after = Plan(sweep, "cpu", Contents(tmp_path)).points
    assert [old.id == new.id for old, new in zip(before, after, strict=True)] == [False, True]
