"""Drawing a study. Users' names stay text: Matplotlib reads no mathematics in them."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from shotmill.analysis.plots.figures import write_figure
from shotmill.bench.reading import groups, succeeded
from shotmill.bench.studies import QUESTIONS, StudyName, built_in_study
from shotmill.errors import ShotmillError, printable
from shotmill.formats.text_files import FilePath
from shotmill.store.schema import HISTORY_KEY, STUDY_KEY

Draw = Callable[[xr.Dataset, Figure], None]


def plot_study(dataset: xr.Dataset) -> Figure:
    """The figure of a built-in study or of `benchmark`, from what `load` gives for its store.

    Example:
        >>> import shotmill
        >>> def summing(size):
        ...     return lambda: sum(range(size))
        >>> options = {"timing": shotmill.Timing(max_samples=10), "backend": "cpu"}
        >>> times = shotmill.benchmark(summing, {"size": [10, 1000]}, "drawn.zarr", **options)
        >>> shotmill.plot_study(times).axes[0].get_xlabel()
        'size'
    """
    if STUDY_KEY not in dataset.attrs:
        raise ShotmillError("this is not a study. For a sweep, use plot_rates.")
    if HISTORY_KEY in dataset.attrs:
        raise ShotmillError("this is a study's history. Load one of the run-* stores inside it.")
    name, curve = dataset.attrs[STUDY_KEY], str(dataset.curve.values[0])
    # A user's function may have a built-in study's name, but `benchmark` names curves its own way.
    if name in QUESTIONS and curve != "all" and "=" not in curve:
        return _figure(built_in_study(cast(StudyName, name)).draw, dataset)
    return _figure(partial(draw_curves, dataset.indexes["case"].names[1]), dataset)


def save_figure(draw: Draw, dataset: xr.Dataset, path: FilePath) -> None:
    write_figure(_figure(draw, dataset), path, dpi=100)


def _figure(draw: Draw, dataset: xr.Dataset) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle(
        printable(f"{dataset.attrs[STUDY_KEY]}, on {dataset.attrs['device']['name']}"),
        parse_math=False,
    )
    if (cases := succeeded(dataset)).sizes["case"]:
        draw(cases, figure)
    return figure


def draw_curves(along: str, dataset: xr.Dataset, figure: Figure) -> None:
    """Each curve's times, against one of its parameters."""
    axes, places = figure.subplots(), dataset[along].values
    for name, cases in groups(dataset, "curve"):
        at = [printable(x) if isinstance(x, str) else x for x in cases[along].values]
        draw_times(axes, at, cases, name)
    wide = places.dtype.kind in "iuf" and len(places) and 0 < 100 * places.min() <= places.max()
    finish(axes, along, "time", log="xy" if wide else "")
    for text in axes.get_xticklabels() if places.dtype.kind not in "iuf" else ():
        text.set_parse_math(False)


def draw_times(axes: Axes, places: Any, cases: xr.Dataset, label: str) -> None:
    """Medians, in a band of their intervals."""
    (line,) = axes.plot(places, cases["median"].values, ".-", label=printable(label))
    axes.fill_between(
        places, cases.low.values, cases.high.values, color=line.get_color(), alpha=0.2
    )


def finish(axes: Axes, x: str, y: str, *, log: str = "", unit: str = "s") -> None:
    """`log` names the axes, "x" or "y", that are logarithmic."""
    axes.set(**{f"{axis}scale": "log" for axis in log})  # "linear" would wipe out named ticks
    axes.yaxis.set_major_formatter(EngFormatter(unit))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel(printable(x), parse_math=False)
    axes.set_ylabel(y)
    axes.grid(alpha=0.3)
    if axes.get_legend_handles_labels()[0]:
        for text in axes.legend(fontsize="small").get_texts():
            text.set_parse_math(False)
