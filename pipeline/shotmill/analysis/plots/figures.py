"""What figures share: their files, their legends, and a look for each curve.

Users' labels stay text: Matplotlib reads no mathematics in them.
"""

import io
import textwrap
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from shotmill.analysis.labels import (
    decoder_label_names,
    describe,
    differing_settings,
    first_rows,
    group_numbers,
    other_labels,
    telling_labels,
)
from shotmill.errors import ShotmillError, printable
from shotmill.formats.atomic import write_file
from shotmill.formats.text_files import FilePath, user_path

Entry = tuple[Artist, str]

# Okabe and Ito's, which colour-blind readers can tell apart, with wine in place of yellow.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#882255", "#000000")
_MARKERS = "osD^PX*h<>"  # "v" is for bounds
_DASHES = ("-", "--", "-.", (0, (3, 1, 1, 1, 1, 1)), (0, (6, 2)))
_NEUTRAL = "0.25"
# A white dot on top of a marker makes it hollow.
ESTIMATE_STYLE: dict[str, Any] = {"color": "white", "linestyle": "none", "marker": "o", "ms": 2}
_MOST_ENTRIES = 14  # of each part of a legend
_LEGEND_COLUMNS, _LEGEND_LINES, _TITLE_COLUMNS = 50, 3, 60

_drawing = threading.Lock()  # Matplotlib is not thread-safe.


def check_figure_path(path: FilePath) -> None:
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ShotmillError(f"the figure {path} must end in .png, .svg or .pdf")


def write_figure(figure: Figure, path: FilePath, *, dpi: float = 200) -> None:
    """Save as PNG, SVG or PDF. A PDF has TrueType fonts, since journals refuse Type 3.

    The folder is made if need be. An existing file is replaced only by a complete new one.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> shotmill.write_figure(shotmill.plot_rates(ds), "rates.svg")
    """
    check_figure_path(path)
    write_file(user_path(path), render(lambda: figure, Path(path).suffix[1:].lower(), dpi=dpi))


def render(draw: Callable[[], Figure], file_format: str, *, dpi: float) -> bytes:
    """The file of the figure that `draw` returns. Any thread may call this."""
    with _drawing, matplotlib.rc_context({"pdf.fonttype": 42}):
        draw().savefig(image := io.BytesIO(), format=file_format, dpi=dpi)
    return image.getvalue()


def new_figure(notes: Sequence[str], panels: int = 1) -> tuple[Figure, list[Axes]]:
    """An empty figure with `notes` at its foot."""
    figure = Figure(figsize=(3.2 + 4 * panels, 4.4), layout="constrained")
    if notes:
        figure.supxlabel("\n".join(notes), x=0.01, ha="left", fontsize="small", color=_NEUTRAL)
    row = list(figure.subplots(1, panels, sharey=True, squeeze=False)[0])
    for axes in row:
        axes.grid(color="0.88", linewidth=0.6)
        axes.grid(which="minor", color="0.95", linewidth=0.5)
        axes.set_axisbelow(True)
    return figure, row


def say_empty(axes: Axes, message: str) -> None:
    axes.text(0.5, 0.5, message, ha="center", va="center", transform=axes.transAxes)
    axes.set_axis_off()


def add_title(axes: Axes, labels: pd.DataFrame) -> None:
    """Title the axes with the labels that all the curves share."""
    names = ("code", "problem", "distance", "rounds", "basis", "noise", "p", "decoder", "effort")
    common = [name for name in names if name in labels and labels[name].nunique(dropna=False) == 1]
    title = "".join(describe(labels[common].head(1)))
    axes.set_title(wrapped(title, _TITLE_COLUMNS), fontsize="medium", parse_math=False)


