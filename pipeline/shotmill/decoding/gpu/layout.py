"""What the designs' layouts have in common."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shotmill.decoding.bits import word_count
from shotmill.decoding.gpu.source import Constants

WARP = 32
NONE = -1  # as a uint32, the kernels' NONE

Indices = NDArray[np.int64]

HEAVIEST_LIGHT = 12  # edges of a variable that get code of their own
_LARGEST_SHARED_SYNDROMES = 16 << 10
_OTHER_STATIC_BYTES = 512
_RESERVED_BYTES = 1024  # of an SM's shared memory, by the driver, for each block


class Card(NamedTuple):
    arch: int  # 90 for sm_90
    shared_per_block: int
    shared_per_sm: int
    threads_per_sm: int

    def shared_room(self, checks: int, blocks: int = 1) -> int:
        """The bytes of shared memory left to a design, with `blocks` blocks on each SM."""
        room = min(self.shared_per_block, self.shared_per_sm // blocks - _RESERVED_BYTES)
        syndromes = syndrome_bytes(checks) if syndromes_fit(checks) else 0
        return room - syndromes - _OTHER_STATIC_BYTES


def syndrome_bytes(checks: int) -> int:
    """Enough for `Syndromes` in either precision."""
    return 16 * word_count(checks) + 8


def syndromes_fit(checks: int) -> bool:
    return syndrome_bytes(checks) <= _LARGEST_SHARED_SYNDROMES


@dataclass(frozen=True)
class Layout:
    """A graph arranged for one design.

    Attributes:
        design: The name of the kernel's file.
        variables: The graph's variable at each position, or NONE.
        checks: The graph's check at each bit of a syndrome, or NONE.
        tables: The members of the design's `Tables`, in order.
        constants: Those that the design needs beyond the common ones.
        scratch_bytes: Of device memory, for each block.
    """

    design: str
    variables: Indices
    checks: Indices
    tables: tuple[NDArray[Any], ...]
    constants: Constants
    threads: int
    blocks_per_sm: int
    shared_bytes: int
    scratch_bytes: int = 0


def ceil_div(a: Any, b: int) -> Any:
    return -(-a // b)


def starts(counts: NDArray[Any]) -> Indices:
    """Where each of some runs begins, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)


def places(counts: NDArray[Any]) -> Indices:
    """0, 1, 2, ... within each of some runs."""
    return np.arange(counts.sum()) - np.repeat(starts(counts)[:-1], counts)


def padded(values: NDArray[Any], length: int, fill: Any = NONE) -> NDArray[Any]:
    return np.concatenate([values, np.full(length - len(values), fill, values.dtype)])


def slot_pairs(slots: NDArray[Any]) -> NDArray[np.uint32]:
    """(2n, threads) slots as (n, threads) words, the earlier slot in the low half."""
    return np.array(slots[0::2] | slots[1::2] << 16, np.uint32)


def degree_constants(degrees: Indices) -> Constants:
    """What `cuda/degrees.cuh` needs."""
    light = np.unique(degrees[degrees <= HEAVIEST_LIGHT]).tolist()
    heavy = bool(degrees.max(initial=0) > HEAVIEST_LIGHT)
    return {"LIGHT_DEGREE": light, "LIGHT_DEGREES": len(light), "HAS_HEAVY": heavy}


def having_edge(degrees: Indices) -> Indices:
    """For each j, how many nodes have more than j edges."""
    return np.cumsum(np.bincount(degrees)[::-1])[::-1][1:]


def diagonals(degrees: Indices) -> tuple[Indices, Indices]:
    """For nodes of falling degree: where each diagonal starts, and where each node's edges lie.
    Diagonal j has edge j of every node that has one."""
    first = starts(having_edge(degrees))
    return first, first[places(degrees)] + np.repeat(np.arange(len(degrees)), degrees)
