"""Matrices written as text, in the two forms that leave no doubt about their shape.

A table has a row on each line, and one kind of separator. A list of lists has each row in square
brackets, wherever its lines break. Any other form is refused by name, and never guessed at.
"""

import re

import numpy as np
from numpy.typing import NDArray

from shotmill.errors import ShotmillError

_CURE = "Save only the numbers, with a row on each line, or use .npy, .npz, .mtx or .alist."

_COMMENT = re.compile(r"(?m)#(?<!##)#*+( .*)?$")  # a spreadsheet's #N/A is not a comment
_QUOTED_CELL = re.compile(r'"([^\s",;]*)"')
# Any character but a digit, a sign or a separator, unless it is a number's point or exponent.
_FOREIGN_CHARACTER = re.compile(r"[^][0-9+\-,;\s](?<![\d.][eE])(?<!\d\.)(?!(?<=\.)\d)")
_BRACKETED_ROW = re.compile(r"\[([^][]*)]")
# The header that Octave's `save` writes, unless the file holds one full matrix.
_OCTAVE_HEADER = re.compile(r"(?ms)^# type: (?!matrix$|scalar$)|^# name: .*^# name: ")

# These patterns only choose the message for text that is already refused. The first match wins.
_FOREIGN_FORMS = {
    r"\.\.\.|[…⋮⋱]": "a printout that leaves entries out (...)",
    r"\d×\d+ \w+": "Julia's printout of a matrix",
    r"Columns? \d+|\A\s*\w+ =\s*\n": "MATLAB's or Octave's printout of a matrix",
    r"\[,1]": "R's printout of a matrix",
    r"Z\(2\)|GF\(2\)": "a matrix over GF(2) as GAP, Magma or Sage writes it",
    r"\\\n|(?<!\S)\.(?!\S)": "GAP's display of a matrix, with dots or with continued lines",
    r"\(\d+, *\d+\)\s+[-\d]": "a printout of a sparse matrix's entries",
    r"\{\s*\{|SparseArray": "a list in braces, as Mathematica writes it",
    r"\A\s*\{": "a JSON object or a dictionary",
    r"(?i)\b(true|false)\b": "a table of true and false, not of 1 and 0",
    r"\A\s*[\w.]+\s*(\(|\[|:?=)": "a program's source code, such as array(...) or H = [...]",
    r'"\d+,\d+"': "a table with decimal commas",
}


def parse_matrix_text(text: str) -> NDArray[np.float64]:
    """The matrix in `text`. A flat list with one number on each line gives a vector."""
    if "# name: " in text and _OCTAVE_HEADER.search(text):
        raise _refusal("in Octave's own text format, and not one full matrix")
    text = _QUOTED_CELL.sub(r"\1", _COMMENT.sub("", text))
    if foreign := _FOREIGN_CHARACTER.search(text):
        raise _refusal(_known_form(text) or _stray_text(text, foreign.start()))
    if "[" not in text and "]" not in text:
        return _parse_rows(text.splitlines())
    if ";" in text:
        raise _refusal("a matrix with semicolons between rows, as MATLAB and Julia write it")
    rows = [row.strip() for row in _BRACKETED_ROW.findall(text)]
    outline = re.sub(r"\s", "", _BRACKETED_ROW.sub("R", text))
    side_by_side = re.search(r"] *\[", text)  # MATLAB would join those into one row
    if side_by_side or not re.fullmatch(r"R+|\[R+]|(R,)+R?|\[(R,)+R?]", outline):
        raise _refusal(_known_form(text) or "in brackets, but not as one list of rows")
    if outline == "R" and "\n" in rows[0]:
        # NumPy breaks a long vector into lines, and in MATLAB each of those would be a row.
        column = _parse_rows(rows[0].splitlines(), bracketed=True)
        if column.shape[1] > 1:
            raise _refusal("one list over several lines, which may be a vector or a matrix")
        return column[:, 0]
    if not all(rows):
        raise _refusal("a list with an empty row, as lists of indices may have")
    return _parse_rows([" ".join(row.split()) for row in rows], bracketed=True)


def _parse_rows(lines: list[str], *, bracketed: bool = False) -> NDArray[np.float64]:
    rows = [row for line in lines if (row := line.strip(" ").rstrip(",; \t"))]
    if not rows:
        raise ValueError("it is empty")
    if not bracketed and all(re.fullmatch("[01]+", row) for row in rows):
        rows = [" ".join(row) for row in rows]
    separator = _separator("\n".join(rows))
    first = [cell.strip() for cell in rows[0].split(separator)]
    if first[:2] == ["", "0"]:
        raise _refusal("a table that starts with an empty cell, as one with pandas' header does")
    for number, row in enumerate(rows, 1):
        cells = row.split(separator)
        if separator and not all(map(str.strip, cells)):
            raise ValueError(f"row {number} has an empty cell. Write 0 there.")
        if len(cells) != len(first):
            raise _refusal(
                f"ragged: row {number} has {len(cells)} entries, and row 1 has {len(first)}. That "
                "happens with a header, wrapped rows, lists of indices, and an alist whose name "
                "does not end in .alist"
            )
    values = np.loadtxt(rows, delimiter=separator, ndmin=2, comments=None)
    for line, form in ((values[0], "a header"), (values[:, 0], "an index column")):
        if len(line) > 2 and line[0] in (0, 1) and (np.diff(line) == 1).all():
            raise _refusal(f"a table with {form} that counts {line[0]:g}, {line[1]:g} and so on")
    return values


def _separator(table: str) -> str | None:
    """The one separator between the table's cells. None stands for any run of blanks."""
    marks = [mark for mark in ",;" if mark in table]
    if len(marks) > 1 or (marks and re.search(r"[\d.][^\S\n]+[-+.\d]", table)):
        raise _refusal(
            "a table with two kinds of separator, as one with decimal commas has, or one with "
            "several rows on a line"
        )
    if "\t" in table and not re.search(r"[\d.] +[-+.\d]", table):
        marks.append("\t")  # two in a row leave an empty cell between them
    if padded := re.search(r"0(?=\d)(?<![^\s,;]0)\S{1,20}", table):
        raise _refusal(f"a table with decimal commas or with groups of bits, as in {padded[0]!r}")
    return marks[0] if marks else None


def _known_form(text: str) -> str | None:
    return next(
        (form for pattern, form in _FOREIGN_FORMS.items() if re.search(pattern, text)), None
    )


def _stray_text(text: str, position: int) -> str:
    number, found = text.count("\n", 0, position) + 1, text[position : position + 20].split()[0]
    return f"a table with a title, a header or other text: line {number} has {found!r}"


def _refusal(form: str) -> ShotmillError:
    return ShotmillError(f"is {form}. {_CURE}")
