"""Drawing a study. Users' names stay text: Matplotlib reads no mathematics in them."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from shotmill.bench.reading import succeeded
from shotmill.errors import ShotmillError
from shotmill.problems.files import FilePath
from shotmill.results.schema import STUDY_KEY


def check_figure_path(path: FilePath) -> None:
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ShotmillError(f"the figure {path} must end in .png, .svg or .pdf")


def save_figure(
    draw: Callable[[xr.Dataset, Figure], None], dataset: xr.Dataset, path: FilePath
) -> None:
    figure = Figure(figsize=(10, 4.2), dpi=100, layout="constrained")
    figure.suptitle(f"{dataset.attrs[STUDY_KEY]}, on {dataset.device['name']}", parse_math=False)
    if (cases := succeeded(dataset)).sizes["case"]:
        draw(cases, figure)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(Path(path))


def draw_times(axes: Axes, places: Any, cases: xr.Dataset, label: str) -> None:
    """Medians, in a band of their intervals."""
    (line,) = axes.plot(places, cases["median"].values, ".-", label=label)
    axes.fill_between(
        places, cases.low.values, cases.high.values, color=line.get_color(), alpha=0.2
    )


def finish(axes: Axes, x: str, y: str, *, log: str = "", unit: str = "s") -> None:
    """`log` names the axes, "x" or "y", that are logarithmic."""
    axes.set(xscale="log" if "x" in log else "linear", yscale="log" if "y" in log else "linear")
    axes.yaxis.set_major_formatter(EngFormatter(unit))
    axes.yaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel(x, parse_math=False)
    axes.set_ylabel(y)
    axes.grid(alpha=0.3)
    if axes.get_legend_handles_labels()[0]:
        for text in axes.legend(fontsize="small").get_texts():
            text.set_parse_math(False)
