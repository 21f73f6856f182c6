"""Drawing and counting shots on the CPU."""

# Numba's decorators carry no types.
# mypy: disable-error-code="no-any-return, untyped-decorator"

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import register_jitable
from numpy.typing import NDArray

from shotmill.sampling.shots import FaultTables, Sampler

_LOW = np.uint64(0xFFFFFFFF)
_HALF = np.uint64(32)


@njit(cache=True)
def philox(key: np.uint64, low: np.uint64, high: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Philox-4×32-10 (Salmon et al., SC11), with its 128-bit counter and result as two halves."""
    a, b, c, d = low & _LOW, low >> _HALF, high & _LOW, high >> _HALF
    key0, key1 = key & _LOW, key >> _HALF
    for _ in range(10):
        left, right = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, b, c, d = right >> _HALF ^ b ^ key0, right & _LOW, left >> _HALF ^ d ^ key1, left & _LOW
        key0, key1 = key0 + np.uint64(0x9E3779B9) & _LOW, key1 + np.uint64(0xBB67AE85) & _LOW
    return a | b << _HALF, c | d << _HALF


@register_jitable(forceinline=True)
def _pick(thresholds: NDArray[np.uint64], draw: np.uint64, low: int, high: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if thresholds[middle] < draw else (low, middle)
    return low


@register_jitable
def _room_for_hits(tables: FaultTables) -> NDArray[np.uint32]:
    return np.empty(tables.fewest_hits + len(tables.hit_thresholds), np.uint32)


@register_jitable
def _draw_faults(tables: FaultTables, shot: int, faults: NDArray[np.uint32]) -> int:
    """Write the fault of each of the shot's hits to `faults`, and return how many there are."""
    draws = philox(tables.key, np.uint64(shot), np.uint64(0))
    last = len(tables.hit_thresholds) - 1
    hits = int(tables.fewest_hits) + _pick(tables.hit_thresholds, draws[0], 0, last)
    for hit in range(1, hits + 1):
        if hit % 2 == 0:
            draws = philox(tables.key, np.uint64(shot), np.uint64(hit // 2))
        draw = draws[1] if hit % 2 else draws[0]
        top = np.int64(draw >> tables.guide_shift)
        low, high = np.int64(tables.guide[top]), np.int64(tables.guide[top + 1])
        faults[hit - 1] = _pick(tables.fault_thresholds, draw, low, high)
    return hits


@njit(cache=True)
def hit_faults(tables: FaultTables, shot: int) -> NDArray[np.uint32]:
    """The fault of each of a shot's hits. Two hits on one fault cancel."""
    faults: NDArray[np.uint32] = _room_for_hits(tables)
    return faults[: _draw_faults(tables, shot, faults)]


@njit(cache=True, nogil=True)
def _sample(tables: FaultTables, start: int, rows: NDArray[np.uint32]) -> None:
    faults = _room_for_hits(tables)
    for shot in range(len(rows)):
        for word in range(len(tables.blank)):
            rows[shot, word] = tables.blank[word]
        for hit in range(_draw_faults(tables, start + shot, faults)):
            fault = faults[hit]
            for entry in range(tables.target_starts[fault], tables.target_starts[fault + 1]):
                target = tables.targets[entry]
                rows[shot, target >> 5] ^= 1 << (target & 31)


def sampler(tables: FaultTables) -> Sampler:
    def sample(start: int, count: int) -> NDArray[np.uint32]:
        rows = np.empty((count, len(tables.blank)), np.uint32)
        _sample(tables, start, rows)
        return rows

    return sample


@njit(cache=True, nogil=True)
def histogram(
    edges: NDArray[np.int64],
    kept: NDArray[np.bool_],
    amounts: NDArray[np.uint32],
    bins: NDArray[np.uint32],
    bin_bits: NDArray[np.uint32],
    counts: NDArray[np.int64],
    first: int,
    width: int,
) -> None:
    """Add the kept shots from `edges[i]` up to `edges[i + 1]` to row i of `counts`, in the `width`
    columns from `first` on. The three arrays of an `Add` are empty where it does not give them."""
    for block in range(len(counts)):
        row = counts[block, first : first + width]
        shots = range(np.uint64(edges[block]), np.uint64(edges[block + 1]))
        if len(bin_bits):
            for shot in shots:
                for word in range(bin_bits.shape[1] * kept[shot]):
                    left = np.int64(bin_bits[shot, word])
                    while left:
                        place = 32 * word + trailing_zeros(left)
                        if place < width:
                            row[place] += amounts[shot] if len(amounts) else 1
                        left &= left - 1
        elif len(bins):
            for shot in shots:
                amount = amounts[shot] if len(amounts) else 1
                if amount and kept[shot] and bins[shot] < width:
                    row[bins[shot]] += amount
        else:
            total = 0
            for shot in shots:
                total += kept[shot] * np.int64(amounts[shot] if len(amounts) else 1)
            row[0] += total
