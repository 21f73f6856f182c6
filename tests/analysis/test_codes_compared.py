"""The labels n and k, sorted tables, and codes along an axis."""

import json
import zipfile

import numpy as np
import pytest
from typer.testing import CliRunner

import shotmill
from css_codes import HAMMING
from shotmill import ShotmillError, Sweep
from shotmill.store.sweeps import Contents, writing
from shotmill.sweep.plan import Plan
from shotmill.sweep.problems import list_problems
from shotmill_flows.cli.main import app
from support import ROOT

TORIC = {"ell": [3, 4], "m": 3, "a": ["1+x", "1+xy"], "b": "1+y", "rounds": 2, "p": 0.01}
FAMILIES = {"code": ["surface", "color"], "distance": [3, 5], "rounds": 2, "p": 0.01}


def stored(path, entries, errors=None, *, seed=0, edit=lambda labels: labels, decoders=None):
    """Stands in for a run that counts these errors in 1,000 shots."""
    decoders = decoders or {"kind": "min_sum"}
    sweep = Sweep(seed=seed, stop={"max_shots": 1}, problems=entries, decoders=decoders)
    points = Plan(sweep, "cpu", Contents(path)).points
    counts = zip(points, errors or [10] * len(points), strict=True)
    with writing(path) as store:
        store.declare([edit(point.labels) for point in points], ["shots", "errors"])
        store.commit({point.id: {"shots": 1000, "errors": count} for point, count in counts})
    return shotmill.load(path)


def shown(*arguments):
    result = CliRunner().invoke(app, ["show", *map(str, arguments)], catch_exceptions=False)
    return [line.split() for line in result.stdout.splitlines()]


@pytest.fixture
def steane(tmp_path):
    np.savetxt(file := tmp_path / "steane.txt", HAMMING, "%d")
    return {"hx": file, "hz": file, "p": 0.01}


def test_codes_have_n_and_k_in_every_kind_of_file(tmp_path, steane):
    (dem := tmp_path / "n=5.dem").write_text("error(0.1) D0 L0")
    entries = [FAMILIES, {"code": "bb90", "rounds": 1, "p": 0.01}, TORIC, steane, {"files": dem}]
    dataset = stored(tmp_path / "a.zarr", entries)
    steane["hx"].unlink()
    for suffix in ("zip", "nc", "csv"):
        shotmill.export(tmp_path / "a.zarr", tmp_path / f"a.{suffix}")
        loaded = shotmill.load(tmp_path / f"a.{suffix}")
        assert loaded.n.values.tolist() == [9, 25, 7, 19, 90, 18, 18, 24, 24, 7, 5]
        assert loaded.k.values.tolist()[:-1] == [1, 1, 1, 1, 8, 2, 2, 2, 2, 1]
    assert np.isnan(dataset.k.values[-1])
    assert dataset.sel(n=7, k=1).code.values.tolist() == ["color", "steane"]


def test_released_points_get_n_and_k(tmp_path):
    zipfile.ZipFile(ROOT / "tests/store/released-0.2.1.zip").extractall(tmp_path)
    dataset = shotmill.load(next(tmp_path.glob("*.zarr")))
    points = dataset.isel(point=dataset.code.values == "repetition")
    assert points.sizes["point"]
    assert (points.n == points.distance).all()
    assert (points.k == 1).all()


def test_points_that_never_recorded_n_stay_on_their_curve(tmp_path, steane):
    def as_released(labels):
        source = {k: v for k, v in json.loads(labels["source"]).items() if k != "n"}
        return labels | {"source": json.dumps(source)}

    entry = steane | {"p": [0.01, 0.02]}
    old = stored(tmp_path / "a.zarr", entry, edit=as_released)
    apart = stored(tmp_path / "b.zarr", entry | {"p": [0.02, 0.03]}, seed=1)
    together = stored(tmp_path / "a.zarr", entry | {"p": [0.02, 0.03]}, seed=1)
    for dataset in (together, shotmill.merge(old, apart)):
        assert (dataset.n.values.tolist(), dataset.superseded.any()) == ([7] * 4, False)
        assert shotmill.pool_seeds(dataset).shots.values.tolist() == [1000, 2000, 1000]
        (line,) = shotmill.plot_rates(dataset, break_even=False).axes[0].lines
        assert line.get_xdata().tolist() == [0.01, 0.02, 0.03]


