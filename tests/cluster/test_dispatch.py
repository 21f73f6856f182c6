"""Who is blamed when tasks fail."""

# ruff: noqa: F811

import time

import pytest
from distributed import get_worker

from shotmill.cluster import dispatch, health
from shotmill.cluster.dispatch import Dispatcher, Job
from threaded_workers import lab, scheduler  # noqa: F401

TASKS = 30


SQUARES = [index**2 for index in range(TASKS)]


def run(lab, jobs, meanwhile=lambda: None, **options):
    """Each job's sorted answers, or its error."""
    indices = {job: iter(range(TASKS)) for job in jobs}
    found = {job: [] for job in jobs}
    with lab.pool() as pool:
        pool.wait_for_workers()
        dispatcher, deadline = Dispatcher(pool, **{"depth": 3} | options), time.time() + 60
        while indices:
            assert time.time() < deadline
            wanted = [Job(job, square, lambda: "payload") for job in indices]
            dispatcher.send(wanted, lambda job: next(zip(indices[job.key]), None))
            for job, _, value, error in dispatcher.collect(0.02):
                found[job] = dispatch.describe(error) if error else sorted([*found[job], value])
                if error or len(found[job]) == TASKS:
                    del indices[job]
            meanwhile()
        dispatcher.recall()
    return found


def square(job, payload, index):
    lab, kind = (worker := get_worker()).lab, worker.kind.rstrip("0123456789")
    lab.calls[kind] += 1
    if kind == "broken":
        raise OSError("wrong driver")
    if kind == "frozen":
        lab.thaw.wait()
    if kind == "dying" or (job == "deadly" and index == 7):
        lab.die(worker)
    if job.startswith("bad") or (job == "large" and kind != "large"):
        raise ArithmeticError("no luck")
    if kind == "flaky" and lab.calls[kind] in (1, 2, 9):
        raise MemoryError
    time.sleep(0.5 if (kind, lab.calls[kind]) == ("slow", 1) else 0.005)
    return index**2


def test_workers_that_fail_at_once_are_set_aside(lab, monkeypatch):
    monkeypatch.setattr(dispatch, "_LEAST_PATIENCE_SECONDS", 0.1)  # The healthy one is overdue.
    lab.add("broken1", "broken2", "broken3", "broken4", "slow")
    assert run(lab, "abc") == dict.fromkeys("abc", SQUARES)
    assert lab.set_aside() == ["broken1", "broken2", "broken3", "broken4"]
    assert all("OSError: wrong driver" in text for text in lab.notices if "set aside" in text)


def test_workers_that_die_in_a_loop_are_set_aside(lab):
    lab.add("dying1", "dying2", "slow")
    assert run(lab, "abcdefgh") == dict.fromkeys("abcdefgh", SQUARES)
    assert lab.set_aside() == ["dying1", "dying2"]


@pytest.mark.parametrize(("first", "later"), [("broken", "healthy"), ("healthy", "broken")])
def test_a_worker_joins_later(first, later, lab):
    def join():
        if lab.calls[first] >= 3 and len(lab.workers) == 1:
            lab.add(later)

    lab.add(first)
    assert run(lab, "abc", join) == dict.fromkeys("abc", SQUARES)
    assert lab.set_aside() == ["broken"]


def test_a_sound_worker_may_join_after_one_is_refused(lab):
    lab.add("refused")
    with lab.pool() as pool:
        while not lab.notices:
            pool.workers()
        lab.add("healthy")
        assert pool.wait_for_workers() == [lab.workers[1].address]


@pytest.mark.parametrize("others", [[], ["healthy2", "healthy3", "broken"]], ids=["one", "four"])
def test_jobs_that_fail_everywhere_fail_alone_and_blame_nobody(others, lab):
    lab.add("healthy1", *others)
    found = run(lab, ["bad1", "a", "bad2", "bad3", "bad4", "bad5", "b"])
    assert (found.pop("a"), found.pop("b")) == (SQUARES, SQUARES)
    assert set(found.values()) == {"ArithmeticError: no luck"}
    assert lab.set_aside() == others[2:]


