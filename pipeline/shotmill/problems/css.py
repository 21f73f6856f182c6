"""Memory experiments of any CSS code, from its check matrices."""

from typing import Any, Literal, get_args

import numpy as np
import stim

from shotmill.bit_matrices import row_supports
from shotmill.errors import ShotmillError
from shotmill.problems.circuit_text import circuit_of, detector, gate, observable
from shotmill.problems.css_code import Basis, CssCode
from shotmill.problems.noise import Noise, add_noise, check_noise, check_strength

CssNoise = Literal["code_capacity", "phenomenological", Noise]


def css_circuit(
    hx: Any,
    hz: Any,
    p: float,
    *,
    noise: CssNoise = "code_capacity",
    basis: Basis = "Z",
    rounds: int = 1,
) -> stim.Circuit:
    """The memory experiment of a CSS code.

    With circuit noise, each check has an ancilla, and the order of its CNOTs is chosen to keep the
    circuit shallow and its distance high. The same matrices always give the same circuit.

    Args:
        hx: The X checks, (checks, qubits): dense or sparse zeros and ones, or a file.
        hz: The Z checks, likewise.
        p: The strength of the noise.
        noise: "code_capacity" depolarises each qubit once, and measures the checks perfectly.
            "phenomenological" does so in each round, with each result wrong with probability `p`,
            and a perfect round follows the last. The rest are circuit noise: "uniform" is that of
            the built-in bicycle codes, and "uniform_depolarizing" and "si1000" are `add_noise`'s.
        basis: The logical operators that are kept.
        rounds: How many noisy rounds there are.

    Example:
        >>> import shotmill
        >>> shotmill.css_circuit([[1, 1, 1, 1]], [[1, 1, 1, 1]], 0.01).num_observables
        2
        >>> hamming = [[1, 0, 1, 0, 1, 0, 1], [0, 1, 1, 0, 0, 1, 1], [0, 0, 0, 1, 1, 1, 1]]
        >>> shotmill.css_circuit(hamming, hamming, 0.001, noise="si1000", rounds=3).num_qubits
        13
    """
    if noise not in get_args(CssNoise):
        names = ", ".join(get_args(CssNoise))
        raise ShotmillError(f"noise is {noise!r}, but must be one of {names}")
    check_memory(basis, rounds)
    if noise == "code_capacity" and rounds != 1:
        raise ShotmillError(
            f'code_capacity has one round, not {rounds}. Use noise = "phenomenological", or '
            '"uniform" for a syndrome circuit.'
        )
    if noise == "code_capacity" or noise == "phenomenological":
        check_strength(p)
        return _with_direct_checks(CssCode.of(hx, hz), basis, rounds, noise, float(p))
    check_noise(noise, p)
    return _with_ancillas(CssCode.of(hx, hz), basis, rounds, noise, p)


def check_memory(basis: str, rounds: int) -> None:
    if basis not in get_args(Basis):
        raise ShotmillError(f'basis is {basis!r}, but must be "X" or "Z"')
    if rounds < 1:
        raise ShotmillError(f"rounds is {rounds}, but must be at least 1")


def _with_ancillas(
    code: CssCode, basis: Basis, rounds: int, noise: Noise, p: float
) -> stim.Circuit:
    from shotmill.problems.syndrome_circuit import syndrome_circuit  # imports Numba

    options = {"overlap": noise != "si1000", "perfect_readout": noise == "uniform"}
    return add_noise(syndrome_circuit(code, basis, rounds, **options), p, noise=noise)


def _with_direct_checks(
    code: CssCode, basis: Basis, rounds: int, noise: str, p: float
) -> stim.Circuit:
    """Each check is measured in one step."""
    logicals, data = row_supports(code.logicals(basis)), range(code.n)
    products = [
        "*".join(f"{pauli}{qubit}" for qubit in qubits)
        for pauli, matrix in code.checks.items()
        for qubits in row_supports(matrix)
    ]
    changes = [detector([result, result - len(products)]) for result in range(-len(products), 0)]
    perfect, depolarise = gate("MPP", products), gate(f"DEPOLARIZE1({p!r})", data)
    circuit = circuit_of(gate(f"R{basis}", data), perfect)
    if noise == "phenomenological":
        circuit += circuit_of(depolarise, gate(f"MPP({p!r})", products), *changes) * rounds
    else:
        circuit += circuit_of(depolarise)
    observables = [observable(i, np.subtract(qubits, code.n)) for i, qubits in enumerate(logicals)]
    return circuit + circuit_of(perfect, *changes, gate(f"M{basis}", data), *observables)
