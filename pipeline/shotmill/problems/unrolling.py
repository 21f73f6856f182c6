"""Writing out the faults of a DEM's loops, all at once or a stretch of detectors at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shotmill.bit_matrices import BitMatrix, first_rows
from shotmill.problems.memory import check_free_memory

Faults = tuple[BitMatrix, NDArray[np.float64]]

_STRETCH_ENTRIES = 1 << 18
# Bytes for each fault and for each entry, fitted to surface and bicycle codes of many rounds.
_MERGING_BYTES, _KEPT_BYTES = (64, 14), (18, 6)
_UNCHECKED_BYTES = 1 << 24  # Asking what is free takes longer than building a small model.


class Repeated(NamedTuple):
    """Faults that occur once for each offset, with that added to their detectors' indices.

    The matrix's rows are the detectors, then the observables.
    """

    matrix: BitMatrix
    priors: NDArray[np.float64]
    offsets: NDArray[np.int32]


def unrolled(parts: Sequence[Repeated], detectors: int, height: int) -> Faults:
    """Every copy of every part, one after another."""
    faults, entries = _sizes(parts)
    check_memory(faults, entries)
    rows, all_priors = np.empty(entries, np.int32), np.empty(faults)
    starts = np.zeros(faults + 1, np.int32 if entries < 2**31 else np.int64)
    fault = entry = 0
    for matrix, priors, offsets in parts:
        copies = rows[entry:][: len(offsets) * matrix.nnz].reshape(len(offsets), matrix.nnz)
        np.multiply.outer(offsets, matrix.indices < detectors, out=copies)
        copies += matrix.indices
        columns = slice(fault, fault + len(offsets) * len(priors))
        all_priors[columns] = np.tile(priors, len(offsets))
        starts[1:][columns] = np.tile(np.diff(matrix.indptr), len(offsets))
        fault, entry = columns.stop, entry + copies.size
    np.cumsum(starts, out=starts)
    return BitMatrix((np.ones(entries, np.uint8), rows, starts), shape=(height, faults)), all_priors


def stretches(parts: Sequence[Repeated], detectors: int, height: int) -> Iterator[Faults]:
    """The same faults, in groups by their first row. Twins are therefore always in one group."""
    count = _sizes(parts)[1] // _STRETCH_ENTRIES + 1
    if count == 1:
        yield unrolled(parts, detectors, height)
        return
    ordered = [each for part in parts for each in _by_first_row(part, detectors)]
    for start, stop in pairwise(np.unique(np.linspace(0, height, count + 1).astype(np.int64))):
        near = [each for part, firsts in ordered for each in _near(part, firsts, start, stop)]
        matrix, priors = unrolled(near, detectors, height)
        firsts = first_rows(matrix)
        inside = np.flatnonzero((firsts >= start) & (firsts < stop))
        yield matrix[:, inside], priors[inside]


def check_memory(faults: int, entries: int, *, in_stretches: bool = False) -> None:
    per_fault, per_entry = _KEPT_BYTES if in_stretches else _MERGING_BYTES
    if (needed := per_fault * faults + per_entry * entries) > _UNCHECKED_BYTES:
        check_free_memory(needed, f"building a model of {faults:,} faults")


def _sizes(parts: Sequence[Repeated]) -> tuple[int, int]:
    faults = sum(len(part.offsets) * len(part.priors) for part in parts)
    return faults, sum(len(part.offsets) * part.matrix.nnz for part in parts)


def _by_first_row(part: Repeated, detectors: int) -> Iterator[tuple[Repeated, NDArray[np.int64]]]:
    """The faults that move with the offsets and those that fire no detector, each sorted, and each
    with its first rows."""
    order = np.argsort(firsts := first_rows(part.matrix), kind="stable")
    moving, fixed = np.split(order, [np.count_nonzero(firsts < detectors)])
    for faults, offsets in ((moving, np.sort(part.offsets)), (fixed, 0 * part.offsets)):
        if len(faults):
            yield Repeated(part.matrix[:, faults], part.priors[faults], offsets), firsts[faults]


def _near(part: Repeated, firsts: NDArray[np.int64], start: int, stop: int) -> Iterator[Repeated]:
    """The copies and the faults of a sorted part that may begin in those rows, if there are any."""
    bounds = np.array([start - firsts[-1], stop - firsts[0]], part.offsets.dtype)
    if len(offsets := part.offsets[slice(*np.searchsorted(part.offsets, bounds))]):
        faults = slice(*np.searchsorted(firsts, [start - offsets[-1], stop - offsets[0]]))
        yield Repeated(part.matrix[:, faults], part.priors[faults], offsets)
