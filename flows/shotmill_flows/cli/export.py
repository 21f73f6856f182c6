"""`shotmill export`."""

from typing import Annotated

import typer

from shotmill.errors import ShotmillError
from shotmill_flows.cli.results import Fill, Per, Sources, Where, read_results

app = typer.Typer()


@app.command()
def export(
    stores: Sources,
    out: Annotated[
        str,
        typer.Option(metavar="FILE", help="A .zip of the whole store, a .nc (netCDF) or a .csv."),
    ],
    per: Per = None,
    where: Where = None,
    fill: Fill = None,
) -> None:
    """Write results as one file, even while a run adds to them."""
    import shotmill
    from shotmill.analysis.exporting import check_export_path

    file = check_export_path(out, *stores)
    if len(stores) == 1 and not (per or where or fill):
        shotmill.export(stores[0], file)
        return
    if file.suffix.lower() == ".zip":
        raise ShotmillError("a .zip holds one whole store. To merge or select, write .nc or .csv.")
    dataset = read_results(stores, where, fill)
    if per and "case" in dataset.dims:
        raise ShotmillError("--per does not apply to a study. Leave it out.")
    shotmill.export(shotmill.error_rates(dataset, per=per) if per else dataset, file)
