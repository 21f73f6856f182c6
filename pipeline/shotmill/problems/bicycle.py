"""Bivariate bicycle codes and their syndrome cycle (Bravyi et al., arXiv:2308.07915)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import stim
from numpy.typing import NDArray

from shotmill.bit_matrices import BitMatrix, check_limit, from_entries
from shotmill.errors import ShotmillError, located
from shotmill.problems.circuit_text import circuit_of, detector, gate, observable
from shotmill.problems.css_code import MAX_QUBITS, CssCode, logical_operators
from shotmill.problems.polynomials import Polynomial, parse_polynomial

Order = tuple[int | None, ...]  # the neighbour that an ancilla meets in each step, if any

# Steps 0 to 6 of the published cycle, which is for three terms in each polynomial.
_X_ORDER = (None, 1, 4, 3, 5, 0, 2)
_Z_ORDER = (3, 5, 0, 1, 2, 4, None)


@dataclass(frozen=True)
class BicycleCode:
    """H_X = [A | B] and H_Z = [Bᵀ | Aᵀ], where x and y shift cycles of length ℓ and m."""

    ell: int
    m: int
    a: Polynomial
    b: Polynomial

    @classmethod
    def parse(cls, ell: int, m: int, a: str, b: str) -> BicycleCode:
        if min(ell, m) < 1:
            raise ShotmillError(f"ell is {ell} and m is {m}, but both must be at least 1")
        with located(f"the code with ell = {ell} and m = {m}"):
            check_limit(2 * ell * m, MAX_QUBITS, "qubits")
        return cls(ell, m, parse_polynomial(a, ell, m), parse_polynomial(b, ell, m))

    def neighbours(self, basis: str) -> NDArray[np.int64]:
        """The data qubits of each check of one basis, (ℓm, terms). Left qubits come first."""
        left, right, sign = (self.a, self.b, 1) if basis == "X" else (self.b, self.a, -1)
        size = self.ell * self.m
        i, j = np.divmod(np.arange(size), self.m)
        return np.column_stack(
            [
                offset + (i + sign * x) % self.ell * self.m + (j + sign * y) % self.m
                for offset, polynomial in ((0, left), (size, right))
                for x, y in polynomial
            ]
        )

    def check_matrix(self, basis: str) -> BitMatrix:
        qubits = self.neighbours(basis)
        size, weight = qubits.shape
        return from_entries(np.arange(size).repeat(weight), qubits.ravel(), (size, 2 * size))

    def css_code(self) -> CssCode:
        return CssCode({"X": self.check_matrix("X"), "Z": self.check_matrix("Z")})

    def memory(self, basis: str, rounds: int, p: float) -> stim.Circuit:
        """A memory experiment with noise `p` on every operation but the final readout."""
        size = self.ell * self.m
        data = np.arange(2 * size)
        ancillas = {"X": 2 * size + np.arange(size), "Z": 3 * size + np.arange(size)}
        # Where each basis's results start, counted back from the end of a cycle.
        results = {"Z": -2 * size, "X": -size}
        cycle = self._cycle(data, ancillas, p)

        first = [detector([results[basis] + check]) for check in range(size)]
        later = [detector([result, result - 2 * size]) for result in range(-2 * size, 0)]
        last = [
            detector([*(qubits - len(data)), results[basis] + check - len(data)])
            for check, qubits in enumerate(self.neighbours(basis))
        ]
        other = "X" if basis == "Z" else "Z"
        logicals = logical_operators(self.check_matrix(basis), self.check_matrix(other))
        observables = [observable(i, qubits - len(data)) for i, qubits in enumerate(logicals)]
        return (
            circuit_of(_prepare(basis, data, p), _prepare("Z", ancillas["Z"], p), *cycle, *first)
            + circuit_of(*cycle, *later) * (rounds - 1)
            + circuit_of(gate(f"M{basis}", data), *last, *observables)
        )

    def _orders(self) -> tuple[Order, Order]:
        """The orders in which the X and the Z ancillas meet their neighbours.

        Both take B's terms in the middle, and a term of A that X takes before those, Z takes after.
        So two checks meet all their shared qubits in the same order, and do not disturb each other.
        """
        a, b = len(self.a), len(self.b)
        if a == b == 3:
            return _X_ORDER, _Z_ORDER
        early, late = range((a - 1) // 2), range((a - 1) // 2, a)
        rest = [None] * (len(late) - len(early))
        return (
            (*rest, *early, *range(a, a + b), *late),
            (*(b + term for term in late), *range(b), *(b + term for term in early), *rest),
        )

    def _cycle(self, data: NDArray[Any], ancillas: dict[str, NDArray[Any]], p: float) -> list[str]:
        lines = [_prepare("X", ancillas["X"], p)]
        steps = list(zip(*self._orders(), strict=True))
        for step, (x_step, z_step) in enumerate(steps, 1):
            pairs = []
            if x_step is not None:
                pairs.append(np.column_stack([ancillas["X"], self.neighbours("X")[:, x_step]]))
            if z_step is not None:
                pairs.append(np.column_stack([self.neighbours("Z")[:, z_step], ancillas["Z"]]))
            busy = np.concatenate(pairs).ravel()
            lines += [gate("CX", busy), gate(f"DEPOLARIZE2({p!r})", busy)]
            if len(idle := np.setdiff1d(data, busy)):
                lines.append(gate(f"DEPOLARIZE1({p!r})", idle))
            if step == len(steps):
                lines.append(gate(f"MZ({p!r})", ancillas["Z"]))
            lines.append("TICK")
        return [
            *lines,
            gate(f"MX({p!r})", ancillas["X"]),
            _prepare("Z", ancillas["Z"], p),
            gate(f"DEPOLARIZE1({p!r})", data),
            "TICK",
        ]


def bicycle_name(ell: int, m: int, a: str, b: str) -> str:
    """Its label in results."""
    return "".join(f"bb({ell},{m},{a},{b})".split())


def _prepare(basis: str, qubits: NDArray[Any], p: float) -> str:
    flip = "X_ERROR" if basis == "Z" else "Z_ERROR"
    return f"{gate(f'R{basis}', qubits)}\n{gate(f'{flip}({p!r})', qubits)}"
