"""Bivariate bicycle codes and their syndrome cycle (Bravyi et al., arXiv:2308.07915)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import stim
from numpy.typing import NDArray

from shotmill.problems.css import logical_operators

Monomial = tuple[int, int]  # the powers of x and y

# The neighbour that each ancilla meets in steps 0 to 6 of the cycle.
_X_ORDER = (None, 1, 4, 3, 5, 0, 2)
_Z_ORDER = (3, 5, 0, 1, 2, 4, None)


@dataclass(frozen=True)
class BicycleCode:
    """H_X = [A | B] and H_Z = [Bᵀ | Aᵀ], where x and y shift cycles of length ℓ and m."""

    ell: int
    m: int
    a: tuple[Monomial, Monomial, Monomial]
    b: tuple[Monomial, Monomial, Monomial]
    distance: int

    def neighbours(self, basis: str) -> NDArray[np.int64]:
        """The six data qubits of each check of one basis, (ℓm, 6). Left qubits come first."""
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

    def check_matrix(self, basis: str) -> NDArray[np.bool_]:
        size = self.ell * self.m
        matrix = np.zeros((size, 2 * size), np.bool_)
        np.put_along_axis(matrix, self.neighbours(basis), True, axis=1)
        return matrix

    def memory(self, basis: str, rounds: int, p: float) -> stim.Circuit:
        """A memory experiment with noise `p` on every operation but the final readout."""
        size = self.ell * self.m
        data = np.arange(2 * size)
        ancillas = {"X": 2 * size + np.arange(size), "Z": 3 * size + np.arange(size)}
        # Where each basis's results start, counted back from the end of a cycle.
        results = {"Z": -2 * size, "X": -size}
        cycle = self._cycle(data, ancillas, p)

        first = [_detector([results[basis] + check]) for check in range(size)]
        later = [_detector([result, result - 2 * size]) for result in range(-2 * size, 0)]
        last = [
            _detector([*(qubits - len(data)), results[basis] + check - len(data)])
            for check, qubits in enumerate(self.neighbours(basis))
        ]
        other = "X" if basis == "Z" else "Z"
        logicals = logical_operators(self.check_matrix(basis), self.check_matrix(other))
        observables = [
            f"OBSERVABLE_INCLUDE({index}) {_records(np.flatnonzero(logical) - len(data))}"
            for index, logical in enumerate(logicals)
        ]
        return (
            _circuit(_prepare(basis, data, p), _prepare("Z", ancillas["Z"], p), *cycle, *first)
            + _circuit(*cycle, *later) * (rounds - 1)
            + _circuit(_gate(f"M{basis}", data), *last, *observables)
        )

    def _cycle(self, data: NDArray[Any], ancillas: dict[str, NDArray[Any]], p: float) -> list[str]:
        lines = [_prepare("X", ancillas["X"], p)]
        for x_step, z_step in zip(_X_ORDER, _Z_ORDER, strict=True):
            pairs = []
            if x_step is not None:
                pairs.append(np.column_stack([ancillas["X"], self.neighbours("X")[:, x_step]]))
            if z_step is not None:
                pairs.append(np.column_stack([self.neighbours("Z")[:, z_step], ancillas["Z"]]))
            busy = np.concatenate(pairs).ravel()
            lines += [_gate("CX", busy), _gate(f"DEPOLARIZE2({p!r})", busy)]
            if len(idle := np.setdiff1d(data, busy)):
                lines.append(_gate(f"DEPOLARIZE1({p!r})", idle))
            if z_step is None:
                lines.append(_gate(f"MZ({p!r})", ancillas["Z"]))
            lines.append("TICK")
        return [
            *lines,
            _gate(f"MX({p!r})", ancillas["X"]),
            _prepare("Z", ancillas["Z"], p),
            _gate(f"DEPOLARIZE1({p!r})", data),
            "TICK",
        ]


def _circuit(*lines: str) -> stim.Circuit:
    return stim.Circuit("\n".join(lines))


def _gate(name: str, qubits: Iterable[int]) -> str:
    return f"{name} {' '.join(map(str, qubits))}"


def _prepare(basis: str, qubits: NDArray[Any], p: float) -> str:
    flip = "X_ERROR" if basis == "Z" else "Z_ERROR"
    return f"{_gate(f'R{basis}', qubits)}\n{_gate(f'{flip}({p!r})', qubits)}"


def _records(offsets: Iterable[int]) -> str:
    return " ".join(f"rec[{offset}]" for offset in offsets)


def _detector(offsets: Iterable[int]) -> str:
    return f"DETECTOR {_records(offsets)}"
