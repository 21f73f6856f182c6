"""Users' own decoders, and the options and detectors of baselines, without a sweep."""

import os
import pickle
from importlib.resources import files
from itertools import product

import numpy as np
import pymatching
import pytest
import stim
from pydantic import ValidationError

from shotmill import (
    Cascade,
    Custom,
    Decoder,
    Model,
    Relay,
    ShotmillError,
    Sinter,
    Sweep,
    Table,
    Window,
)
from shotmill.decoding import host_pool
from support import (
    assert_same_answers,
    built_in,
    matrix_shots,
    ragged_model,
    stim_shots,
    syndromes_of,
)

EXAMPLES = files("shotmill") / "examples"
LINE = Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1, [[1, 0, 0]])
EVERY_SHOT = [[0, 0], [1, 0], [0, 1], [1, 1]]
MATCH = """
import pymatching
class decode:
    def __init__(self, model):
        self.decode = pymatching.Matching(model.dem).decode_batch
"""
LIKELIEST = """
import itertools, numpy as np
def decode(model, events):
    sets = np.array(list(itertools.product([0, 1], repeat=model.num_faults)))
    chances = np.where(sets, model.priors, 1 - model.priors).prod(axis=1)
    fits = (sets @ model.checks.T % 2 == events[:, None]).all(axis=2)
    return {"corrections": sets[(fits * chances).argmax(axis=1)]}
"""


@pytest.fixture
def own(tmp_path):
    """Writes a decoder's file. A source of one line is what its function returns."""

    def write(source, name="mine.py", **settings):
        if "\n" not in source:
            source = f"import numpy as np\ndef decode(model, events, **options):\n return {source}"
        (file := tmp_path / name).parent.mkdir(exist_ok=True)
        file.write_text(source)
        return Custom(**{"file": file, "decoder": "decode"} | settings)

    return write


def decoded(model, settings, events, backend="cpu", **wanted):
    return Decoder(model, settings, backend=backend, threads=1).decode(events, **wanted)


def fixed_point(**settings):
    return Custom(file=str(EXAMPLES / "own.py"), decoder="FixedPoint", on_device=True, **settings)


def test_a_class_gets_the_dem_that_pymatching_would(own, backend):
    model = built_in("surface", 0.01, distance=3)
    events, _ = stim_shots(model, 500)
    matching = pymatching.Matching(model.circuit.detector_error_model(decompose_errors=True))
    found = decoded(model, own(MATCH), events, backend)
    np.testing.assert_array_equal(found.observables, matching.decode_batch(events))
    assert found.converged.all()


def test_corrections_are_checked_and_weighed_even_with_likely_faults(own, backend):
    checks = [[1, 1, 0, 0], [0, 1, 1, 1], [0, 1, 1, 1]]
    model = Model.from_matrices(checks, [0.9, 0.2, 0.7, 0.05], [[1, 0, 1, 0]])
    events = np.array(list(product([False, True], repeat=3)))
    found = decoded(model, own(LIKELIEST), events, backend, corrections=True)
    exact, possible = (
        decoded(model, Table(), events, corrections=True),
        events[:, 1] == events[:, 2],
    )
    assert found.converged.tolist() == possible.tolist()
    for name in ("observables", "corrections", "weight"):
        ours, theirs = (getattr(each, name)[possible] for each in (found, exact))
        np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert np.isinf(found.weight[~possible]).all()
    assert not found.confidence[~possible].any()


def test_a_stage_passes_on_the_shots_that_it_doubts(own):
    told = '{"observables": ~events[:, :1], "converged": ~events[:, 0], "confidence": %s}'
    doubting = own(told % "np.where(events[:, 1], 3, np.inf)", min_confidence=5)
    assert decoded(LINE, doubting, EVERY_SHOT).confidence.tolist() == [40, 0, 3, 0]
    found = decoded(LINE, Cascade(stages=[doubting, Table()]), EVERY_SHOT)
    assert found.stage.tolist() == [0, 1, 1, 1]
    assert found.observables[:, 0].tolist() == [True, True, False, False]
    wary = own('{"observables": events[:, :1], "discard": events[:, 1]}')
    assert (decoded(LINE, wary, EVERY_SHOT).confidence == -1).tolist() == [False, False, True, True]


