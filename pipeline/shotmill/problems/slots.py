"""Giving each CNOT of a syndrome cycle a time, by local search.

Every check has a row of *slots*, one for each layer of CNOTs, and meets each of its qubits in one
of them. The Z checks' slots begin half a cycle after the X checks'. A qubit must meet its checks
one at a time, all its X checks before its Z checks, and those before the next cycle's X checks.
So the checks of two bases never disturb each other, whatever the order within each.

A fault on an ancilla spreads to the qubits that it has yet to meet. That set is a *hook*. Each hook
has a key, by which the search looks up a penalty for it.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray

from shotmill.problems.draws import State, draw
from shotmill.problems.keys import Keys

Indices = NDArray[np.int64]
Penalties = NDArray[np.int8]

EMPTY = -1
_CLASH = 64  # the cost of two CNOTs that break the rules, in the units of the hooks' penalties

_WAIT = 12  # the cost of each layer from an ancilla's first CNOT to its last
_HEAT, _STIRRING_HEATS = 9, (18, 14, 11, 9)
_STIRS = 10  # tries for each CNOT, at each heat


class Cnots(NamedTuple):
    """A cycle's CNOTs, sorted by qubit. The X checks are numbered first.

    The keys of one check's CNOTs add up to 0. So a hook has the same key as the rest of its check,
    from which it differs only by a stabiliser.
    """

    check: Indices
    qubit: Indices
    is_z: Indices
    key: Keys
    starts: Indices  # where each qubit's begin


@register_jitable(forceinline=True, _nrt=False)
def period_of(slots: Indices) -> int:
    """An ancilla also needs a layer to be reset, and one to be measured."""
    return int(slots.shape[1] + 2)


@register_jitable(forceinline=True, _nrt=False)
def z_delay(period: int) -> int:
    return period // 2


@njit(cache=True)
def settle(
    cnots: Cnots, slots: Indices, span: int, penalties: Penalties, tries: int, state: State
) -> bool:
    """Swap CNOTs within rows of `slots`, and say whether all of them then keep the rules.

    A row is cut into runs of `span` slots, and no CNOT leaves its run. First, any CNOT may move to
    lower the penalties. Then only those that break a rule do, which is focused Metropolis search.
    """
    period, count = period_of(slots), len(cnots.check)
    times = np.zeros(count, np.int64)
    for row in slots:
        for slot, cnot in enumerate(row):
            if cnot != EMPTY:
                times[cnot] = slot + cnots.is_z[cnot] * z_delay(period)
    for heat in _STIRRING_HEATS:
        for _ in range(_STIRS * count):
            _try_swap(cnots, draw(state, count), slots, span, times, penalties, heat, state)

    suspects, is_suspect = np.arange(count), np.ones(count, np.bool_)
    while count and tries:
        place = draw(state, count)
        cnot = suspects[place]
        if not _clashes(cnots, cnot, times, period):
            count -= 1
            suspects[place], is_suspect[cnot] = suspects[count], False
            continue
        tries -= 1
        displaced = _try_swap(cnots, cnot, slots, span, times, penalties, _HEAT, state)
        for moved in (cnot, displaced):
            if moved != EMPTY:
                qubit = cnots.qubit[moved]
                for other in range(cnots.starts[qubit], cnots.starts[qubit + 1]):
                    if not is_suspect[other]:
                        suspects[count], is_suspect[other] = other, True
                        count += 1
    return count == 0


@register_jitable(forceinline=True, _nrt=False)
def _try_swap(
    cnots: Cnots,
    cnot: int,
    slots: Indices,
    span: int,
    times: Indices,
    penalties: Penalties,
    heat: int,
    state: State,
) -> int:
    """Move a CNOT to a random slot, unless that costs too much. Return any that it displaces."""
    row = slots[cnots.check[cnot]]
    slot = times[cnot] - cnots.is_z[cnot] * z_delay(len(row) + 2)
    other = slot - slot % span + (slot + 1 + draw(state, span - 1)) % span
    before = _cost(cnots, row, slot, other, times, penalties)
    _swap(row, slot, other, times)
    rise = _cost(cnots, row, slot, other, times, penalties) - before
    # The chance of keeping a rise halves with each `heat` of it. Floats could differ by machine.
    halvings, rest = min(rise // heat, 31), rise % heat
    if rise <= 0 or draw(state, heat << 20) < (2 * heat - rest) << 19 >> halvings:
        return row[slot]
    _swap(row, slot, other, times)
    return EMPTY


@register_jitable(forceinline=True, _nrt=False)
def _swap(row: Indices, slot: int, other: int, times: Indices) -> None:
    row[slot], row[other] = row[other], row[slot]
    if row[slot] != EMPTY:
        times[row[slot]] += slot - other
    if row[other] != EMPTY:
        times[row[other]] += other - slot


@register_jitable(forceinline=True, _nrt=False)
def _cost(
    cnots: Cnots, row: Indices, slot: int, other: int, times: Indices, penalties: Penalties
) -> int:
    """The part of the cost that a swap of these two slots can change."""
    cost, key, last = 0, np.uint64(0), EMPTY
    for place, cnot in enumerate(row):
        if cnot != EMPTY:
            cost += _WAIT * (place - last) * (last != EMPTY)
            key, last = key ^ cnots.key[cnot], place
            cost += penalties[key & np.uint64(len(penalties) - 1)]
            if place in (slot, other):
                cost += _CLASH * _clashes(cnots, cnot, times, len(row) + 2)
    return cost


@register_jitable(forceinline=True, _nrt=False)
def _clashes(cnots: Cnots, cnot: int, times: Indices, period: int) -> int:
    """With how many other CNOTs on its qubit this one breaks the rules."""
    qubit, clashes = cnots.qubit[cnot], -1
    for other in range(cnots.starts[qubit], cnots.starts[qubit + 1]):
        order, gap = cnots.is_z[other] - cnots.is_z[cnot], times[other] - times[cnot]
        clashes += (not 0 < order * gap < period) if order else gap == 0
    return clashes
