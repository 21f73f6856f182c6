"""Keeping users' text from acting on a terminal."""

from typing import Any

from rich.console import Console
from rich.text import Text

from shotmill.errors import printable


def printable_lines(text: object) -> str:
    """The text with each control character but the newline written as an escape."""
    return "\n".join(map(printable, str(text).split("\n")))


class PlainConsole(Console):
    """A console that shows each string as it is, and acts on no markup or control character."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable_lines(text), **options)
