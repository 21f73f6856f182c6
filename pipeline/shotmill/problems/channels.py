"""Depolarising channels with a bias toward Z, as lines of a circuit.

Each Pauli that is made only of Z and I is 2 × `bias` times as likely as each other one. Stim's
PAULI_CHANNEL_2 would say so, but its faults exclude each other, which a model can only approximate.
Depolarising noise followed by independent Z faults is the very same channel, and is exact.
"""

import math
from collections.abc import Iterator, Sequence

from shotmill.problems.circuit_text import gate
from shotmill.problems.noise_models import UNBIASED


def channel(name: str, p: float, qubits: Sequence[int]) -> Iterator[str]:
    if p and qubits:
        yield gate(f"{name}({p!r})", qubits)


def depolarise(p: float, bias: float, qubits: Sequence[int]) -> Iterator[str]:
    if bias == UNBIASED:
        yield from channel("DEPOLARIZE1", p, qubits)
        return
    other = p / 2 / (bias + 1)  # of X, and of Y
    yield from channel("DEPOLARIZE1", 3 * other, qubits)
    yield from channel("Z_ERROR", (p - 3 * other) / (1 - 4 * other), qubits)


def depolarise_pairs(p: float, bias: float, qubits: Sequence[int]) -> Iterator[str]:
    if bias == UNBIASED:
        yield from channel("DEPOLARIZE2", p, qubits)
        return
    other = p / 6 / (bias + 2)  # of each of the 12 Paulis that have an X or a Y
    # ZI, IZ and ZZ each strike with a probability r, and 4r(1 − r) must equal `excess`.
    excess = 4 * (p - 15 * other) / 3 / (1 - 16 * other)
    each = excess / 2 / (1 + math.sqrt(1 - excess))
    yield from channel("DEPOLARIZE2", 15 * other, qubits)
    yield from channel("Z_ERROR", each, qubits)
    for first, second in zip(qubits[::2], qubits[1::2], strict=True) if each else ():
        yield f"E({each!r}) Z{first} Z{second}"
