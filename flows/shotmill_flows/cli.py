"""The `shotmill` command. Each subcommand imports what it needs, so that `--help` is quick."""

import shlex
import signal
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.console import Console
from rich.text import Text

from shotmill.errors import ShotmillError

_INTERRUPTED = 130
_UNWRAPPED_WIDTH = 1000

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Backend = Annotated[
    Literal["auto", "cpu", "gpu"], typer.Option(help="Where to decode. Auto prefers GPUs.")
]
ShotFormat = Literal["01", "b8", "r8", "ptb64", "hits", "dets"]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("shotmill"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Belief-propagation decoding experiments for quantum error correction."""


@app.command()
def run(
    spec: Annotated[str, typer.Argument(help="A TOML file, or an example: quickstart or gross.")],
    out: Annotated[str, typer.Option(help="The Zarr store to make or add to.")],
    backend: Backend = "auto",
    workers: Annotated[
        int | None, typer.Option(help="Processes to start. The default is one a GPU or core.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Use this Dask scheduler's workers.")
    ] = None,
    prefect: Annotated[bool, typer.Option(help="Run as a Prefect flow.")] = True,
) -> None:
    """Run a sweep, or resume one."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up, as for Ctrl-C
    log = Console(stderr=True)
    try:
        from shotmill_flows.runner import run_sweep

        finished = run_sweep(
            spec, out, log, backend=backend, workers=workers, scheduler=scheduler, prefect=prefect
        )
    except KeyboardInterrupt:
        finished = False
    if not finished:
        log.out("Stopped. The shots so far are stored, and the same command resumes.")
        raise typer.Exit(_INTERRUPTED)
    show(out)
    log.out(f"Stored in {shlex.quote(out)}", highlight=False)


@app.command()
def show(
    store: Annotated[str, typer.Argument(help="A store that `shotmill run` wrote.")],
    csv: Annotated[bool, typer.Option("--csv", help="Print sinter's CSV, not a table.")] = False,
) -> None:
    """Print a store's results."""
    from shotmill.results.dataset import load
    from shotmill.results.sinter_csv import csv_lines
    from shotmill_flows.tables import results_table

    dataset = load(store)
    if csv:
        print(*csv_lines(dataset), sep="\n")
    else:
        Console(width=None if sys.stdout.isatty() else _UNWRAPPED_WIDTH).print(
            results_table(dataset)
        )


@app.command()
def decode(
    dem: Annotated[Path | None, typer.Option(help="The detector error model.")] = None,
    circuit: Annotated[Path | None, typer.Option(help="Or the circuit.")] = None,
    source: Annotated[
        Path | None, typer.Option("--in", help="Detection events. The default is stdin.")
    ] = None,
    source_format: Annotated[ShotFormat, typer.Option("--in_format")] = "01",
    appended: Annotated[
        bool,
        typer.Option(
            "--in_includes_appended_observables",
            help="Each shot ends with its true observables, so errors are counted.",
        ),
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="Predicted observables. The default is stdout.")
    ] = None,
    out_format: Annotated[ShotFormat, typer.Option("--out_format")] = "01",
    decoder: Annotated[
        str, typer.Option(help='A kind, a table such as {kind="relay", solutions=5}, or a .toml.')
    ] = "relay",
    backend: Backend = "auto",
) -> None:
    """Decode recorded shots, in Stim's formats."""
    from shotmill import Decoder, Model
    from shotmill_flows.recorded import decode_file, parse_decoder

    settings = parse_decoder(decoder)
    if dem and not circuit:
        model = Model.from_dem(dem)
    elif circuit and not dem:
        model = Model.from_circuit(circuit)
    else:
        raise ShotmillError("give either --dem or --circuit")
    ready = Decoder(model, settings, backend=backend)
    summary = decode_file(ready, source, source_format, out, out_format, appended=appended)
    errors = f", {summary.errors:,} errors" if appended else ""
    print(f"{summary.shots:,} shots{errors}, {summary.unconverged:,} unconverged", file=sys.stderr)


@app.command()
def doctor() -> None:
    """Check what is installed and which devices can decode."""
    from shotmill_flows.doctor import examine

    console, healthy = Console(soft_wrap=True), True
    for finding in examine():
        mark = Text("ok ", "green") if finding.healthy else Text("FIX", "bold red")
        console.print(mark, Text(f"{finding.subject:<13}{finding.detail}"))
        healthy &= finding.healthy
    raise typer.Exit(0 if healthy else 1)


def main() -> None:
    try:
        app()
    except (ShotmillError, OSError, MemoryError) as error:
        sys.exit(f"error: {error}")
