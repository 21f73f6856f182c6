"""`shotmill repair`."""

from typing import Annotated

import typer

from shotmill.errors import printable
from shotmill_flows.cli.options import output

app = typer.Typer()


@app.command()
def repair(
    store: Annotated[str, typer.Argument(help="A sweep's damaged store. It is only read.")],
    out: Annotated[str, typer.Option(metavar="NEW", help="The new store to make.")],
) -> None:
    """Copy the undamaged points of a store to a new one, and say what was lost."""
    from shotmill.store.repair import repair as repair_store

    found = repair_store(store, out)
    lines = [f"Damaged: {each}" for each in found.damage] or [f"No damage was found in {store}."]
    lines += [f"Lost: {point}" for point in found.lost]
    if found.without_model:
        lines.append(f"Lost: the saved circuit or model of {found.without_model:,} points")
    if found.lost_runs:
        lines.append("Lost: the record of the runs, with their specs and versions")
    lines.append(f"Kept {found.kept:,} of {found.kept + len(found.lost):,} points in {out}.")
    if found.lost or found.without_model:
        lines.append("Run the sweep into the new store to make up what is missing.")
    for line in lines:
        output().out(printable(line))
