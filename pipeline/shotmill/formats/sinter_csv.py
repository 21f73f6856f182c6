"""Results to and from sinter's CSV format, which `sinter plot` and `sinter combine` read."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd
import sinter
import xarray as xr

from shotmill.analysis.labels import BOOKKEEPING, SHORT_NAMES, split_labels
from shotmill.errors import located, printable
from shotmill.formats.text_files import FilePath, parse_file
from shotmill.problems.labels import standard_names
from shotmill.store import schema
from shotmill.store.schema import Label

Row = dict[str, Any]

_LABELS = {label.name: label for label in schema.LABELS}
_OWN_KEY = "shotmill"  # in json_metadata, for the bookkeeping. Only our own rows have it.
_OWN_LABELS = ("model", "settings", "num_observables", "metadata", "failed")
_CUSTOM_COUNTS = (schema.UNCONVERGED.name, schema.ITERATIONS.name)

# A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first.
_FORMULA = r"(?='*[=+\-@\t\r])"


def csv_lines(dataset: xr.Dataset) -> Iterator[str]:
    """The header, then a line a point. A point's id is its `strong_id`."""
    yield sinter.CSV_HEADER
    bare, labels = split_labels(dataset)
    points = labels[list(_LABELS)].convert_dtypes().to_dict("records")
    names = ["shots", "errors", "discards", *_CUSTOM_COUNTS]
    totals = bare[names].to_dataframe().astype(int).to_dict("records")
    for point, counts, seconds in zip(points, totals, bare.seconds.values.tolist(), strict=True):
        point["superseded"] = point["superseded"] or None  # only a superseded point has the key
        decoder = point["decoder"] or ""
        if printable(decoder) == decoder:  # otherwise the metadata keeps the exact name
            del point["decoder"]
        custom = Counter({name: counts.pop(name) for name in _CUSTOM_COUNTS})
        yield sinter.TaskStats(
            strong_id=_guarded(point["id"]),
            decoder=_guarded(decoder),
            json_metadata=_json_metadata({k: v for k, v in point.items() if pd.notna(v)}),
            seconds=seconds,
            custom_counts=+custom,
            **counts,
        ).to_csv_line()


def read_csv(path: FilePath) -> tuple[list[Row], list[Row]]:
    """The labels and the counters of each point. A point has the rows with one `strong_id`."""
    with located(path):
        return parse_file(path, _parse, "a shotmill store, nor a CSV in sinter's format")


def _json_metadata(labels: Row) -> Row:
    others = json.loads(labels.get("metadata", "{}"))
    sizes = {**SHORT_NAMES, "num_observables": "k"}
    return {
        **{short: labels[name] for name, short in sizes.items() if name in labels},
        **{key: value for key, value in others.items() if key not in _LABELS},
        **{name: value for name, value in labels.items() if name not in BOOKKEEPING},
        _OWN_KEY: {name: labels[name] for name in _OWN_LABELS if name in labels},
    }


def _parse(text: str) -> tuple[list[Row], list[Row]]:
    points: dict[str, Any] = {}
    header = None
    for number, record in _records(text):
        header = header or record
        try:  # the header alone holds no rows, even where joined files repeat it
            lines = [header.lower(), record * (record != header)]
            for padded in sinter.read_stats_from_csv_files(lines):
                row = padded.with_edits(
                    strong_id=padded.strong_id.strip(), decoder=padded.decoder.strip()
                )
                points[row.strong_id] = _joined(points.get(row.strong_id), row)
        except (AssertionError, TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"line {number}: {_complaint(error)}") from None
    if header is None:
        raise ValueError("it is empty")
    return [*map(_labels, points.values())], [*map(_counters, points.values())]


def _records(text: str) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their line numbers. Quotes let one span several lines."""
    lines, start = io.StringIO(text).readlines(), 0
    reader = csv.reader(lines)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield start + 1, "".join(lines[start : reader.line_num]).rstrip()
            start = reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {start + 1}: {error}") from None


def _joined(earlier: Any, row: Any) -> Any:
    """sinter's rows are separate batches, but each of ours starts again from shot 0."""
    if earlier is None:
        return row
    return max(earlier, row, key=lambda each: each.shots) if _is_ours(row) else earlier + row


def _is_ours(stats: Any) -> bool:
    metadata = stats.json_metadata
    return isinstance(metadata, dict) and isinstance(metadata.get(_OWN_KEY), dict)


def _complaint(error: Exception) -> str:
    if isinstance(error, AssertionError):  # which is how sinter checks counts
        return "counts must be whole, not negative, and have errors + discards at most shots"
    cause = "it is cut short" if isinstance(error, TypeError) else str(error).split("\n")[0]
    return f"{cause.rstrip('.')}. Use commas and plain numbers, as `sinter collect` writes them."


def _labels(stats: Any) -> Row:
    given = stats.json_metadata
    if _is_ours(stats):
        both = given | given[_OWN_KEY]
        labels = {k: v for k, v in both.items() if k in _LABELS and _suits(_LABELS[k], v)}
    elif isinstance(given, dict):
        labels = _recognised(given)
    else:
        labels = _recognised({} if given is None else {"json_metadata": given})
    return {"decoder": _unguarded(stats.decoder), **labels, "id": _unguarded(stats.strong_id)}


def _recognised(metadata: Row) -> Row:
    """Our labels, from another program's metadata, read as a file's name would be."""
    labels, others = standard_names(metadata)
    if _suits(_LABELS["num_observables"], others.get("k")):
        labels["num_observables"] = others["k"]
    terms = [f"{k}={v}" for k, v in metadata.items() if not isinstance(v, dict | list)]
    return labels | {"problem": ",".join(terms), "metadata": json.dumps(others) if others else ""}


def _suits(label: Label, value: Any) -> bool:
    if isinstance(value, str):
        return label.dtype is str
    if isinstance(value, bool):
        return label.kind == "flag"
    if isinstance(value, float) and label.kind in ("integer", "seed"):
        return value.is_integer()
    return isinstance(value, int | float) and label.kind != "text"


def _counters(stats: Any) -> Row:
    counts = {name: getattr(stats, name) for name in ("shots", "errors", "discards")}
    counts |= {name: stats.custom_counts[name] for name in _CUSTOM_COUNTS}
    counts[schema.MICROSECONDS.name] = stats.seconds * 1e6
    if not all(0 <= count < 2**63 for count in counts.values()):
        raise ValueError(f"the counts of {stats.strong_id} are beyond 0 to 2^63")
    return {name: round(count) for name, count in counts.items()}


def _guarded(cell: str) -> str:
    return re.sub(f"^{_FORMULA}", "'", printable(cell))


def _unguarded(cell: str) -> str:
    return re.sub(f"^'{_FORMULA}", "", cell)
