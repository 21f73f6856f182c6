"""The commands that read results."""

from typing import Annotated

import typer

from shotmill.errors import ShotmillError
from shotmill_flows.options import output

app = typer.Typer()


@app.command()
def show(
    store: Annotated[str, typer.Argument(help="The store of a sweep or a study.")],
    csv: Annotated[bool, typer.Option("--csv", help="Print a sweep as sinter's CSV.")] = False,
) -> None:
    """Print a store's results."""
    from shotmill.results.dataset import load
    from shotmill.results.sinter_csv import csv_lines
    from shotmill_flows.tables import results_table, study_table

    dataset = load(store)
    if "case" in dataset.dims:
        if csv:
            raise ShotmillError(f"{store} holds a study, and sinter's CSV is for sweeps")
        output().print(study_table(dataset), *dataset.attrs.get("findings", ()), sep="\n")
    elif csv:
        print(*csv_lines(dataset), sep="\n")
    else:
        output().print(results_table(dataset, output().width))


def print_results(store: str) -> None:
    """What `shotmill show STORE` prints, for commands that end with it."""
    show(store)
