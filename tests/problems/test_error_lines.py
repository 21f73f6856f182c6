import numpy as np
import pytest
import stim

from shotmill import Decoder, Model, ShotmillError
from shotmill.decoding.settings import Matching
from support import built_in, dem_model, stim_shots


def test_each_fault_lists_the_lines_that_were_joined_into_it():
    lines = dem_model(
        "error[a](0.1) D1; repeat 2 {; error(0.2) D0 ^ D0 D1; error(0.1) D0 D0; "
        "detector(1, 2) D0; shift_detectors 1; }; error(0.3) D0; error(0.1) D0 L0"
    ).error_lines()
    assert [lines.of_fault(fault).tolist() for fault in range(3)] == [[0, 1], [3, 5], [6]]
    assert lines.faults.tolist() == [0, 0, -1, 1, -1, 1, 2]
    assert [str(lines.instructions[line]) for line in lines.likeliest[1:]] == [
        "error(0.3) D2",
        "error(0.1) D2 L0",
    ]


@pytest.mark.parametrize("decomposed", [False, True])
def test_stim_replays_a_corrections_lines_as_the_same_shot(decomposed):
    model = built_in("surface", 0.01, distance=3, rounds=12)
    events = stim_shots(model, 50)[0]
    result = Decoder(model, Matching(), backend="cpu", threads=1).decode(events, corrections=True)
    dem = model.circuit.detector_error_model(decompose_errors=decomposed)
    chosen = model.error_lines(dem if decomposed else None).of_corrections(result.corrections)
    fired, flipped, _ = dem.compile_sampler().sample(50, recorded_errors_to_replay=chosen)
    assert np.array_equal(fired, events)
    assert np.array_equal(flipped, result.observables)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda model: model.error_lines(stim.DetectorErrorModel("error(0.1) D0")), "fault 1"),
        (lambda model: model.error_lines("a.dem"), "dem is a str"),
        (lambda model: model.error_lines().of_fault(2), "the model has 2"),
        (lambda model: model.error_lines().of_corrections([[1]]), r"shape \(1, 1\)"),
        (lambda model: Model.from_matrices(model.checks, 0.1).error_lines(), "no lines"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(ShotmillError, match=message):
        mistake(dem_model("error(0.1) D0; error(0.1) D1"))
