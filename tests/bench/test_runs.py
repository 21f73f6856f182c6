"""Which workers a study uses, and when it resumes. The measuring itself is made up."""

# ruff: noqa: F811

import pytest
from distributed import get_worker

from shotmill import ShotmillError, load
from shotmill.bench import run as run_module
from shotmill.bench.isolation import Outcome
from shotmill.bench.run import open_study
from shotmill.bench.study import Curve, Study
from shotmill.cluster import dispatch
from shotmill.cluster import pool as pool_module
from shotmill.timing.clocks import Sample
from shotmill.timing.timer import Measurement
from threaded_workers import lab, scheduler  # noqa: F401


def made_up(order, is_abandoned):
    """The worker's name is stored as the GPU's, and the number of the call as a fact."""
    lab, name = (worker := get_worker()).lab, worker.kind
    lab.calls["all"] += 1
    if name.startswith("broken"):
        raise ShotmillError("wrong driver")
    if name.startswith("dying"):
        lab.die(worker)
    if name.startswith("frozen"):
        worker.periodic_callbacks["heartbeat"].stop()
        lab.thaw.wait()
    measurement = Measurement(Sample(1, 1, 1), [Sample(1, 1, 1)], {"call": lab.calls["all"]})
    if name.startswith("useless"):
        measurement = Measurement(failure="no compiler")
    return Outcome([measurement] * len(order.cases), {}, name)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(run_module, "measure_curve", made_up)
    monkeypatch.setattr(run_module, "_RETURN_SECONDS", 0.2)
    monkeypatch.setattr(dispatch, "_GRACE_SECONDS", 0.2)


def measure(lab, out, *, size=1, stop_after=None, meanwhile=None, explain=lambda _: []):
    curves = [Curve(name, print, [{"size": size}]) for name in "ab"]
    with (
        lab.pool() as pool,
        open_study(Study("s", lambda _: curves, explain, None), out, pool) as run,
    ):
        if stop_after:
            run.finish(curves[stop_after - 1])
            if not meanwhile:
                return load(out)
            meanwhile()
        return run.conclude()


def test_refused_broken_dying_and_frozen_workers_are_passed_over(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "_LEAST_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(pool_module, "_SILENT_SECONDS", 0.3)
    lab.add("refused", "frozen", "broken", "useless", "dying", "healthy")
    dataset = measure(lab, tmp_path)
    assert dataset.curve.values.tolist() == list("ab")
    assert set(dataset.gpu_uuid.values) == {"healthy"}


def test_a_failure_on_every_worker_is_recorded_or_raised(lab, tmp_path):
    lab.add("useless")
    assert set(measure(lab, tmp_path / "a").failure.values) == {"no compiler"}
    lab.workers[0].kind = "broken"
    with pytest.raises(ShotmillError, match="curve 'a' could not be measured: wrong driver"):
        measure(lab, tmp_path / "b")


def test_one_kind_of_device_is_chosen_and_kept_to(lab, tmp_path):
    lab.add("a@T4")
    measure(lab, tmp_path / "old")
    lab.add("b@H100", "c@H100")
    new, again = measure(lab, tmp_path / "new"), measure(lab, tmp_path / "old")
    assert (new.device["name"], again.device["name"]) == ("H100", "T4")
    assert set(new.gpu_uuid.values) <= {"b@H100", "c@H100"}
    assert set(again.gpu_uuid.values) == {"a@T4"}


def test_a_kind_that_is_broken_or_gone_gives_way_to_another(lab, tmp_path):
    lab.add("broken1@H100", "broken2@H100", "a@A100", "b@T4")
    leave = lambda: lab.cluster.sync(lab.workers[2].close)  # noqa: E731
    dataset = measure(lab, tmp_path, stop_after=1, meanwhile=leave)
    assert dataset.gpu_uuid.values.tolist() == ["b@T4"] * 2
    assert load(tmp_path / dataset.earlier_runs[0]).device["name"] == "A100"


def test_only_an_interrupted_run_of_the_same_study_resumes(lab, tmp_path):
    lab.add("healthy")
    begun = measure(lab, tmp_path, stop_after=1)
    assert "unfinished" in begun.findings[0]
    resumed = measure(lab, tmp_path)
    assert (resumed.call.values.tolist(), resumed.earlier_runs) == ([1, 2], [])
    assert measure(lab, tmp_path, stop_after=1).call.values.tolist() == [3]
    changed = measure(lab, tmp_path, size=2)
    assert changed.call.values.tolist() == [4, 5]
    earlier = [load(tmp_path / name).call.values.tolist() for name in changed.earlier_runs]
    assert earlier == [[1, 2], [3]]


def test_a_run_that_cannot_be_explained_is_finished_all_the_same(lab, tmp_path):
    lab.add("healthy")
    with pytest.raises(ZeroDivisionError):
        measure(lab, tmp_path, explain=lambda _: 1 / 0)
    assert measure(lab, tmp_path).call.values.tolist() == [3, 4]
