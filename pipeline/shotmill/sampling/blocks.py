"""The fixed blocks that shots are counted in.

A point can end only where a block does, and blocks depend on nothing but the shot index; so where
a point ends does not depend on batches or workers. A block is 1/256 to 1/512 of the shots before
it, within bounds: little is decoded past a limit, and a batch is never many blocks.
"""

import numpy as np
from numpy.typing import NDArray

SMALLEST = 16
LARGEST = 65_536
_DOUBLING_BLOCKS = 256


def block_size(shot: int) -> int:
    """The size of the block that holds this shot. Blocks start at multiples of their size."""
    doubling = 1 << max(0, shot.bit_length() - 1)
    return min(max(doubling // _DOUBLING_BLOCKS, SMALLEST), LARGEST)


def round_up(shot: int) -> int:
    """The first edge of a block from `shot` on."""
    return shot + -shot % block_size(shot)


def block_edges(start: int, stop: int) -> NDArray[np.int64]:
    """`start`, `stop`, and every edge of a block between them."""
    runs, edge = [np.array([start])], round_up(start + 1)
    while edge < stop:
        doubled = 1 << edge.bit_length()
        runs.append(np.arange(edge, min(doubled, stop), block_size(edge)))
        edge = doubled
    return np.concatenate([*runs, [stop]], dtype=np.int64)
