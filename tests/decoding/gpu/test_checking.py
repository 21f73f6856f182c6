"""A kernel that answers wrongly is found out before its answers are used."""

import numpy as np
import pytest

from shotmill import Decoder, Ensemble, MinSum, Relay, ShotmillError
from shotmill.decoding.answers import Extras
from shotmill.decoding.cpu.backend import CpuBackend
from shotmill.decoding.gpu import checking, programs
from shotmill.decoding.graph import Graph
from shotmill.decoding.schedule import Schedule
from support import assert_same_answers, built_in, stim_shots

BRIEF = {"first_iterations": 10, "legs": 4, "leg_iterations": 10, "precision": "float32"}


@pytest.fixture(autouse=True)
def _nothing_has_passed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_a_wrong_kernel_is_passed_over_and_a_right_one_is_remembered():
    verdicts, tried = checking.Verdicts("a card"), []

    def choose(*names):
        return verdicts.first_right(
            zip(names, names, strict=True), lambda name: tried.append(name) or name == "right", "it"
        )

    with pytest.warns(checking.KernelWarning, match="it gave wrong answers"):
        assert choose("wrong", "right", "spare") == "right"
    assert choose("right") == "right"
    assert tried == ["wrong", "right"]
    assert not checking.Verdicts("another card").has_passed("right")
    with pytest.raises(ShotmillError, match="every build of it"):
        choose("wrong")


def test_the_trial_has_shots_that_end_in_each_way_and_the_host_sees_a_false_answer():
    graph = Graph.of(built_in("bb72", 0.006, rounds=2).basis_model)
    schedule = checking.trial_schedule(Schedule.of(Relay()), graph)
    events = checking.trial_events(graph, checking.TRIAL_SHOTS, graded=True)
    answers = CpuBackend().propagator(graph, schedule, "float32", Extras("basis"))(events, None)
    late = answers.iterations > schedule.first_iterations
    assert (answers.converged & ~late).any()
    assert (answers.converged & late).any()
    assert not answers.converged.all()

    assert checking.is_consistent(answers, graph, events)
    for name in ("observables", "corrections"):
        changed = getattr(answers, name).copy()
        changed[np.argmax(answers.converged), 0] ^= 1
        assert not checking.is_consistent(answers._replace(**{name: changed}), graph, events)


def planting(monkeypatch, right, wrong, *, once=False):
    """Have kernels be built with one piece of their source changed."""
    assemble, planted = programs.assemble, []

    def changed(*given):
        source = assemble(*given)
        if right in source and not (once and planted):
            planted.append(source)
            return source.replace(right, wrong)
        return source

    monkeypatch.setattr(programs, "assemble", changed)
    return planted


def both_backends(settings):
    model = built_in("bb72", 0.006, rounds=2)
    events = stim_shots(model, 300)[0]
    return (Decoder(model, settings, backend=b).decode(events) for b in ("gpu", "cpu"))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("settings", "right", "wrong", "once"),
    [
        (Relay(detectors="basis", **BRIEF), "leg, position(r))", "leg, position(0))", False),
        (Relay(detectors="correlated", **BRIEF), "own[position(r)]", "own[position(r) ^ 1]", False),
        (MinSum(max_iterations=2, osd_order=5, precision="float32"), "a > b", "a < b", True),
    ],
    ids=["later legs", "own priors", "osd"],
)
def test_a_planted_kernel_is_replaced(settings, right, wrong, once, monkeypatch):
    planted = planting(monkeypatch, right, wrong, once=once)
    with pytest.warns(checking.KernelWarning, match="slower build"):
        found, expected = both_backends(settings)
    assert planted
    assert_same_answers(found, expected)


@pytest.mark.gpu
def test_a_fault_in_every_build_is_an_error(monkeypatch):
    planting(
        monkeypatch, "atomicXor(observables + word, flips)", "atomicOr(observables + word, flips)"
    )
    with pytest.raises(ShotmillError, match="every build of the GPU's BP kernel"):
        next(both_backends(Relay(detectors="basis", **BRIEF)))


@pytest.mark.gpu
def test_a_planted_kernel_for_rows_is_replaced(monkeypatch):
    from shotmill.decoding.gpu import launch

    build = launch._module

    def miscompiled(source, device, *, optimised=True):
        source = source.replace("if (gain > 0)", "if (gain > 1 << 23)") if optimised else source
        return build(source, device, optimised=optimised)

    monkeypatch.setattr(launch, "_module", miscompiled)
    launch._generic_kernel.cache_clear()
    with pytest.warns(checking.KernelWarning, match="kernel improve"):
        found, expected = both_backends(Ensemble(members=2, steps=2, decoder=Relay(**BRIEF)))
    launch._generic_kernel.cache_clear()
    assert_same_answers(found, expected)


@pytest.mark.gpu
def test_a_kernel_is_checked_only_once(monkeypatch):
    from shotmill.decoding.gpu.decoders import GpuPropagator

    settings = Relay(detectors="basis", **BRIEF)
    first = next(both_backends(settings))
    monkeypatch.delattr(GpuPropagator, "_build_reference")
    assert_same_answers(next(both_backends(settings)), first)
