"""Users' own decoders in sweeps, on a worker that cannot see their files."""

import os
import shutil
import subprocess
import sys
import tomllib

import numpy as np
import pytest

import shotmill
from shotmill import Custom, ShotmillError, Sweep, collect, load
from shotmill.analysis.curves import Rates
from shotmill.decoding.devices import open_backend
from shotmill.sampling.experiment import Experiment
from shotmill.store.sweeps import Contents
from shotmill.sweep.plan import Plan
from support import counts_of, open_cluster, small_sweep

FILES = {
    "mine.py": """
import pymatching
from helpers import flipped
class Match:
    def __init__(self, model, flip=False, weights=(), most=100, level=0):
        self.matching, self.flip, self.most = pymatching.Matching(model.dem), flip, most
    def decode(self, events):
        class Crowded(Exception): pass
        if events.sum(axis=1).max() > self.most:
            raise Crowded("too many fired")
        return flipped(self.matching.decode_batch(events), self.flip)
""",
    "helpers.py": "def flipped(flips, flip): return flips ^ flip\n",
    "unused.py": "",
    "weights.txt": "1",
}
MINE = {"kind": "custom", "file": "mine.py", "decoder": "Match", "data": ["weights.txt"]}
PYMATCHING = {"kind": "sinter", "decoder": "pymatching"}


