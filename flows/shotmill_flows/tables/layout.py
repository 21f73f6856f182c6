"""Making, printing and reading a table. Cells are `Text`, so Rich reads no markup in them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.cells import cell_len
from rich.table import Column, Table
from rich.text import Text

from shotmill.errors import printable

if TYPE_CHECKING:
    from rich.console import Console


_MOST_RICH_ROWS = 100


def make_table(
    numbers: list[str], rows: Iterable[Sequence[str]], texts: Sequence[str] = ("problem", "decoder")
) -> Table:
    table = Table(
        *(Column(name, overflow="fold") for name in texts),
        *(Column(name, justify="right", no_wrap=True) for name in numbers),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def width_of(columns: Sequence[Column]) -> int:
    texts = ([column.header, *column.cells] for column in columns)
    return sum(max(len(str(text)) for text in each) + 2 for each in texts) - 1


def print_table(console: Console, table: Table) -> None:
    """Print a table. A long one that needs no wrapping is padded here, since Rich is slow."""
    if table.row_count <= _MOST_RICH_ROWS or width_of(table.columns) > console.width:
        console.print(table)
        return
    padded = []
    for column in table.columns:
        texts = [str(text) for text in (column.header, *column.cells)]
        longest = max(map(cell_len, texts))
        pad = str.rjust if column.justify == "right" else str.ljust
        padded.append([pad(text, longest + len(text) - cell_len(text)) for text in texts])
    header, *rows = map("  ".join, zip(*padded, strict=True))
    print(header, "─" * cell_len(header), *rows, sep="\n", file=console.file)
    if table.caption:
        console.print(table.caption)


def rows_of(table: Table) -> list[tuple[str, ...]]:
    return list(zip(*(map(str, column.cells) for column in table.columns), strict=True))


def records(table: Table) -> list[dict[str, str]]:
    """Each row's text, by its column's header."""
    headers = [str(column.header) for column in table.columns]
    return [dict(zip(headers, row, strict=True)) for row in rows_of(table)]


def rate_and_interval(
    best: float, low: float, high: float, is_estimate: bool = False
) -> tuple[str, str]:
    if math.isnan(best):
        return "" if math.isnan(high) else f"< {high:.2e}", ""
    interval = "too few roots" if math.isnan(low) else f"{low:.1e}–{high:.1e}"
    return f"{'≈ ' * is_estimate}{best:.2e}", interval
