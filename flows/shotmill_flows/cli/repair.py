"""`shotmill repair`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import typer

from shotmill.errors import ShotmillError, printable
from shotmill.store.paths import Readable
from shotmill_flows.cli.options import output

app = typer.Typer()


@app.command()
def repair(
    store: Annotated[str, typer.Argument(help="The damaged store. It is only read.")],
    out: Annotated[str, typer.Option(metavar="NEW", help="The new store to make.")],
) -> None:
    """Copy the undamaged points or curves of a store to a new one, and say what was lost."""
    from shotmill.store.locations import open_store
    from shotmill.store.sweeps import holds_study

    path, is_study = open_store(store), False
    with suppress(ShotmillError):  # A sweep's store can be repaired even without its root.
        is_study = holds_study(path)
    for line in (_repair_study if is_study else _repair_sweep)(path, out):
        output().out(printable(line))


def _repair_sweep(store: Readable, out: str) -> Iterator[str]:
    from shotmill.store.repair import repair

    found = repair(store, out)
    yield from _damage_lines(store, found.damage)
    yield from (f"Lost: {point}" for point in found.lost)
    if found.without_model:
        yield f"Lost: the saved circuit or model of {found.without_model:,} points"
    if found.lost_runs:
        yield "Lost: the record of the runs, with their specs and versions"
    yield f"Kept {found.kept:,} of {found.kept + len(found.lost):,} points in {out}."
    if found.lost or found.without_model:
        yield "Run the sweep into the new store to make up what is missing."


def _repair_study(store: Readable, out: str) -> Iterator[str]:
    from shotmill.store.storage import DAMAGED
    from shotmill.store.studies import repair_study

    damage = [each.removeprefix(DAMAGED) for each in repair_study(store, out)]
    yield from _damage_lines(store, damage)
    yield f"Kept every curve that has no damaged file in {out}."


def _damage_lines(store: Readable, damage: list[str]) -> list[str]:
    return [f"Damaged: {each}" for each in damage] or [f"No damage was found in {store}."]
