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

from shotmill.bit_matrices import BitMatrix, check_limit, from_entries
from shotmill.errors import located
from shotmill.problems.css_code import OTHER_BASIS, CssCode
from shotmill.problems.draws import new_state
from shotmill.problems.hooks import HookJudge, Verdict
from shotmill.problems.keys import Keys, row_keys
from shotmill.problems.slots import EMPTY, Cnots, Indices, period_of, settle, z_delay

MAX_DEGREE = 100

_SHAPES = 3  # how many of the shallowest shapes that can be settled are tried
_MOST_PENALTY = 110
_PATIENCE = 25  # A shape is left after so many candidates that do not take the lead.
_SEARCHES_TO_LEAD = 5
_JUDGING_WORK = 15_000_000_000  # in all, as `trial_work` counts it
_TRIES = 1000  # for each CNOT, to settle one candidate
_SETTLING_WORK = 30_000_000  # the most of those tries, each counted as its row's slots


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

    @classmethod
    def of(cls, slots: Indices, verdicts: list[Verdict]) -> _Score:
        losses, errors, _ = zip(*verdicts, strict=True)
        return cls(max(losses), sum(losses), period_of(slots), sum(errors))


@cached(LRUCache(64), key=lambda code: code.fingerprint, lock=Lock())
def choose_schedule(code: CssCode) -> Schedule:
    for basis, matrix in code.checks.items():
        with located(f"for a syndrome circuit, h{basis.lower()}"):
            check_limit(np.bincount(matrix.indices).max(initial=0), MAX_DEGREE, "ones in one row")
            check_limit(np.diff(matrix.indptr).max(), MAX_DEGREE, "ones in one column")
    return _Search(code).best()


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

    def best(self) -> Schedule:
        least, shapes = _Score(self._code.n, 0, 0, 0), 0
        for slots, span in self._shapes():
            patience, settled = _PATIENCE, False
            while patience and self._settle(slots, span):
                patience, settled = patience - 1, True
                if (score := self._score(slots, least)) < least:
                    least, best, patience = score, self._schedule(slots), _PATIENCE
                work = sum(judge.work for judge in self._judges)
                if not least.worst_loss or work > _JUDGING_WORK:
                    return best
            if (shapes := shapes + settled) == _SHAPES:
                break
        return best

    def _settle(self, slots: Indices, span: int) -> bool:
        size = len(self._cnots.check)
        tries = max(1 + 20 * size, min(_TRIES * size, _SETTLING_WORK // slots.shape[1]))
        return bool(settle(self._cnots, slots, span, self._penalties, tries, self._state))

    def _score(self, slots: Indices, least: _Score) -> _Score:
        """Judge a candidate, and penalise the hooks that are to blame for any loss.

        A search can miss an error, so a candidate takes the lead only after several.
        """
        hooks = list(self._hooks(slots))
        verdicts = [judge(matrix) for judge, (matrix, _) in zip(self._judges, hooks, strict=True)]
        for _ in range(_SEARCHES_TO_LEAD):
            if _Score.of(slots, verdicts) < least:
                again = zip(self._judges, hooks, verdicts, strict=True)
                verdicts = [old.joined(judge(matrix)) for judge, (matrix, _), old in again]
        for verdict, (_, keys) in zip(verdicts, hooks, strict=True):
            self._penalties[keys] = np.minimum(self._penalties[keys] + verdict.blame, _MOST_PENALTY)
        return _Score.of(slots, verdicts)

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

    def _hooks(self, slots: Indices) -> Iterator[tuple[BitMatrix, Keys]]:
        """For each basis, a column of qubits for each hook, and the places of their penalties."""
        cnots, filled = self._cnots, slots != EMPTY
        ordered, sizes = slots[filled], np.cumsum(filled, axis=1)[filled]
        keys = np.bitwise_xor.accumulate(cnots.key[ordered]) % np.uint64(len(self._penalties))
        is_hook = (sizes > 1) & (sizes < self._weights[cnots.check[ordered]] - 1)
        for is_z in (0, 1):
            ends = np.flatnonzero(is_hook & (cnots.is_z[ordered] == is_z))
            hook = np.arange(len(ends)).repeat(sizes[ends])
            members = ordered[np.arange(len(hook)) + (ends + 1 - np.cumsum(sizes[ends]))[hook]]
            yield from_entries(cnots.qubit[members], hook, (self._code.n, len(ends))), keys[ends]

    def _schedule(self, slots: Indices) -> Schedule:
        cnots, period, filled = self._cnots, period_of(slots), slots != EMPTY
        times = cnots.is_z * z_delay(period)
        times[slots[filled]] += np.nonzero(filled)[1]
        return Schedule(cnots.check, cnots.qubit, times, period)
