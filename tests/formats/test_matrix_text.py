"""What other programs write is read in its true shape, or refused by name."""

import io
import json
import pprint
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from shotmill import ShotmillError, Sweep, read_matrix
from shotmill.formats.matrix_files import read_priors
from shotmill.formats.matrix_text import parse_matrix_text

HAMMING = np.array([[1, 0, 1, 0, 1, 0, 1], [0, 1, 1, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1, 1]])
PRIORS = np.array([0.1, 0.002, 0.5, 1e-9, 0.25, 0.125])


def savetxt(values, **options):
    np.savetxt(stream := io.StringIO(), values, **options)
    return stream.getvalue()


def csv(values, **options):
    return pd.DataFrame(values).to_csv(**{"index": False, "header": False} | options)


def joined(matrix, cell, row, start="", end=""):
    return start + row.join(cell.join(map(str, each)) for each in matrix) + end


def printed(values):
    return np.array2string(values, max_line_width=12, threshold=sys.maxsize)


TAKEN = {
    "json": lambda m: json.dumps(m.tolist()),
    "indented json": lambda m: json.dumps(m.tolist(), indent=1),
    "pprint": lambda m: pprint.pformat(m.tolist(), width=12, compact=True),
    "numpy's print": printed,
    "numpy's print of floats": lambda m: printed(m * 1.0),
    "savetxt": lambda m: savetxt(m, header="H [3, 7]..."),
    "savetxt of bits": lambda m: savetxt(m, fmt="%d", delimiter=""),
    "pandas": csv,
    "pandas with tabs": lambda m: csv(m * 1.0, sep="\t"),
    "pandas with quotes": lambda m: csv(m, sep=";", quoting=1),
    "pandas' json values": lambda m: pd.DataFrame(m).to_json(orient="values"),
    "sage or magma": lambda m: joined(m, " ", "]\n[", "[", "]"),
    "gap": lambda m: joined(m, ", ", " ], \n  [ ", "[ [ ", " ] ]"),
    "lines that end in semicolons": lambda m: joined(m, " ", ";\n"),
}
REFUSED = {
    "decimal commas": [
        lambda m: csv(m * 1.0, sep=";", decimal=","),
        lambda m: csv(m * 1.0, sep="\t", decimal=","),
        lambda m: csv(m * 1.0, decimal=","),
    ],
    "pandas' header": [lambda m: csv(m, index=True, header=True)],
    "a header": [
        lambda m: csv(m, header=True),
        lambda m: pd.DataFrame(m).to_string(),
        lambda m: pd.DataFrame(m).add_prefix("q").to_csv(index=False),
        lambda m: savetxt(m, header="3 7", comments=""),
    ],
    "an index column": [lambda m: csv(m, index=True)],
    "JSON object": [lambda m: pd.DataFrame(m).to_json(), lambda m: json.dumps({"H": m.tolist()})],
    "true and false": [lambda m: json.dumps((m > 0).tolist()), lambda m: csv(m > 0)],
    "leaves entries out": [lambda m: np.array2string(m, threshold=1, edgeitems=1)],
    "source code": [repr, lambda m: joined(m, " ", "; ", "H = [", "];")],
    "sparse matrix's entries": [lambda m: str(sparse.csr_array(m))],
    "semicolons between rows": [
        lambda m: joined(m, " ", "; ", "[", "]"),
        lambda m: joined(m, ",", ";\n", "[", "]"),
    ],
    "several rows on a line": [lambda m: joined(m, " ", "; "), lambda m: joined(m, ",", ";")],
    "vector or a matrix": [lambda m: joined(m, " ", "\n", "[", "]")],
    "flat list": [lambda m: json.dumps(m.ravel().tolist(), indent=1)],
    "one list of rows": [
        lambda m: json.dumps([m.tolist()] * 2),
        lambda m: f"{m}\n{m}",
        lambda m: "[[1 0] [0 1]]",
    ],
    "Mathematica": [lambda m: joined(m, ", ", "}, {", "{{", "}}")],
    "Julia": [lambda m: joined(m, "  ", "\n ", "3×7 Matrix{Int64}:\n ")],
    "MATLAB's or Octave's": [lambda m: joined(m, "   ", "\n   ", "H =\n\n   ")],
    "Octave's own": [
        lambda m: "# name: H\n# type: diagonal matrix\n# rows: 3\n# columns: 3\n1\n1\n1\n",
        lambda m: f"# name: H\n# type: matrix\n{savetxt(m)}\n" * 2,
    ],
    "R's printout": [lambda m: "     [,1] [,2]\n[1,]    1    0\n[2,]    0    1"],
    "GAP": [lambda m: "[ [ Z(2)^0, 0*Z(2) ], [ 0*Z(2), Z(2)^0 ] ]", lambda m: " 1 . 1\n . 1 1"],
    "empty cell": [lambda m: csv(m, sep="\t").replace("0", ""), lambda m: "\t1\n1\t"],
    "groups of bits": [lambda m: "01 01\n00 01"],
    "lists of indices": [
        lambda m: joined(map(np.flatnonzero, m), " ", "\n"),
        lambda m: "[[0, 1], [], [1]]",
        lambda m: "0 1\n1",
    ],
}


@given(arrays(np.int64, st.tuples(*[st.integers(1, 9)] * 2), elements=st.integers(0, 1)))
def test_every_form_that_is_taken_keeps_its_shape(matrix):
    for name, write in TAKEN.items():
        assert parse_matrix_text(write(matrix)).tolist() == matrix.tolist(), name


@pytest.mark.parametrize("form", REFUSED)
def test_any_other_form_is_refused_by_name(tmp_path, form):
    for write in REFUSED[form]:
        (tmp_path / "h.txt").write_text(write(HAMMING), encoding="utf-8")
        with pytest.raises(ShotmillError, match=rf"h\.txt: .*{form}"):
            read_matrix(tmp_path / "h.txt")


@pytest.mark.parametrize(
    "text",
    [json.dumps(PRIORS.tolist(), indent=indent) for indent in (None, 2)]
    + [savetxt(PRIORS), csv(PRIORS), csv([PRIORS], sep=";")],
)
def test_priors_are_read_from_lists_and_tables(tmp_path, text):
    (tmp_path / "p.txt").write_text(text)
    assert read_priors(tmp_path / "p.txt", 6).tolist() == PRIORS.tolist()


@pytest.mark.parametrize(
    ("text", "form"),
    [
        (csv(PRIORS[:3], sep=";", decimal=","), "decimal commas"),
        (csv([[0.1, 0.1, 0.1]], sep=";", decimal=","), "decimal commas"),
        (csv([0.1] * 6, sep=";", decimal=","), "decimal commas"),
        (csv(PRIORS, header=True), "header"),
        (csv(PRIORS, index=True), "index column"),
        (json.dumps(PRIORS.reshape(2, 3).tolist()), r"shape \(2, 3\)"),
    ],
)
def test_priors_in_another_form_are_refused_by_name(tmp_path, text, form):
    (tmp_path / "p.txt").write_text(text)
    with pytest.raises(ShotmillError, match=form):
        read_priors(tmp_path / "p.txt", 6)


def test_a_path_may_start_at_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    np.save(tmp_path / "h.npy", HAMMING)
    (tmp_path / "s.toml").write_text(
        'stop = {max_shots = 1}\nproblems = {hx = "h.npy", hz = "~/h.npy", p = 0.1}'
    )
    (entry,) = Sweep.from_file("~/s.toml").problems
    assert entry.hx == entry.hz == (str(tmp_path / "h.npy"),)
    assert read_matrix("~/h.npy").shape == (3, 7)
