import json
from pathlib import Path

import numpy as np
import pytest
import sinter

from shotmill import Decoder, ShotmillError, Sweep, collect, memory_circuit, replay
from shotmill.problems.labels import name_labels
from shotmill.problems.noise import add_noise
from shotmill.problems.problem import problem_from_json
from shotmill.sweep.problems import list_problems

ENTRY = "stop = {max_shots = 1}\n[[problems]]\n"
BICYCLE = ENTRY + 'ell = 6\nm = 6\na = "x^3+y+y^2"\nb = "y^3+x+x^2"\nrounds = 1\np = 0.01\n'
CSS = ENTRY + 'hx = "x.txt"\nhz = "z.txt"\np = 0.01\n'
MATRICES = ENTRY + 'checks = "h.txt"\nobservables = "l.txt"\n'
SURFACE = ENTRY + 'code = "surface"\ndistance = 3\np = 0.01\n'
HAMMING = "1010101\n0110011\n0001111\n"
EVERY_KIND = """
stop = {max_shots = 500}
decoders = [{kind = "min_sum", precision = "float32"}]

[[problems]]
code = "repetition"
distance = 3
p = 0.05
noise = ["uniform", "si1000"]

[[problems]]
ell = 3
m = 3
a = "1 + x"
b = "1 + y"
rounds = 2
p = 0.01
labels = {d = 3}

[[problems]]
files = "d=3,q=5.stim"
p = [0.02, 0.04]
postselect = [0, 1]
labels = {rounds = 3, by = "=Zoé"}

[[problems]]
hx = "steane.txt"
hz = "steane.txt"
noise = ["code_capacity", "phenomenological"]
rounds = [2, 3]
p = 0.05

[[problems]]
checks = "steane.txt"
observables = "logical.txt"
priors = "priors.txt"

[[problems]]
checks = "steane.txt"
observables = "logical.txt"
p = 0.2
"""


@pytest.fixture
def spec(tmp_path):
    folder = tmp_path / "mes études"
    folder.mkdir()
    files = {
        "sweep.toml": EVERY_KIND,
        "d=3,q=5.stim": str(memory_circuit("repetition", 0, distance=3)),
        "steane.txt": HAMMING,
        "logical.txt": "1111111",
        "priors.txt": "0.1\n" * 7,
    }
    for name, text in files.items():
        (folder / name).write_bytes(text.replace("\n", "\r\n\r\n").encode("utf-8-sig"))
    return folder / "sweep.toml"


def test_every_kind_of_problem_is_run_labelled_and_replayed(spec, tmp_path, cluster):
    ds = collect(spec, tmp_path / "out.zarr", backend="cpu", scheduler=cluster.scheduler_address)
    assert ds.problem.values.tolist() == [
        "repetition d=3 r=3 Z p=0.05",
        "repetition d=3 r=3 Z si1000 p=0.05",
        "bb(3,3,1+x,1+y) r=2 Z p=0.01",
        "d=3,q=5 uniform_depolarizing p=0.02 postselected",
        "d=3,q=5 uniform_depolarizing p=0.04 postselected",
        "steane r=1 Z code_capacity p=0.05",
        "steane r=2 Z phenomenological p=0.05",
        "steane r=3 Z phenomenological p=0.05",
        "steane priors",
        "steane p=0.2",
    ]
    np.testing.assert_array_equal(ds.distance, [3] * 5 + [np.nan] * 5)
    np.testing.assert_array_equal(ds.rounds, [3, 3, 2, 3, 3, 1, 2, 3, np.nan, np.nan])
    assert np.flatnonzero(ds.discards).tolist() == [3, 4]
    for index in range(ds.sizes["point"]):
        point = ds.isel(point=[index]).squeeze("point")
        shots = replay(point, range(500))
        answers = Decoder(shots.model, shots.settings, backend="cpu").decode(shots.events)
        failed = (answers.observables != shots.observables).any(axis=1) & ~shots.discarded
        assert (point.errors, point.discards) == (failed.sum(), shots.discarded.sum())
        assert replay(point).shots.tolist() == np.flatnonzero(failed)[:100].tolist() != []


def test_entries_name_every_file_and_survive_the_trip_to_a_flow(spec):
    sweep = Sweep.from_file(spec)
    named = {Path(path) for entry in sweep.problems for path in entry.named_paths()}
    assert named == set(spec.parent.iterdir()) - {spec}
    assert Sweep.model_validate_json(sweep.model_dump_json()) == sweep
    for kind in Sweep.model_json_schema()["$defs"].values():
        if "postselect" in kind.get("properties", ()):
            assert all("description" in field for field in kind["properties"].values())


def problem_of(path, **options):
    path.touch()
    (problem,) = list_problems(Sweep(stop={"max_shots": 1}, problems={"files": path, **options}))
    return problem


