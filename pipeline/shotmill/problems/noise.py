"""Adding noise to a noiseless circuit, a layer at a time."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import NamedTuple

import stim

from shotmill.errors import ShotmillError, located
from shotmill.problems.channels import channel, depolarise, depolarise_pairs
from shotmill.problems.circuit_text import check_nesting, circuit_of, exact_line
from shotmill.problems.noise_models import Noise, NoiseTable, Rates, as_table, noise_label

NOISELESS_TAG = "noiseless"


class _Noise(NamedTuple):
    rates: Rates
    bias: float
    qubits: set[int]  # all that the circuit uses


@dataclass
class _Layer:
    """The qubits that have been operated on since the last TICK."""

    perfect: set[int] = field(default_factory=set)
    gated: set[int] = field(default_factory=set)
    collapsed: set[int] = field(default_factory=set)  # measured or reset


def add_noise(
    circuit: stim.Circuit, p: float, *, noise: Noise | NoiseTable = "uniform_depolarizing"
) -> stim.Circuit:
    """Copy a noiseless circuit, with noise of strength `p` on its gates and its idle qubits.

    A layer lasts from one TICK to the next, even across the ends of a REPEAT block, so a circuit
    gets the same noise whether or not its loops are unrolled. Gates with the tag `noiseless`, and
    Paulis that a measurement controls, stay perfect.

    Args:
        circuit: It must have a TICK between its layers, and no noise.
        p: The strength of the noise.
        noise: "uniform_depolarizing" (or "uniform" for short), "si1000", or a `NoiseTable`.

    Example:
        >>> import shotmill, stim
        >>> print(shotmill.add_noise(stim.Circuit("R 0 1\\nTICK\\nM 0"), 0.001, noise="si1000"))
        R 0 1
        X_ERROR(0.002) 0 1
        TICK
        M(0.005) 0
        DEPOLARIZE1(0.001) 0
        DEPOLARIZE1(0.0001) 1
        DEPOLARIZE1(0.002) 1
    """
    table = as_table(noise)
    rates = table.rates(p)
    with located("the circuit"):
        check_nesting(str(circuit))
    qubits: set[int] = set()
    for instruction in _instructions(circuit):
        _check_gate(instruction, noise_label(noise))
        qubits.update(_qubits(instruction))
    if not circuit.num_ticks:
        raise ShotmillError(
            "the circuit has no TICK, so it does not say when qubits idle. Put one between layers."
        )
    added = _Noise(rates, table.bias, qubits)
    lines, last = _noisy_block(circuit, _Layer(), added)
    return circuit_of(*lines, *_idle_noise(last, added))


def _instructions(circuit: stim.Circuit) -> Iterator[stim.CircuitInstruction]:
    for item in circuit:
        if isinstance(item, stim.CircuitRepeatBlock):
            yield from _instructions(item.body_copy())
        else:
            yield item


def _check_gate(instruction: stim.CircuitInstruction, noise: str) -> None:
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
    """The qubits that it acts on. Annotations, channels and classical control take no time."""
    kind = stim.gate_data(instruction.name)
    measures = kind.produces_measurements and not instruction.name.startswith(("MPAD", "HERALD"))
    if not (kind.is_unitary or kind.is_reset or measures):
        return []
    groups = ([target.qubit_value for target in group] for group in instruction.target_groups())
    return [qubit for group in groups if None not in group for qubit in group]


def _noisy_block(circuit: stim.Circuit, layer: _Layer, noise: _Noise) -> tuple[list[str], _Layer]:
    """The noisy lines of a block that starts inside `layer`, and the layer that it ends inside."""
    lines: list[str] = []
    layer = deepcopy(layer)
    for item in circuit:
        if item.name == "TICK":
            lines += [*_idle_noise(layer, noise), str(item)]
            layer = _Layer()
        elif item.name == "REPEAT":
            loop, layer = _noisy_loop(item, layer, noise)
            lines += loop
        elif not (own := _qubits(item)) or item.tag == NOISELESS_TAG:
            layer.perfect.update(own)
            lines.append(exact_line(item))
        else:
            (layer.gated if stim.gate_data(item.name).is_unitary else layer.collapsed).update(own)
            # Stim joins neighbouring gates of one name, and noise must come between two on a qubit.
            for part in [item] if len(set(own)) == len(own) else _one_by_one(item):
                lines += _noisy_gate(part, noise)
    return lines, layer


def _noisy_loop(
    loop: stim.CircuitRepeatBlock, layer: _Layer, noise: _Noise
) -> tuple[list[str], _Layer]:
    """Every pass ends inside the same layer, so only the first can differ from the others.

    If it does, it is written out before the loop.
    """
    body, repeats = loop.body_copy(), loop.repeat_count
    first, last = _noisy_block(body, layer, noise)
    later = first if last == layer or repeats == 1 else _noisy_block(body, last, noise)[0]
    if later == first:
        return [f"REPEAT {repeats} {{", *later, "}"], last
    return [*first, f"REPEAT {repeats - 1} {{", *later, "}"], last


def _idle_noise(layer: _Layer, noise: _Noise) -> Iterator[str]:
    waiting = noise.qubits - layer.perfect - layer.collapsed
    if layer.gated or layer.collapsed:
        yield from depolarise(noise.rates.idle, noise.bias, sorted(waiting - layer.gated))
    if layer.collapsed:
        yield from depolarise(noise.rates.waiting, noise.bias, sorted(waiting))


def _one_by_one(instruction: stim.CircuitInstruction) -> Iterator[stim.CircuitInstruction]:
    for targets in instruction.target_groups():
        yield stim.CircuitInstruction(instruction.name, targets, tag=instruction.tag)


def _noisy_gate(instruction: stim.CircuitInstruction, noise: _Noise) -> Iterator[str]:
    name, qubits = instruction.name, _qubits(instruction)
    kind, rates, bias = stim.gate_data(name), noise.rates, noise.bias
    yield exact_line(instruction, [rates.result] if kind.produces_measurements else [])
    if kind.is_reset:
        yield from channel("Z_ERROR" if name.endswith("X") else "X_ERROR", rates.reset, qubits)
    elif kind.produces_measurements:
        yield from depolarise(rates.measured, bias, qubits)
    elif kind.is_two_qubit_gate:
        yield from depolarise_pairs(rates.two_qubit, bias, qubits)
    else:
        yield from depolarise(rates.one_qubit, bias, qubits)
