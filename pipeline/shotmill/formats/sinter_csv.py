"""The rows of sinter's CSV format, which `sinter plot` and `sinter combine` read."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator

import sinter

from shotmill.errors import located, printable
from shotmill.formats.text_files import FilePath, parse_file

OWN_KEY = "shotmill"  # in json_metadata. Only the rows that shotmill writes have it.

# A spreadsheet runs a cell that begins like a formula, unless an apostrophe comes first.
_FORMULA = r"(?=[' ]*[=+\-@\t\r])"


def format_rows(rows: Iterable[sinter.TaskStats]) -> Iterator[str]:
    """The header and a line for each row, with nothing that a terminal or a spreadsheet acts on."""
    yield sinter.CSV_HEADER
    for row in rows:
        yield _with_names(row, cell_text).to_csv_line()


def cell_text(text: str) -> str:
    """Users' text, in a form that neither a terminal nor a spreadsheet acts on."""
    return re.sub(f"^{_FORMULA}", "'", printable(text))


def read_rows(path: FilePath) -> list[sinter.TaskStats]:
    """One row for each `strong_id` in the file, with its totals."""
    with located(path):
        return parse_file(path, _parse, "a shotmill store, nor a CSV in sinter's format")


def is_own_row(row: sinter.TaskStats) -> bool:
    return isinstance(row.json_metadata, dict) and isinstance(row.json_metadata.get(OWN_KEY), dict)


def _parse(text: str) -> list[sinter.TaskStats]:
    totals: dict[str, sinter.TaskStats] = {}
    header = None
    for number, record in _records(text):
        header = header or record
        try:  # the header alone holds no rows, even where joined files repeat it
            lines = [header.lower(), record * (record != header)]
            for padded in sinter.read_stats_from_csv_files(lines):
                row = _with_names(padded, lambda name: re.sub(f"^'{_FORMULA}", "", name.strip()))
                totals[row.strong_id] = row = _total(totals.get(row.strong_id), row)
                counts = (row.shots, row.seconds * 1e6, *row.custom_counts.values())
                if not all(0 <= count < 2**63 for count in counts):
                    raise ValueError("its counts are beyond 0 to 2^63")
        except (AssertionError, TypeError, ValueError, RecursionError) as error:
            raise ValueError(f"line {number}: {_cause(error)}") from None
    if header is None:
        raise ValueError("it is empty")
    return list(totals.values())


def _records(text: str) -> Iterator[tuple[int, str]]:
    """The records that are not blank, with their line numbers. Quotes let one span lines."""
    lines, start = io.StringIO(text).readlines(), 0
    reader = csv.reader(lines)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield start + 1, "".join(lines[start : reader.line_num]).rstrip()
            start = reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {start + 1}: {error}") from None


def _total(earlier: sinter.TaskStats | None, row: sinter.TaskStats) -> sinter.TaskStats:
    """sinter's rows are separate batches and add up. Each of shotmill's is already a total."""
    if earlier is None:
        return row
    return max(earlier, row, key=lambda each: each.shots) if is_own_row(row) else earlier + row


def _cause(error: Exception) -> str:
    if isinstance(error, AssertionError):  # which is how sinter checks counts
        return "counts must be whole, not negative, and have errors + discards at most shots"
    cause = "it is cut short" if isinstance(error, TypeError) else str(error).split("\n")[0]
    return f"{cause.rstrip('.')}. Use commas and plain numbers, as `sinter collect` writes them."


def _with_names(row: sinter.TaskStats, change: Callable[[str], str]) -> sinter.TaskStats:
    return row.with_edits(strong_id=change(row.strong_id), decoder=change(row.decoder))
