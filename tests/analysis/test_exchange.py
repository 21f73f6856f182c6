"""sinter's CSV both ways, and merging."""

import csv
import json

import pandas as pd
import pytest
import sinter
from sinter._command._main import main as sinter_command

from planted import memory, planted
from shotmill import ShotmillError, combine_bases, fill_labels, load, merge, pool_seeds
from shotmill.analysis.labels import split_labels
from shotmill.analysis.sinter_points import csv_lines
from support import public_file

NAMES = ["=1+1", "+a", "-b", "@c", "'=d", "'e", '$x$ | [red] "é",\nz']
METADATA = {"q": 17, "errors": "few", "method": "a", "nkd": [72, 12, 6], "deep": {"x": 0.5}}
FOREIGN = """\
shots,errors,discards,seconds,decoder,strong_id,json_metadata
100,3,10,1.5,pymatching,a1,"{""d"":3,""p"":0.01,""c"":""é"",""seed"":""x""}"
50,1,0,0.5,pymatching,b2,null
200,4,20,2.0,pymatching,a1,"{""d"":3,""p"":0.01,""c"":""é"",""seed"":""x""}"
"""


def exported(dataset, path):
    path.write_text("\n".join(csv_lines(dataset)), encoding="utf-8")
    return path


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    extras = {"discards": 7, "unconverged": 2, "microseconds": 1_500_000, "failed_shots[0]": 5}
    points = [
        memory("bb72", 6, 0.001, i, 100, decoder=name, seed=2**62 + 1, scale=0.5, **extras)
        for i, name in enumerate(NAMES)
    ]
    points[0] |= {"metadata": json.dumps(METADATA), "scale": "adaptive", "early_exit": False}
    return planted(tmp_path_factory.mktemp("sweep"), [each | {"source": "{}"} for each in points])


def test_metadata_becomes_labels_that_clash_with_nothing(sweep):
    wanted = {"metadata_errors": "few", "metadata_method": "a", "nkd": "[72,12,6]", "deep_x": 0.5}
    assert sweep.sel(q=17, code="bb72", **wanted).errors.values.tolist() == [0]


def test_a_missing_flag_stays_missing(sweep):
    assert sweep.early_exit.isnull().values.tolist() == [False] + [True] * 6


def test_labels_and_counts_survive_the_round_trip(sweep, tmp_path):
    path = exported(sweep, tmp_path / "a.csv")
    with path.open(encoding="utf-8") as file:
        assert not [
            cell for row in csv.reader(file) for cell in row if cell.startswith(tuple("=+-@"))
        ]
    (counts, labels), (expected_counts, expected) = map(split_labels, (load(path), sweep))
    pd.testing.assert_frame_equal(labels.drop(columns="source"), expected.drop(columns="source"))
    for name in ("shots", "errors", "discards", "unconverged", "seconds"):
        assert counts[name].equals(expected_counts[name])


def test_sinters_commands_read_the_csv(sweep, tmp_path, capsys):
    path = str(exported(sweep.isel(point=slice(6)), tmp_path / "a.csv"))
    plot = ["plot", "--in", path, "--x_func", "m.p", "--group_func", "f'{m.d} {decoder}'"]
    plot += ["--failure_units_per_shot_func", "m.r", "--failure_values_func", "m.k"]
    plot += ["--failure_unit_name", "round", "--out", str(tmp_path / "a.svg")]
    sinter_command(command_line_args=["combine", path])
    (tmp_path / "b.csv").write_text(capsys.readouterr().out)
    sinter_command(command_line_args=plot)
    assert sorted(load(tmp_path / "b.csv").errors.values) == [0, 1, 2, 3, 4, 5]
    assert "6 '=1+1" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    "saved",
    [
        FOREIGN,
        "\ufeff" + FOREIGN.replace("\n", "\r\n"),
        "\n" + FOREIGN.replace("\n", "\n \n,,,,,,\n"),
        FOREIGN.replace("50,1,", FOREIGN.splitlines()[0] + "\n50,1,"),
        FOREIGN.replace("2.0,pymatching,a1", " 2.0, pymatching, a1").replace("shots", "Shots"),
    ],
    ids=["clean", "windows", "blank lines", "joined", "typed"],
)
def test_rows_with_one_strong_id_add_up_however_they_were_saved(tmp_path, saved):
    (path := tmp_path / "mes données.csv").write_bytes(saved.encode())
    point = load(path).sel(code="é", distance=3, p=0.01, metadata_seed="x")
    counts = [point[name].item() for name in ("shots", "errors", "discards", "seconds")]
    assert counts == [300, 7, 30, 3.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        (FOREIGN.replace(",", ";"), "line 1: .*Use commas"),
        (FOREIGN.replace("50,1,", "50,51,"), "line 3: .*at most shots"),
        (FOREIGN.replace("200,", "2E+02,"), r"line 4: .*2E\+02"),
        (FOREIGN + "1,0", "line 5: it is cut short"),
        (FOREIGN.replace("b2", "a1"), "line 3: .*same strong id"),
        (FOREIGN.replace("0.5", "inf"), "beyond"),
    ],
    ids=lambda each: each[:20],
)
def test_a_bad_csv_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text, encoding="utf-8")
    with pytest.raises(ShotmillError, match=rf"a\.csv: .*{message}"):
        load(tmp_path / "a.csv")


