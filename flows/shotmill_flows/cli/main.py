"""The `shotmill` command. Each subcommand imports what it needs, so that `--help` is quick."""

import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.text import Text

from shotmill.errors import ShotmillError
from shotmill_flows.cli import bench as bench_cli
from shotmill_flows.cli import drop as drop_cli
from shotmill_flows.cli import export as export_cli
from shotmill_flows.cli import inspect as inspect_cli
from shotmill_flows.cli import repair as repair_cli
from shotmill_flows.cli import results as results_cli
from shotmill_flows.cli import service as service_cli
from shotmill_flows.cli.options import (
    Backend,
    Certs,
    Out,
    Scheduler,
    UsePrefect,
    Workers,
    path_option,
)
from shotmill_flows.cli.signals import interrupt, stopping_with
from shotmill_flows.garbage import collection_put_off
from shotmill_flows.terminal import PlainConsole, printable_lines

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.add_typer(bench_cli.app, name="bench")
app.add_typer(inspect_cli.app)
app.add_typer(results_cli.app)
app.add_typer(export_cli.app)
app.add_typer(drop_cli.app)
app.add_typer(repair_cli.app)
app.add_typer(service_cli.app)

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
    spec: Annotated[
        str, typer.Argument(help="A TOML file, or an example, such as quickstart or gross.")
    ],
    out: Out,
    backend: Backend = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    certs: Certs = None,
    prefect: UsePrefect = True,
) -> None:
    """Run a sweep, or resume one."""
    from shotmill_flows.cli.recorder import recording

    with recording(prefect) as recorder:
        from shotmill_flows.cli.jobs import sweep_job
        from shotmill_flows.cli.runner import run_job

        run_job(sweep_job(spec, out), backend, workers, scheduler, certs, recorder=recorder)
    results_cli.print_results(out)
    PlainConsole(stderr=True).out(f"Stored in {out}")


@app.command()
def tune(
    spec: Annotated[str, typer.Argument(help="A TOML file with one problem and one decoder.")],
    seconds: Annotated[float, typer.Option(help="The time budget.")] = 300,
    backend: Backend = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    certs: Certs = None,
    prefect: UsePrefect = True,
) -> None:
    """Search a decoder's settings, and print the best to paste into a spec."""
    from shotmill_flows.cli.recorder import recording

    with recording(prefect) as recorder:
        from shotmill_flows.cli.jobs import tune_job
        from shotmill_flows.cli.runner import run_job

        job = tune_job(spec, seconds)
        best = run_job(job, backend, workers, scheduler, certs, recorder=recorder)
    print(printable_lines(best))


@app.command()
def decode(
    dem: Annotated[Path | None, path_option(help="The detector error model.")] = None,
    circuit: Annotated[Path | None, path_option(help="Or the circuit.")] = None,
    source: Annotated[
        Path | None, path_option("--in", help="Detection events. The default is stdin.")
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
        Path | None, path_option(help="Predicted observables. The default is stdout.")
    ] = None,
    out_format: Annotated[ShotFormat, typer.Option("--out_format")] = "01",
    decoder: Annotated[
        str, typer.Option(help='A kind, a table such as {kind="relay", solutions=5}, or a .toml.')
    ] = "auto",
    backend: Backend = "auto",
) -> None:
    """Decode recorded shots, in Stim's formats."""
    with collection_put_off():
        from shotmill_flows.cli.decode import check_target, decode_file, prepare_decoder

        settings_file = Path(decoder) if decoder.endswith(".toml") else None
        check_target(out, source, dem, circuit, settings_file)
        ready = prepare_decoder(dem, circuit, decoder, backend)
    with stopping_with(interrupt):
        summary = decode_file(ready, source, source_format, out, out_format, appended=appended)
    errors = f", {summary.errors:,} errors" if appended else ""
    print(f"{summary.shots:,} shots{errors}, {summary.unconverged:,} unconverged", file=sys.stderr)


@app.command()
def doctor() -> None:
    """Check what is installed and which devices can decode."""
    from shotmill_flows.cli.doctor import examine

    console, healthy = PlainConsole(soft_wrap=True), True
    for finding in examine():
        mark = Text("ok ", "green") if finding.healthy else Text("FIX", "bold red")
        console.print(mark, f"{finding.subject:<13}{finding.detail}")
        healthy &= finding.healthy
    raise typer.Exit(0 if healthy else 1)


def main() -> None:
    try:
        app()
    except (ShotmillError, OSError, MemoryError) as error:
        sys.exit(f"error: {printable_lines(error)}")
