"""CSS codes from their check matrices: logical operators, and memories with no circuit noise."""

from typing import Any, Literal, get_args

import numpy as np
import stim
from numpy.typing import NDArray

from shotmill.bit_matrices import BitMatrix, check_limit, eliminate, row_supports, rows_as_integers
from shotmill.errors import ShotmillError, located
from shotmill.formats.matrix_files import as_bit_matrix
from shotmill.problems.circuit_text import circuit_of, detector, gate, observable
from shotmill.problems.noise import check_strength

Basis = Literal["X", "Z"]
CssNoise = Literal["code_capacity", "phenomenological"]

MAX_QUBITS = 50_000

_ROWS_AT_ONCE = 256  # rows of H_X whose overlaps with all of H_Z are in memory together


def css_circuit(
    hx: Any,
    hz: Any,
    p: float,
    *,
    noise: CssNoise = "code_capacity",
    basis: Basis = "Z",
    rounds: int = 1,
) -> stim.Circuit:
    """The memory experiment of a CSS code, with each check measured in one step.

    Args:
        hx: The X checks, (checks, qubits): dense or sparse zeros and ones, or a file.
        hz: The Z checks, likewise.
        p: The probability that a qubit is depolarised before a round.
        noise: "code_capacity" has one round, measured perfectly. In "phenomenological", each
            result is wrong with probability `p`, and a perfect round follows the last.
        basis: The logical operators that are kept.
        rounds: How many noisy rounds there are.

    Example:
        >>> import shotmill
        >>> shotmill.css_circuit([[1, 1, 1, 1]], [[1, 1, 1, 1]], 0.01).num_observables
        2
    """
    if noise not in get_args(CssNoise):
        raise ShotmillError(f"noise is {noise!r}, but must be {' or '.join(get_args(CssNoise))}")
    if noise == "code_capacity" and rounds != 1:
        raise ShotmillError(
            f'code_capacity has one round, not {rounds}. Use noise = "phenomenological".'
        )
    check_strength(p)
    check_memory(basis, rounds)
    checks = {"X": as_bit_matrix(hx, "hx"), "Z": as_bit_matrix(hz, "hz")}
    _check_pair(checks["X"], checks["Z"])
    logicals = logical_operators(checks[basis], checks["X" if basis == "Z" else "Z"])

    data = range(checks[basis].shape[1])
    products = [
        "*".join(f"{pauli}{qubit}" for qubit in qubits)
        for pauli, matrix in checks.items()
        for qubits in row_supports(matrix)
        if len(qubits)
    ]
    changes = [detector([result, result - len(products)]) for result in range(-len(products), 0)]
    perfect, depolarise = gate("MPP", products), gate(f"DEPOLARIZE1({float(p)!r})", data)
    circuit = circuit_of(gate(f"R{basis}", data), perfect)
    if noise == "phenomenological":
        circuit += circuit_of(depolarise, gate(f"MPP({float(p)!r})", products), *changes) * rounds
    else:
        circuit += circuit_of(depolarise)
    observables = [observable(i, qubits - len(data)) for i, qubits in enumerate(logicals)]
    return circuit + circuit_of(perfect, *changes, gate(f"M{basis}", data), *observables)


def check_memory(basis: str, rounds: int) -> None:
    if basis not in get_args(Basis):
        raise ShotmillError(f'basis is {basis!r}, but must be "X" or "Z"')
    if rounds < 1:
        raise ShotmillError(f"rounds is {rounds}, but must be at least 1")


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
    if hx.shape[1] != hz.shape[1]:
        raise ShotmillError(
            f"hx has {hx.shape[1]} columns and hz has {hz.shape[1]}, but both need one for each "
            "qubit. Check that they are of one code, with a row for each check."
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
                "that they are the X and Z checks of one CSS code."
            )
