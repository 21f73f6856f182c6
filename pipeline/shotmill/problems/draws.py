"""Random integers for Numba kernels. They are the same on every machine and in every release."""

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

State = NDArray[np.uint64]


def new_state() -> State:
    return np.zeros(1, np.uint64)


@register_jitable(forceinline=True, _nrt=False)
def draw(state: State, count: int) -> int:
    """A number from 0 to `count` − 1, from the SplitMix64 generator. `count` is at most 2^32."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    word = state[0]
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.int64((word >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))  # type: ignore[return-value]
