"""What Ctrl-C and SIGTERM do. This module imports nothing slow, since it is needed first."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

INTERRUPTED = 130  # the exit status


def exit_on_signal() -> None:
    """From now on, either signal ends the process at once.

    That is right whenever there is nothing to tidy up. A `KeyboardInterrupt` in the middle of an
    import can be swallowed, or come out as another error with a long traceback.
    """
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _exit)


@contextmanager
def stopping_with(stop: Callable[[], object]) -> Iterator[None]:
    """Within the block, the first signal calls `stop`, and a second ends the process at once."""

    def handle(*_: object) -> None:
        exit_on_signal()
        stop()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def interrupt() -> NoReturn:
    """The `stop` for work that tidies up as an exception passes through it."""
    raise KeyboardInterrupt


def _exit(*_: object) -> NoReturn:
    try:
        show_cursor = b"\x1b[?25h\n" * os.isatty(2)  # A live table may have hidden it.
        os.write(2, show_cursor + b"Stopped.\n")
    finally:
        os._exit(INTERRUPTED)