def test_basis_detectors_give_the_basis_model_with_its_coordinates(own, backend):
    model = built_in("surface", 0.01, distance=3)
    events, _ = stim_shots(model, 500)
    basis, places = model.basis_model, model.circuit.get_detector_coordinates()
    weights = np.log((1 - basis.priors) / basis.priors)
    matching = pymatching.Matching(basis.checks, weights, faults_matrix=basis.observables)
    expected = matching.decode_batch(events[:, model.basis_detectors])
    kept = dict(enumerate(places[detector] for detector in model.basis_detectors))
    checking = own(f"{MATCH}        assert model.dem.get_detector_coordinates() == {kept}")
    for settings in (checking, Sinter(decoder="pymatching")):
        found = decoded(model, settings.model_copy(update={"detectors": "basis"}), events, backend)
        np.testing.assert_array_equal(found.observables, expected)


def test_each_basis_that_has_observables_is_decoded(own):
    dem = "error(0.1) D0 L0\nerror(0.1) D1 L1\nerror(0.1) D0 D1 L0 L1"
    model = Model.from_dem(stim.DetectorErrorModel(dem)).with_basis([0])
    found = decoded(model, own(LIKELIEST, detectors="basis"), EVERY_SHOT)
    assert found.observables.tolist() == EVERY_SHOT


@pytest.mark.parametrize("detectors", ["all", "basis"])
@pytest.mark.parametrize("parallel", [False, True])
def test_it_decodes_windows_about_as_well_as_the_whole(own, detectors, parallel):
    model, inner = (
        built_in("surface", 0.004, distance=3, rounds=12),
        own(MATCH, detectors=detectors),
    )
    events, truth = stim_shots(model, 3000)
    window = Window(width=6, step=3, parallel=parallel, decoder=inner)
    whole, cut = (
        (decoded(model, each, events).observables != truth).sum() for each in (inner, window)
    )
    assert 50 < cut < 1.2 * whole < 0.5 * truth.sum()


def test_modules_of_one_name_stay_apart_and_an_edit_reaches_no_built_decoder(own, tmp_path):
    source = (
        "import tools.pick\nfrom pathlib import Path\n"
        "def decode(model, events):\n"
        "    from rules import column\n"
        "    flip = (Path(__file__).parent / 'flip.txt').read_text() == 'yes'\n"
        "    return tools.pick.pick(events, column) ^ flip\n"
    )
    decoders = []
    for column, flip in ((0, "no"), (1, "no"), (1, "yes")):
        own(f"column = {column}\n", "rules.py")
        own("import rules\ndef pick(events, at): return events[:, [rules.column]]", "tools/pick.py")
        (tmp_path / "flip.txt").write_text(flip)
        decoders.append(Decoder(LINE, own(source, data="*.txt"), backend="cpu"))
    found = [each.decode(EVERY_SHOT).observables[:, 0].tolist() for each in decoders]
    assert found == [[0, 1, 0, 1], [0, 0, 1, 1], [1, 1, 0, 0]]
    assert pickle.loads(pickle.dumps(decoders[2])).decode([[0, 0]]).observables.all()
    with pytest.raises(ShotmillError, match=r"FileNotFoundError.*flip.txt.*under `data`"):
        decoded(LINE, own(source), EVERY_SHOT)


