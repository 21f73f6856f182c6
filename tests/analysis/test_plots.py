import io

import numpy as np
import pytest
import sinter

from planted import memory, planted
from shotmill import ShotmillError, plot_iterations, plot_rates, plot_speed, to_grid, write_figure
from shotmill_flows.tables.layout import records
from shotmill_flows.tables.sweeps import results_table

AWKWARD = "=$x_{$ [b]|"
HISTOGRAM = {f"iteration_histogram[{least}]": n for least, n in ((1, 500), (16, 400), (20, 100))}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return planted(
        tmp_path_factory.mktemp("sweep"),
        [
            memory(
                code,
                distance,
                p,
                errors * (1 + (decoder == AWKWARD)),
                1000,
                num_observables=12,
                decoder=decoder,
                microseconds=5000 * distance,
                **HISTOGRAM,
            )
            for code, distance in (("bb72", 6), ("bb144", 12))
            for decoder in ("_relay", AWKWARD)
            for p, errors in ((0.004, 90), (0.001, 0), (0.002, 10))
        ],
    )


def legend(figure):
    return [text.get_text() for text in figure.axes[-1].get_legend().get_texts()]


def test_a_curve_has_its_band_its_bound_and_the_break_even_line(sweep):
    (axes,) = plot_rates(sweep.sel(code="bb72", decoder="_relay")).axes
    curve, bound, break_even = axes.lines

    def per_round(errors):
        fit = sinter.fit_binomial(num_shots=1000, num_hits=errors, max_likelihood_factor=1000)
        return sinter.shot_error_rate_to_piece_error_rate(fit, pieces=6, values=12)

    expected = [[0.002, per_round(10).best], [0.004, per_round(90).best]]
    np.testing.assert_allclose(curve.get_xydata(), expected)
    band = axes.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose(
        [band.min(), band.max()], [per_round(10).low, per_round(90).high], 3e-3
    )
    np.testing.assert_allclose(bound.get_xydata(), [[0.001, per_round(0).high]], 2e-3)
    assert (bound.get_marker(), bound.get_linestyle()) == ("v", "None")
    np.testing.assert_allclose(break_even.get_ydata(), 12 * break_even.get_xdata())
    assert axes.get_ylabel() == "logical error rate per round"


@pytest.mark.parametrize(("suffix", "mark"), [("png", b"PNG"), ("svg", b"<svg"), ("PDF", b"%PDF")])
def test_labels_stay_text_in_every_format(sweep, tmp_path, suffix, mark):
    figure = plot_rates(sweep)
    assert legend(figure)[:4] == ["bb72", "bb144", "_relay", AWKWARD]
    write_figure(figure, path := tmp_path / "é new" / f"a.{suffix}", dpi=30)
    assert mark in path.read_bytes()[:300]
    assert b"/Type3" not in path.read_bytes()


def test_rounds_that_follow_the_distance_do_not_break_a_curve(sweep):
    surface = sweep.sel(p=0.004, decoder="_relay").reset_index("code", drop=True)
    (axes,) = plot_rates(surface.assign_coords(code="bb"), x="distance", per="shot").axes
    assert axes.lines[0].get_xydata().tolist() == [[6, 0.09], [12, 0.09]]
    with pytest.raises(ShotmillError, match="label of numbers"):
        plot_rates(sweep, x="decoder")


def test_names_part_curves_only_where_they_say_more_than_the_labels(tmp_path):
    names = {
        "bb72 r=6 Z p={p}": {"code": "bb72", "basis": "Z"},
        "bb72 r=6 Z p={p} postselected": {"code": "bb72", "basis": "Z"},
        "my 1st si1000 p={p}": {"noise": "si1000"},
        "my 2nd si1000 p={p}": {"noise": "si1000"},
        "gross_{p}": {"code": "gross"},
        "d=5,p={p}": {"distance": 5},
    }
    points = [
        {"problem": name.format(p=p), "p": p, "shots": 100, "errors": errors, **labels}
        for errors, (name, labels) in enumerate(names.items(), 1)
        for p in (0.1, 0.2)
    ]
    figure = plot_rates(planted(tmp_path, points))
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines] == [
        [errors / 100] * 2 for errors in (6, 1, 2, 3, 4, 5)
    ]
    assert legend(figure)[:6] == ["d=5", "bb72", "bb72, postselected", "my 1st", "my 2nd", "gross"]


