"""The kernels around the decoder: drawing shots, picking out their detectors, and counting."""

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

from shotmill.decoding.answers import Answers
from shotmill.sampling.shots import FaultTables
from shotmill.sampling.tally import (
    ERRORS,
    HISTOGRAM,
    ITERATION_BINS,
    ITERATIONS,
    LAST_STAGE,
    OBSERVABLE_ERRORS,
    UNCONVERGED,
)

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
def sample(tables: FaultTables, start: int, rows: NDArray[np.uint32]) -> None:
    faults = _room_for_hits(tables)
    for shot in range(len(rows)):
        for word in range(len(tables.blank)):
            rows[shot, word] = tables.blank[word]
        for hit in range(_draw_faults(tables, start + shot, faults)):
            fault = faults[hit]
            for entry in range(tables.target_starts[fault], tables.target_starts[fault + 1]):
                target = tables.targets[entry]
                rows[shot, target >> 5] ^= 1 << (target & 31)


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


@njit(cache=True, nogil=True)
def tally(
    answers: Answers,
    truth: NDArray[np.uint32],
    edges: NDArray[np.int64],
    counts: NDArray[np.int64],
) -> NDArray[np.bool_]:
    failed = np.zeros(len(truth), np.bool_)
    for block, row in enumerate(counts):
        for shot in range(edges[block], edges[block + 1]):
            if answers.confidence[shot] < 0:  # Its decoder has discarded it.
                continue
            for word in range(truth.shape[1]):
                wrong = answers.observables[shot, word] ^ truth[shot, word]
                if wrong:
                    failed[shot] = True
                    for bit in range(32):
                        if wrong >> bit & 1:
                            row[OBSERVABLE_ERRORS + 32 * word + bit] += 1
            iterations = answers.iterations[shot]
            row[ERRORS] += failed[shot]
            row[UNCONVERGED] += not answers.converged[shot]
            row[ITERATIONS] += iterations
            row[LAST_STAGE + answers.stage[shot]] += 1
            row[HISTOGRAM + _pick(ITERATION_BINS, iterations + 1, 0, len(ITERATION_BINS)) - 1] += 1
    return failed
