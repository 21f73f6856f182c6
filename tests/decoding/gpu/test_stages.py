"""In float32, each kind of stage gives the same bits on the GPU as on the CPU."""

import numpy as np
import pytest
from scipy import sparse

from shotmill import Auto, Cascade, Decoder, Ensemble, Lookup, MinSum, Model, Relay, Table
from shotmill.decoding.nesting import with_bp
from support import assert_same_answers, built_in, matrix_shots, ragged_model

pytestmark = pytest.mark.gpu

BRIEF = Relay(first_iterations=8, legs=2, leg_iterations=6, osd_order=0)
DEFAULT = Auto(precision="float32")


def side_by_side():
    models = [built_in("surface", 0.02, distance=3, rounds=rounds) for rounds in (3, 1, 3, 2)]
    checks, flips = (sparse.block_diag([getattr(m, k) for m in models]) for k in KEYS)
    return Model.from_matrices(checks, np.concatenate([m.priors for m in models]), flips)


def many_observables():
    model = built_in("bb72", 0.006, rounds=2).basis_model
    return Model.from_matrices(model.checks, model.priors, sparse.eye_array(model.num_faults))


KEYS = ("checks", "observables")
CASES = {
    "ensemble": (lambda: built_in("bb72", 0.008, rounds=2), Ensemble(members=5, decoder=BRIEF)),
    "ensemble, one basis": (ragged_model, Ensemble(members=3, steps=3, decoder=BRIEF)),
    "lookup": (lambda: built_in("bb72", 0.0005, rounds=2), Cascade(stages=[Lookup(), BRIEF])),
    "lookup of one fault": (ragged_model, Cascade(stages=[Lookup(max_faults=1), BRIEF])),
    "default, distance 3": (lambda: built_in("color", 0.004, distance=3, rounds=9), DEFAULT),
    "default, distance 5": (lambda: built_in("surface", 0.003, distance=5), DEFAULT),
    "default, matching": (lambda: built_in("surface", 0.007, distance=11), DEFAULT),
    "default, windows": (lambda: built_in("surface", 0.005, distance=5, rounds=19), DEFAULT),
    "short sweep": (
        lambda: built_in("bb72", 0.008, rounds=2),
        MinSum(max_iterations=3, detectors="basis", osd_order=10, osd_faults=75),
    ),
    "table": (lambda: built_in("surface", 0.03, distance=3, rounds=2), Table()),
    "parts": (side_by_side, DEFAULT),
    "many observables": (many_observables, MinSum(max_iterations=4, osd_order=0)),
}


@pytest.mark.parametrize(
    "case", ["lookup of one fault", "default, distance 5", "table", "parts", "ragged", "gross"]
)
def test_a_few_shots_get_the_answers_that_they_get_in_a_batch(case):
    """They take a recording of the early stages, if those never wait for the device."""
    make, settings = {
        **CASES,
        "ragged": (ragged_model, MinSum(max_iterations=5)),
        "gross": (lambda: built_in("bb144", 0.003, rounds=3), Auto()),
    }[case]
    events = matrix_shots(model := make(), 200)[0]
    events[::7, 1] ^= True  # No fault of the ragged model fires it.
    decoder = Decoder(model, settings, backend="gpu")
    expected = decoder.decode(events)
    for first in range(0, 200, 5):
        rows = slice(first, first + 1 + first // 5 % 8)
        own = {name: each if each is None else each[rows] for name, each in vars(expected).items()}
        assert_same_answers(decoder.decode(events[rows]), type(expected)(**own))
    assert (decoder._attempt is None) == (case in ("lookup of one fault", "parts"))


@pytest.mark.parametrize("case", CASES)
def test_the_gpu_equals_the_cpu(case):
    make, settings = CASES[case]
    settings = with_bp(settings, lambda bp: bp.model_copy(update={"precision": "float32"}))
    events = matrix_shots(model := make(), 400)[0]
    on_gpu, on_cpu = (
        Decoder(model, settings, backend=backend).decode(events, corrections=True)
        for backend in ("gpu", "cpu")
    )
    assert on_cpu.corrections.any()
    assert_same_answers(on_gpu, on_cpu)