@pytest.mark.parametrize(
    ("stem", "known", "others"),
    [
        (
            "r=12,d=12,p=0.002,noise=si1000,c=bicycle_Z,nkd=[[144,12,12]],A_poly=x^3+y+y^2",
            {"rounds": 12, "distance": 12, "p": 0.002, "noise": "si1000", "code": "bicycle_Z"},
            {"nkd": "[[144,12,12]]", "A_poly": "x^3+y+y^2"},
        ),
        (
            "distance=5,d=7,error_rate=1e-3,noise_model=uniform_circuit,basis=CX",
            {"distance": 5, "p": 0.001, "noise": "uniform_circuit"},
            {"d": 7, "basis": "CX"},
        ),
        (
            "d=big,r=2.5,p=nan,b=X,code=",
            {"basis": "X"},
            {"d": "big", "r": 2.5, "p": "nan", "code": ""},
        ),
        ("gross_p0.003", {}, {}),
        ("gross,p=0.003", {}, {}),
    ],
)
def test_labels_are_read_from_a_files_name(tmp_path, stem, known, others):
    labels = problem_of(tmp_path / f"{stem}.stim").labels()
    assert json.loads(labels.pop("metadata") or "{}") == others
    assert labels == {"problem": stem, **known}


def test_names_that_sinter_reads_are_read_alike():
    stem = "d=5,r=3.5,x=abc,p=1e-05,n=-2,iscolored=True"
    assert repr(name_labels(stem)) == repr(sinter.comma_separated_key_values(f"{stem}.stim"))


def test_an_entry_outranks_its_files_name(tmp_path):
    path = tmp_path / "p=0,r=3,q=9.stim"
    problem = problem_of(path, p=0.002, noise="si1000", labels={"rounds": 4, "q": 17})
    labels = problem.labels()
    assert (labels["p"], labels["rounds"], labels["metadata"]) == (0.002, 4, '{"q": 17}')

    (plain := memory_circuit("surface", 0, distance=3)).to_file(path)
    assert problem.build().circuit == add_noise(plain, 0.002, noise="si1000")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("a.stim", "M(0.1) 0", "already has noise"), ("a.dem", "", "only to a circuit")],
)
def test_noise_is_added_only_to_noiseless_circuits(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ShotmillError, match=f"{name}: .*{message}"):
        problem_of(tmp_path / name, p=0.001).build()


def test_a_pattern_cannot_outgrow_the_limit_on_points(tmp_path):
    for index in range(101):
        (tmp_path / f"{index}.stim").touch()
    entry = {"files": tmp_path / "*.stim", "p": [0.01] * 1000}
    with pytest.raises(ShotmillError, match="101,000 problems"):
        list_problems(Sweep(stop={"max_shots": 1}, problems=entry))


def test_problems_in_released_stores_keep_their_names():
    built_in = '{"code":"bb72","p":0.003,"noise":"uniform","distance":6,"rounds":6,"basis":"Z"}'
    assert problem_from_json(built_in).name == "bb72 r=6 Z p=0.003"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            BICYCLE.replace("0.01", str([0.01] * 40_000)).replace("= 1\n", f"= {[1] * 25_000}\n"),
            "has 1,000,000,000 points",
        ),
        (SURFACE.replace("code", "cdoe"), "mean 'code'"),
        (SURFACE + "postselct = 1", "mean 'postselect'"),
        (ENTRY + 'file = "a.stim"\np = 0.1', "mean 'files'"),
        (BICYCLE.replace("a =", "A ="), "mean 'a'"),
        (BICYCLE.replace("ell", "l"), "mean 'ell'"),
        (CSS.replace("hx", "H_X").replace("hz", "H_Z"), "mean 'hx'"),
        (MATRICES.replace("checks", "check").replace("bles", "ble"), "mean 'checks'"),
        (MATRICES + 'prior = "p.txt"', "mean 'priors'"),
        (MATRICES, "needs either priors"),
        (CSS, r"problems\[0\]: hx: no file matches .*x.txt"),
        (CSS + 'noise = "phenomenological"', "needs rounds"),
        (CSS + "rounds = 3", "code_capacity has one round"),
        (ENTRY + 'files = "a.stim"\nnoise = "si1000"', "Add p"),
        (SURFACE.replace("0.01", "0.2") + 'noise = "si1000"', "must be from 0 to 0.1"),
        (SURFACE + "labels = {rounds = 5}", "rounds = 5, but the problem is built with 3"),
        (BICYCLE + 'labels = {distance = "six"}', "labels: distance is 'six', but must be a whole"),
        (BICYCLE + "labels = {n = [1]}", r"labels.n: must be"),
        (SURFACE + "postselect = [24]", "names detector 24, but the model has 24"),
        (SURFACE + 'postselect = "all"', "postselect: is 'all', but .*'fourth_coordinate'"),
        (SURFACE + 'postselect = "fourth_coordinate"', "no detector has a fourth coordinate"),
    ],
    ids=lambda value: value[:30] if "\n" not in value else "",
)
def test_a_bad_entry_is_named_in_one_line(tmp_path, text, message):
    (path := tmp_path / "sweep.toml").write_text(text)
    with pytest.raises(ShotmillError, match=message) as caught:
        [problem.build() for problem in list_problems(Sweep.from_file(path))]
    assert "\n" not in str(caught.value)
