"""Keeping users' text from acting on a terminal."""

import re
from typing import Any

from rich.console import Console
from rich.text import Text

# The C0 and C1 controls except tab and newline, and the marks that reorder or split a line.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    r"""The text with each control character written as an escape, such as `\u001b`."""
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", str(text))


class PlainConsole(Console):
    """A console that shows each string as it is, and acts on no markup or control character."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)
