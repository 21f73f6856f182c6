"""Matrices from the files that other tools save. No size that a file claims is trusted."""

import io
import math
import zipfile
import zlib
from os import PathLike
from typing import IO, Any

import numpy as np
import scipy
from numpy.lib import format as npy
from numpy.typing import NDArray
from scipy import sparse

from shotmill.bit_matrices import BitMatrix, check_limit, checked_bit_matrix, checked_priors
from shotmill.errors import ShotmillError, located
from shotmill.formats.matrix_text import parse_matrix_text
from shotmill.formats.text_files import FilePath, parse_file, reading, user_path

MAX_ENTRIES = 500_000_000  # in a file, which for a dense matrix includes the zeros

_BINARY_FORMS = {
    b"\x93NUMPY": "a NumPy array whose name does not end in .npy",
    b"PK": "a spreadsheet or another zip archive whose name does not end in .npz",
    b"MATLAB": "a MATLAB .mat file",
    b"\x89HDF": "an HDF5 file",
    b"\x80": "a Python pickle, which could run code and is never loaded",
    b"\x1f\x8b": "compressed with gzip",
}


def read_matrix(path: FilePath) -> BitMatrix:
    """Read a matrix of zeros and ones, as a SciPy `csc_array` of uint8.

    The suffix gives the format: `.alist`, `.mtx` (Matrix Market), `.npy`, or `.npz` (a SciPy sparse
    matrix, or one NumPy array). Any other file is text, with a row on each line or in each pair of
    square brackets. A file in another form is refused with a message that names the form.

    Example:
        >>> import pathlib, shotmill
        >>> _ = pathlib.Path("checks.txt").write_text("1 1 0\\n0 1 1\\n")
        >>> shotmill.read_matrix("checks.txt").toarray().tolist()
        [[1, 1, 0], [0, 1, 1]]
    """
    with located(path):
        values = _read(path)
        if values.ndim == 1:
            raise ShotmillError(
                f"is a flat list of {values.shape[0]:,} numbers, which does not say where rows "
                "end. Save it with two dimensions."
            )
        return checked_bit_matrix(values, "the matrix")


def as_bit_matrix(matrix: Any, name: str) -> BitMatrix:
    """Read a path, or copy a dense or sparse matrix. Messages call the matrix `name`."""
    if isinstance(matrix, str | PathLike):
        return read_matrix(matrix)
    return checked_bit_matrix(matrix, name)


def read_priors(path: FilePath, faults: int) -> NDArray[np.float64]:
    """Read a probability for each fault, from a file with one row or one column."""
    with located(path):
        values = _read(path)
        if values.shape not in ((faults,), (faults, 1), (1, faults)):
            raise ShotmillError(
                f"has shape {values.shape}, but must be one row or column of {faults} "
                "probabilities, one for each column of checks. It may have no header, no index "
                "column and no decimal commas."
            )
        values = values.toarray() if sparse.issparse(values) else values
        if values.dtype.kind == "c":
            raise ShotmillError("holds complex numbers, but must hold probabilities")
        return checked_priors(values.ravel(), faults)


def _read(given: FilePath) -> Any:
    path = user_path(given)
    match path.suffix.lower():
        case ".alist":
            return parse_file(path, _parse_alist, "an alist")
        case ".npy":
            with reading("a NumPy array"), path.open("rb") as stream:
                _check_header(stream, path.stat().st_size)
                return np.load(path, allow_pickle=False)
        case ".npz":
            damage = zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, RuntimeError
            with reading("a matrix saved by SciPy or NumPy", *damage):
                return _read_npz(path)
    with reading("a matrix"), path.open("rb") as stream:
        start = stream.read(100)
    if path.suffix.lower() == ".mtx" or b"%%MatrixMarket" in start:
        return parse_file(path, _parse_matrix_market, "a Matrix Market file")
    for signature, form in _BINARY_FORMS.items():
        if start.startswith(signature):
            raise ShotmillError(f"is {form}. Give it as text, .npy, .npz, .mtx or .alist.")
    return parse_file(path, parse_matrix_text, "a table of numbers")


def _parse_alist(text: str) -> sparse.coo_array:
    """MacKay's format: the shape, the greatest and all weights of the columns and the rows, then
    each column's rows and each row's columns. Those count from 1, and may be padded with zeros."""
    numbers = np.array(text.split(), np.int64)
    if len(numbers) < 4 or numbers.min() < 0:
        raise ValueError("it must start with its shape, and hold no negative number")
    width, height = numbers[:2].tolist()
    column_weights, row_weights, lists = np.split(numbers[4:], [width, min(width + height, 2**62)])
    lists, entries = lists[lists > 0] - 1, sum(column_weights.tolist())
    if len(row_weights) < height or len(column_weights) < width or len(lists) < 2 * entries:
        raise ValueError(f"it ends before the {height:,} × {width:,} matrix that it announces")
    if sum(row_weights.tolist()) != entries:
        raise ValueError("its rows' weights and its columns' weights add up to different numbers")
    if len(lists) > 2 * entries:
        raise ShotmillError(
            "has more numbers after its lists of entries, as a matrix over GF(4) or a larger field "
            "does. Only binary matrices can be read: give a CSS code's X and Z checks separately."
        )
    by_column, by_row = (
        sparse.coo_array((np.ones(entries), places), shape=(height, width))
        for places in (
            (lists[:entries], np.arange(width).repeat(column_weights)),
            (np.arange(height).repeat(row_weights), lists[entries:]),
        )
    )
    if (by_column != by_row).nnz:
        raise ValueError("its lists of columns and of rows describe different matrices")
    return by_column


def _parse_matrix_market(text: str) -> Any:
    data = "".join(f"{line.strip()}\n" for line in text.splitlines() if line.strip()).encode()
    entries = scipy.io.mminfo(io.BytesIO(data))[2]
    check_limit(entries, MAX_ENTRIES, "entries")
    if entries > 2 * len(data):  # a symmetric one stores half of them
        raise ValueError(f"it ends before the {entries:,} entries that it announces")
    return scipy.io.mmread(io.BytesIO(data), spmatrix=False)


def _read_npz(path: FilePath) -> Any:
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            with archive.open(member) as stream:
                _check_header(stream, member.file_size)
    with np.load(path, allow_pickle=False) as arrays:
        if len(arrays.files) == 1:
            return arrays[arrays.files[0]]
        if "format" not in arrays.files:
            raise ShotmillError(
                f"holds {len(arrays.files)} arrays ({', '.join(arrays.files)}). Save each matrix "
                "in a file of its own, with numpy.save or scipy.sparse.save_npz."
            )
    matrix = sparse.load_npz(path)
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # SciPy's conversions follow indices without checking them
    return matrix


def _check_header(stream: IO[bytes], size: int) -> None:
    """Check a `.npy` file of `size` bytes, since NumPy would allocate whatever its header says."""
    first = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(stream)
    if dtype.hasobject:
        raise ShotmillError(
            "holds pickled Python objects, which could run code and are never loaded. Save an "
            "array of numbers with numpy.save, or a sparse matrix with scipy.sparse.save_npz."
        )
    check_limit(math.prod(shape), MAX_ENTRIES, "entries")
    check_limit(size, 8 * MAX_ENTRIES, "bytes")
    if math.prod(shape) * dtype.itemsize > size:
        raise ValueError(f"it ends before the array of shape {shape} that it announces")
