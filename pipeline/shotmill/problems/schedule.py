"""Choosing the order of a CSS code's CNOTs, so that its circuit is shallow and keeps its distance.

A candidate is judged by the logical errors that its hooks make with fewer faults than the code's
distance. The hooks in those get a penalty, and the next candidate avoids them. The effort is
counted in work and not in time, so a code always gets the same schedule.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from threading import Lock
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from shotmill.bit_matrices import check_limit, from_entries
from shotmill.errors import located
from shotmill.problems.css_code import OTHER_BASIS, CssCode
from shotmill.problems.draws import new_state
from shotmill.problems.hooks import HookJudge
from shotmill.problems.keys import row_keys
from shotmill.problems.slots import CLASH, EMPTY, Cnots, Indices, settle, z_delay

MAX_DEGREE = 100

_SHAPES = 3  # how many of the shallowest shapes that can be settled are tried
_CANDIDATES = 30  # of each shape, at most
_CANDIDATE_CNOTS = 100_000  # A large code gets fewer candidates, which have so many CNOTs in all.
_TRIES = 1000  # for each CNOT, to settle one candidate
_MOST_WORK = 30_000_000  # of those tries, each counted as its row's slots


@dataclass(frozen=True)
class Schedule:
    """When each CNOT of a cycle happens.

    Attributes:
        checks: Each CNOT's check. The X checks are numbered first.
        qubits: Its data qubit.
        times: Its layer. The last layers of one cycle may overlap the first of the next.
        period: After how many layers the next cycle can begin.
    """

    checks: Indices
    qubits: Indices
    times: Indices
    period: int


class _Score(NamedTuple):
    """Lower is better, and earlier fields matter more."""

    worst_loss: int  # of distance, in either basis
    total_loss: int
    period: int
    lightest_errors: int


@cached(LRUCache(64), key=lambda code: code.fingerprint, lock=Lock())
def choose_schedule(code: CssCode) -> Schedule:
    for basis, matrix in code.checks.items():
        with located(f"for a syndrome circuit, h{basis.lower()}"):
            check_limit(np.bincount(matrix.indices).max(initial=0), MAX_DEGREE, "ones in one row")
            check_limit(np.diff(matrix.indptr).max(), MAX_DEGREE, "ones in one column")
    candidates = []
    for score, schedule in _Search(code).candidates():
        candidates.append((score, schedule))
        if not score.worst_loss:
            break
    return min(candidates, key=lambda candidate: candidate[0])[1]


def right_qubits(code: CssCode) -> NDArray[np.bool_]:
    """Split the qubits into left and right, so that an X and a Z check that share two qubits share
    one of each. Those are the two blocks of a bicycle or a hypergraph product code, however they
    are numbered, and the two colours of a surface code's chessboard.

    A hook within one side fires many checks, so it seldom shortens a logical operator. Where there
    is no such split, the qubits are split by their numbers.
    """
    hx, hz, n = code.checks["X"].tocsr(), code.checks["Z"].tocsr(), code.n
    overlaps = (hx.astype(np.int32) @ hz.T).tocoo()
    twos = overlaps.data == 2
    pairs = hx[overlaps.row[twos]].multiply(hz[overlaps.col[twos]]).nonzero()[1].reshape(-1, 2)
    # Node q stands for "q is on the left", and node n + q for "q is on the right".
    links = np.ones(pairs.size), (pairs.ravel(), n + pairs[:, ::-1].ravel())
    labels = connected_components(sparse.coo_array(links, shape=(2 * n, 2 * n)), directed=False)[1]
    firsts = np.unique(labels, return_index=True)[1][labels]
    is_split = (firsts[:n] != firsts[n:]) & np.isin(np.arange(n), pairs)
    return np.where(is_split, firsts[:n] > firsts[n:], 2 * np.arange(n) >= n)


class _Search:
    def __init__(self, code: CssCode) -> None:
        matrix = sparse.vstack([code.checks["X"], code.checks["Z"]], "csc").sorted_indices()
        checks, starts = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
        self._code, self._state = code, new_state()
        self._weights = np.bincount(checks, minlength=matrix.shape[0])
        keys, sums = row_keys(np.arange(matrix.nnz)), np.zeros(matrix.shape[0], np.uint64)
        np.bitwise_xor.at(sums, checks, keys)
        keys[np.unique(checks, return_index=True)[1]] ^= sums
        is_z = (checks >= code.checks["X"].shape[0]).astype(np.int64)
        self._cnots = Cnots(checks, np.arange(code.n).repeat(np.diff(starts)), is_z, keys, starts)
        self._penalties = np.zeros(64 << matrix.nnz.bit_length(), np.int8)  # by a hook's key
        self._judges = [HookJudge(code, basis, self._state) for basis in OTHER_BASIS]

    def candidates(self) -> Iterator[tuple[_Score, Schedule]]:
        size, shapes = len(self._cnots.check), 0
        for slots, span in self._shapes():
            tries = max(1 + 20 * size, min(_TRIES * size, _MOST_WORK // slots.shape[1]))
            settled = False
            for _ in range(min(_CANDIDATES, 1 + _CANDIDATE_CNOTS // (size + 1))):
                if not settle(self._cnots, slots, span, self._penalties, tries, self._state):
                    break
                settled = True
                yield self._judged(slots)
            if (shapes := shapes + settled) == _SHAPES:
                return

    def _shapes(self) -> Iterator[tuple[Indices, int]]:
        """Ever wider rows of slots, each with the length of the runs that its CNOTs stay in.

        In one shape, every check meets its left qubits and then its right ones. That only needs
        four bipartite graphs' edges coloured, which is possible with as many slots as their degree.
        """
        cnots = self._cnots
        sides = right_qubits(self._code)[cnots.qubit].astype(np.int64)
        groups = 2 * cnots.check + sides, 2 * cnots.qubit + cnots.is_z
        half = max(int(np.bincount(each).max(initial=1)) for each in groups)
        width = int(max(2, self._weights.max(initial=0), np.diff(cnots.starts).max() - 2))
        has_halves = half > 1
        while True:
            if has_halves and 2 * half <= width:
                yield self._first_slots(2 * half, half * sides), half
                has_halves = False
            yield self._first_slots(width, 0 * sides), width
            width += 1 + width // 10

    def _first_slots(self, width: int, runs: Indices) -> Indices:
        """Each CNOT in the first free slot of its check, from the slot that `runs` gives it."""
        places = self._cnots.check * width + runs
        order = np.argsort(places, kind="stable")
        places = places[order]
        slots = np.full((len(self._weights), width), EMPTY)
        slots.flat[places + np.arange(len(order)) - np.searchsorted(places, places)] = order
        return slots

    def _judged(self, slots: Indices) -> tuple[_Score, Schedule]:
        """Also penalises the hooks that are to blame for any loss."""
        cnots, period, filled = self._cnots, slots.shape[1] + 2, slots != EMPTY
        ordered, sizes = slots[filled], np.cumsum(filled, axis=1)[filled]
        keys = np.bitwise_xor.accumulate(cnots.key[ordered]) % np.uint64(len(self._penalties))
        is_hook = (sizes > 1) & (sizes < self._weights[cnots.check[ordered]] - 1)
        losses, errors = [], 0
        for is_z, judge in enumerate(self._judges):
            ends = np.flatnonzero(is_hook & (cnots.is_z[ordered] == is_z))
            hook = np.arange(len(ends)).repeat(sizes[ends])
            members = ordered[np.arange(len(hook)) + (ends + 1 - np.cumsum(sizes[ends]))[hook]]
            verdict = judge(from_entries(cnots.qubit[members], hook, (self._code.n, len(ends))))
            raised = self._penalties[keys[ends]] + verdict.blame
            self._penalties[keys[ends]] = np.minimum(raised, CLASH)
            losses.append(verdict.loss)
            errors += verdict.lightest_errors

        times = cnots.is_z * z_delay(period)
        times[ordered] += np.nonzero(filled)[1]
        score = _Score(max(losses), sum(losses), period, errors)
        return score, Schedule(cnots.check, cnots.qubit, times, period)
