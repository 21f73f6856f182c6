"""A CSS code, from its check matrices."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from shotmill.bit_matrices import (
    BitMatrix,
    check_limit,
    eliminate,
    from_entries,
    row_supports,
    rows_as_integers,
)
from shotmill.errors import ShotmillError, located
from shotmill.formats.matrix_files import as_bit_matrix

Basis = Literal["X", "Z"]

MAX_QUBITS = 50_000
OTHER_BASIS: dict[Basis, Basis] = {"X": "Z", "Z": "X"}

_ROWS_AT_ONCE = 256  # rows of H_X whose overlaps with all of H_Z are in memory together


@dataclass(frozen=True, eq=False)
class CssCode:
    """X and Z checks that commute, each (checks, qubits). None of them is empty."""

    checks: dict[Basis, BitMatrix]

    @classmethod
    def of(cls, hx: Any, hz: Any) -> CssCode:
        """Each is dense or sparse zeros and ones, or a file."""
        hx, hz = as_bit_matrix(hx, "hx"), as_bit_matrix(hz, "hz")
        _check_pair(hx, hz)
        return cls({"X": hx[np.unique(hx.indices)], "Z": hz[np.unique(hz.indices)]})

    @property
    def n(self) -> int:
        return int(self.checks["X"].shape[1])

    @cached_property
    def k(self) -> int:
        rows = (eliminate(rows_as_integers(matrix)) for matrix in self.checks.values())
        return self.n - sum(bool(rest) for each in rows for rest, _ in each)

    @property
    def size(self) -> tuple[int, int]:
        return self.n, self.k

    @cached_property
    def fingerprint(self) -> str:
        rows = [list(row_supports(matrix)) for matrix in self.checks.values()]
        return hashlib.sha256(repr((self.n, rows)).encode()).hexdigest()

    def logicals(self, basis: Basis) -> BitMatrix:
        """A basis of the logical operators of one Pauli, (k, qubits)."""
        supports = logical_operators(self.checks[basis], self.checks[OTHER_BASIS[basis]])
        rows = np.arange(len(supports)).repeat(list(map(len, supports)))
        return from_entries(rows, np.concatenate(supports), (len(supports), self.n))


def logical_operators(own_checks: BitMatrix, other_checks: BitMatrix) -> list[NDArray[np.int64]]:
    """A basis of the operators that commute with `other_checks` and are not stabilisers, each as
    the qubits that it acts on. Built-in models' fingerprints depend on which basis this is."""
    # There is one commuting operator for each last qubit that one can have. Those that end where
    # no stabiliser does are independent of the stabilisers, and are all that is needed.
    ends = {rest.bit_length() for rest, _ in eliminate(rows_as_integers(own_checks))}
    commuting = (qubits for rest, qubits in eliminate(rows_as_integers(other_checks.T)) if not rest)
    logicals = [qubits for qubits in commuting if qubits.bit_length() not in ends]
    if not logicals:
        raise ShotmillError(
            f"the code has no logical qubit: its checks fix all {own_checks.shape[1]} of its "
            "qubits. Check what defines it."
        )
    size = own_checks.shape[1] // 8 + 1
    rows = (np.frombuffer(logical.to_bytes(size, "little"), np.uint8) for logical in logicals)
    return [np.flatnonzero(np.unpackbits(row, bitorder="little")) for row in rows]


def _check_pair(hx: BitMatrix, hz: BitMatrix) -> None:
    is_tall = hx.shape[0] == hz.shape[0] > max(hx.shape[1], hz.shape[1])
    transposed = " Their shapes suggest that they have a row for each qubit: transpose them."
    if hx.shape[1] != hz.shape[1]:
        raise ShotmillError(
            f"hx has {hx.shape[1]} columns and hz has {hz.shape[1]}, but both need one for each "
            "qubit. Check that they are of one code, with a row for each check."
            + transposed
            * is_tall
        )
    with located("the code"):
        check_limit(hx.shape[1], MAX_QUBITS, "qubits")
        check_limit(max(hx.shape[0], hz.shape[0]), MAX_QUBITS, "checks in one basis")
    rows = hx.tocsr()
    for first in range(0, hx.shape[0], _ROWS_AT_ONCE):
        overlaps = (rows[first : first + _ROWS_AT_ONCE] @ hz.T).tocoo()
        if len(odd := np.flatnonzero(overlaps.data % 2)):
            raise ShotmillError(
                f"row {first + overlaps.row[odd[0]]} of hx and row {overlaps.col[odd[0]]} of hz, "
                "counted from 0, share an odd number of qubits, so they do not commute. Check "
                "that they are the X and Z checks of one CSS code." + transposed * is_tall
            )