def add_legend(axes: Axes, entries: Sequence[Entry]) -> None:
    """Put a legend beside the axes, and enlarge the figure to make room for it."""
    legend = axes.legend(
        [handle for handle, _ in entries],
        [wrapped(text, _LEGEND_COLUMNS) for _, text in entries],
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        borderaxespad=0,
        frameon=False,
        fontsize="small",
        handlelength=2.8,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure = axes.get_figure(root=True)
    assert figure is not None
    width, height = np.divide(legend.get_window_extent().size, figure.dpi)
    figure.set_size_inches(
        figure.get_figwidth() - 2 + width, max(figure.get_figheight(), height + 1)
    )


def styles_of(
    labels: pd.DataFrame, *, lines: bool = True, markers: bool = True
) -> tuple[list[dict[str, Any]], list[Entry]]:
    """Line properties for each row, and the legend that explains them.

    Where both vary, colour tells problems apart and the marker and dashes tell decoders and bases
    apart, so a dozen curves need only a short legend.
    """

    def marking(index: int, dashes: Any) -> dict[str, Any]:
        marker = {"marker": _MARKERS[index % len(_MARKERS)], "markersize": 4.5} if markers else {}
        return {**marker, "linestyle": dashes if lines else "none", "linewidth": 1.3}

    # Such labels as a CSV's decoder parameters say nothing that the decoder's name does not.
    others = other_labels(labels)
    ours = [name for name in labels.columns if name not in others]
    labels = labels[ours + telling_labels(labels, others, given=ours)]
    of_marker = [n for n in (*decoder_label_names(labels), "basis", "settings") if n in labels]
    first = [name for name in ("code", "problem", "distance") if name in labels]
    of_colour = [*first, *(name for name in labels.columns if name not in (*first, *of_marker))]
    hues, hue_names = _named_groups(labels[of_colour])
    marks, mark_names = _named_groups(labels[of_marker])
    if min(len(hue_names), len(mark_names)) <= 1:
        numbers, names = _named_groups(labels[of_colour + of_marker])
        looks = [colour | marking(i, "-") for i, colour in enumerate(_colours(len(names)))]
        return [looks[number] for number in numbers], _entries(looks, names)
    if len(mark_names) > max(len(_DASHES), len(hue_names)):
        hues, hue_names, marks, mark_names = marks, mark_names, hues, hue_names
    colours = _colours(len(hue_names))
    markings = [marking(i, _DASHES[i % len(_DASHES)]) for i in range(len(mark_names))]
    return [colours[hue] | markings[mark] for hue, mark in zip(hues, marks, strict=True)], [
        *_entries([{**each, "linewidth": 5} for each in colours], hue_names),
        *_entries([{**each, "color": _NEUTRAL} for each in markings], mark_names),
    ]


def bound_entry() -> Entry:
    return Line2D([], [], **bound_style(_NEUTRAL)), "no errors: upper bound"


def estimate_entry() -> Entry:
    style = {"color": _NEUTRAL, "linestyle": "none", "marker": "o", "markerfacecolor": "white"}
    return Line2D([], [], **style), "hollow: estimated, not counted"  # type: ignore[arg-type]


def bound_style(colour: Any) -> dict[str, Any]:
    return {"color": colour, "linestyle": "none", "marker": "v", "markerfacecolor": "white"}


def _named_groups(labels: pd.DataFrame) -> tuple[Any, list[str]]:
    numbers = group_numbers(labels)
    distinct = labels.iloc[first_rows(numbers)]
    varying = distinct.columns[distinct.nunique(dropna=False) > 1].drop("settings", errors="ignore")
    shown = {*telling_labels(distinct, varying), *differing_settings(distinct)}
    brief = describe(distinct[[name for name in varying if name in shown]])
    full = describe(distinct[varying])  # for a group that is told apart by what it lacks
    names = pd.Series([name or fuller for name, fuller in zip(brief, full, strict=True)])
    repeats = names.groupby(names).cumcount() + 1
    namesakes = names.duplicated(keep=False)
    return numbers, [
        f"{name} #{repeat}".strip() if shared else name
        for name, repeat, shared in zip(names, repeats, namesakes, strict=True)
    ]


def _colours(count: int) -> list[dict[str, Any]]:
    spectrum = matplotlib.colormaps["turbo"](np.linspace(0.03, 0.97, count))
    return [{"color": each} for each in (_COLOURS if count <= len(_COLOURS) else spectrum)[:count]]


def _entries(looks: Sequence[dict[str, Any]], names: Sequence[str]) -> list[Entry]:
    """The entries of a legend, or an even sample of them if there are too many to list."""
    shown = np.unique(np.linspace(0, len(names) - 1, min(len(names), _MOST_ENTRIES)).round())
    entries: list[Entry] = [
        (Line2D([], [], **looks[index]), names[index]) for index in map(int, shown) if names[index]
    ]
    if hidden := len(names) - len(shown):
        entries.append((Line2D([], [], linestyle="none"), f"and {hidden:,} more"))
    return entries


def wrapped(text: str, columns: int) -> str:
    return textwrap.fill(printable(text), columns, max_lines=_LEGEND_LINES, placeholder="…")
