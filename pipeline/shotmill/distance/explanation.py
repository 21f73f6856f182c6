"""Saying what a model's faults do, and where in its circuit they happen."""

from collections.abc import Iterator

import stim

from shotmill.distance.lone_faults import Indices, targets
from shotmill.problems.model import Model


def explain_faults(model: Model, faults: Indices) -> Iterator[str]:
    """A line for each fault. Several events of a circuit may be one fault, and one is named.

    Example:
        >>> circuit = stim.Circuit("TICK\\nX_ERROR(0.1) 3\\nM 3\\nDETECTOR rec[-1]")
        >>> print(*explain_faults(Model.from_circuit(circuit), [0]))
        fault 0: D0, as from X3 in X_ERROR on 3, after 1 TICK
    """
    effects = [
        f"{targets(model.checks, fault, 'D')} {targets(model.observables, fault, 'L')}".strip()
        for fault in faults
    ]
    places = dict(_places(model.circuit, effects)) if model.circuit is not None else {}
    for fault, effect in zip(faults, effects, strict=True):
        yield f"fault {fault}: {effect}{places.get(effect, '')}"


def _places(circuit: stim.Circuit, effects: list[str]) -> Iterator[tuple[str, str]]:
    wanted = stim.DetectorErrorModel("\n".join(f"error(1) {effect}" for effect in effects))
    for error in circuit.explain_detector_error_model_errors(
        dem_filter=wanted, reduce_to_one_representative_error=True
    ):
        effect = " ".join(str(term.dem_target) for term in error.dem_error_terms)
        for place in error.circuit_error_locations:
            paulis = [each.gate_target for each in place.flipped_pauli_product]
            event = "*".join(f"{each.pauli_type}{each.value}" for each in paulis)
            gate, ticks = place.instruction_targets, place.tick_offset
            qubits = (each.gate_target.qubit_value for each in gate.targets_in_range)
            yield (
                effect,
                f", as from {event or 'a wrong result'} in {gate.gate} on "
                f"{' '.join(str(qubit) for qubit in qubits if qubit is not None)}, "
                f"after {ticks} TICK{'s' * (ticks != 1)}",
            )