@pytest.mark.parametrize(
    ("x", "curves"), [("distance", [[3, 5], [3, 5]]), ("n", [[7, 19], [9, 25]])]
)
def test_each_family_is_one_curve_along_its_size(tmp_path, x, curves):
    lines = shotmill.plot_rates(stored(tmp_path / "a.zarr", FAMILIES), x=x).axes[0].lines
    assert sorted(line.get_xdata().tolist() for line in lines) == curves


def test_codes_stand_along_the_axis_by_size_and_then_by_rate(tmp_path):
    errors = [30, 60, 10, 20, 5, 8, 0, 4]
    dataset = stored(tmp_path / "a.zarr", TORIC | {"p": [0.01, 0.02]}, errors)
    axes = shotmill.plot_rates(dataset, x="code", per="shot").axes[0]
    assert [tick.get_text() for tick in axes.get_xticklabels()] == [
        "bb(3,3,1+xy,1+y), n=18, k=2",
        "bb(3,3,1+x,1+y), n=18, k=2",
        "bb(4,3,1+xy,1+y), n=24, k=2",
        "bb(4,3,1+x,1+y), n=24, k=2",
    ]
    drawn = {(round(x), round(1000 * y)) for line in axes.lines for x, y in line.get_xydata()}
    assert drawn >= {(0, 10), (0, 20), (1, 30), (1, 60), (2, 4), (3, 5), (3, 8)}
    assert [text.get_text() for text in axes.get_legend().get_texts()][:2] == ["p=0.01", "p=0.02"]


def test_a_grid_over_settings_with_no_label_is_named_and_drawn(tmp_path):
    def cascade(iterations):
        stages = [{"kind": "min_sum", "max_iterations": iterations}, {"kind": "relay"}]
        return {"kind": "cascade", "stages": stages}

    code = {"code": "surface", "distance": 3, "p": [0.01, 0.02]}
    grid = stored(tmp_path / "a", code, decoders=[cascade([2, 5]), {"kind": "lookup"}])
    x = "setting_stage0_max_iterations"
    assert [name for name in grid.coords if name.startswith("setting_")] == [x]
    assert grid.sel({x: 5, "p": 0.01}).decoder.item() == "cascade"
    assert f"({x}=2)" in shown(tmp_path / "a")[2]
    other = stored(tmp_path / "b", code | {"p": 0.03}, decoders=cascade(5))
    assert x not in other.coords
    assert shotmill.merge(grid, other).sel(p=0.03)[x].item() == 5
    lines = shotmill.plot_rates(grid, x=x).axes[0].lines
    assert [list(line.get_xdata()) for line in lines if len(line.get_xdata()) > 1] == [[2, 5]] * 2


def test_a_setting_that_is_a_word_stands_beside_the_axis(tmp_path):
    decoders = {"kind": "min_sum", "scale": [0.5, 1, "adaptive"]}
    grid = stored(tmp_path, {"code": "surface", "distance": 3, "p": 0.01}, decoders=decoders)
    along, beside = shotmill.plot_rates(grid, x="scale").axes
    assert list(along.lines[0].get_xdata()) == [0.5, 1]
    assert "scale=adaptive" in str([text.get_text() for text in beside.get_legend().get_texts()])


def test_show_sorts(tmp_path):
    stored(
        path := tmp_path / "a.zarr", TORIC | {"basis": ["X", "Z"]}, [30, 2, 10, 9, 0, 50, 20, 21]
    )

    def column(name, *options):
        header, _, *rows = shown(path, *options)
        return [row[header.index(name) + 3] for row in rows]  # A problem's name has four words.

    assert column("errors", "--sort", "rate") == ["2", "0", "9", "10", "20", "21", "30", "50"]
    assert column("errors", "--sort=-n", "--sort", "errors")[:5] == ["0", "20", "21", "50", "2"]
    assert column("n", "--sort=-code") == ["24"] * 4 + ["18"] * 4
    combined = shown(path, "--combine-bases", "--sort", "rate")[2:]
    assert [row[0] for row in combined][:2] == ["bb(3,3,1+xy,1+y),", "bb(3,3,1+x,1+y),"]
    with pytest.raises(ShotmillError, match=r"no 'size' to sort by.*'n'"):
        shown(path, "--sort", "size")


def test_the_packaged_search_has_200_codes():
    assert len({each.labels()["code"] for each in list_problems(Sweep.from_file("search"))}) == 200