@pytest.mark.parametrize("code", ["bicycle_bivariate_144_12_12", "rotated_surface_code"])
def test_public_results_load_as_sinter_reads_them(code):
    path = public_file(f"results/relay_{code}_fine_ler_sweep.csv")
    dataset = load(path)
    ours = zip(dataset.id.values, dataset.shots.values, dataset.errors.values, strict=True)
    theirs = sinter.read_stats_from_csv_files(path)
    assert set(ours) == {(each.strong_id, each.shots, each.errors) for each in theirs}
    assert combine_bases(dataset).sizes["point"] == len(theirs) // 2


def test_shared_shots_are_counted_once(tmp_path):
    def store(name, shots, **others):
        points = [memory("a", 3, 0.1, n // 10, n, id=id, source="{}") for id, n in shots.items()]
        return planted(tmp_path / name, [point | others for point in points])

    early = store("early", {"x": 100, "y": 500}, **{"failed_shots[0]": 4})
    late = store("late", {"x": 300, "z": 20}, **{"iteration_histogram[3]": 9})
    exports = [exported(each, tmp_path / f"{i}.csv") for i, each in enumerate((early, late))]
    merged = merge(exports[0], tmp_path / "early", late, exports[1], early)
    assert merged.id.values.tolist() == ["x", "y", "z"]
    assert merged.shots.values.tolist() == [300, 500, 20]
    assert merged.failed_shots.values.tolist() == [[4], [4], [-1]]
    assert merged.iteration_histogram.values.tolist() == [[9], [0], [9]]

    (joined := tmp_path / "joined.csv").write_text("\n".join(p.read_text() for p in exports))
    assert load(joined).shots.values.tolist() == [300, 500, 20]


def test_only_independent_shots_are_pooled(tmp_path):
    differences = [{}, {"seed": 1}, {"seed": 1}, {"seed": 2, "model": "edited"}, {"settings": "{}"}]
    points = [memory("a", 3, 0.1, 2**i, 100, **each) for i, each in enumerate(differences)]
    dataset = planted(tmp_path / "a", points)
    pooled = pool_seeds(merge(dataset.isel(point=0), exported(dataset, tmp_path / "a.csv")))
    assert pooled.errors.values.tolist() == [3, 4, 8, 16]
    assert pooled.shots.values.tolist() == [200, 100, 100, 100]
    assert pool_seeds(merge(pooled, dataset)).shots.max() == 200


def test_a_later_export_supersedes_an_earlier_one(tmp_path):
    def export(version, errors):
        point = memory("a", 3, 0.1, errors, 100, point_version=version, model=version)
        return exported(planted(tmp_path / version, [point]), tmp_path / f"{version}.csv")

    old, new = export("old", 50), export("new", 5)
    merged = merge(new, old)
    assert merged.superseded.values.tolist() == [False, True]
    assert fill_labels(merged, noise="any").sel(code="a").errors.values.tolist() == [5]
