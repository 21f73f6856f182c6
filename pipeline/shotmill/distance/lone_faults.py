"""The exact answer for the lowest distances: one or two faults that make a logical error unseen."""

import numpy as np
from numpy.typing import NDArray

from shotmill.bit_matrices import BitMatrix
from shotmill.problems.keys import column_keys, find_all, key_table
from shotmill.problems.model import Model

Indices = NDArray[np.int64]


def unseen_faults(model: Model, among: NDArray[np.bool_]) -> Indices:
    """A fault that flips an observable and fires no detector; or else two that fire the same
    detectors and differ in an observable; or else none. Only the faults `among` count."""
    faults = np.flatnonzero(among)
    fired, flipped = column_keys(model.checks)[faults], column_keys(model.observables)[faults]
    if len(silent := np.flatnonzero((fired == 0) & (flipped != 0))):
        return faults[silent[:1]]
    first_alike = find_all(key_table(fired, np.arange(len(faults))), fired)
    unlike = np.flatnonzero(flipped != flipped[first_alike])[:1]
    return np.asarray(faults[np.append(first_alike[unlike], unlike)])


def low_distance_warning(model: Model) -> str | None:
    """Why a single fault can defeat any decoder of this model, if one can."""
    is_discarded = np.diff(model.checks[model.postselected].indptr) > 0
    faults = unseen_faults(model, (model.priors > 0) & ~is_discarded)
    if len(faults) == 1:
        flipped = targets(model.observables, faults[0], "L")
        return f"has distance 1: fault {faults[0]} flips {flipped} and fires no detector"
    if len(faults) == 2:
        differing = model.observables[:, faults[:1]] != model.observables[:, faults[1:]]
        return (
            f"has distance at most 2: faults {faults[0]} and {faults[1]} both fire "
            f"{targets(model.checks, faults[0], 'D')}, but differ in {targets(differing, 0, 'L')}"
        )
    return None


def targets(matrix: BitMatrix, column: int, letter: str) -> str:
    """A column as Stim writes it, such as "D0 D5"."""
    return " ".join(f"{letter}{row}" for row in sorted(matrix[:, [column]].indices))
