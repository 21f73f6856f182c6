"""Converting a dataset's points to and from the rows of sinter's CSV."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import sinter
import xarray as xr

from shotmill.analysis.code_sizes import SIZE_LABELS
from shotmill.analysis.estimates import SUMMARY, is_estimated
from shotmill.analysis.labels import BOOKKEEPING, SHORT_NAMES, option_labels, split_labels
from shotmill.errors import printable
from shotmill.formats.sinter_csv import OWN_KEY, format_rows, is_own_row, read_rows
from shotmill.formats.text_files import FilePath
from shotmill.problems.labels import standard_names
from shotmill.sampling.counters import ITERATIONS, UNCONVERGED
from shotmill.store import schema

Values = dict[str, Any]

_LABELS = {label.name: label for label in schema.LABELS}
_OWN_LABELS = [
    name for name in BOOKKEEPING if name not in ("id", "request", "source", "model_file")
]
_ENDED_BY = schema.ENDED_BY.name
_COUNTS = ("shots", "errors", "discards")
_CUSTOM_COUNTS = (UNCONVERGED.name, ITERATIONS.name)


def csv_lines(dataset: xr.Dataset) -> Iterator[str]:
    """The header, then a line for each point."""
    return format_rows(sinter_rows(dataset))


def sinter_rows(dataset: xr.Dataset) -> Iterator[sinter.TaskStats]:
    """A row for each point. A point's id is its `strong_id`."""
    bare, labels = split_labels(dataset)
    names = [*_LABELS, *SIZE_LABELS, *option_labels(labels)]
    points = labels.filter(names).convert_dtypes().to_dict("records")
    totals = bare[[*_COUNTS, *_CUSTOM_COUNTS]].to_dataframe().astype(int).to_dict("records")
    extras: list[Values] = [{_ENDED_BY: each} if each else {} for each in bare[_ENDED_BY].values]
    for row in np.flatnonzero(is_estimated(bare)):  # Its shots and errors stay at 0.
        extras[row] |= {name: bare[name].values[row].item() for name in SUMMARY}
    return map(_row, points, totals, bare.seconds.values.tolist(), extras)


def read_csv(path: FilePath) -> tuple[list[Values], list[Values]]:
    """The labels and the counters of each point. A point has the rows with one `strong_id`."""
    rows = read_rows(path)
    return [*map(_labels, rows)], [*map(_counters, rows)]


def _row(labels: Values, counts: Values, seconds: float, extras: Values) -> sinter.TaskStats:
    labels["superseded"] = labels["superseded"] or None  # only a superseded point has the key
    labels["estimator"] = None if labels["estimator"] == "direct" else labels["estimator"]
    decoder = labels["decoder"] or ""
    if printable(decoder) == decoder:  # otherwise the metadata keeps the exact name
        del labels["decoder"]
    custom = Counter({name: counts.pop(name) for name in _CUSTOM_COUNTS})
    metadata = _json_metadata({name: value for name, value in labels.items() if pd.notna(value)})
    metadata[OWN_KEY] |= extras
    return sinter.TaskStats(
        labels["id"], decoder, metadata, seconds=seconds, custom_counts=+custom, **counts
    )


def _json_metadata(labels: Values) -> Values:
    others = json.loads(labels.get("metadata", "{}"))
    sizes = {**SHORT_NAMES, "num_observables": "k"}
    return {
        **{short: labels[name] for name, short in sizes.items() if name in labels},
        **{key: value for key, value in others.items() if key not in _LABELS},
        **{name: value for name, value in labels.items() if name not in BOOKKEEPING},
        OWN_KEY: {name: labels[name] for name in _OWN_LABELS if name in labels},
    }


def _labels(row: sinter.TaskStats) -> Values:
    given = row.json_metadata
    if is_own_row(row):
        both = given | given[OWN_KEY]
        labels = {k: v for k, v in both.items() if k in _LABELS and _can_hold(_LABELS[k], v)}
        # A point that is not made from a code has no n of ours, and its k is no label.
        if type(both.get("n")) is int and '"n":' not in labels.get("metadata", ""):
            labels |= {name: both[name] for name in SIZE_LABELS if type(both.get(name)) is int}
    elif isinstance(given, dict):
        labels = _foreign_labels(given)
    else:
        labels = _foreign_labels({} if given is None else {"json_metadata": given})
    return {"decoder": row.decoder, **labels, "id": row.strong_id}


def _foreign_labels(metadata: Values) -> Values:
    """The labels in another program's metadata, whose keys are read as those of a file's name."""
    labels, others = standard_names(metadata)
    if _can_hold(_LABELS["num_observables"], others.get("k")):
        labels["num_observables"] = others["k"]
    terms = [f"{k}={v}" for k, v in metadata.items() if not isinstance(v, dict | list)]
    return labels | {"problem": ",".join(terms), "metadata": json.dumps(others) if others else ""}


def _can_hold(label: schema.Label, value: Any) -> bool:
    if isinstance(value, str):
        return label.dtype is str
    if isinstance(value, bool):
        return label.kind == "flag"
    if isinstance(value, float) and label.kind in ("integer", "seed"):
        return value.is_integer()
    return isinstance(value, int | float) and label.kind != "text"


def _counters(row: sinter.TaskStats) -> Values:
    counts = {name: getattr(row, name) for name in _COUNTS}
    counts |= {name: row.custom_counts[name] for name in _CUSTOM_COUNTS}
    own = row.json_metadata[OWN_KEY] if is_own_row(row) else {}
    if all(isinstance(own.get(name), int | float) for name in SUMMARY):
        counts |= {name: own[name] for name in SUMMARY}
    ended_by = own.get(_ENDED_BY)
    counts[_ENDED_BY] = schema.LIMITS.index(ended_by) if ended_by in schema.LIMITS else 0
    return counts | {schema.MICROSECONDS.name: round(row.seconds * 1e6)}
