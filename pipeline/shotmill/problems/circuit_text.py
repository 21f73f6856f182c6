"""Writing circuits as text, which Stim reads far quicker than it appends instructions."""

from collections.abc import Callable

import stim


def rewrite(circuit: stim.Circuit, write: Callable[[stim.CircuitInstruction], str]) -> str:
    """The circuit's text, with each instruction written by `write` and its loops kept."""
    return "\n".join(
        f"REPEAT {item.repeat_count} {{\n{rewrite(item.body_copy(), write)}\n}}"
        if isinstance(item, stim.CircuitRepeatBlock)
        else write(item)
        for item in circuit
    )


def exact_text(circuit: stim.Circuit) -> str:
    """Text that reads back as the same circuit. Stim's own, and its pickle, keep six digits."""

    def write(instruction: stim.CircuitInstruction) -> str:
        if not (arguments := instruction.gate_args_copy()):
            return str(instruction)
        targets = str(instruction).rpartition(")")[2]
        return f"{instruction.name}({', '.join(map(repr, arguments))}){targets}"

    return rewrite(circuit, write)
