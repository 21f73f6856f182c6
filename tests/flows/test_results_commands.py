import json
import subprocess
import sys

import pandas as pd
import pytest
from typer.testing import CliRunner

from planted import memory, planted
from shotmill import ShotmillError, load, plot_study
from shotmill.analysis.labels import split_labels
from shotmill.bench.studies import built_in_study
from shotmill.store.studies import adding_to_history, writing_study
from shotmill.timing.clocks import Sample
from shotmill.timing.timer import Measurement
from shotmill_flows.cli.main import app

AWKWARD = "=[red]$x|"


def shotmill(*arguments):
    return CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Either basis fails with 2p (p / 0.005)^(d/3) a round, over one round, and k is 2."""
    points = [
        memory(code, d, p, round(1e8 * p * (p / 0.005) ** (d / 3)), 2 * 10**8, discards=10**8)
        | {"basis": basis, "rounds": 1, "num_observables": 2, "decoder": AWKWARD}
        for code, d in (("bb72", 6), ("bb144", 12))
        for basis in "XZ"
        for p in (0.0025, 0.004, 0.006)
    ]
    path = tmp_path_factory.mktemp("mes données")
    planted(path, [*points, {"problem": "huge", "failed": "out of [memory]"}])
    return path


def test_show_rates_the_kept_shots_and_says_what_failed(store):
    lines = shotmill("show", store, store).splitlines()
    assert len(lines) == 2 + 13 + 1
    assert lines[2].split()[-6:-2] == ["200,000,000", "100,000,000", "62,500", "6.25e-04"]
    assert AWKWARD in lines[2]
    assert lines[-1] == "Failed: huge, relay: out of [memory]"


def test_show_selects_and_combines(store):
    where = ["--where", "p=2.5e-3", "--where", "p=0.004", "--where", "code=bb72"]
    rows = shotmill("show", store, *where, "--combine-bases", "--per", "qubit").splitlines()[2:]
    assert [row.split()[-2] for row in rows] == ["6.25e-04", "2.56e-03"]


def test_plot_says_which_points_have_no_confidences(store, tmp_path):
    said = shotmill("plot", store, "--kind", "discards", "--out", tmp_path / "a.svg")
    assert said == "Left out 12 points with no counts by confidence.\n"


def test_a_long_table_is_aligned(tmp_path):
    planted(tmp_path, [memory("語" * (i % 3), 3, 0.1, i, 1000, legs=i) for i in range(150)])
    rows = shotmill("show", tmp_path).splitlines()[2:]
    assert [int(row.split()[-4]) for row in rows] == list(range(150))
    assert len({len(row) + row.count("語") for row in rows}) == 1


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("crossing", ["0.00500"] * 2),
        ("pseudo", ["0.00501", "0.00500"]),
        ("suppression", ["1.59"] * 2),
    ],
)
def test_threshold_prints_the_planted_figures(store, kind, expected):
    where = ["--where", "p=0.0025"] * (kind == "suppression")
    rows = shotmill("threshold", store, "--kind", kind, *where).splitlines()[2:]
    assert [row.split()[-2] for row in rows] == expected


def test_plot_draws_combined_bases_with_the_break_even_line(store, tmp_path):
    shotmill("plot", store, "--out", tmp_path / "a.svg", "--per", "round", "--combine-bases")
    drawn = (tmp_path / "a.svg").read_text()
    assert all(text in drawn for text in ("X+Z", "per round", "break-even, k=2", "bb144", AWKWARD))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plot", "--out", "a.jpg"], r"must end in \.png"),
        (["plot", "--out", "a.png", "--cumulative"], "--cumulative does not apply to --kind rates"),
        (["show", "--csv", "--per", "round"], "--per does not apply"),
        (["show", "--where", "code=bb7"], "no point has code=bb7.*bb72"),
        (["show", "--where", "cod=bb72"], "no label 'cod'.*code"),
        (["show", "--fill", "rounds"], "a label and a value"),
        (["threshold", "--confidence", "95"], "between 0 and 1"),
    ],
)
def test_mistakes_are_named(store, arguments, message):
    with pytest.raises(ShotmillError, match=message):
        shotmill(*arguments, store)


@pytest.fixture(scope="module")
def corrected(tmp_path_factory, store):
    """The points of `store`, after earlier X memories that had far more errors and no rounds."""
    (bare, labels), folder = split_labels(load(store)), tmp_path_factory.mktemp("corrected")
    table = labels.drop(columns="id").assign(**bare[["shots", "errors", "discards"]].to_pandas())
    points = [{k: v for k, v in row.items() if pd.notna(v)} for row in table.to_dict("records")]
    wrong = {"errors": 10**7, "model": "old", "superseded": True, "rounds": None}
    planted(folder, [*(each | wrong for each in points if each.get("basis") == "X"), *points])
    return folder


@pytest.mark.parametrize(
    "arguments",
    [
        ["show"],
        ["show", "--combine-bases", "--per", "round"],
        ["threshold"],
        ["threshold", "--kind", "pseudo"],
        ["threshold", "--kind", "suppression"],
    ],
    ids=" ".join,
)
def test_tables_leave_out_superseded_points_and_say_so(store, corrected, arguments):
    *table, note = shotmill(*arguments, corrected).splitlines()
    assert table == shotmill(*arguments, store).splitlines()
    assert note.startswith("Left out 6 superseded points")


@pytest.mark.parametrize("kind", ["rates", "speed", "iterations"])
def test_a_figure_says_what_it_left_out(corrected, tmp_path, monkeypatch, kind):
    monkeypatch.setenv("HOME", str(tmp_path))
    said = shotmill("plot", corrected, "--kind", kind, "--out", "~/a.svg")
    assert said.startswith("Left out 6 superseded points")
    assert said.strip() in (tmp_path / "a.svg").read_text()


def test_superseded_points_are_listed_or_exported_only_on_request(corrected, tmp_path):
    assert shotmill("show", corrected, "--superseded").count("(superseded)") == 6
    done = CliRunner().invoke(app, ["show", str(corrected), "--csv"])
    assert len(done.stdout.splitlines()) == 1 + 13
    assert "superseded" not in done.stdout
    assert done.stderr.startswith("Left out 6 superseded points")
    (tmp_path / "a.csv").write_text(shotmill("show", corrected, "--csv", "--superseded"))
    assert load(tmp_path / "a.csv").superseded.values.tolist() == [True] * 6 + [False] * 13


def test_control_characters_stay_text(tmp_path):
    name = "a\x1b[2J\x07\x9b\r\u202eb"
    labels = {"decoder": name, "failed": name, "metadata": json.dumps({name: 1})}
    points = [
        memory(name, d, p, errors, 1000, basis=basis, **labels)
        for d, errors in ((3, 50), (5, 0))
        for p in (0.0, 0.1)
        for basis in "XZ"
    ]
    planted(store := tmp_path / "store", points)
    texts = [shotmill("show", store, *more) for more in ([], ["--combine-bases"], ["--csv"])]
    for more in ([], ["--x", name]):
        shotmill("plot", store, "--out", tmp_path / "a.svg", *more)
        texts.append((tmp_path / "a.svg").read_text())
    with pytest.raises(ShotmillError) as refusal:
        shotmill("threshold", store)
    for text in (*texts, str(refusal.value)):
        assert r"a\u001b[2J" in text
        assert not set(text) & set("\x1b\x07\x9b\r\u202e")
    (tmp_path / "a.csv").write_text(texts[2])
    assert set(load(tmp_path / "a.csv").decoder.values) == {name}


def write_study(path, curve, cases):
    sample = Sample(*[1] * len(Sample._fields))._replace(throttled=False)
    facts = dict.fromkeys(["blocks", "sms", "occupancy", "flops"], 1)
    with writing_study(path, "tail") as study:
        study.attrs["device"] = {"name": "made up"}
        study.add(curve, "", cases, [Measurement(sample, [sample] * 9, facts, "")] * len(cases), "")


def test_a_built_in_study_gives_its_own_figure(tmp_path):
    (curve,) = built_in_study("tail").curves("gpu")
    write_study(tmp_path, curve.name, curve.cases[:2])
    assert plot_study(load(tmp_path)).axes[0].get_xlabel().startswith("blocks in each")


def test_the_latest_run_of_a_users_study_is_drawn_even_under_a_built_in_name(tmp_path):
    for size in ("old", "$a_{$"):
        with adding_to_history(tmp_path / "history", "tail") as path:
            write_study(path, "all", [{"size": size}])
    shotmill("plot", tmp_path / "history", "--out", tmp_path / "a.svg")
    assert "<!-- $a_{$ -->" in (tmp_path / "a.svg").read_text()


def test_analysis_needs_no_gpu_package_and_imports_no_decoder_cluster_or_pyplot(store):
    script = """if True:
        import sys
        sys.modules.update(cupy=None, dask_cuda=None)  # as if they were not installed
        import shotmill, shotmill_flows.cli.main
        print(*{"numpy", "xarray"} & set(sys.modules))
        shotmill.error_rates(shotmill.load(sys.argv[1])), shotmill.plot_rates, shotmill.thresholds
        print(*{"numba", "distributed", "prefect", "matplotlib.pyplot"} & set(sys.modules))"""
    done = subprocess.run([sys.executable, "-c", script, store], capture_output=True, check=True)
    assert done.stdout.split() == []


def test_control_characters_in_a_study_are_drawn_as_escapes(tmp_path):
    write_study(tmp_path / "study", "kind=\x1b", [{"si\x1bze": "a\x1bb"}])
    shotmill("plot", tmp_path / "study", "--out", tmp_path / "a.svg")
    drawn = (tmp_path / "a.svg").read_text()
    assert "\x1b" not in drawn
    assert all(text in drawn for text in (r"kind=\u001b", r"si\u001bze", r"a\u001bb"))


def test_export_selects_and_converts_and_the_commands_read_what_it_wrote(store, tmp_path):
    where = "--where", "code=bb72", "--where", "p=0.004"
    shotmill("export", store, *where, "--per", "qubit", "--out", tmp_path / "a.csv")
    rows = pd.read_csv(tmp_path / "a.csv")
    assert rows[["basis", "rate_unit"]].values.tolist() == [[b, "per logical qubit"] for b in "XZ"]
    assert rows.rate.tolist() == pytest.approx([1 - (1 - 0.00256) ** 0.5] * 2)
    for name in ("a.zip", "a.nc", "a.csv"):
        shotmill("export", store, "--out", tmp_path / name)
        assert shotmill("show", tmp_path / name, store) == shotmill("show", store)
        assert shotmill("threshold", tmp_path / name) == shotmill("threshold", store)
    with pytest.raises(ShotmillError, match="one whole store"):
        shotmill("export", store, *where, "--out", tmp_path / "b.zip")


def test_drop_shows_the_points_and_removes_them_only_when_told_to(tmp_path):
    planted(tmp_path, [memory("bb", 3, p, 1, 10, superseded=p == 0.3) for p in (0.1, 0.2, 0.3)])
    with pytest.raises(ShotmillError, match=r"nothing was removed\. To remove 1 point, add --yes"):
        shotmill("drop", tmp_path, "--where", "p=0.1")
    with pytest.raises(ShotmillError, match="no point has p=4"):
        shotmill("drop", tmp_path, "--where", "p=4", "--yes")
    assert load(tmp_path).sizes["point"] == 3
    said = shotmill("drop", tmp_path, "--where", "superseded=True", "--yes")
    assert ("bb p=0.3" in said, "bb p=0.1" in said, "and kept 2" in said) == (True, False, True)
    assert load(tmp_path).p.values.tolist() == [0.1, 0.2]
