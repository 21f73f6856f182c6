"""In float32 every GPU design equals the CPU bit for bit; in float16, they equal each other."""

import numpy as np
import pytest

from shotmill import Cascade, Decoder, MinSum, Model, Relay, SumProduct
from shotmill.decoding.devices import open_backend
from shotmill.decoding.gpu import direct, programs, resident, tiled
from shotmill.decoding.recipe import Recipe
from shotmill.sampling.experiment import Experiment, Job
from shotmill.sampling.shots import shot_source
from support import assert_same_answers, built_in, matrix_shots, ragged_model

pytestmark = pytest.mark.gpu

DESIGNS = {
    "resident": lambda *given: resident.resident_layout(given[0], resident.shapes(*given)[0]),
    "resident, tables in memory": lambda graph, *_: resident.resident_layout(
        graph, resident.Shape(64, 1, edges_in_registers=False)
    ),
    "tiled": lambda graph, precision, _: tiled.tiled_layout(
        graph, precision, tiled.Shape(64, 1, 1)
    ),
    "direct": lambda graph, _, card: direct.direct_layout(graph, card),
    "direct, off chip": lambda graph, _, card: direct.direct_layout(
        graph, card._replace(shared_per_block=0)
    ),
}
MODELS = {"ragged": ragged_model, "bb72": lambda: built_in("bb72", 0.007, rounds=2).basis_model}
SHORT_RELAY = {"first_iterations": 7, "legs": 6, "leg_iterations": 5}
KINDS = {
    "relay": Relay(solutions=3, **SHORT_RELAY),
    "one leg": Relay(first_iterations=9, legs=0, gamma0=0.4, scale=0.7),
    "adaptive": MinSum(max_iterations=30, scale="adaptive"),
}
SHOTS = 301


def decode(model, settings, backend, precision="float32", shots=SHOTS):
    decoder = Decoder(model, settings.model_copy(update={"precision": precision}), backend=backend)
    return decoder.decode(matrix_shots(model, shots)[0], corrections=True, posteriors=True)


@pytest.fixture
def force(monkeypatch):
    def use(design):
        monkeypatch.setattr(programs, "choose_layout", lambda *given: DESIGNS[design](*given[:3]))

    return use


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("design", DESIGNS)
def test_every_design_gives_the_same_bits(design, model, kind, force):
    model, settings = MODELS[model](), KINDS[kind]
    on_cpu, in_half = decode(model, settings, "cpu"), decode(model, settings, "gpu", "float16")
    assert 0 < on_cpu.converged.mean() < 1
    force(design)
    assert_same_answers(decode(model, settings, "gpu"), on_cpu)
    assert_same_answers(decode(model, settings, "gpu", "float16"), in_half)


@pytest.mark.parametrize("design", DESIGNS)
def test_every_design_takes_each_shots_own_priors(design, force):
    model = built_in("bb72", 0.006, rounds=2)
    settings = Relay(detectors="correlated", solutions=3, min_solutions=2, **SHORT_RELAY)
    on_cpu, in_half = decode(model, settings, "cpu"), decode(model, settings, "gpu", "float16")
    assert 0 < on_cpu.converged.mean() < 1
    force(design)
    assert_same_answers(decode(model, settings, "gpu"), on_cpu)
    assert_same_answers(decode(model, settings, "gpu", "float16"), in_half)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "settings",
    [
        MinSum(max_iterations=9, scale=0.8, early_exit=False),
        SumProduct(max_iterations=20),
        SumProduct(max_iterations=3, osd_order=0),
        MinSum(max_iterations=3, osd_order=12, osd_ranking="lowest"),
        Relay(first_iterations=2, legs=1, leg_iterations=2, osd_order=3),
    ],
    ids=["fixed", "sum-product", "osd-0", "osd-cs", "relay-osd"],
)
def test_every_kind_equals_the_cpu(settings, model):
    model = MODELS[model]()
    assert_same_answers(decode(model, settings, "gpu"), decode(model, settings, "cpu"))


@pytest.mark.parametrize("arch", [75, 80])
@pytest.mark.parametrize("design", ["resident", "tiled"])
def test_the_code_for_older_cards_gives_the_same_bits(design, arch, force, monkeypatch):
    model, settings = ragged_model(), KINDS["relay"]
    expected = {p: decode(model, settings, "gpu", p) for p in ("float16", "float32")}
    make = programs.decoder_program
    monkeypatch.setattr(programs, "decoder_program", lambda *given: make(*given[:-1], arch))
    force(design)
    for precision, answers in expected.items():
        assert_same_answers(decode(model, settings, "gpu", precision), answers)


@pytest.mark.parametrize("detectors", ["basis", "all"])
def test_the_gross_code_equals_the_cpu(detectors):
    model = built_in("bb144", 0.004)
    model = model.basis_model if detectors == "basis" else model
    settings = Relay(solutions=2, osd_order=5, **SHORT_RELAY)
    assert_same_answers(*(decode(model, settings, b, shots=21) for b in ("gpu", "cpu")))


@pytest.mark.parametrize("threads", [256, 384, 512])
def test_shapes_that_tuning_may_choose_take_the_gross_codes_own_priors(threads, monkeypatch):
    model = built_in("bb144", 0.004)
    settings = Relay(detectors="correlated", solutions=3)
    expected, choose = decode(model, settings, "gpu", "float16"), programs.choose_layout
    for edges_in_registers in (True, False):
        shape = resident.Shape(threads, 1, edges_in_registers)
        monkeypatch.setattr(
            programs, "choose_layout", lambda *given, s=shape: choose(*given[:4], s)
        )
        assert_same_answers(decode(model, settings, "gpu", "float16"), expected)


def test_a_variable_too_heavy_for_any_tile_equals_the_cpu():
    checks = np.column_stack([np.ones(4000, bool), np.eye(4000, dtype=bool)])
    model = Model.from_matrices(checks, np.r_[0.3, np.full(4000, 0.01)])
    assert_same_answers(*(decode(model, KINDS["relay"], b, shots=9) for b in ("gpu", "cpu")))


def test_float16_stays_finite_where_memory_piles_up():
    model = built_in("bb72", 0.001, rounds=2).basis_model
    settings = Relay(gamma0=1, first_iterations=200, legs=0, early_exit=False)
    result = decode(model, settings, "gpu", "float16", shots=10)
    assert np.isfinite(result.posteriors).all()
    assert result.posteriors.max() > 2**14


@pytest.mark.parametrize("model", [ragged_model, lambda: built_in("surface", 0.02, distance=3)])
def test_a_whole_experiment_counts_the_same(model):
    model = model()
    stages = (
        MinSum(max_iterations=2, precision="float32"),
        Relay(precision="float32", **SHORT_RELAY),
    )
    job = Job(shot_source(model, 5), Recipe.of(model, Cascade(stages=stages)))
    edges = 2**40 + np.array([0, 1, 16, 300, 700])
    on_gpu, on_cpu = (Experiment(job, open_backend(b)).run(edges) for b in ("gpu", "cpu"))
    assert len(on_cpu.failed_shots)
    np.testing.assert_equal(on_gpu.counts, on_cpu.counts)
    np.testing.assert_array_equal(on_gpu.failed_shots, on_cpu.failed_shots)
