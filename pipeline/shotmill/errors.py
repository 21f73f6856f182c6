"""The one exception that shotmill raises for anything a user can put right."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# Control characters, those that break a line or reverse its direction, and invalid Unicode.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


class ShotmillError(ValueError):
    """Bad input, or a request that this machine cannot meet. The message names the cause.

    Example:
        >>> import shotmill
        >>> try:
        ...     shotmill.memory_circuit("surface", 0.001)
        ... except shotmill.ShotmillError as error:
        ...     print(error)
        surface needs a distance, such as distance = 5
    """

    def __str__(self) -> str:
        return "\n".join(map(printable, super().__str__().split("\n")))


def printable(text: str) -> str:
    r"""The text with each control character written as an escape, such as `\u001b` for ESC."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


@contextmanager
def located(where: object) -> Iterator[None]:
    """Put a file or field name in front of any `ShotmillError` raised in the block."""
    try:
        yield
    except ShotmillError as error:
        raise ShotmillError(f"{where}: {error}") from None
