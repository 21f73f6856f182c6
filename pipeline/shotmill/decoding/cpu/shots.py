"""Picking out the detectors that a stage decodes."""

import numpy as np
from numba import njit
from numpy.typing import NDArray


@njit(cache=True, nogil=True)
def select(
    events: NDArray[np.uint32],
    shots: NDArray[np.int64],
    detectors: NDArray[np.int64],
    syndromes: NDArray[np.uint32],
) -> None:
    """Toggle bit c of syndrome i where detector `detectors[c]` fired in shot `shots[i]`."""
    for row, shot in enumerate(shots):
        for check, detector in enumerate(detectors):
            fired = events[shot, detector >> 5] >> (detector & 31) & 1
            syndromes[row, check >> 5] ^= fired << (check & 31)
