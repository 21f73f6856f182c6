"""What users of xarray expect of a dataset, checked against plain pandas where that can be."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from planted import memory, planted
from shotmill import (
    ShotmillError,
    combine_bases,
    error_rates,
    fill_labels,
    load,
    merge,
    pool_seeds,
    table,
    to_grid,
)
from shotmill.store.sweeps import writing

DECODERS = {"ms": {"scale": "adaptive", "early_exit": True}, "relay": {"scale": 0.5}, "é": {}}
POINTS = [
    memory(code, 3, p, 0, 5 * 10**9, basis=basis, decoder=decoder, seed=2**62 + 1, **settings)
    for code in ("surface", "color")
    for p in (0.003, 0.001, 0.002)
    for basis in "XZ"
    for decoder, settings in DECODERS.items()
]
for number, point in enumerate(POINTS):
    point |= {"errors": number + 1, "ended_by": number % 4, "observable_errors[0]": number}
    point["metadata"] = ['{"cut": 1}', '{"cut": "none"}', ""][number % 3]
FRAME = pd.DataFrame(POINTS)
RUNS = [{"spec": {"seed": 1}, "devices": ["é"]}]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    planted(path := tmp_path_factory.mktemp("store"), POINTS)
    with writing(path) as store:
        store.runs = RUNS
        store.save_runs()
    return load(path)


@pytest.mark.parametrize(
    ("labels", "query"),
    [
        ({"p": [0.001, 0.003], "decoder": ["ms", "é"]}, "p != 0.002 and decoder != 'relay'"),
        ({"p": slice(0.002, None), "code": "color"}, "p >= 0.002 and code == 'color'"),
        ({"p": slice(0.001, 0.002), "distance": [3]}, "p <= 0.002"),
        ({"p": slice(0.5, 1)}, "p > 0.5"),
        ({"scale": slice(0, 1)}, "decoder == 'relay'"),
        ({"scale": np.nan, "basis": np.array(["X"])}, "decoder == 'é' and basis == 'X'"),
        ({"p": 0.0021, "method": "nearest"}, "p == 0.002"),
        ({"p": []}, "p > 0.5"),
        ({"point": {"code": "color"}}, "code == 'color'"),
        ({"point": [4, 2]}, "errors in (3, 5)"),
    ],
)
def test_sel_takes_values_lists_and_slices(ds, labels, query):
    for found in (ds.sel(**labels).errors, ds.errors.sel(**labels)):
        assert sorted(found.values) == FRAME.query(query).errors.tolist()


def test_sel_follows_a_list_and_names_what_is_missing(ds):
    chosen = ds.sel(code="color", basis="X").sel(decoder="ms", p=[0.001, 0.002, 0.003])
    assert (chosen.p.values.tolist(), chosen.code.ndim) == ([0.001, 0.002, 0.003], 0)
    assert ds.sel(point=chosen.errors.idxmin().item()).errors == chosen.errors.min()
    assert "code" not in ds.sel(code="color", drop=True).coords
    with pytest.raises(KeyError, match=r"p is never 0\.5"):
        ds.sel(p=[0.001, 0.5])
    with pytest.raises(KeyError, match="no point has all"):
        ds.sel(decoder="ms", scale=0.5)


def test_assignment_and_arithmetic_align_by_labels(ds):
    ds = ds.copy()
    ds["twice"] = 2 * ds.errors.sortby("p")
    ds["some"] = ds.errors.where(ds.p == 0.001, drop=True)
    assert ds.twice.values.tolist() == (2 * FRAME.errors).tolist()
    np.testing.assert_array_equal(ds.some, FRAME.errors.where(FRAME.p == 0.001))
    gap = ds.errors.sel(basis="Z").sortby("p") - ds.errors.sel(basis="X")
    assert gap.values.tolist() == [3] * 18


def test_the_usual_operations_keep_the_labels(ds):
    assert ds.errors.groupby("p").sum().to_series().equals(FRAME.groupby("p").errors.sum())
    joined = xr.concat([part for _, part in ds.groupby("decoder")], "point")
    centred = ds.errors.groupby("code").map(lambda part: part - part.min())
    assert centred.values.tolist() == [*range(18)] * 2
    for same in (joined, ds.roll(point=5, roll_coords=True), pickle.loads(pickle.dumps(ds))):
        assert same.sel(code="color", p=0.001, basis="X", decoder="é").errors.item() == 27
    assert ds.drop_isel(point=[0, 2]).errors[:2].values.tolist() == [2, 4]
    assert ds.errors.to_series().index.names == ds.indexes["point"].names
    one = ds.sel(code="color", basis="X", decoder="ms")
    assert one.reset_index("p").swap_dims(point="p").errors.sel(p=0.001) == 25
    assert "LabelIndex" in repr(ds)


def test_a_table_has_a_row_a_point(ds):
    for rows in (table(ds), table(to_grid(ds, "code", "p", "basis", "decoder"))):
        rows = rows.sort_values("errors", ignore_index=True)
        for name in ("code", "p", "decoder", "shots", "errors"):
            assert rows[name].tolist() == FRAME[name].tolist()
        assert (rows.rate.tolist(), rows.errors.dtype) == ((FRAME.errors / 5e9).tolist(), "int64")
        assert rows.ended_by[:4].tolist() == ["", "max_errors", "max_shots", "max_seconds"]
        assert "legs" not in rows
    assert set(table(error_rates(ds, per="round")).rate_unit) == {"per round"}
    assert len(table(ds.isel(point=0), per="round")) == 1
    assert len(table(ds.isel(point=[]))) == 0
    assert table(combine_bases(ds)).basis.tolist() == ["X+Z"] * 18


def test_pooled_points_say_what_ended_them_only_if_they_agree(tmp_path):
    ends = [(0.1, 1), (0.1, 1), (0.2, 1), (0.2, 3)]
    points = [{"p": p, "seed": i, "ended_by": end} for i, (p, end) in enumerate(ends)]
    pooled = pool_seeds(merge(planted(tmp_path, points)))
    assert pooled.ended_by.values.tolist() == ["max_errors", ""]


SAVERS = {
    "a.nc": lambda ds, path: ds.to_netcdf(path),
    "a.zarr": lambda ds, path: ds.to_zarr(path, consolidated=False),
    "old.zarr": lambda ds, path: ds.to_zarr(path, zarr_format=2),
}


@pytest.mark.parametrize("name", SAVERS)
def test_load_reads_back_what_xarray_saved(ds, tmp_path, name):
    ds = error_rates(fill_labels(ds, noise="mine"))
    SAVERS[name](ds, tmp_path / name)
    xr.testing.assert_identical(back := load(tmp_path / name), ds)
    assert back.attrs["runs"] == RUNS


def test_a_flag_that_every_point_has_is_saved(tmp_path):
    ds = planted(tmp_path / "a", [{"early_exit": flag} for flag in (True, False)])
    ds.to_netcdf(tmp_path / "a.nc")
    assert load(tmp_path / "a.nc").early_exit.values.tolist() == [True, False]


def test_load_says_why_it_cannot_read_a_saved_dataset(ds, tmp_path):
    ds[["errors"]].to_netcdf(tmp_path / "part.nc")
    with pytest.raises(ShotmillError, match=r"it has no shots\. Open it with xarray"):
        load(tmp_path / "part.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "part.nc").read_bytes()[:999])
    with pytest.raises(ShotmillError, match=r"cut\.nc cannot be read"):
        load(tmp_path / "cut.nc")
