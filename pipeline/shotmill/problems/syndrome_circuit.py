"""The noiseless memory circuit of a CSS code, with one ancilla for each check."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import stim

from shotmill.bit_matrices import row_supports
from shotmill.problems.circuit_text import circuit_of, detector, gate, observable
from shotmill.problems.css_code import Basis, CssCode
from shotmill.problems.noise import NOISELESS_TAG
from shotmill.problems.schedule import choose_schedule
from shotmill.problems.slots import Indices

_UNEQUAL_CYCLES = 3  # Those after these are all alike, and go in a loop.


class _Group(NamedTuple):
    """Qubits that are reset and measured in one basis, with the layers of a round that do so."""

    basis: Basis
    qubits: Indices
    resets: Indices
    measurements: Indices


def syndrome_circuit(
    code: CssCode, basis: Basis, rounds: int, *, overlap: bool, perfect_readout: bool
) -> stim.Circuit:
    """The data qubits are numbered first, then the X checks' ancillas, and then the Z checks'.

    With `overlap`, a qubit is reset just before its first CNOT and measured just after its last,
    and a round may begin before the one before has ended. Otherwise a round has one layer of resets
    and one of measurements, which suits noise in which those are slow.
    """
    written = min(rounds, _UNEQUAL_CYCLES + 2)  # The last round measures the data, so it differs.
    writer = _Writer(code, basis, written, overlap, f"[{NOISELESS_TAG}]" * perfect_readout)
    circuit = stim.Circuit()
    for cycle in range(written + 1):
        repeats = 1 + (rounds - written) * (cycle == _UNEQUAL_CYCLES)
        circuit += circuit_of(*writer.cycle(cycle)) * repeats
    return circuit + circuit_of(*writer.ending())


class _Writer:
    """Writes cycles in turn. Cycle c has the start of round c, and what is left of round c − 1."""

    def __init__(self, code: CssCode, basis: Basis, rounds: int, overlap: bool, tag: str) -> None:
        self._code, self._basis, self._rounds, self._readout_tag = code, basis, rounds, tag
        schedule = choose_schedule(code)
        bounds = np.cumsum([code.n, *(matrix.shape[0] for matrix in code.checks.values())])
        pairs = np.column_stack([code.n + schedule.checks, schedule.qubits])
        self._pairs = np.where(pairs[:, :1] < bounds[1], pairs, pairs[:, ::-1])
        self._times = 1 + schedule.times - min(schedule.times, default=0)

        end = self._times.max(initial=0) + 1
        self._period = min(schedule.period, end + 1) if overlap else end + 1
        resets, measurements = np.zeros(bounds[-1], np.int64), np.full(bounds[-1], end)
        if overlap:
            resets[pairs], measurements[pairs] = end, 0
            np.minimum.at(resets, pairs, self._times[:, None] - 1)
            np.maximum.at(measurements, pairs, self._times[:, None] + 1)
        groups = np.split(np.arange(bounds[-1]), bounds[:2])
        self._data, *self._ancillas = (
            _Group(pauli, qubits, resets[qubits], measurements[qubits])
            for pauli, qubits in zip((basis, *code.checks), groups, strict=True)
        )
        self._in_basis = self._ancillas[basis == "Z"].qubits
        self._results = np.zeros((rounds, bounds[-1]), np.int64)  # by round and qubit
        self._measured = 0

    def cycle(self, cycle: int) -> Iterator[str]:
        """The detectors of a round come together, at the end of the cycle after it began."""
        under_way = [each for each in (cycle - 1, cycle) if 0 <= each < self._rounds]
        for layer in range(self._period):
            times = [(each, layer + (cycle - each) * self._period) for each in under_way]
            if lines := [line for each in times for line in self._layer(*each)]:
                yield from (*lines, "TICK")
        results = self._results - self._measured
        if cycle == 1:
            yield from (detector([result]) for result in results[0, self._in_basis])
        elif cycle > 1:
            yield from map(detector, results[[cycle - 1, cycle - 2], self._code.n :].T)

    def ending(self) -> Iterator[str]:
        results = self._results[-1] - self._measured
        checks = row_supports(self._code.checks[self._basis])
        for ancilla, qubits in zip(self._in_basis, checks, strict=True):
            yield detector(results[[*qubits, ancilla]])
        for index, qubits in enumerate(row_supports(self._code.logicals(self._basis))):
            yield observable(index, results[qubits])

    def _layer(self, round_index: int, time: int) -> Iterator[str]:
        if len(pairs := self._pairs[self._times == time]):
            yield gate("CX", pairs.ravel())
        for group in (self._data, *self._ancillas):
            is_ancilla = group is not self._data
            due = group.qubits[group.resets == time]
            if len(due) and (is_ancilla or round_index == 0):
                yield gate(f"R{group.basis}", due)
            due = group.qubits[group.measurements == time]
            if len(due) and (is_ancilla or round_index == self._rounds - 1):
                self._results[round_index, due] = self._measured + np.arange(len(due))
                self._measured += len(due)
                yield gate(f"M{group.basis}{'' if is_ancilla else self._readout_tag}", due)
