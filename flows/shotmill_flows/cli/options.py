"""What the commands have in common."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

import typer
from rich.console import Console

_INTERRUPTED = 130
_UNWRAPPED_WIDTH = 1000

Out = Annotated[str, typer.Option(help="The Zarr store to make or add to.")]
Backend = Annotated[
    Literal["auto", "cpu", "gpu"], typer.Option(help="Where to run. Auto prefers GPUs.")
]
Workers = Annotated[
    int | None, typer.Option(help="Processes to start. The default is one a GPU or core.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")
]
Certs = Annotated[
    str | None, typer.Option(metavar="FOLDER", help="The scheduler's, from `shotmill certs`.")
]
UsePrefect = Annotated[bool, typer.Option(help="Run as a Prefect flow.")]


def output() -> Console:
    """Standard output. Only a terminal has its lines wrapped."""
    return Console(
        width=None if sys.stdout.isatty() else _UNWRAPPED_WIDTH, markup=False, highlight=False
    )


@contextmanager
def resumable(
    farewell: str = "Stopped. What was finished is stored, and the same command resumes.",
) -> Iterator[Console]:
    """Around work that keeps what it has done. Gives the console for its progress."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up, as for Ctrl-C
    log = Console(stderr=True, markup=False, highlight=False)
    try:
        yield log
    except KeyboardInterrupt:
        log.out(farewell)
        raise typer.Exit(_INTERRUPTED) from None
