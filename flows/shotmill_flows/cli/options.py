"""What the commands have in common."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.console import Console

from shotmill.formats.text_files import user_path
from shotmill_flows.terminal import PlainConsole

_UNWRAPPED_WIDTH = 1000

Out = Annotated[str, typer.Option(help="The Zarr store to make or add to.")]
Backend = Annotated[
    Literal["auto", "cpu", "gpu"], typer.Option(help="Where to run. Auto prefers GPUs.")
]
Workers = Annotated[
    int | None, typer.Option(help="Processes to start. The default is one for each GPU or core.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")
]
Certs = Annotated[
    str | None, typer.Option(metavar="FOLDER", help="The scheduler's, from `shotmill certs`.")
]
UsePrefect = Annotated[bool, typer.Option(help="Run as a Prefect flow.")]


def local_path(text: str | Path) -> Path:
    """Parse a path option. The shell leaves `~` as it is in `--out=~/x`, so it is expanded here."""
    if "://" in str(text):
        raise typer.BadParameter(f"{text!r} is a URL. Give a path on this machine.")
    return user_path(text)


def path_option(*names: str, help: str, metavar: str = "FILE") -> Any:
    return typer.Option(*names, help=help, metavar=metavar, parser=local_path)


def output() -> Console:
    """A console on standard output. Its lines are wrapped only on a terminal."""
    return PlainConsole(width=None if sys.stdout.isatty() else _UNWRAPPED_WIDTH)
