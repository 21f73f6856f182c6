"""Finding a model's time axis from its faults."""

import numpy as np
from numpy.typing import NDArray

from shotmill.bit_matrices import BitMatrix, first_rows, last_rows
from shotmill.problems.parts import without_empty_rows

Indices = NDArray[np.int64]


def layer_bounds(checks: BitMatrix) -> Indices:
    """Where each layer of detectors begins, and then where the last one ends.

    The *layers* are the shortest runs of detectors, in the model's order, such that a fault fires
    only detectors of two neighbouring layers. In a memory circuit they are its rounds. A detector
    that no fault fires goes with the one before it.
    """
    fired, rows = without_empty_rows(checks)
    return np.unique([0, *rows[_bounds(fired)[1:-1]], checks.shape[0]])


def _bounds(checks: BitMatrix) -> Indices:
    count, used = checks.shape[0], np.flatnonzero(np.diff(checks.indptr))
    if count < 2:
        return np.unique([0, count])
    firsts, ends = first_rows(checks)[used], last_rows(checks)[used] + 1

    # For a cut before each detector, the nearest cuts on either side that no fault crosses with it.
    after, before = np.arange(count + 1) + 1, np.arange(count + 1) - 1
    np.maximum.at(after, firsts + 1, ends)
    np.minimum.at(before, ends - 1, firsts)
    after, before = np.maximum.accumulate(after), np.minimum.accumulate(before[::-1])[::-1]

    # Each cut of the middle round begins a layering. One between two rounds makes the shortest
    # layers, and the most that are equal; and the fewest faults cross it.
    cuts = np.arange(max(1, before[count // 2]), count // 2 + 1)
    span = (after[cuts] - cuts).min()
    rows = [cuts := cuts[after[cuts] - cuts == span]]
    while rows[-1].any():
        rows.append(np.maximum(before[rows[-1]], 0))
    rows.reverse()
    while rows[-1].min() < count:
        rows.append(np.minimum(after[rows[-1]], count))
    opened, closed = (np.bincount(each, minlength=count + 1) for each in (firsts + 1, ends))
    crossing, equal = np.cumsum(opened - closed)[cuts], (np.diff(rows, axis=0) == span).sum(axis=0)
    return np.unique(np.array(rows)[:, np.lexsort((crossing, -equal))[0]])
