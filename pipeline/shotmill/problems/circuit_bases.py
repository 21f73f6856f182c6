"""Finding the detectors that share a memory's basis.

In a CSS circuit, a lone X or Z fault is seen by detectors of one basis only; it takes a Y fault
to reach both. So with the circuit's noise swapped for lone X and Z faults, the memory's detectors
are those that a chain of faults links to an observable. This needs no coordinates, and holds
whether the circuit is written with CX gates or with CZ and H.
"""

import numpy as np
import stim
from numpy.typing import NDArray
from scipy import sparse

from shotmill.bit_matrices import BitMatrix
from shotmill.errors import ShotmillError
from shotmill.problems.circuit_text import rewrite
from shotmill.problems.dem import read_faults

_PROBE = 1e-7  # the probability of each substitute fault
_X, _Y, _Z = (f"{pauli}_ERROR({_PROBE})" for pauli in "XYZ")


def find_basis_detectors(circuit: stim.Circuit) -> NDArray[np.int64]:
    """The indices of the detectors in the same basis as the circuit's observables."""
    from scipy.sparse.csgraph import connected_components  # slow to import

    detectors = circuit.num_detectors
    if not circuit.num_observables:
        raise ShotmillError(
            "decoding by basis needs an observable to tell the basis by, and this circuit has "
            'none. Use detectors="all".'
        )
    lone = _faults_of(probed := rewrite(circuit, _with_lone_faults))
    links = sparse.block_array([[None, lone[0]], [lone[0].T, None]])
    component = connected_components(links, directed=False)[1][: lone[0].shape[0]]
    kept = np.isin(component, component[detectors:])

    # Where the kept rows see just one of X and Z, they see Y exactly as often as those two.
    with_y = probed.replace(_X, _Y).replace(_Z, "Z_ERROR(0)")
    if _faults_seen(*lone, kept) != _faults_seen(*_faults_of(with_y), kept):
        raise ShotmillError(
            "decoding by basis needs a CSS memory in one basis, but here both X and Z faults on "
            'the same qubit reach the observables\' detectors. Use detectors="all".'
        )
    return np.flatnonzero(kept[:detectors])


def _with_lone_faults(instruction: stim.CircuitInstruction) -> str:
    """A noise channel is swapped for an X and a Z fault on each of its qubits."""
    gate = stim.gate_data(instruction.name)
    heralded = instruction.name.startswith("HERALDED")
    if not gate.is_noisy_gate or (gate.produces_measurements and not heralded):
        return str(instruction)
    qubits = [str(target.value) for target in instruction.targets_copy()]
    lines = [f"{fault} {' '.join(qubits)}" for fault in (_X, _Z)]
    return "\n".join([*lines, "MPAD" + " 0" * len(qubits)] if heralded else lines)


def _faults_of(circuit: str) -> tuple[BitMatrix, NDArray[np.float64]]:
    return read_faults(stim.Circuit(circuit).detector_error_model())


def _faults_seen(symptoms: BitMatrix, priors: NDArray[np.float64], rows: NDArray[np.bool_]) -> int:
    """How many substitute faults flip one of `rows`, counting each of those that Stim merged."""
    seen = np.diff(symptoms[rows].indptr) > 0
    return round(float(np.log1p(-2 * priors[seen]).sum() / np.log1p(-2 * _PROBE)))
