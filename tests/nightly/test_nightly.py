import shutil
import time
from functools import partial

import numpy as np
import pytest

from shotmill import ShotmillError, Timing, compare, load, memory_circuit
from shotmill.bench.study import Curve, Study
from shotmill.cluster.pool import WorkerPool
from shotmill.nightly.budget import share_time
from shotmill.nightly.regressions import add_night, check_history, run_check
from shotmill.nightly.spec import Nightly
from shotmill.store.sweeps import writing
from shotmill.sweep.run import open_run
from shotmill.sweep.spec import OpenSweep
from support import ROOT, small_sweep

HEAD = 'cron = "0 1 * * *"\ntimezone = "UTC"\nhours = 1\n'
CHECK = """
stop.max_shots = 3000
problems = [{code = "surface", distance = 3, p = 0.01}]
decoders = [{kind = "min_sum"}]
"""


@pytest.fixture
def pool(cluster):
    with WorkerPool("cpu", scheduler=cluster.scheduler_address) as pool:
        yield pool


def nightly_sweep(stop, p):
    return OpenSweep(**small_sweep({"max_shots": 1}, p=p).model_dump() | {"stop": stop})


class Endless:
    """A run whose points take a turn's time, on a made-up clock, until they have had `needs`."""

    def __init__(self, clock, needs):
        self.clock, self.needs, self.plan, self.points = clock, needs, self, range(len(needs))
        self.spent, self.seconds = [0] * len(needs), 0

    def status(self, point):
        self.finished = self.spent[point] >= self.needs[point]
        return self

    def spend(self, point, seconds):
        seconds = min(seconds, self.needs[point] - self.spent[point])
        self.spent[point] += seconds
        self.clock[0] += seconds
        return self.status(point)


def test_what_one_point_does_not_need_goes_evenly_to_the_rest(monkeypatch):
    clock = [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    runs = Endless(clock, [np.inf, 100]), Endless(clock, [0, np.inf, 500, np.inf])
    share_time(runs, 3600)
    np.testing.assert_allclose(runs[0].spent + runs[1].spent, [1e3, 100, 0, 1e3, 500, 1e3], atol=1)


def test_a_nights_time_limit_adds_to_earlier_nights(pool, tmp_path):
    sweep, totals = nightly_sweep({"max_seconds": 0.2}, (0.01, 0.02)), []
    for _ in range(2):
        with open_run(sweep, tmp_path, pool) as run:
            share_time([run], time.monotonic() + 60)
        totals.append(load(tmp_path).seconds.values)
    assert (totals[0] >= 0.2).all()
    assert (totals[1] - totals[0] >= 0.199).all()


def test_a_check_fails_when_its_counts_change(pool, tmp_path):
    (file := tmp_path / "check.toml").write_text(CHECK)
    assert "are kept" in run_check(file, tmp_path, pool)
    assert "unchanged" in run_check(file, tmp_path, pool)
    (reference,) = tmp_path.glob("check-cpu.zarr")
    with writing(reference) as store:
        store.commit({store.labels["id"][0]: {"iterations": 1}})
    with pytest.raises(ShotmillError, match=r"have changed: .* iterations = [\d,]+, and had 1\."):
        run_check(file, tmp_path, pool)
    file.write_text(CHECK.replace("0.01", "[0.01, 0.02]"))
    with pytest.raises(ShotmillError, match="it has 2 points, and had 1"):
        run_check(file, tmp_path, pool)


def test_a_check_says_what_a_release_changed_and_ignores_superseded_points(pool, tmp_path):
    (file := tmp_path / "check.toml").write_text(CHECK)
    run_check(file, tmp_path, pool)
    with writing(reference := tmp_path / "check-cpu.zarr") as store:
        store.runs[-1]["versions"]["shotmill"] = "0.0.1"
        store.save_runs()
    file.write_text(CHECK.replace('"min_sum"', '"min_sum", name = "min_sum", max_iterations = 2'))
    message = r"decoder's settings have changed.*came from shotmill 0\.0\.1.*delete .*check-cpu"
    with pytest.raises(ShotmillError, match=message):
        run_check(file, tmp_path, pool)

    file.write_text(CHECK.replace('code = "surface", distance = 3, p = 0.01', 'files = "a.stim"'))
    shutil.rmtree(reference)
    for p in (0.02, 0.01):
        memory_circuit("surface", p, distance=3).to_file(tmp_path / "a.stim")
        with open_run(file, reference, pool) as run:
            run.finish_all()
    assert load(reference).superseded.values.tolist() == [True, False]
    assert "unchanged" in run_check(file, tmp_path, pool)


def test_a_history_has_a_time_dimension_and_a_regression_fails_the_night(pool, tmp_path):
    def night(pauses):
        cases, timing = [{"nap": name} for name in pauses], Timing(min_samples=12, max_samples=12)
        curve = Curve("naps", lambda nap: partial(time.sleep, pauses[nap]), cases, timing)
        study = Study("naps", lambda _: [curve], lambda _: [], None)
        add_night(study, tmp_path / "naps.zarr", pool)
        return check_history(tmp_path / "naps.zarr", tolerance=0.5)

    assert "no regression" in night({"a": 0.002, "b": 0.01, "c": 0.001})
    with pytest.raises(ShotmillError, match=r"regressed in 2 of 4 cases.*nap=a.*nap=c"):
        night({"new": 0.001, "a": 0.03, "b": 0.001, "c": 0.02})
    history = load(tmp_path / "naps.zarr")
    with pytest.raises(ShotmillError, match="a history"):
        compare(history, history)
    assert history["median"].dims == ("time", "case")
    assert history.sel(nap="a")["median"].diff("time") > 0.02
    assert history.sel(nap="new").failure.values.ravel().tolist() == ["not measured", ""]


def test_the_shipped_spec_is_valid():
    (nightly := Nightly.from_file(ROOT / "deploy" / "nightly.toml")).read_parts()
    assert nightly.sweeps[0].is_file()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEAD, "has nothing to run"),
        (HEAD + 'sweep = "a.toml"', "Did you mean 'sweeps'"),
        (HEAD + 'sweeps = "gross"', "gross: is not a file"),
        (HEAD + 'sweeps = ["a.toml", "b/a.toml"]', "stored as a.zarr"),
        (HEAD + 'checks = "a.toml"', r"a\.toml: a check cannot have stop\.max_seconds"),
        (HEAD.replace("UTC", "Mars") + 'studies = "tail"', "'Mars' is not a time zone"),
    ],
    ids=lambda value: value[:20] if "\n" not in value else "",
)
def test_a_bad_nightly_spec_is_named(tmp_path, text, message):
    (tmp_path / "a.toml").write_text(CHECK + "stop.max_seconds = 1")
    (tmp_path / "nightly.toml").write_text(text)
    with pytest.raises(ShotmillError, match=message):
        Nightly.from_file(tmp_path / "nightly.toml").read_parts()
