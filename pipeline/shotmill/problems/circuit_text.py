"""Circuits as text, which Stim reads far quicker than it appends instructions."""

import re
from collections.abc import Callable, Iterable, Sequence

import stim

from shotmill.formats.text_files import FilePath, parse_file


def read_circuit(path: FilePath) -> stim.Circuit:
    return parse_file(path, stim.Circuit, "a Stim circuit")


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
    return rewrite(circuit, exact_line)


def exact_line(instruction: stim.CircuitInstruction, arguments: Sequence[float] = ()) -> str:
    """With every digit of its own arguments, or of `arguments` in their place."""
    if not (arguments := arguments or instruction.gate_args_copy()):
        return str(instruction)
    targets = re.sub(r"^\w+(\[[^]]*])?(\([^)]*\))?", "", str(instruction))
    return f"{instruction.name}({', '.join(map(repr, arguments))}){targets}"


def circuit_of(*lines: str) -> stim.Circuit:
    return stim.Circuit("\n".join(lines))


def gate(name: str, targets: Iterable[object]) -> str:
    return f"{name} {' '.join(map(str, targets))}"


def detector(offsets: Iterable[int]) -> str:
    """`offsets` count back from the latest measurement, which is −1."""
    return gate("DETECTOR", _records(offsets))


def observable(index: int, offsets: Iterable[int]) -> str:
    return gate(f"OBSERVABLE_INCLUDE({index})", _records(offsets))


def _records(offsets: Iterable[int]) -> Iterable[str]:
    return (f"rec[{offset}]" for offset in offsets)