@pytest.mark.slow
def test_a_slow_decoder_is_spread_over_processes(own, monkeypatch):
    monkeypatch.setattr(host_pool, "_START_SECONDS", 0)
    monkeypatch.setattr(host_pool, "_MOST_TASK_SECONDS", 0.01)
    source = (
        "import os, time\n"
        "def decode(model, events, parent):\n"
        "    time.sleep(0.002 * len(events))\n"
        "    is_away = [os.getpid() != parent] * len(events)\n"
        "    return {'observables': events[:, :1], 'discard': is_away}"
    )
    settings = own(source, options={"parent": os.getpid()})
    found = Decoder(LINE, settings, backend="cpu", threads=2).decode(EVERY_SHOT * 50)
    assert found.observables[:, 0].tolist() == [0, 1, 0, 1] * 50
    assert (found.confidence[-1] == -1) == (host_pool.loky.cpu_count() > 1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 / 0", r"'decode' of mine.py raised ZeroDivisionError: .* \(mine.py, line 3\)"),
        ("__import__('sys').exit(3)", "raised SystemExit: 3"),
        ("None", r"returned None as its observables, but must return an array of shape \(1, 1\)"),
        ("events[:, 0]", r"observables of shape \(1,\), but must return .* \(1, 1\), with a row"),
        ("events[:1, :1]", r"shape \(1, 1\), but must return an array of shape \(4, 1\)"),
        ("np.zeros((len(events), 3))", r'If these are faults, return \{"corrections"'),
        ("(events, [1])", "a tuple that is not of numbers"),
        ("2 * events[:, :1]", "returned 2 in its observables, but each must be 0 or 1"),
        ("np.full((len(events), 1), np.nan)", "returned nan in its observables"),
        ("{'flips': events}", "the key 'flips'. The keys are observables, corrections"),
        ("{'converged': events[:, 0]}", "must have one of observables and corrections"),
        ("{'observables': events[:, :1], 'confidence': [-1]}", "-1 in its confidence"),
        ("{'corrections': [[0, 0, 0]]} if len(events) == 1 else events[:, :1]", "and earlier"),
        ("def decode(:\n", r"mine.py cannot be imported: SyntaxError.*\(mine.py, line 1\)"),
        ("import absent_package\n", "cannot be imported: ModuleNotFoundError.*absent_package"),
        ("def other(): pass\n", "mine.py has no such function or class. It defines other."),
        ("class decode:\n def __init__(self): pass", "cannot be set up: TypeError"),
        ("class decode:\n def __init__(self, model): pass", "no attribute 'decode'"),
        (
            "import shotmill as s\nmodel = s.Model.from_matrices([[1]], 0.1)\n"
            "s.Decoder(model, s.Custom(file=__file__, decoder='x'), backend='cpu').decode([[1]])",
            "uses its own decoder while it is being imported",
        ),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(own, source, message):
    with pytest.raises(ShotmillError, match=message) as caught:
        decoded(LINE, own(source), EVERY_SHOT)
    assert "\n" not in str(caught.value)


def test_what_it_cannot_do_is_refused_with_the_reason(own):
    with pytest.raises(ShotmillError, match="predicts only observables"):
        decoded(LINE, own("events[:, :1]"), EVERY_SHOT, corrections=True)
    with pytest.raises(ShotmillError, match="a custom stage cannot use priors for each shot"):
        decoded(LINE, own("events[:, :1]"), [[0, 0]], priors=[[0.1] * 3])
    with pytest.raises(ShotmillError, match=r"no file in .* matches 'weights.npz'"):
        decoded(LINE, own("events[:, :1]", data=["weights.npz"]), EVERY_SHOT)
    for wrong, message in [
        ({"file": "mine.txt"}, r"end in \.py"),
        ({"data": "../secret"}, "not within the file's folder"),
        ({"options": {"beam": float("inf")}}, "beam is inf, but must be"),
        ({"options": {"rule": print}}, "rule is <built-in function print>, but must be"),
    ]:
        with pytest.raises(ValidationError, match=message):
            own("None", **wrong)


def test_baselines_take_options():
    model = built_in("surface", 0.01, distance=3)
    events, _ = stim_shots(model, 1000)
    expected = decoded(model, Sinter(decoder="pymatching-correlated"), events)
    options = {"use_correlated_decoding": True}
    for source in (None, "sinter._decoding._decoding_pymatching:PyMatchingDecoder"):
        settings = Sinter(decoder="pymatching", module_function=source, options=options)
        assert_same_answers(decoded(model, settings, events), expected)
    plain = decoded(model, Sinter(decoder="pymatching"), events)
    assert (plain.observables != expected.observables).any()
    with pytest.raises(ShotmillError, match=r"no option 'beam'. It has use_correlated_decoding"):
        decoded(model, Sinter(decoder="pymatching", options={"beam": 1}), events)


def test_the_example_of_ones_own_decodes_as_our_min_sum_does():
    model = built_in("bb72", 0.002, rounds=2)
    events, truth = stim_shots(model, 200)
    *grid, cascade = Sweep.from_file("own").decoders
    found, reference = (
        decoded(model, each, events)
        for each in (grid[-1], Relay(detectors="basis", gamma0=0, first_iterations=30, legs=0))
    )
    assert (found.converged == reference.converged).mean() > 0.95
    assert (found.observables == truth).all(axis=1)[found.converged].mean() > 0.98
    assert decoded(model, cascade, events).converged.all()


def test_the_lsd_example_explains_every_shot():
    pytest.importorskip("ldpc")
    model = built_in("bb72", 0.003, rounds=2)
    events, truth = stim_shots(model, 200)
    for settings in Sweep.from_file("lsd").decoders[:2]:
        found = decoded(model, settings, events)
        assert found.converged.all()
        assert (found.observables == truth).all(axis=1).mean() > 0.95


def test_the_tesseract_example_gives_tesseracts_own_answers():
    tesseract = pytest.importorskip("tesseract_decoder")
    model, settings = built_in("surface", 0.01, distance=3), Sweep.from_file("tesseract").decoders
    events, truth = stim_shots(model, 300)
    dem = model.circuit.detector_error_model(decompose_errors=True)
    theirs = tesseract.TesseractSinterDecoder(det_beam=15).compile_decoder_for_dem(dem=dem)
    packed = np.packbits(events, axis=1, bitorder="little")
    expected = theirs.decode_shots_bit_packed(bit_packed_detection_event_data=packed)
    np.testing.assert_array_equal(decoded(model, settings[1], events).observables, expected)
    assert (decoded(model, settings[2], events).observables == truth).mean() > 0.9


def test_an_awkward_model_reaches_a_decoder_whole(backend):
    model = ragged_model()
    events, _ = matrix_shots(model, 50)
    found = decoded(model, fixed_point(), events, backend, corrections=True)
    explained = (syndromes_of(model.checks, found.corrections) == events).all(axis=1)
    assert 0 < explained.sum() < 50
    np.testing.assert_array_equal(found.converged, explained)
    flips = syndromes_of(model.observables, found.corrections)
    np.testing.assert_array_equal(found.observables, flips)
    assert decoded(model, fixed_point(), events[:0], backend).observables.shape == (0, 70)


@pytest.mark.gpu
def test_a_decoder_on_cupy_answers_as_on_numpy(own):
    model = built_in("bb72", 0.004, rounds=2)
    events, _ = stim_shots(model, 200)
    settings = fixed_point(detectors="basis")
    assert_same_answers(decoded(model, settings, events, "gpu"), decoded(model, settings, events))
    told = "{'observables': events[:, :1], 'confidence': events[:, 1] + (%s), 'discard': %s}"
    is_cupy = "2.0 * (type(events) is options['xp'].ndarray is not np.ndarray)"
    settings = own(told % (is_cupy, "events.all(axis=1)"), on_device=True)
    assert decoded(LINE, settings, EVERY_SHOT, "gpu").confidence.tolist() == [2, 2, 3, -1]
    with pytest.raises(ShotmillError, match="returned 2 in its observables"):
        decoded(LINE, own("2 * events[:, :1]", on_device=True), EVERY_SHOT, "gpu")
