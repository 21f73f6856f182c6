"""Memory experiments of any CSS code, from its check matrices."""

from numbers import Integral
from typing import Any, get_args

import numpy as np
import stim

from shotmill.bit_matrices import row_supports
from shotmill.errors import ShotmillError
from shotmill.problems.channels import depolarise
from shotmill.problems.circuit_text import circuit_of, detector, gate, observable
from shotmill.problems.css_code import Basis, CssCode
from shotmill.problems.noise import add_noise
from shotmill.problems.noise_models import CssNoise, NoiseTable, Rates, as_table


def css_circuit(
    hx: Any,
    hz: Any,
    p: float,
    *,
    noise: CssNoise | NoiseTable = "code_capacity",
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
            A `NoiseTable` changes one of these.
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
    table = as_table(noise, allow_direct=True)
    rates = table.rates(p)
    check_memory(basis, rounds)
    if table.base == "code_capacity" and rounds != 1:
        raise ShotmillError(
            f'code_capacity has one round, not {rounds}. Use noise = "phenomenological", or '
            '"uniform" for a syndrome circuit.'
        )
    code = CssCode.of(hx, hz)
    if table.is_direct:
        return _with_direct_checks(code, basis, rounds, table, rates)
    from shotmill.problems.syndrome_circuit import syndrome_circuit  # imports Numba

    options = {"overlap": not table.multiples.waiting, "perfect_readout": noise == "uniform"}
    return add_noise(syndrome_circuit(code, basis, rounds, **options), p, noise=table)


def check_memory(basis: str, rounds: int) -> None:
    if basis not in get_args(Basis):
        raise ShotmillError(f'basis is {basis!r}, but must be "X" or "Z"')
    if not isinstance(rounds, Integral):
        raise ShotmillError(f"rounds is {rounds!r}, but must be a whole number")
    if rounds < 1:
        raise ShotmillError(f"rounds is {rounds}, but must be at least 1")


def _with_direct_checks(
    code: CssCode, basis: Basis, rounds: int, table: NoiseTable, rates: Rates
) -> stim.Circuit:
    """Each check is measured in one step."""
    logicals, data = row_supports(code.logicals(basis)), range(code.n)
    products = [
        "*".join(f"{pauli}{qubit}" for qubit in qubits)
        for pauli, matrix in code.checks.items()
        for qubits in row_supports(matrix)
    ]
    changes = [detector([result, result - len(products)]) for result in range(-len(products), 0)]
    perfect, faults = gate("MPP", products), depolarise(rates.idle, table.bias, data)
    circuit = circuit_of(gate(f"R{basis}", data), perfect)
    if table.base == "phenomenological":
        circuit += circuit_of(*faults, gate(f"MPP({rates.result!r})", products), *changes) * rounds
    else:
        circuit += circuit_of(*faults)
    observables = [observable(i, np.subtract(qubits, code.n)) for i, qubits in enumerate(logicals)]
    return circuit + circuit_of(perfect, *changes, gate(f"M{basis}", data), *observables)