def test_legends_and_tables_show_the_settings_that_differ(tmp_path):
    decoders = [
        {"decoder": "relay", "detectors": "basis", "precision": "float32", "gamma0": 0.1},
        {"decoder": "min_sum", "detectors": "all", "precision": "float32", "osd_order": 7},
    ]
    points = [memory("a", 3, p, 5, 100, **each) for each in decoders for p in (0.1, 0.2)]
    dataset = planted(tmp_path, points)
    names = ["relay, detectors=basis", "min_sum, detectors=all, osd_order=7"]
    assert legend(plot_rates(dataset))[:2] == names
    rows = records(results_table(dataset, None, rows=slice(1, 3)))
    assert [row["decoder"] for row in rows] == [name.replace(", ", " (", 1) + ")" for name in names]


def test_a_grid_is_drawn_as_its_points_are(sweep):
    grid, points = plot_rates(to_grid(sweep, "code", "decoder", "p")), plot_rates(sweep)
    drawn = [{line.get_xydata().tobytes() for line in f.axes[0].lines} for f in (grid, points)]
    assert drawn[0] == drawn[1]


def test_any_sweep_gives_a_figure(tmp_path):
    dataset = planted(
        tmp_path,
        [
            {"problem": "not begun"},
            {"problem": AWKWARD, "shots": 10, "errors": 10},
            memory("noiseless", 3, 0.0, 0, 100),
            memory("discarded", 3, 0.1, 0, 100, discards=100),
            *(memory("surface", 3, 0.01, 5, 100, legs=legs) for legs in range(100)),
        ],
    )
    figure = plot_rates(dataset)
    figure.savefig(io.BytesIO(), dpi=30)
    names = [text.get_text() for text in figure.axes[1].get_xticklabels()]
    assert names == ["noiseless", AWKWARD]
    assert len(legend(figure)) < 20
    for draw in (plot_rates, plot_speed, plot_iterations):
        assert draw(dataset.isel(point=0)).axes[0].texts[0].get_text().startswith("No ")
    assert plot_rates(dataset.isel(point=1)).axes[0].lines[0].get_ydata() == [1]


def test_iterations_are_a_density_or_a_tail(sweep):
    point = sweep.isel(point=0)
    heights, edges, _ = plot_iterations(point).axes[0].patches[0].get_data()
    assert edges.tolist() == [1, 16, 20, 24]
    np.testing.assert_allclose(heights * np.diff(edges), [0.5, 0.4, 0.1])
    tail = plot_iterations(point, cumulative=True).axes[0].patches[0].get_data().values
    np.testing.assert_allclose(tail, [1, 0.5, 0.1])


def test_accuracy_is_drawn_against_time(sweep):
    (axes,) = plot_speed(sweep.sel(code="bb72", p=0.004), per="shot").axes
    drawn = [line.get_xydata()[0] for line in axes.lines]
    np.testing.assert_allclose(drawn, [[30e-6, 0.09], [30e-6, 0.18]])


def test_superseded_points_are_not_drawn(tmp_path):
    points = [
        memory("a", 3, p, errors, 100, superseded=old, model=str(old))
        for old, errors in ((True, 50), (False, 5))
        for p in (0.1, 0.2)
    ]
    dataset = planted(tmp_path, points)
    for each in (dataset, dataset.where(dataset.p > 0, drop=True)):
        figure = plot_rates(each, per="shot", break_even=False)
        assert [line.get_ydata().tolist() for line in figure.axes[0].lines] == [[0.05, 0.05]]
        assert figure.get_supxlabel().startswith("Left out 2 superseded points")
    assert not plot_rates(dataset.sel(superseded=True)).axes[0].lines
    assert not plot_rates(dataset.sel(superseded=False)).get_supxlabel()


def test_a_figure_that_cannot_be_drawn_leaves_the_old_file(sweep, tmp_path):
    (path := tmp_path / "a.pdf").write_text("old")
    figure = plot_rates(sweep)
    figure.suptitle("$x_{$")
    with pytest.raises(ValueError, match="x_"):
        write_figure(figure, path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["min_sum", "{detectors} {scale}"])
def test_a_decoders_setting_can_be_the_axis(tmp_path, name):
    grid = [{"detectors": each, "scale": x} for each in ("all", "basis") for x in (0.6, 0.8, 1.0)]
    points = [
        memory("a", 3, 0.01, 50, 1000, decoder=name.format(**each), settings=str(each), **each)
        for each in grid
    ]
    (axes,) = plot_rates(planted(tmp_path, points), x="scale").axes
    assert [line.get_xdata().tolist() for line in axes.get_lines()] == [[0.6, 0.8, 1.0]] * 2
