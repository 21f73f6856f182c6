"""The page of one or several sweeps: their options and filters, a figure and a table."""

import hashlib
import json
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from starlette.responses import Response

import shotmill
from shotmill.analysis.labels import (
    BOOKKEEPING,
    DECODER_LABELS,
    current_points,
    differing_settings,
    select,
    split_labels,
    telling_labels,
    with_labels,
)
from shotmill.analysis.plots.sweeps import natural_unit
from shotmill.analysis.rates import UNITS, Per
from shotmill.errors import ShotmillError
from shotmill_flows.service.page.responses import FIGURE_SUFFIXES, Page, exported
from shotmill_flows.service.page.stores import Store
from shotmill_flows.tables.sweeps import (
    combined_table,
    estimator_lines,
    failure_lines,
    results_table,
    totals_line,
)

_ROWS = 200
_MOST_CHOICES = 200
_STORE = "store"  # the label that tells stores apart, when they stand side by side
_WHERE = "where."
_FIGURES = {
    "rates": "error rates",
    "speed": "error rates against time",
    "iterations": "BP's iterations",
    "discards": "discarding by confidence",
}


class _Shown(NamedTuple):
    """The points and the unit that a request asks for."""

    points: xr.Dataset
    per: Per
    combined: bool
    notes: list[str]

    def rated(self) -> xr.Dataset:
        rate = shotmill.combine_bases if self.combined else shotmill.error_rates
        return rate(self.points, per=self.per)


def respond(stores: Sequence[Store], suffix: str, page: Page) -> Response:
    apart = len(stores) > 1 and "merge" not in page.query
    dataset = stores[0].load()
    if len(stores) > 1:
        dataset = shotmill.merge(*(_labelled(s) if apart else s.load() for s in stores))
    if not suffix:
        return _html(stores, dataset, page, apart=apart)
    shown, name = _choose(dataset, page), stores[0].name
    if suffix not in FIGURE_SUFFIXES:
        return exported(shown.rated(), name, suffix)
    kind, options = page.choice("figure", [*_FIGURES], "rates"), dict[str, Any]()
    if kind in ("rates", "speed"):
        options |= {"per": shown.per, "combine_bases": shown.combined}
    if kind == "rates":
        options["x"] = page.query.get("x") or "p"
    draw = partial(getattr(shotmill, f"plot_{kind}"), shown.points, **options)
    return page.figure(draw, name, suffix)


def _labelled(store: Store) -> xr.Dataset:
    """Its points with a label of the store's name, and so with ids that no other store has."""
    bare, labels = split_labels(store.load())

    def with_store(metadata: str) -> str:
        own = json.loads(metadata)
        return json.dumps(own | {f"metadata_{k}": own[k] for k in own if k == _STORE} | added)

    def own_id(identity: str) -> str:
        return hashlib.sha256(f"{store.name!a} {identity}".encode()).hexdigest()[:32]

    added, metadata = {_STORE: store.name}, labels["metadata"].fillna("{}")
    labels = labels.rename(columns={_STORE: f"metadata_{_STORE}"}).assign(
        **added,
        id=labels["id"].map(own_id),
        metadata=metadata.map({text: with_store(text) for text in metadata.unique()}),
    )
    return with_labels(bare, labels)


def _choose(dataset: xr.Dataset, page: Page) -> _Shown:
    items = page.query.multi_items()
    wanted = [(key.removeprefix(_WHERE), text) for key, text in items if key.startswith(_WHERE)]
    points, notes = select(dataset, wanted) if wanted else dataset, list[str]()
    if f"{_WHERE}superseded" not in page.query:
        points, notes = current_points(points)
    per = page.choice("per", [*UNITS], page.query.get("per") or natural_unit(points))
    return _Shown(points, per, "combine" in page.query, notes)


def _html(stores: Sequence[Store], dataset: xr.Dataset, page: Page, *, apart: bool) -> Response:
    labels = split_labels(dataset)[1].drop(columns=BOOKKEEPING)
    varying = labels.loc[:, labels.nunique(dropna=False) > 1]
    numbers = varying.drop(columns=["seed", "p"], errors="ignore").select_dtypes("number")
    values: dict[str, Any] = {
        "title": ", ".join(store.name for store in stores),
        "stores": stores,
        "version": "".join(store.version for store in stores),
        "units": UNITS,
        "figures": _FIGURES,
        "axes": ["p", *(name for name in (*numbers, "code") if labels[name].nunique() > 1)],
        "has_bases": labels["basis"].nunique() > 1 or "combine" in page.query,
        "filters": _filters(varying),
    }
    try:
        shown = _choose(dataset, page)
        page.choice("figure", [*_FIGURES], "rates")
        page.choice("x", values["axes"], "p")
        values |= {"per": shown.per} | _results(shown, page, apart=apart)
    except ShotmillError as error:
        return page.html("sweep.html", 400, error=error, **values)
    return page.html("sweep.html", **values)


def _filters(labels: pd.DataFrame) -> dict[str, list[str]]:
    """The values of each label that is worth a filter. A problem's name mostly repeats others."""
    minor = [name for name in ("problem", *DECODER_LABELS) if name != "decoder" and name in labels]
    main = [name for name in labels.columns if name not in minor]
    useful = {*main, *differing_settings(labels), *telling_labels(labels, minor, given=main)}
    choices = {name: labels[name].dropna().unique().tolist() for name in labels if name in useful}
    return {
        name: [_text(value) for value in sorted(values, key=lambda v: (isinstance(v, str), v))]
        for name, values in choices.items()
        if len(values) <= _MOST_CHOICES
    }


def _text(value: Any) -> str:
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _results(shown: _Shown, page: Page, *, apart: bool) -> dict[str, Any]:
    points = shown.points
    if shown.combined:
        rated = shown.rated()
        rows = page.part(count := rated.sizes["point"], _ROWS)
        table, notes = combined_table(rated, shown.per, rows=rows), rated.notes
    else:
        if apart:  # Each point stands beside its counterparts.
            ranks = [pd.factorize(points[name].values)[0] for name in ("decoder", "problem")]
            points = points.isel(point=np.lexsort(ranks))
        rows, notes = page.part(count := points.sizes["point"], _ROWS), []
        first = _STORE if apart else None
        table = results_table(points, None, shown.per, rows=rows, first=first)
    return {
        "table": table,
        "rows": rows,
        "count": count,
        "size": _ROWS,
        "totals": totals_line(points),
        "notes": [*failure_lines(points), *estimator_lines(points), *shown.notes, *notes],
    }
