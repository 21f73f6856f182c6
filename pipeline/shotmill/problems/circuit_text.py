"""Circuits as text, which Stim reads far quicker than it appends instructions."""

import re
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import stim

from shotmill.bit_matrices import check_limit
from shotmill.formats.text_files import FilePath, parse_file

MAX_NESTING = 10  # Stim's analysis takes twice as long for each further level


def read_circuit(path: FilePath) -> stim.Circuit:
    return parse_file(path, lambda text: stim.Circuit(check_nesting(text)), "a Stim circuit")


def check_nesting(text: str) -> str:
    """Return the text of a circuit or DEM, unless its loops are nested beyond the limit.

    This comes before Stim's parser, which overflows its stack on very deep nesting.
    """
    if "{" in text:
        braces = re.findall("[{}]", re.sub(r"\[[^]\n]*]?|#.*", "", text))  # not in tags or comments
        depths = accumulate(1 if brace == "{" else -1 for brace in braces)
        check_limit(max(depths, default=0), MAX_NESTING, "levels of nested REPEAT blocks")
    return text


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
    """The instruction's text, with every digit of its arguments, or of `arguments` if given."""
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
