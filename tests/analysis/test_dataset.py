import io

import numpy as np
import pytest
import sinter

from shotmill import ShotmillError, error_rates, load, to_grid
from shotmill.analysis.sinter_points import csv_lines
from shotmill.store.sweeps import writing
from shotmill_flows.tables.sweeps import results_table

POINTS = [
    {"code": "bb72", "p": 0.002, "decoder": "ms", "scale": "adaptive", "early_exit": True},
    {"code": "bb72", "p": 0.001, "decoder": "ms", "scale": 0.5, "early_exit": False},
    {"code": "bb144", "p": 0.001, "decoder": "relay-5", "solutions": 5},
    {"code": "bb144", "p": 0.001, "decoder": "=[red]x", "solutions": 1},
]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    path = tmp_path_factory.mktemp("store")
    counts = {"shots": 60, "unconverged": 1, "iterations": 99, "microseconds": 1_500_000}
    with writing(path) as store:
        labels = [
            {"id": str(i), "problem": p["code"], "rounds": 6, **p} for i, p in enumerate(POINTS)
        ]
        store.declare(labels, [*counts, "errors", "failed_shots[0]", "failed_shots[1]"])
        store.commit({str(i): {**counts, "errors": i} for i in range(len(POINTS))})
    return load(path)


@pytest.mark.parametrize(
    ("labels", "errors"),
    [
        ({"code": "bb144", "decoder": "relay-5"}, [2]),
        ({"p": 0.001, "rounds": 6}, [1, 2, 3]),
        ({"scale": "adaptive"}, [0]),
        ({"scale": 0.5, "early_exit": False}, [1]),
        ({"solutions": 1}, [3]),
    ],
)
def test_any_labels_select_together(dataset, labels, errors):
    assert dataset.sel(**labels).errors.values.tolist() == errors


def test_variables_come_in_their_own_units(dataset):
    assert dataset.seconds.values.tolist() == [1.5] * 4
    assert dataset.failed_shots.values.tolist() == [[-1, -1], [0, -1], [0, 0], [0, 0]]


def test_points_spread_over_a_grid(dataset):
    grid = to_grid(dataset.isel(point=[0, 1, 2]), "code", "p")
    np.testing.assert_array_equal(grid.errors, [[2, np.nan], [1, 0]])
    assert to_grid(dataset.sel(code="bb72"), "p").errors.values.tolist() == [1, 0]
    with pytest.raises(ShotmillError, match="differ in decoder, solutions"):
        to_grid(dataset, "code", "p")


def test_no_errors_give_a_bound_and_never_a_rate_of_zero(dataset):
    rates = error_rates(dataset)
    assert np.isnan(rates.rate[0])
    assert rates.rate_high[0] == pytest.approx(1 - 1000 ** (-1 / 60), rel=0.02)
    assert rates.rate_low[3] < rates.rate[3] == 3 / 60 < rates.rate_high[3]
    assert next(iter(results_table(dataset, 200).columns[4].cells)).plain.startswith("< 1.")


def test_the_table_keeps_labels_as_text_and_tells_namesakes_apart(dataset):
    names = [cell.plain for cell in results_table(dataset, 200).columns[1].cells]
    assert names[0] == "ms (p=0.002, early_exit=True, scale=adaptive)"
    assert names[3] == "=[red]x (solutions=1)"


def test_sinter_reads_the_csv(dataset):
    stats = sinter.read_stats_from_csv_files(io.StringIO("\n".join(csv_lines(dataset))))
    assert [(each.shots, each.errors) for each in stats] == [(60, i) for i in range(4)]
    assert (stats[2].decoder, stats[2].json_metadata["r"]) == ("relay-5", 6)


def test_a_narrow_table_loses_columns_before_it_wraps_names(dataset):
    headers = [column.header for column in results_table(dataset.isel(point=[2]), 70).columns]
    assert headers == ["problem", "decoder", "shots", "errors", "rate per shot", "interval"]