def test_a_task_that_kills_every_worker_fails_only_its_own_job(lab):
    lab.add("healthy1", "healthy2")
    found = run(lab, ["a", "deadly", "b"])
    assert found == {"a": SQUARES, "deadly": found["deadly"], "b": SQUARES}
    assert "died" in found["deadly"]
    assert not lab.set_aside()


def test_a_job_that_one_worker_of_many_can_do_is_done(lab):
    lab.add(*(f"small{number}" for number in range(5)), "large")
    assert run(lab, ["large", "a"]) == {"large": SQUARES, "a": SQUARES}


def test_a_lone_workers_passing_failures_are_forgiven(lab):
    lab.add("flaky")
    assert run(lab, "a") == {"a": SQUARES}
    assert not lab.notices


def test_with_only_broken_workers_the_run_ends(lab, monkeypatch):
    monkeypatch.setattr(dispatch, "_GRACE_SECONDS", 0.3)
    lab.add("broken1", "broken2")
    assert run(lab, "abcde") == dict.fromkeys("abcde", "OSError: wrong driver")


def test_a_large_cluster_is_checked_in_rounds(lab, monkeypatch):
    monkeypatch.setattr("shotmill.cluster.pool._CHECKS_PER_REFRESH", 1)
    lab.add("refused", "healthy1", "healthy2", "healthy3")
    with lab.pool() as pool:
        assert len(pool.workers()) <= 1
        assert pool.is_checking
        assert set(pool.wait_for_workers()) == {worker.address for worker in lab.workers[1:]}
        assert not pool.is_checking


def test_no_task_is_queued_while_workers_wait_to_be_checked(lab, monkeypatch):
    monkeypatch.setattr("shotmill.cluster.pool._CHECKS_PER_REFRESH", 1)
    lab.add("healthy1", "healthy2", "healthy3")
    indices, job = iter(range(TASKS)), Job("a", square, lambda: "payload")
    with lab.pool() as pool:
        pool.wait_for_first_workers()
        dispatcher = Dispatcher(pool, depth=3)
        dispatcher.send([job], lambda _: (next(indices),))
        assert next(indices) == dispatcher.worker_count < 3
        pool.wait_for_workers()
        dispatcher.send([job], lambda _: (next(indices),))
        assert next(indices) == 1 + 3 * 3
        dispatcher.recall()


def test_a_frozen_worker_holds_up_neither_answers_nor_failures(lab, monkeypatch):
    monkeypatch.setattr(dispatch, "_LEAST_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(dispatch, "_PATIENCE_FACTOR", 0)
    monkeypatch.setattr(dispatch, "_FROZEN_FACTOR", 10)
    monkeypatch.setattr(dispatch, "_COMPILING_FACTOR", 5)
    lab.add("frozen", "healthy")
    assert run(lab, ["a", "bad"]) == {"a": SQUARES, "bad": "ArithmeticError: no luck"}
    assert sum("slow or frozen" in text for text in lab.notices) == 1


def test_a_worker_is_not_called_slow_while_it_compiles(lab, monkeypatch):
    monkeypatch.setattr(dispatch, "_LEAST_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(dispatch, "_PATIENCE_FACTOR", 0)
    monkeypatch.setattr(dispatch, "_COMPILING_FACTOR", 600)
    lab.add("frozen", "healthy")
    assert run(lab, "a") == {"a": SQUARES}
    assert not any("slow or frozen" in text for text in lab.notices)


def test_a_worker_that_is_mended_is_used_again(lab, monkeypatch):
    def mend():
        if lab.notices:
            lab.workers[0].kind = "mended"

    monkeypatch.setattr(health, "_FIRST_PAUSE_SECONDS", 0.05)
    lab.add("broken", "healthy")
    assert run(lab, "abcd", mend) == dict.fromkeys("abcd", SQUARES)
    assert lab.calls["mended"] > 3


def test_a_slow_task_is_not_copied_beyond_the_width(lab, monkeypatch):
    monkeypatch.setattr(dispatch, "_LEAST_PATIENCE_SECONDS", 0.05)
    lab.add("slow1", "slow2")
    assert run(lab, "a", depth=1, width=1) == {"a": SQUARES}
    assert lab.calls["slow"] == TASKS
