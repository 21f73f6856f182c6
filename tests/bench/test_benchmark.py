"""Users' functions and the built-in studies, through real workers and stores."""

import os
import time
from functools import partial

import numpy as np
import pytest
from typer.testing import CliRunner

import shotmill
from shotmill import Case, ShotmillError, Timing, benchmark, collect, load
from shotmill.bench.figures import save_figure
from shotmill.bench.run import open_study
from shotmill.bench.studies import amortization, decoder
from shotmill.cluster.pool import WorkerPool
from shotmill_flows.cli.main import app
from support import open_cluster, small_sweep

QUICK = Timing(max_samples=12)


@pytest.fixture(scope="module")
def where():
    with open_cluster(1) as cluster:
        yield {"backend": "cpu", "scheduler": cluster.scheduler_address}


def make_sorting():
    def sorting(size, how="well"):
        values = np.random.default_rng(0).random(size)
        runs = {
            "well": lambda: np.sort(values),
            "$wrongly": lambda: values,
            "raising": lambda: 1 / 0,
            "crashing": lambda: os._exit(7) if size == 100 else np.sort(values),
        }
        return Case(runs[how], lambda found: np.diff(found) >= 0, {"process": os.getpid()})

    return sorting


def test_a_failing_case_is_recorded_and_the_rest_go_on(where, tmp_path):
    grid = {"size": [100, 10_000], "how": ["well", "$wrongly", "raising", "crashing"]}
    options = {"timing": QUICK, "figure": tmp_path / "a.svg", **where}
    dataset = benchmark(make_sorting(), grid, tmp_path / "a.zarr", **options)

    assert dataset.failure.values.tolist() == [
        *("", "", "wrong answer", "wrong answer"),
        *["ZeroDivisionError: division by zero"] * 2,
        *("its process ended with code 7", ""),
    ]
    good = dataset.sel(how="well", size=10_000)
    assert good.minimum <= good.low <= good["median"] <= good.high
    assert 10 <= good.device_seconds.count() <= 12
    assert dataset.findings[-1].startswith("Failed cases: 5")
    assert dataset.identical(load(tmp_path / "a.zarr"))
    assert (tmp_path / "a.svg").stat().st_size
    assert (
        "size=100, how=$wrongly: wrong answer"
        in CliRunner().invoke(app, ["show", str(tmp_path / "a.zarr")]).stdout
    )


def test_a_finished_store_gains_a_run_and_compare_sees_the_change(where, tmp_path):
    def run(seconds):
        def nap(size):  # Its source is the same each time.
            return partial(time.sleep, seconds)

        return benchmark(nap, {"size": [1]}, tmp_path, timing=Timing(max_samples=20), **where)

    def compare(*stores):
        result = CliRunner().invoke(
            app, ["bench", "compare", *map(str, stores)], catch_exceptions=False
        )
        return result.exit_code, result.stdout.splitlines()[-1]

    quick, slow = run(0.001), run(0.04)
    assert quick["median"] < 0.04 <= slow["median"]
    assert load(tmp_path).identical(slow)
    (old,) = [tmp_path / name for name in slow.earlier_runs]
    assert load(old).identical(quick)
    assert (compare(old, tmp_path), compare(tmp_path, old)) == ((1, "1 slower"), (0, "1 faster"))
    with pytest.raises(ShotmillError, match="different devices"):
        shotmill.compare(quick, slow.assign_attrs(device={"name": "an abacus"}))
    with pytest.raises(ShotmillError, match="holds the study nap"):
        collect(small_sweep({"max_shots": 1}), tmp_path, **where)


def test_each_fresh_case_has_its_own_process(where, tmp_path):
    found = benchmark(make_sorting(), {"size": [1, 2]}, tmp_path, timing=QUICK, fresh=True, **where)
    assert len(set(found.process.values)) == 2


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({}, "empty"),
        ({"n": []}, "empty"),
        ({"n": [[1]]}, "numbers and text"),
        ({"low": 1}, "taken"),
        ({"n": range(10**12)}, "limit"),
    ],
)
def test_a_bad_grid_is_refused(grid, message, tmp_path):
    with pytest.raises(ShotmillError, match=message):
        benchmark(print, grid, tmp_path)


@pytest.mark.parametrize("name", ["first-launch", "intensity", "tail", "async"])
def test_gpu_studies_say_that_they_need_one(name, tmp_path):
    result = CliRunner().invoke(app, ["bench", name, "--out", str(tmp_path), "--backend", "cpu"])
    assert "needs a GPU" in str(result.exception)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("module", "smaller", "expected"),
    [
        (amortization, {"_SINGLY": (1, 50, 500), "_BATCHED": {"cpu": (1, 500, 9000)}}, "a shot."),
        (decoder, {"_MODELS": ["surface-5"], "_BATCHES": {"cpu": (16, 64)}}, "p99"),
    ],
    ids=["amortization", "decoder"],
)
def test_studies_run_on_the_cpu(module, smaller, expected, where, tmp_path, monkeypatch):
    for name, value in smaller.items():
        monkeypatch.setattr(module, name, value)
    with WorkerPool(**where) as pool, open_study(module.STUDY, tmp_path / "a.zarr", pool) as run:
        dataset = run.conclude()
    assert set(dataset.failure.values) == {""}
    assert expected in dataset.findings[0]
    save_figure(module.STUDY.draw, dataset, tmp_path / "a.png")
