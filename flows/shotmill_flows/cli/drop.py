"""`shotmill drop`."""

import sys
from typing import Annotated

import typer

from shotmill.errors import ShotmillError, printable
from shotmill_flows.cli.options import output
from shotmill_flows.cli.results import read_results

app = typer.Typer()


@app.command()
def drop(
    store: Annotated[str, typer.Argument(help="A sweep's store: a folder, or an s3:// URL.")],
    where: Annotated[
        list[str],
        typer.Option(
            metavar="LABEL=VALUE",
            help="Remove these points, such as superseded=True. Repeat a label to allow several.",
        ),
    ],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Remove points from a store, after showing them. This cannot be undone."""
    from shotmill.analysis.labels import count_of
    from shotmill.store.locations import locate
    from shotmill.store.sweeps import holds_study, writing
    from shotmill_flows.tables.layout import print_table
    from shotmill_flows.tables.sweeps import results_table

    if holds_study(locate(store).glance()):
        raise ShotmillError(f"{store} holds a study, and only a sweep's points can be dropped")
    chosen, console = read_results([store], where, None), output()
    print_table(console, results_table(chosen, console.width))
    identities = set(chosen.id.values)
    points = count_of(len(identities), "point")
    if not yes:
        if not sys.stdin.isatty():
            raise ShotmillError(f"nothing was removed. To remove {points}, add --yes.")
        typer.confirm(f"Remove {points} for good?", abort=True)
    with writing(store, console.out) as writer:
        writer.drop(identities)
        console.out(printable(f"Removed {points} from {store}, and kept {len(writer.rows):,}."))