@pytest.fixture
def lab(tmp_path):
    (folder := tmp_path / "lab").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The one worker is started as on another host: in another folder, and with its own cache."""
    host = tmp_path_factory.mktemp("host")
    with open_cluster(0) as cluster:
        address = cluster.scheduler_address
        options = "--nthreads 1 --no-nanny --no-dashboard --host 127.0.0.1"
        command = [sys.executable, "-m", "dask", "worker", address, *options.split()]
        environment = os.environ | {"XDG_CACHE_HOME": str(host)}
        with subprocess.Popen(command, cwd=host, env=environment) as worker:
            try:
                yield lambda sweep, out: collect(sweep, out, backend="cpu", scheduler=address)
            finally:
                worker.kill()


def sweep_of(lab, *decoders, stop=None, **others):
    return small_sweep(stop or {"max_shots": 2000}, decoders=decoders, **others).within(lab)


def plan_of(sweep):
    return Plan(sweep, "cpu", Contents("no-such-store"))


def test_the_files_travel_with_the_job(lab, run, monkeypatch):
    (lab / "sweep.toml").write_text(
        'stop = {max_errors = 100}\nproblems = {code = "surface", distance = 3, p = 0.01}\n'
        'decoders = [{kind = "custom", file = "mine.py", decoder = "Match"}, '
        '{kind = "sinter", decoder = "pymatching"}, {kind = "matching"}]'
    )
    job = Plan.job  # The folder goes once the sweep is planned, before any job is made.
    monkeypatch.setattr(Plan, "job", lambda *given: (shutil.rmtree(lab, True), job(*given))[1])
    dataset = run(lab / "sweep.toml", lab.parent / "a.zarr")
    mine, theirs = (dataset.sel(decoder=name) for name in ("Match", "pymatching"))
    assert not lab.exists()
    assert mine.shots.item() == theirs.shots.item() > 1000
    assert mine.shots.item() % 16 == 0
    np.testing.assert_array_equal(mine.failed_shots, theirs.failed_shots)


def test_the_identity_follows_code_data_and_options_but_not_the_folder(lab):
    def identity(folder=lab, **changes):
        return plan_of(sweep_of(folder, MINE | changes)).points[0].id

    counted = set()
    for name, text in FILES.items():
        before = identity()
        (lab / name).write_text(text + "\n")
        counted |= {name} if identity() != before else set()
    assert counted == FILES.keys() - {"unused.py"}
    changes = [
        {},
        {"options": {"flip": True}},
        {"options": {"flip": False}},
        {"detectors": "basis"},
    ]
    assert len({identity(**each) for each in changes}) == 4
    before, moved = identity(), shutil.move(lab, lab.with_name("moved"))
    (moved / "mine.py").rename(moved / "renamed.py")
    assert identity(moved, file="renamed.py", name="other") == before


def test_an_edit_supersedes_and_a_move_resumes(lab, run):
    cascade, out = {"kind": "cascade", "stages": [MINE, {"kind": "min_sum"}]}, lab.parent / "a.zarr"
    run(sweep_of(lab, cascade, stop={"max_shots": 1000}), out)
    lab = shutil.move(lab, lab.with_name("moved"))
    right = run(sweep_of(lab, cascade), out).errors.item()
    (lab / "helpers.py").write_text("def flipped(flips, flip): return flips ^ 1\n")
    dataset = run(sweep_of(lab, cascade), out)
    assert dataset.superseded.values.tolist() == [True, False]
    assert dataset.errors.values.tolist() == [right, 2000 - right]


def test_options_are_a_grid_and_labels(lab, run, tmp_path):
    options = {"level": [1, 2], "flip": [False, True], "weights": [[1, 2]]}
    run(sweep_of(lab, MINE | {"options": options}), out := tmp_path / "a.zarr")
    dataset = run(sweep_of(lab, MINE | {"options": options | {"level": 3}}), out)
    assert not dataset.superseded.any()
    assert dataset.option_level.values.tolist() == [1, 1, 2, 2, 3, 3]
    assert dataset.sel(option_level=2, option_weights="[1,2]").errors.sum() == 2000
    assert [len(rows) for rows in Rates(dataset, "shot").curves("option_level")[1]] == [3, 3]
    for name in ("a.csv", "a.nc"):
        shotmill.export(out, tmp_path / name)
        assert load(tmp_path / name).sel(option_level=3, option_flip=True).shots.item() == 2000


def test_a_list_among_the_options_survives_a_dump():
    options = {"weights": [1, [2]], "stages": [], "table": {"data": [3, 4]}}
    stage = Custom(file="a.py", decoder="f", data=["a", "b"], options=options)
    sweep = small_sweep({"max_shots": 1}, decoders=[stage, shotmill.Cascade(stages=[stage])])
    assert Sweep.model_validate(sweep.model_dump()) == sweep
    assert Sweep.model_validate_json(sweep.model_dump_json()) == sweep
    grid = tomllib.loads("options = {stages = [1, 2], shape = [[3, 4], [5]]}")
    found = small_sweep({"max_shots": 1}, decoders=[MINE | grid]).decoders
    expected = [[1, [3, 4]], [1, [5]], [2, [3, 4]], [2, [5]]]
    assert [list(each.options.values()) for each in found] == expected


def test_a_decoder_that_raises_late_loses_nothing(lab, run, tmp_path):
    sweep = sweep_of(lab, MINE | {"options": {"most": 9}}, PYMATCHING)
    message = r"1 of 2 points failed.*'Match' of mine.py raised Crowded: too many fired \(mine.py"
    with pytest.raises(ShotmillError, match=message):
        run(sweep, tmp_path / "a.zarr")
    dataset = load(tmp_path / "a.zarr")
    assert 0 < dataset.shots.values[0] < dataset.shots.values[1] == 2000
    assert dataset.failed.isnull().values.tolist() == [False, True]


def test_most_mistakes_are_found_before_a_store_is_made(lab, run, tmp_path):
    with pytest.raises(ShotmillError, match=r"decoders\[0\].*unexpected keyword argument 'flop'"):
        run(sweep_of(lab, MINE | {"options": {"flop": 1}}), tmp_path / "a.zarr")
    with pytest.raises(ShotmillError, match=r"decoders\[0\]: file: .*absent.py is not a file"):
        sweep_of(lab, MINE | {"file": "absent.py"})
    assert not (tmp_path / "a.zarr").exists()


def test_a_worker_that_lacks_a_package_says_which(lab, monkeypatch):
    (site := lab.parent / "site").mkdir()
    (site / "lab_elsewhere.py").write_text("")
    (lab / "helpers.py").write_text(FILES["helpers.py"] + "def f(): import lab_elsewhere")
    monkeypatch.syspath_prepend(site)
    plan = plan_of(sweep_of(lab, MINE))
    shutil.rmtree(site)
    with pytest.raises(ShotmillError, match="its module lab_elsewhere is missing"):
        Experiment(plan.job(plan.points[0]), open_backend("cpu"))


def test_it_is_estimated_as_the_same_baseline_is_unless_it_is_random(lab, run, tmp_path):
    problem = {"code": "repetition", "distance": 5, "rounds": 3, "p": 1e-4}
    stop, decoders = {"relative_error": 0.3}, [MINE, PYMATCHING]
    sweep = Sweep(estimator="rare", stop=stop, problems=problem, decoders=decoders).within(lab)
    dataset = run(sweep, tmp_path / "a.zarr")
    mine, theirs = (counts_of(dataset.isel(point=[row])) for row in range(2))
    assert mine == theirs
    assert 0 < dataset.estimated_rate.values[0] < 1e-7
    failures = shotmill.replay(dataset.sel(decoder="Match"))
    with pytest.raises(ShotmillError, match="never run on a store's word"):
        failures.explain()
    assert {each.blame for each in failures.explain(sweep.decoders[0])} == {"unknown"}

    guess = (
        "import numpy\ndef flipped(flips, flip): return numpy.random.randint(2, size=flips.shape)"
    )
    (lab / "helpers.py").write_text(guess)
    with pytest.raises(ShotmillError, match="Match gives different answers to the same shot"):
        plan_of(sweep)


@pytest.mark.slow
def test_a_decoder_that_keeps_killing_its_workers_fails_only_its_own_points(lab, tmp_path):
    source = FILES["mine.py"].replace('raise Crowded("too many fired")', "import os; os._exit(1)")
    (lab / "mine.py").write_text(source)
    sweep = sweep_of(lab, MINE | {"options": {"most": 8}}, PYMATCHING, p=(0.01, 0.02))
    with pytest.raises(ShotmillError, match=r"2 of 4 points failed.*a decoder crashed"):
        collect(sweep, tmp_path / "a.zarr", backend="cpu", workers=2)
    assert load(tmp_path / "a.zarr").sel(decoder="pymatching").shots.values.tolist() == [2000] * 2


@pytest.mark.gpu
def test_a_sweep_on_cupy_counts_as_on_numpy(tmp_path):
    example = Sweep.from_file("own")
    sweep = Sweep(stop={"max_shots": 1000}, problems=example.problems, decoders=example.decoders[2])
    gpu, cpu = (collect(sweep, tmp_path / name, backend=name, workers=1) for name in ("gpu", "cpu"))
    assert counts_of(gpu) == counts_of(cpu)
