"""The columns in which a backend counts a block of shots."""

import numpy as np
from numpy.typing import NDArray

from shotmill.decoding.settings import MAX_ITERATIONS, MAX_STAGES

# The least iteration count of each bin: every count up to 16, then four bins to a doubling.
ITERATION_BINS = np.concatenate(
    [np.arange(16), *(np.arange(4, 8) << n for n in range(2, MAX_ITERATIONS.bit_length() - 2))]
).astype(np.int32)

ERRORS, UNCONVERGED, ITERATIONS = range(3)
LAST_STAGE = 3  # a column a stage: the shots that ended there
HISTOGRAM = LAST_STAGE + MAX_STAGES  # a column a bin
OBSERVABLE_ERRORS = HISTOGRAM + len(ITERATION_BINS)  # a column an observable, to the end


def discards(counts: NDArray[np.int64], shots: int) -> int:
    """How many of the `shots` behind `counts` were postselected away, and so ended in no stage."""
    return shots - int(counts[..., LAST_STAGE:HISTOGRAM].sum())
