from itertools import groupby, product

import numpy as np
import pymatching
import pytest
from scipy import sparse

from shotmill import Cascade, Decoder, Matching, Model, Pairing, ShotmillError, default_decoder
from shotmill.decoding.default_matchable import pairing_stage
from shotmill.decoding.gpu.pairing import pairing_source
from shotmill.decoding.gpu.source import OPTIONS
from shotmill.decoding.views import Views
from support import assert_same_answers, built_in, matrix_shots, stim_shots, syndromes_of

SURFACE = built_in("surface", 0.003, distance=5)


def line(priors):
    """A repetition code whose observable is on a bit in its middle."""
    bits = len(priors)
    checks = np.eye(bits - 1, bits) + np.eye(bits - 1, bits, 1)
    return Model.from_matrices(checks, priors, np.eye(1, bits, bits // 2))


def test_on_a_line_the_confidence_is_the_gap_between_the_only_two_answers(backend):
    model = line([0.1, 0.02, 0.2, 0.05, 0.01, 0.3])
    faults = np.array(list(product([False, True], repeat=6)))
    weights = faults @ np.log(1 / model.priors - 1)
    lighter = weights < weights[::-1]  # than its complement, which has the same syndrome
    events = syndromes_of(model.checks, faults[lighter])
    result = Decoder(model, Pairing(), backend=backend).decode(events, corrections=True)
    right = (result.corrections == faults[lighter]).all(axis=1)
    assert right.mean() > 0.9
    assert np.array_equal(result.observables, result.corrections[:, 3:4])
    assert result.weight[right] == pytest.approx(weights[lighter][right], abs=0.05)
    gaps = (weights[::-1] - weights)[lighter] * right
    assert np.mean(abs(result.confidence - gaps) < 0.05) > 0.9


def test_the_confidence_is_the_gap_that_exact_matching_finds(backend):
    events, flips = stim_shots(SURFACE, 4000)
    result = Decoder(SURFACE, Pairing(), backend=backend).decode(events)
    # With the observable as one more detector, matching finds the lightest answer of either class.
    seen = SURFACE.basis_model
    forced = sparse.vstack([seen.checks, seen.observables], "csc")
    exact = pymatching.Matching(forced, weights=np.log(1 / seen.priors - 1))
    own, other = (
        exact.decode_batch(np.hstack([events[:, SURFACE.basis_detectors], f]), return_weights=True)
        for f in (result.observables, ~result.observables)
    )
    gap = np.maximum(other[1] - own[1], 0)
    assert np.mean(abs(result.confidence - gap) < 0.1) > 0.97
    assert gap[result.confidence >= 12].min() > 8
    wrong = (result.observables != flips)[:, 0]
    assert wrong.sum() > 10
    assert not wrong[result.confidence >= 12].any()


def test_corrections_explain_both_bases_and_change_no_answer(backend):
    events, decoder = stim_shots(SURFACE, 300)[0], Decoder(SURFACE, Pairing(), backend=backend)
    result = decoder.decode(events, corrections=True)
    assert np.array_equal(syndromes_of(SURFACE.checks, result.corrections), events)
    assert np.array_equal(syndromes_of(SURFACE.observables, result.corrections), result.observables)
    assert np.array_equal(decoder.decode(events).observables, result.observables)


def test_threads_change_no_answer():
    events = stim_shots(SURFACE, 9000)[0]
    one, two = (Decoder(SURFACE, Pairing(), backend="cpu", threads=n) for n in (1, 2))
    assert_same_answers(two.decode(events), one.decode(events))


def test_a_crowded_shot_goes_to_the_next_stage(backend):
    model = line([0.001] * 101)
    decoder = Decoder(model, Cascade(stages=[Pairing(), Matching()]), backend=backend)
    events = np.arange(100) < np.array([[1], [100]])
    assert decoder.decode(events).stage.tolist() == [0, 1]


def test_a_ring_is_refused():
    ring = Model.from_matrices(np.eye(5) + np.roll(np.eye(5), 1, axis=1), 0.1, np.eye(1, 5))
    with pytest.raises(ShotmillError, match="two boundaries"):
        Decoder(ring, Pairing(), backend="cpu").decode(matrix_shots(ring, 1)[0])
    assert pairing_stage(Views(ring), "normal") is None


@pytest.mark.parametrize(
    ("distance", "p", "rounds", "kinds"),
    [
        (3, 0.003, 3, ["lookup", "ensemble"]),
        (5, 0.003, 5, ["lookup", "pairing", "lookup", "ensemble"]),
        (7, 0.003, 7, ["lookup", "pairing", "ensemble"]),
        (5, 0.003, 100, ["lookup", "pairing", "window"]),
        (15, 0.001, 15, ["lookup", "pairing", "matching"]),
        (7, 0.03, 50, ["lookup", "matching"]),
    ],
)
def test_long_or_noisy_models_go_to_matching(distance, p, rounds, kinds):
    stages = default_decoder(built_in("surface", p, distance=distance, rounds=rounds)).stages
    assert [kind for kind, _ in groupby(stage.kind for stage in stages)] == kinds


def test_the_kernel_compiles():
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    options = [each.encode() for each in (*OPTIONS, "--gpu-architecture=sm_75")]
    program = nvrtc.nvrtcCreateProgram(pairing_source().encode(), b"pairing.cu", 0, [], [])[1]
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = bytes(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert not failed, log.decode()


@pytest.mark.gpu
@pytest.mark.parametrize(("distance", "p"), [(3, 0.001), (7, 0.01), (11, 0.003)])
def test_the_gpu_gives_the_same_bits(distance, p):
    model = built_in("surface", p, distance=distance)
    events = stim_shots(model, 5000)[0]
    on_gpu, on_cpu = (Decoder(model, Pairing(), backend=each) for each in ("gpu", "cpu"))
    assert_same_answers(on_gpu.decode(events), on_cpu.decode(events))
    assert_same_answers(*(each.decode(events[:200], corrections=True) for each in (on_gpu, on_cpu)))
