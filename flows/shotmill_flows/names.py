"""Short names for what a sweep asks for."""

from shotmill.errors import printable
from shotmill.sweep.spec import Sweep

_NAME_LENGTH = 60


def describe(sweep: Sweep) -> str:
    """A short name for a sweep, such as "bb72, bb144 with relay"."""
    problems = [
        str(name).rpartition("/")[2]
        for entry in sweep.problems
        for name in entry.named_paths() or getattr(entry, "code", [type(entry).__name__.lower()])
    ]
    decoders = [decoder.name or decoder.kind for decoder in sweep.decoders]
    first, second = (", ".join(dict.fromkeys(each))[:_NAME_LENGTH] for each in (problems, decoders))
    return printable(f"{first} with {second}")
