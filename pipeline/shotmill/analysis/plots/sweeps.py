"""The figures of a sweep. Each is a Matplotlib `Figure`, made without pyplot."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import (
    EngFormatter,
    Formatter,
    LogLocator,
    MaxNLocator,
    NullFormatter,
    StrMethodFormatter,
)

from shotmill.analysis.curves import Rates
from shotmill.analysis.discards import discard_curve
from shotmill.analysis.labels import (
    check_labels,
    current_points,
    decoder_label_names,
    describe,
    first_rows,
    group_numbers,
    split_labels,
    telling_labels,
)
from shotmill.analysis.plots import figures
from shotmill.analysis.plots.codes import code_columns, name_columns
from shotmill.analysis.plots.ladders import draw_ladders
from shotmill.analysis.rates import (
    NEEDED_LABELS,
    RATE_NAMES,
    UNITS,
    Floats,
    Per,
    any_of,
    convert,
    odd_of,
)
from shotmill.errors import ShotmillError, printable

_MOST_BANDS = 24  # more would hide each other, and the curves
_MOST_BREAK_EVENS = 4
_MOST_TICKS = 30
_NO_SHOTS = "No shots yet"


def plot_rates(
    dataset: xr.Dataset,
    *,
    x: str = "p",
    per: Per | None = None,
    combine_bases: bool = False,
    break_even: bool = True,
    ladders: bool = False,
) -> Figure:
    """Error rate against a label, in bands of its interval. A point with no errors is a bound.

    Args:
        dataset: A sweep's results. Seeds are pooled.
        x: A label of numbers. Points that lack it, or whose setting is a word, go in a panel of
            their own, by problem. Or "code", for a column for each code, in order of n and then
            of rate.
        per: As for `error_rates`. The default is "round" if every point has the labels for that,
            and otherwise "shot".
        combine_bases: Draw the rate of a failure in either of the X and Z memories.
        break_even: Against p, also draw the rate of k unencoded qubits: k·p a round.
        ladders: Against p, also draw the rates that each estimate met at raised noise.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> shotmill.plot_rates(ds, combine_bases=True).axes[0].get_ylabel()
        'logical error rate per round'
    """
    if ladders and (x != "p" or combine_bases):
        raise ShotmillError("ladders are drawn only against p, and with the bases apart")
    per = per or natural_unit(current_points(dataset)[0])
    rates = Rates(dataset, per, combine_bases=combine_bases)
    check_labels(rates.labels, [x])
    if x == "code" and len(rates.labels):
        return _plot_codes(rates)
    places = pd.to_numeric(rates.labels[x], errors="coerce").astype(float)
    is_text = places.isna() & rates.labels[x].notna()
    if is_text.any() and (places.isna().all() or x not in decoder_label_names(rates.labels)):
        raise ShotmillError(f"x is {x!r}, but must be code, or a label of numbers such as p or n")
    if x == "p":
        places = places.where(places > 0)  # the axis is logarithmic
    no_x = rates.labels[places.isna()]
    rates.labels[x] = places
    curves, rows = rates.curves(x)

    figure, panels = figures.new_figure(rates.notes, max(1, bool(rows) + bool(len(no_x))))
    if rates.labels.empty:
        figures.say_empty(panels[0], _NO_SHOTS)
        return figure
    of_decoder = [name for name in (*decoder_label_names(no_x), "settings") if name in no_x]
    styles, entries = figures.styles_of(pd.concat([curves, no_x[of_decoder]], ignore_index=True))
    for each, style in zip(rows, styles, strict=False):
        along = places.to_numpy()[each]
        _draw_curve(panels[0], along, rates.interval[:, each], style, len(rows) <= _MOST_BANDS)
    _mark_estimates(panels[0], places.to_numpy(), rates, slice(None))
    if len(no_x):
        columns = _draw_by_problem(
            panels[-1], no_x, rates.interval[:, no_x.index], styles[len(rows) :]
        )
        _mark_estimates(panels[-1], columns, rates, no_x.index)
    entries += _finish_rate_axis(panels[0], rates.interval, per)
    entries += [figures.estimate_entry()] if rates.is_estimated.any() else []
    if rows:
        _finish_label_axis(panels[0], x, places.dropna().to_numpy())
        entries += draw_ladders(panels[0], dataset, per) if ladders else []
        if break_even and x == "p":
            entries += _draw_break_even(panels[0], curves, per)
    figures.add_title(panels[0], rates.labels)
    figures.add_legend(panels[-1], entries)
    return figure


def plot_speed(
    dataset: xr.Dataset, *, per: Per | None = None, combine_bases: bool = False
) -> Figure:
    """Error rate against a worker's time for each shot: the best decoders are at the lower left.

    Times compare only if the points ran on the same hardware. The options are `plot_rates`'s.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> shotmill.plot_speed(ds.sel(p=0.005)).axes[0].get_xlabel()
        'time per shot, on one worker'
    """
    per = per or natural_unit(current_points(dataset)[0])
    rates = Rates(dataset, per, combine_bases=combine_bases)
    seconds, shots = (rates.counts[name].values[rates.members] for name in ("seconds", "shots"))
    times = (seconds / np.maximum(shots, 1)).mean(axis=0)
    timed = np.flatnonzero((times > 0) & ~rates.is_estimated)

    figure, (axes,) = figures.new_figure(rates.notes)
    if not len(timed):
        figures.say_empty(axes, _NO_SHOTS if rates.labels.empty else "No times were recorded")
        return figure
    styles, entries = figures.styles_of(rates.labels.iloc[timed], lines=False)
    _draw_points(axes, times[timed], rates.interval[:, timed], styles)
    axes.set_xlabel("time per shot, on one worker")
    _logarithmic_x(axes, times[timed], EngFormatter("s"))
    entries += _finish_rate_axis(axes, rates.interval, per)
    figures.add_title(axes, rates.labels)
    figures.add_legend(axes, entries)
    return figure


def plot_iterations(dataset: xr.Dataset, *, cumulative: bool = False) -> Figure:
    """The histogram of BP iterations for each point, as a share of shots for each iteration.

    With `cumulative`, the share of shots that took at least so many: what a limit would cut off.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> figure = shotmill.plot_iterations(ds)  # only a store has the histograms, not a CSV
        >>> figure.axes[0].texts[0].get_text()
        'No iterations were recorded'
    """
    rates = Rates(dataset, "shot")
    histograms = rates.counts.iteration_histogram.values
    counted = np.flatnonzero(histograms[:, rates.counts.iteration_bin.values > 0].any(axis=1))

    figure, (axes,) = figures.new_figure(rates.notes)
    if not len(counted):
        figures.say_empty(axes, "No iterations were recorded")
        return figure
    edges = _bin_edges(rates.counts.iteration_bin.values)
    styles, entries = figures.styles_of(rates.labels.iloc[counted], markers=False)
    for counts, style in zip(histograms[counted], styles, strict=True):
        shares = counts / counts.sum()
        heights = shares[::-1].cumsum()[::-1] if cumulative else shares / np.diff(edges)
        axes.stairs(np.where(heights > 0, heights, np.nan), edges, baseline=None, **style)
    axes.set_xscale("symlog", linthresh=1, linscale=0.3, subs=range(2, 10))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set(
        xlim=(0, 1.1 * edges[np.flatnonzero(histograms.any(axis=0))[-1] + 1]),
        xlabel="BP iterations",
        yscale="log",
        ylabel="share of shots that take at least so many"
        if cumulative
        else "share of shots, per iteration",
    )
    figures.add_title(axes, rates.labels.iloc[counted])
    figures.add_legend(axes, entries)
    return figure


def plot_discards(dataset: xr.Dataset) -> Figure:
    """The error rate of the kept shots, against the share that is discarded for low confidence.

    Each point of the sweep is a curve of `discard_curve`. It ends where no errors are left.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> figure = shotmill.plot_discards(ds)  # only a store has counts by confidence, not a CSV
        >>> figure.axes[0].texts[0].get_text()
        'No confidences were recorded'
    """
    curves = discard_curve(dataset)
    figure, (axes,) = figures.new_figure(curves.notes)
    if not curves.sizes["point"]:
        figures.say_empty(axes, "No confidences were recorded")
        return figure
    labels = curves.indexes["point"].to_frame(index=False).assign(settings=curves.settings.values)
    shares, shots = curves.discarded_share.values, curves.kept_shots.values
    interval = np.nan_to_num([curves[name].values for name in RATE_NAMES])
    drawn = (shots > 0) & (np.diff(shots, prepend=-1) != 0)
    drawn[:, 1:] &= curves.kept_errors.values[:, :-1] > 0

    styles, entries = figures.styles_of(labels)
    for row, style in enumerate(styles):
        steps, look = drawn[row], style | {"markersize": 3}
        _draw_curve(
            axes, shares[row, steps], interval[:, row, steps], look, len(labels) <= _MOST_BANDS
        )
    least = 10 ** np.floor(np.log10(shares[drawn & (shares > 0)].min(initial=0.1)))
    axes.set_xscale("symlog", linthresh=least, linscale=0.5, subs=range(2, 10))
    axes.set(xlim=(-least / 5 if (shares == 0).any() else least, 1.3))
    entries += _finish_rate_axis(axes, interval[:, drawn], "shot")
    axes.set(xlabel="share of shots discarded", ylabel="logical error rate per kept shot")
    figures.add_title(axes, labels)
    figures.add_legend(axes, entries)
    return figure


def _plot_codes(rates: Rates) -> Figure:
    figure, (axes,) = figures.new_figure(rates.notes)
    columns, labels = code_columns(rates.labels, rates.interval)
    styles, entries = figures.styles_of(labels, lines=False)
    _draw_points(axes, _side_by_side(columns), rates.interval, styles)
    _mark_estimates(axes, _side_by_side(columns), rates, slice(None))
    entries += [figures.estimate_entry()] if rates.is_estimated.any() else []
    name_columns(axes, rates.labels, columns)
    entries += _finish_rate_axis(axes, rates.interval, rates.per)
    figures.add_title(axes, rates.labels)
    figures.add_legend(axes, entries)
    return figure


def _mark_estimates(axes: Axes, places: Floats, rates: Rates, rows: Any) -> None:
    if (marked := rates.is_estimated[rows] & ~np.isnan(places)).any():
        axes.plot(places[marked], rates.interval[0, rows][marked], **figures.ESTIMATE_STYLE)


def _side_by_side(columns: Any) -> Floats:
    """Places that spread out the points of each column."""
    beside = pd.Series(columns).groupby(columns)
    return np.asarray(columns + 0.6 * ((beside.cumcount() + 0.5) / beside.transform("size") - 0.5))


def _bin_edges(bins: Any) -> Floats:
    """The last bin ends where the next would begin: bins are 1 wide to 16, then 4 to a doubling."""
    last = int(bins[-1])
    return np.append(bins, last + (1 if last < 16 else 2 ** (last.bit_length() - 3))).astype(float)


def natural_unit(dataset: xr.Dataset) -> Per:
    """Per round if every point has the labels for that, and otherwise per shot."""
    sizes = split_labels(dataset)[1][list(NEEDED_LABELS["round"])]
    return "round" if (sizes > 0).all(axis=None) else "shot"


def _draw_curve(
    axes: Axes, places: Floats, interval: Floats, style: dict[str, Any], band: bool
) -> None:
    best, low, high = interval
    seen = best > 0
    if seen.sum() < 2:
        _draw_points(axes, places, interval, [style] * len(places))
        return
    axes.plot(places[seen], best[seen], **style)
    if band:
        ends = low[seen], high[seen]
        axes.fill_between(places[seen], *ends, color=style["color"], alpha=0.16, linewidth=0)
    if not seen.all():
        axes.plot(places[~seen], high[~seen], **figures.bound_style(style["color"]))


def _draw_points(
    axes: Axes, places: Floats, interval: Floats, styles: list[dict[str, Any]]
) -> None:
    """Draw points with error bars and no line. Points that share a style are drawn together."""
    best, low, high = interval
    looks = pd.factorize(np.array([str(style) for style in styles]))[0]
    for look, row in enumerate(first_rows(looks)):
        style, seen, bounded = styles[row], *((looks == look) & c for c in (best > 0, best == 0))
        if seen.any():
            axes.vlines(places[seen], low[seen], high[seen], color=style["color"], linewidth=1)
            axes.plot(places[seen], best[seen], **style | {"linestyle": "none"})
        if bounded.any():
            axes.plot(places[bounded], high[bounded], **figures.bound_style(style["color"]))


def _draw_by_problem(
    axes: Axes, labels: pd.DataFrame, interval: Floats, styles: list[dict[str, Any]]
) -> Floats:
    """A column for each problem, in which its decoders stand side by side. Returns their places."""
    problems = labels.drop(columns=[*decoder_label_names(labels), "settings"], errors="ignore")
    columns = group_numbers(problems)
    _draw_points(axes, _side_by_side(columns), interval, styles)
    distinct = problems.iloc[first_rows(columns)]
    main = ["code", "problem"]
    names = describe(distinct[main + telling_labels(distinct, distinct.columns, given=main)])
    ticks = range(0, len(names), -(-len(names) // _MOST_TICKS))
    texts = [figures.wrapped(names[tick], 30) for tick in ticks]
    axes.set_xticks(ticks, texts, rotation=40, ha="right", fontsize="small", parse_math=False)
    axes.set(xlim=(-0.5, len(names) - 0.5), xlabel="problem")
    return _side_by_side(columns)


def _finish_rate_axis(axes: Axes, interval: Floats, per: Per) -> list[figures.Entry]:
    """Set the limits, cutting off the long interval of a point with very few errors."""
    best, low, high = interval
    lowest = np.where(best > 0, np.fmax(low, best / 10), high).min()
    top = min(2 * np.fmax(high, best).max(), 1.2)
    axes.set_yscale("log")
    axes.set(ylim=(lowest / 2, top), ylabel=f"logical error rate {UNITS[per]}")
    return [figures.bound_entry()] if (best == 0).any() else []


def _finish_label_axis(axes: Axes, x: str, places: Floats) -> None:
    axes.set_xlabel("physical error rate p" if x == "p" else printable(x), parse_math=False)
    if x == "p" or 0 < 100 * places.min() <= places.max():
        _logarithmic_x(axes, places, StrMethodFormatter("{x:g}"))
    elif (places % 1 == 0).all() and len(steps := np.unique(places)) <= 12:
        axes.set_xticks(steps)


def _logarithmic_x(axes: Axes, places: Floats, formatter: Formatter) -> None:
    """Make the axis logarithmic, with ticks between the powers of ten if those are too few."""
    span = places.max() / places.min()
    margin = span**0.06 if span > 1.001 else 1.5
    axes.set(xscale="log", xlim=(places.min() / margin, places.max() * margin))
    if span < 2.5:
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    elif span < 100:
        steps = (1, 2, 3, 4, 6, 8) if span < 5 else (1, 2, 3, 5, 7) if span < 10 else (1, 2, 5)
        axes.xaxis.set_major_locator(LogLocator(subs=steps))
    axes.xaxis.set_major_formatter(formatter)
    axes.xaxis.set_minor_formatter(NullFormatter())


def _draw_break_even(axes: Axes, curves: pd.DataFrame, per: Per) -> list[figures.Entry]:
    """Draw k·p per round, converted so that it meets a curve at the same p in every unit."""
    sizes = curves[["num_observables", "rounds"]].astype(float)
    if "round" in per:
        sizes = sizes.assign(rounds=1.0)
    sizes = sizes[(sizes > 0).all(axis=1)].drop_duplicates()
    if not 0 < len(sizes) <= _MOST_BREAK_EVENS:
        return []
    p, entries = np.geomspace(*axes.get_xlim(), 200), []
    dots = ((1, 1.5), (1, 4), (3, 2, 1, 2), (7, 3))
    for (qubits, rounds), dashes in zip(sizes.to_numpy(), dots, strict=False):
        each = any_of(np.minimum(qubits * p, 1), 1 / qubits)
        line = convert(any_of(odd_of(each, rounds), qubits), per, rounds, qubits)
        (handle,) = axes.plot(p, line, color="0.35", linewidth=1.2, dashes=dashes)
        name = f"break-even, k={qubits:g}" + ("" if "round" in per else f", r={rounds:g}")
        entries.append((handle, name))
        bottom, top = axes.get_ylim()
        axes.set_ylim(min(bottom, line.max() / 2), max(top, min(2 * line.min(), 1.2)))
    return list(entries)
