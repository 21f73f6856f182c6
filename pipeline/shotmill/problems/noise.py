"""Adding noise to a noiseless circuit, a layer at a time."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple

import stim

from shotmill.errors import ShotmillError
from shotmill.problems.circuit_text import circuit_of, exact_line, gate

Noise = Literal["uniform", "si1000"]

MAX_P = 0.5
NOISELESS_TAG = "noiseless"


class _Rates(NamedTuple):
    one_qubit: float  # depolarising, after a gate
    two_qubit: float
    reset: float  # a flip, after it
    result: float  # a flip of a measurement's result
    measured: float  # depolarising, after a measurement that does not reset
    idle: float  # depolarising, on each qubit that a layer leaves alone
    waiting: float  # and on each that it does not measure or reset, if it does so to any


# As multiples of p. SI1000 is from Gidney et al., arXiv:2108.10457.
_MODELS = {
    "uniform": _Rates(one_qubit=1, two_qubit=1, reset=1, result=1, measured=1, idle=1, waiting=0),
    "si1000": _Rates(
        one_qubit=0.1, two_qubit=1, reset=2, result=5, measured=1, idle=0.1, waiting=2
    ),
}


def add_noise(circuit: stim.Circuit, p: float, *, noise: Noise = "uniform") -> stim.Circuit:
    """A noiseless circuit with noise of strength `p` on its gates and its idle qubits.

    A layer ends at each TICK, and at both ends of a REPEAT block. Gates with the tag `noiseless`,
    and Paulis that a measurement controls, stay perfect.

    Example:
        >>> print(add_noise(stim.Circuit("R 0 1\\nTICK\\nM 0"), 0.001, noise="si1000"))
        R 0 1
        X_ERROR(0.002) 0 1
        TICK
        M(0.005) 0
        DEPOLARIZE1(0.001) 0
        DEPOLARIZE1(0.0001) 1
        DEPOLARIZE1(0.002) 1
    """
    check_noise(noise, p)
    qubits: set[int] = set()
    for instruction in _instructions(circuit):
        _check_gate(instruction, noise)
        qubits.update(_qubits(instruction))
    if not circuit.num_ticks:
        raise ShotmillError(
            "the circuit has no TICK, so it does not say when qubits idle. Put one between layers."
        )
    rates = _Rates(*(float(p) * multiple for multiple in _MODELS[noise]))
    return circuit_of(*_noisy_block(circuit, rates, qubits))


def check_noise(noise: str, p: float) -> None:
    if noise not in _MODELS:
        raise ShotmillError(f"noise is {noise!r}, but must be {' or '.join(_MODELS)}")
    check_strength(p, MAX_P / max(_MODELS[noise]))


def check_strength(p: float, most: float = MAX_P) -> None:
    if not 0 <= p <= most:
        raise ShotmillError(f"p is {p}, but must be from 0 to {most} for this noise")


def _instructions(circuit: stim.Circuit) -> Iterator[stim.CircuitInstruction]:
    for item in circuit:
        if isinstance(item, stim.CircuitRepeatBlock):
            yield from _instructions(item.body_copy())
        else:
            yield item


def _check_gate(instruction: stim.CircuitInstruction, noise: Noise) -> None:
    name, kind = instruction.name, stim.gate_data(instruction.name)
    if (kind.is_noisy_gate or kind.produces_measurements) and any(instruction.gate_args_copy()):
        raise ShotmillError(
            f"the circuit already has noise, in {name}. Leave noise and p out to run it as it is, "
            "or save circuit.without_noise()."
        )
    defined = kind.is_single_qubit_gate or (kind.is_two_qubit_gate and kind.is_unitary)
    if _qubits(instruction) and not defined and instruction.tag != NOISELESS_TAG:
        raise ShotmillError(
            f"{noise} noise is not defined for {name}. Write it as one- and two-qubit gates and "
            f"one-qubit measurements, or keep it perfect as {name}[{NOISELESS_TAG}]."
        )


def _qubits(instruction: stim.CircuitInstruction) -> list[int]:
    """Those that it operates on. Annotations, channels and classical control take no time."""
    kind = stim.gate_data(instruction.name)
    measures = kind.produces_measurements and not instruction.name.startswith(("MPAD", "HERALD"))
    if not (kind.is_unitary or kind.is_reset or measures):
        return []
    groups = ([target.qubit_value for target in group] for group in instruction.target_groups())
    return [qubit for group in groups if None not in group for qubit in group]


def _noisy_block(circuit: stim.Circuit, rates: _Rates, qubits: set[int]) -> Iterator[str]:
    def ends_layer(item: stim.CircuitInstruction | stim.CircuitRepeatBlock) -> bool:
        return item.name in ("TICK", "REPEAT")

    for between_layers, items in groupby(circuit, ends_layer):
        if not between_layers:
            yield from _noisy_layer(items, rates, qubits)
            continue
        for item in items:
            if isinstance(item, stim.CircuitRepeatBlock):
                yield f"REPEAT {item.repeat_count} {{"
                yield from _noisy_block(item.body_copy(), rates, qubits)
                yield "}"
            else:
                yield str(item)


def _noisy_layer(
    layer: Iterable[stim.CircuitInstruction], rates: _Rates, qubits: set[int]
) -> Iterator[str]:
    perfect: set[int] = set()
    gated: set[int] = set()
    collapsed: set[int] = set()
    for instruction in layer:
        if not (own := _qubits(instruction)) or instruction.tag == NOISELESS_TAG:
            perfect.update(own)
            yield exact_line(instruction)
            continue
        (gated if stim.gate_data(instruction.name).is_unitary else collapsed).update(own)
        # Stim joins neighbouring gates of one name, and noise must come between two on a qubit.
        for part in [instruction] if len(set(own)) == len(own) else _one_by_one(instruction):
            yield from _noisy_gate(part, rates)
    if gated or collapsed:
        yield from _channel("DEPOLARIZE1", rates.idle, sorted(qubits - perfect - gated - collapsed))
    if collapsed:
        yield from _channel("DEPOLARIZE1", rates.waiting, sorted(qubits - perfect - collapsed))


def _one_by_one(instruction: stim.CircuitInstruction) -> Iterator[stim.CircuitInstruction]:
    for targets in instruction.target_groups():
        yield stim.CircuitInstruction(instruction.name, targets, tag=instruction.tag)


def _noisy_gate(instruction: stim.CircuitInstruction, rates: _Rates) -> Iterator[str]:
    name, qubits = instruction.name, _qubits(instruction)
    kind = stim.gate_data(name)
    yield exact_line(instruction, [rates.result] if kind.produces_measurements else [])
    if kind.is_reset:
        yield from _channel("Z_ERROR" if name.endswith("X") else "X_ERROR", rates.reset, qubits)
    elif kind.produces_measurements:
        yield from _channel("DEPOLARIZE1", rates.measured, qubits)
    elif kind.is_two_qubit_gate:
        yield from _channel("DEPOLARIZE2", rates.two_qubit, qubits)
    else:
        yield from _channel("DEPOLARIZE1", rates.one_qubit, qubits)


def _channel(name: str, p: float, qubits: list[int]) -> Iterator[str]:
    if p and qubits:
        yield gate(f"{name}({p!r})", qubits)
