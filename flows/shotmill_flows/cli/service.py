"""The commands that run a lab: `serve`, `scheduler`, `worker`, `certs` and `example`."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.console import Console

from shotmill.errors import ShotmillError
from shotmill_flows.cli.options import Backend, Scheduler, Workers, local_path, output, path_option
from shotmill_flows.cli.signals import interrupt, stopping_with
from shotmill_flows.garbage import collect_less_often
from shotmill_flows.prefect_home import check_home
from shotmill_flows.terminal import PlainConsole

app = typer.Typer()

_DEFAULT_NIGHTLY = Path("deploy/nightly.toml")
_DASK_PORT = 8786

Host = Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 is every one.")]
_CERTS = path_option(metavar="FOLDER", help="The cluster's certificates, from `shotmill certs`.")


@contextmanager
def _until_stopped() -> Iterator[Console]:
    """Enter it after the slow imports, which an interrupt could leave half done."""
    log = PlainConsole(stderr=True)
    with suppress(KeyboardInterrupt), stopping_with(interrupt):
        yield log
    log.out("Stopped.")


@app.command()
def serve(
    inputs: Annotated[
        Path, path_option(metavar="FOLDER", help="The folder that runs may read.")
    ] = Path("inputs"),
    results: Annotated[
        Path, path_option(metavar="FOLDER", help="The folder that runs store in.")
    ] = Path("results"),
    nightly: Annotated[
        Path | None, path_option(help=f"The nightly spec. The default is {_DEFAULT_NIGHTLY}.")
    ] = None,
    name: Annotated[str, typer.Option(help="Tells labs apart on one Prefect server.")] = "lab",
    host: Host = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(help="Of the UI, the API and the results. The default is 4200.")
    ] = None,
    backend: Backend = "auto",
    workers: Workers = None,
    scheduler: Scheduler = None,
    scheduler_port: Annotated[int, typer.Option(help="Where other hosts join.")] = _DASK_PORT,
    certs: Annotated[Path | None, _CERTS] = None,
) -> None:
    """Serve Prefect's UI, the results page and the nightly schedule, on warm workers."""
    nightly = nightly or (_DEFAULT_NIGHTLY if _DEFAULT_NIGHTLY.exists() else None)
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "WARNING")
    check_home()
    from shotmill_flows.service.serve import Service, serve

    with _until_stopped() as log:
        cluster = backend, workers, scheduler, scheduler_port, certs
        serve(Service(inputs, results, nightly, name, host, port, *cluster), log)


@app.command()
def scheduler(
    certs: Annotated[Path, _CERTS], host: Host = "127.0.0.1", port: int = _DASK_PORT
) -> None:
    """Run a Dask scheduler, over TLS, for workers and runs on other hosts."""
    from shotmill.cluster.hosting import local_cluster

    collect_less_often()
    with (
        _until_stopped() as log,
        local_cluster("cpu", 0, host=host, port=port, certs=certs) as cluster,
    ):
        log.out(f"Scheduler  {cluster.scheduler_address}")
        signal.pause()


@app.command()
def worker(
    scheduler: Annotated[str, typer.Argument(help="Its address, as tls://HOST:PORT.")],
    certs: Annotated[Path, _CERTS],
    backend: Backend = "auto",
    workers: Workers = None,
    patience: Annotated[
        float, typer.Option(min=1, help="Seconds to wait for a scheduler that is not there.")
    ] = 600,
) -> None:
    """Lend this machine's GPUs or cores to a scheduler, and rejoin it if it restarts."""
    if not scheduler.startswith("tls://"):
        raise ShotmillError(f"the scheduler is {scheduler!r}, but must be as tls://HOST:PORT")
    from shotmill.cluster.hosting import lend_workers, local_backend

    with _until_stopped() as log:
        while True:
            lend_workers(scheduler, local_backend(backend, workers), workers, certs, patience)
            log.out(f"Lost {scheduler}, and waiting for it")


@app.command()
def certs(folder: Annotated[Path, typer.Argument(parser=local_path)]) -> None:
    """Make the key and certificate that a cluster's hosts share."""
    from shotmill.cluster.certificates import make_certificates

    make_certificates(folder)
    output().out(f"Copy {folder} to each host. Whoever can read it can run code on the cluster.")


@app.command()
def example(
    name: Annotated[
        Literal[
            "nightly", "quickstart", "gross", "bicycle", "rare", "search", "own", "lsd", "tesseract"
        ],
        typer.Argument(),
    ],
    folder: Annotated[Path, typer.Argument(parser=local_path)] = Path(),
) -> None:
    """Copy a packaged example into a folder, to edit it: the nightly job, or a sweep."""
    from shotmill.formats.atomic import write_file

    source = Path(str(files("shotmill") / "examples"))
    source, pattern = (source / "lab", "**/*") if name == "nightly" else (source, name)
    copies = {folder / f.relative_to(source): f for f in sorted(source.glob(f"{pattern}.*"))}
    if taken := [copy for copy in copies if os.path.lexists(copy)]:
        raise ShotmillError(f"{taken[0]} exists already. Give another folder.")
    for copy, original in copies.items():
        write_file(copy, original.read_bytes())
        output().out(f"Wrote {copy}")
    if name == "nightly":
        output().out(f"To use it: shotmill serve --nightly {folder / 'nightly.toml'}")
