"""Priors for each shot, against enumeration and against a decoder of each shot's own model."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from scipy.special import logit

from shotmill import (
    Auto,
    Cascade,
    Decoder,
    Ensemble,
    Lookup,
    MinSum,
    Model,
    Relay,
    ShotmillError,
    Sinter,
    SumProduct,
)
from shotmill.decoding.answers import Extras
from shotmill.decoding.gpu import direct, programs, resident, source, tiled
from shotmill.decoding.graph import Graph
from shotmill.decoding.nesting import with_bp
from shotmill.decoding.schedule import Schedule
from support import (
    H100,
    assert_same_answers,
    built_in,
    ragged_model,
    significantly_worse,
    syndromes_of,
)

BRIEF = Relay(first_iterations=8, legs=2, leg_iterations=6, osd_order=4)


def shots_with(model, priors, seed=0):
    faults = np.random.default_rng(seed).random(priors.shape) < priors
    return syndromes_of(model.checks, faults), syndromes_of(model.observables, faults)


def varied_priors(model, shots, *, extremes=0.02, seed=0):
    """Log-odds that are multiples of 1/16, so that rounding changes none; and some 0, ½ and 1."""
    rng, shape = np.random.default_rng(seed), (shots, model.num_faults)
    usual = logit(np.clip(model.priors, 1e-4, 0.1))
    weights = np.minimum(np.rint(16 * (usual + rng.normal(0, 1, shape))), -1) / 16
    priors = 1 / (1 + np.exp(np.where(rng.random(shape) < 0.05, weights, -weights)))
    return np.where(rng.random(shape) < extremes, rng.choice([0, 0.5, 1], shape), priors)


def small_model(seed):
    """Twelve faults, with twins, one that no detector sees, and priors of 0, 1 and above a half."""
    rng = np.random.default_rng(seed)
    checks, flips = rng.random((7, 12)) < 0.35, rng.random((2, 12)) < 0.4
    checks[:, 0], flips[:, 0], checks[:, 2] = checks[:, 1], flips[:, 1], False
    return Model.from_matrices(checks, np.resize([0.1, 0, 0.2, 1, 0.8], 12), flips)


def chances_of(faults, priors):
    return np.where(faults, priors, 1 - priors).prod(axis=-1)


@pytest.mark.parametrize("settings", [Auto(), MinSum(max_iterations=1, osd_order=12)], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_small_models_get_the_likeliest_explanation(seed, settings):
    model = small_model(seed)
    priors = varied_priors(model, 200, extremes=0.2, seed=seed)
    events = shots_with(model, priors)[0]
    result = Decoder(model, settings).decode(events, priors=priors, corrections=True)
    assert np.array_equal(syndromes_of(model.checks, result.corrections), events)
    assert np.array_equal(syndromes_of(model.observables, result.corrections), result.observables)

    every = (np.arange(1 << 12)[:, None] >> np.arange(12) & 1).astype(bool)
    fired = syndromes_of(model.checks, every)
    best = [
        chances_of(every[(fired == shot).all(axis=1)], own).max()
        for shot, own in zip(events, priors, strict=True)
    ]
    is_best = chances_of(result.corrections, priors) > 0.98 * np.array(best)
    assert is_best.mean() >= (1 if isinstance(settings, Auto) else 0.97)


@pytest.mark.parametrize(
    "settings",
    [
        MinSum(max_iterations=2, osd_order=6),
        MinSum(max_iterations=9, scale="adaptive", osd_order=0, osd_ranking="lowest"),
        SumProduct(max_iterations=9),
        Relay(first_iterations=9, legs=0),
    ],
    ids=lambda settings: settings.kind,
)
def test_bp_and_osd_answer_as_for_a_model_with_the_shots_priors(settings):
    model, settings = ragged_model(), settings.model_copy(update={"precision": "float32"})
    priors = varied_priors(model, 24, extremes=0)
    events, options = shots_with(model, priors)[0], {"corrections": True, "posteriors": True}
    found = Decoder(model, settings).decode(events, priors=priors, **options)
    for shot, own in enumerate(priors):
        alone = Decoder(replace(model, priors=own), settings).decode(events[[shot]], **options)
        for field in ("observables", "converged", "iterations", "corrections", "weight"):
            assert np.array_equal(getattr(found, field)[[shot]], getattr(alone, field)), field
        np.testing.assert_allclose(found.posteriors[[shot]], alone.posteriors, rtol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        Auto(),
        Relay(detectors="basis", legs=20, osd_order=4),
        Relay(detectors="correlated", legs=20, osd_order=4),
        Cascade(stages=[Lookup(), MinSum(max_iterations=2), Ensemble(members=2, decoder=BRIEF)]),
    ],
    ids=lambda settings: getattr(settings, "detectors", settings.kind),
)
def test_every_kind_of_decoder_is_as_good_as_with_the_shots_own_model(settings):
    model = built_in("surface", 0.004, distance=5, rounds=2)
    kinds = varied_priors(model, 2, extremes=0.01)
    priors = np.tile(kinds, (300, 1))
    events, truth = shots_with(model, priors)
    decoder = Decoder(model, settings)
    found = decoder.decode(events, priors=priors)
    alone = np.empty_like(truth)
    for kind, own in enumerate(kinds):
        result = Decoder(replace(model, priors=own), settings).decode(events[kind::2])
        alone[kind::2] = result.observables
    ours, theirs = ((each != truth).any(axis=1) for each in (found.observables, alone))
    assert not significantly_worse(ours, theirs)
    assert 5 * ours.sum() < (decoder.decode(events).observables != truth).sum()

    decoder._for_priors._device.workspace_bytes = 300_000  # which makes many slices
    some = decoder.decode(events[:20:3], priors=priors[:20:3], corrections=True)
    assert np.array_equal(some.observables, found.observables[:20:3])
    assert np.array_equal(some.weight, found.weight[:20:3])


def test_each_independent_part_gets_its_own_priors():
    models = [built_in("surface", 0.02, distance=3, rounds=rounds) for rounds in (4, 1, 4)]
    checks = sparse.block_diag([each.checks for each in models])
    flips = sparse.block_diag([each.observables for each in models])
    model = Model.from_matrices(checks, np.concatenate([each.priors for each in models]), flips)
    rng = np.random.default_rng(0)
    faults = rng.random((10, model.num_faults)) < 0.02
    priors = np.where(faults, rng.choice([0.45, 0.9, 1], faults.shape), 0)
    decoder = Decoder(model)
    result = decoder.decode(syndromes_of(checks, faults), priors=priors, corrections=True)
    assert decoder.settings.kind == "parts"
    assert np.array_equal(result.observables, syndromes_of(flips, faults))
    assert not (result.corrections & ~faults).any()


def test_no_shots_and_no_detectors():
    model = Model.from_matrices(np.zeros((0, 2)), 0.1, [[1, 0]])
    assert Decoder(model).decode(np.zeros((0, 0)), priors=np.zeros((0, 2))).observables.size == 0
    result = Decoder(model).decode(np.zeros((2, 0)), priors=[[0.9, 0], [0.1, 1]])
    assert result.observables.tolist() == [[True], [False]]


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ([0.1, 0.1], r"shape \(2,\), but must be \(2, 2\)"),
        ([[0.1, 0.1]], r"shape \(1, 2\), but must be \(2, 2\)"),
        ([[0.1, 0.1], [0.1]], "not all the same length"),
        ([["a", "b"], ["c", "d"]], "dtype <U1"),
        ([[0.1, 0.1], [np.nan, 0.1]], r"priors\[1, 0\] is nan"),
        ([[0.1, -0.01], [0.1, 0.1]], r"priors\[0, 1\] is -0.01"),
        ([[0.1, 0.1], [0.1, 1.5]], r"priors\[1, 1\] is 1.5"),
    ],
)
def test_bad_priors_are_refused(priors, message):
    with pytest.raises(ShotmillError, match=message):
        Decoder(Model.from_matrices([[1, 1]], 0.1), MinSum()).decode([[0], [1]], priors=priors)


def test_a_sinter_stage_refuses_priors():
    model = built_in("repetition", 0.02, distance=3)
    decoder = Decoder(model, Cascade(stages=[MinSum(), Sinter(decoder="vacuous")]))
    with pytest.raises(ShotmillError, match="sinter stage cannot use priors"):
        decoder.decode(np.zeros((1, model.num_detectors)), priors=[model.priors])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (ragged_model, MinSum(max_iterations=6, scale="adaptive", osd_order=5)),
        (ragged_model, SumProduct(max_iterations=6)),
        (lambda: small_model(0), Auto()),
        (
            lambda: built_in("bb72", 0.004, rounds=2),
            BRIEF.model_copy(update={"detectors": "correlated"}),
        ),
        (lambda: built_in("bb72", 0.004, rounds=2), Ensemble(members=3, decoder=BRIEF)),
        (
            lambda: built_in("bb144", 0.002, rounds=12),
            BRIEF.model_copy(update={"osd_order": None}),
        ),  # tiled
    ],
    ids=["min-sum", "sum-product", "table", "correlated", "ensemble", "large"],
)
def test_the_gpu_equals_the_cpu(make, settings):
    import cupy as cp

    def single(each):
        return each.model_copy(update={"precision": "float32"})

    model = make()
    priors = varied_priors(model, 100, extremes=0.002)
    events, truth = shots_with(model, priors)
    exact = single(settings) if isinstance(settings, Auto) else with_bp(settings, single)
    on_gpu, on_cpu = (
        Decoder(model, exact, backend=name).decode(events, priors=given, corrections=True)
        for name, given in (("gpu", cp.asarray(priors)), ("cpu", priors))
    )
    assert_same_answers(on_gpu, on_cpu)
    halved = Decoder(model, settings, backend="gpu").decode(events, priors=priors, posteriors=True)
    assert not significantly_worse(
        *((r.observables != truth).any(axis=1) for r in (halved, on_cpu))
    )


@pytest.mark.parametrize("precision", ["float16", "float32"])
def test_every_design_compiles_with_a_silent_start(precision):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    graph = Graph.of(small_model(0))
    schedule = Schedule.of(Relay())._replace(own_priors=True, silent_start=True)
    shapes = resident.shapes(graph, precision, H100)[0], tiled.shapes(graph, H100)[0]
    layouts = [programs.choose_layout(graph, precision, H100, False, shape) for shape in shapes]
    options = [option.encode() for option in (*source.OPTIONS, f"-arch=sm_{H100.arch}")]
    for layout in (*layouts, direct.direct_layout(graph, H100)):
        text = programs.decoder_program(
            graph, layout, schedule, precision, Extras(), H100.arch
        ).source
        program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])[1]
        assert not nvrtc.nvrtcCompileProgram(program, len(options), options)[0]
