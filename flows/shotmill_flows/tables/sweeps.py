"""The tables of a sweep's rates and thresholds, and the sentences that go with them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd
from rich.table import Table
from rich.text import Text

from shotmill.analysis.code_sizes import SIZE_LABELS
from shotmill.analysis.comparison import RATIO_NAMES
from shotmill.analysis.curves import curve_names
from shotmill.analysis.estimates import is_estimated
from shotmill.analysis.labels import (
    BOOKKEEPING,
    count_of,
    describe,
    differing_settings,
    group_numbers,
    split_labels,
)
from shotmill.analysis.rates import ESTIMATE_NAMES, RATE_NAMES, Per, error_rates
from shotmill.errors import printable
from shotmill_flows.tables.layout import make_table, rate_and_interval, width_of

if TYPE_CHECKING:
    import xarray as xr
    from numpy.typing import NDArray


_SMALLER = ["smaller_code", "smaller_distance"]
_LEAST_P = 1e-15


def results_table(
    dataset: xr.Dataset,
    width: int | None,
    per: Per = "shot",
    *,
    rows: slice = slice(None),
    first: str | None = None,
) -> Table:
    """A row for each point, or for those in `rows`. The label `first` gets a column of its own.

    Columns that matter less are left out if names would otherwise wrap at `width`.
    """
    rated, labels = split_labels(error_rates(dataset, per=per))
    texts = {first: labels.pop(first).astype("str").tolist()[rows]} if first else {}
    texts |= _point_names(labels, rows, within=dataset[first].values if first else 0)
    shown, failed = rated.isel(point=rows), labels["failed"].notna().tolist()[rows]
    rates, intervals = zip(*_rate_cells(shown), strict=True) if failed else ((), ())
    counted = ~is_estimated(shown)
    numbers = {
        **_size_cells(labels, rows),
        "shots": _whole(shown.shots.values, counted),
        "discards": _whole(shown.discards.values),
        "errors": _whole(shown.errors.values, counted),
        **{
            name.replace("_", " "): _whole(np.nan_to_num(shown[name].values), ~counted)
            for name in ("root_shots", "worth")
            if is_estimated(rated).any()
        },
        _rate_header(per): [
            "failed" if has_failed and not rate else rate
            for rate, has_failed in zip(rates, failed, strict=True)
        ],
        "interval": intervals,
        "ended by": shown.ended_by.values.tolist(),
        "unconverged": _whole(shown.unconverged.values, counted),
        "seconds": [f"{time:,.1f}" for time in shown.seconds.values.tolist()],
    }
    if not rated.discards.any():
        del numbers["discards"]
    if not any(rated.ended_by.values):
        del numbers["ended by"]
    if labels["settings"].isna().all() and not rated.unconverged.any():  # another program's CSV
        del numbers["unconverged"]
    table = make_table([*numbers], zip(*texts.values(), *numbers.values(), strict=True), [*texts])
    return _narrowed(table, width, ("seconds", "unconverged", "interval"))


def comparison_table(compared: xr.Dataset, width: int | None, picked_by: Iterable[str]) -> Table:
    """The table of what `compare_decoders` returns, given the labels that picked the other one."""
    labels = pd.DataFrame({name: each.values for name, each in compared.coords.items()})
    texts = _point_names(labels.drop(columns="point"), slice(None), 0, picked_by)
    ratios, lows, highs = (list(map(_ratio_text, compared[name].values)) for name in RATIO_NAMES)
    numbers = {
        "shots": _whole(compared.shared_shots.values),
        "errors": _whole(compared.shared_errors.values),
        "against": _whole(compared.against_errors.values),
        "both": _whole(compared.both_errors.values),
        "ratio": ratios,
        f"{100 * compared.confidence:g}% interval": [
            f"{low}–{high}" if ratio else ""
            for ratio, low, high in zip(ratios, lows, highs, strict=True)
        ],
        "P": [f"{p:.2g}" if p >= _LEAST_P else f"< {_LEAST_P:g}" for p in compared.p_value.values],
    }
    table = make_table([*numbers], zip(*texts.values(), *numbers.values(), strict=True), [*texts])
    return _narrowed(table, width, ("both",))


def comparison_line(compared: xr.Dataset) -> str:
    return (
        f"The ratio is a decoder's errors over those of {compared.against}, on the same shots. "
        "P is McNemar's exact test, two-sided."
    )


def endings_line(dataset: xr.Dataset) -> str:
    """Such as "2 points reached max_errors, and 1 point reached max_seconds."."""
    counts = sorted(Counter(dataset.ended_by.values.tolist()).items(), key=lambda each: not each[0])
    *first, last = (
        f"{count_of(count, 'point')} reached {limit or 'no limit'}" for limit, count in counts
    )
    return f"{', '.join(first)}, and {last}." if first else f"{last}."


def totals_line(dataset: xr.Dataset) -> str:
    errors, shots = (count_of(int(dataset[f"{noun}s"].sum()), noun) for noun in ("error", "shot"))
    ended = dataset.ended_by.values.tolist()
    endings = endings_line(dataset) if any(ended) else ""
    return f"{count_of(len(ended), 'point')}, with {errors} in {shots}. {endings}".strip()


def failure_lines(dataset: xr.Dataset) -> list[str]:
    """Why points could not be decoded, with a line for each cause."""
    labels = split_labels(dataset)[1]
    return [
        f"Failed: {points['problem'].iloc[0]}, {points['decoder'].iloc[0]}"
        + (f" and {len(points) - 1:,} more" if len(points) > 1 else "")
        + f": {cause}"
        for cause, points in labels.groupby("failed", sort=False)
    ]


def estimator_lines(dataset: xr.Dataset) -> list[str]:
    """What the mark of an estimate means, and what to do about points that saw no error."""
    lines = []
    if is_estimated(dataset).any():
        lines.append("A rate with ≈ is an estimate, as precise as the errors that it is worth.")
    is_blank = (dataset.estimator == "direct") & (dataset.errors == 0) & (dataset.ended_by != "")
    if blank := int(is_blank.sum()):
        lines.append(
            f'{count_of(blank, "point")} ended with no errors. With estimator = "rare", a sweep '
            "measures rates that are too low to count."
        )
    return lines


def combined_table(rated: xr.Dataset, per: Per, *, rows: slice = slice(None)) -> Table:
    """The table of what `combine_bases` returns."""
    names = _curve_names(rated.indexes["point"].to_frame(index=False))
    lines = [[name, *cells] for name, cells in zip(names, _rate_cells(rated), strict=True)]
    return make_table([_rate_header(per), "interval"], lines[rows], texts=["memories"])


def estimates_table(estimates: xr.Dataset) -> Table:
    """The table of thresholds, pseudo-thresholds or suppression factors."""
    labels = estimates.indexes["curve"].to_frame(index=False)
    texts = {"curve": _curve_names(labels.drop(columns=_SMALLER, errors="ignore"))}
    if "smaller_distance" in labels:
        texts["against"] = describe(labels[_SMALLER].set_axis(["code", "distance"], axis=1))
    found = zip(*(estimates[name].values for name in ESTIMATE_NAMES), strict=True)
    rows, refusals = [], []
    digits = "#.4g" if "exponent" in estimates else "#.3g"  # A scaling fit is the more precise.
    for *names, (best, low, high, refusal) in zip(*texts.values(), found, strict=True):
        if refusal:
            rows.append([*names, "none", ""])
            refusals.append(printable(f"{names[0]}: {refusal}"))
        else:
            rows.append([*names, f"{best:{digits}}", f"{low:{digits}}–{high:{digits}}"])
    quantity = f"{estimates.quantity} (per {estimates.per})"
    headers = [quantity, f"{100 * estimates.confidence:g}% interval"]
    if "exponent" in estimates:
        headers += ["ν", "points"]
        for row, exponent, points in zip(
            rows, estimates.exponent.values, estimates.points.values, strict=True
        ):
            row += [f"{exponent:.2f}", str(points)] if points else ["", ""]
        texts = {"family, up to": texts["curve"]}
    table = make_table(headers, rows, texts=list(texts))
    table.caption, table.caption_justify = Text("\n".join(refusals)), "left"
    return table


def _narrowed(table: Table, width: int | None, spare: tuple[str, ...]) -> Table:
    """Leave out the `spare` columns, in that order, until the table fits."""
    for header in spare:
        if width and width_of(table.columns) > width:
            table.columns = [column for column in table.columns if column.header != header]
    return table


def _ratio_text(ratio: float) -> str:
    if not np.isfinite(ratio):
        return "" if np.isnan(ratio) else "∞"
    return f"{ratio:,.0f}" if ratio >= 1000 or not ratio else f"{ratio:#.4g}"


def _point_names(
    labels: pd.DataFrame, rows: slice, within: Any, always: Iterable[str] = ()
) -> dict[str, list[str]]:
    """Each point's problem and decoder, with the settings in which the decoders differ.

    Points that have the same of both, and of `within`, also get the other labels that differ.
    """
    names = labels[["problem", "decoder"]].fillna("")
    names["decoder"] += labels["superseded"].map({True: " (superseded)", False: ""})
    twins = group_numbers(names.assign(within=within))
    indexed = labels.drop(columns=BOOKKEEPING)
    differs = indexed.groupby(twins).transform("nunique", dropna=False) > 1
    differs[[*differing_settings(indexed), *set(always) - {*names, *BOOKKEEPING}]] = True
    shown = indexed[rows].astype(object).where(differs[rows])
    alike = pd.DataFrame({"twins": twins, "labels": group_numbers(indexed)}).duplicated(keep=False)
    shown["id"] = labels["id"].astype("str").str[:8].where(alike)
    return {
        "problem": names["problem"].tolist()[rows],
        "decoder": _told_apart(names["decoder"].tolist()[rows], shown.dropna(axis=1, how="all")),
    }


def _size_cells(labels: pd.DataFrame, rows: slice) -> dict[str, Any]:
    """n and k, if several codes are compared."""
    sizes = labels.filter(SIZE_LABELS if "code" in labels and labels["code"].nunique() > 1 else ())
    return {
        name: [text.removeprefix(f"{name}=") for text in describe(sizes[[name]][rows])]
        for name in sizes
    }


def _curve_names(labels: pd.DataFrame) -> list[str]:
    settings = differing_settings(labels)
    return _told_apart(curve_names(labels.drop(columns=settings)), labels[settings])


def _told_apart(names: list[str], labels: pd.DataFrame) -> list[str]:
    return [f"{n} ({by})" if by else n for n, by in zip(names, describe(labels), strict=True)]


def _whole(counts: NDArray[Any], is_shown: Any = True) -> list[str]:
    return cast(list[str], np.where(is_shown, [f"{int(n):,}" for n in counts], "").tolist())


def _rate_header(per: Per) -> str:
    return f"rate per {per}"


def _rate_cells(rated: xr.Dataset) -> list[tuple[str, str]]:
    marks = rated.get("estimated", is_estimated(rated) if "shots" in rated else False)
    marks = np.broadcast_to(marks, rated.rate.shape).tolist()
    rates = zip(*(rated[name].values.tolist() for name in RATE_NAMES), marks, strict=True)
    return [rate_and_interval(*rate) for rate in rates]
