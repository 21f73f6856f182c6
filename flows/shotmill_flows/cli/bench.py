"""`shotmill bench`: a command for each study, and `compare`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from shotmill.bench.studies import QUESTIONS, StudyName
from shotmill_flows.cli.options import (
    Backend,
    Certs,
    Out,
    Scheduler,
    UsePrefect,
    Workers,
    output,
    path_option,
)
from shotmill_flows.terminal import PlainConsole

app = typer.Typer(no_args_is_help=True, help="Run a benchmark study, or compare two runs of one.")


def _add_study(name: StudyName) -> None:
    @app.command(name, help=QUESTIONS[name])
    def study(
        out: Out,
        figure: Annotated[
            Path | None, path_option(help="A .png, .svg or .pdf. The default is OUT as .png.")
        ] = None,
        backend: Backend = "auto",
        workers: Workers = None,
        scheduler: Scheduler = None,
        certs: Certs = None,
        prefect: UsePrefect = True,
    ) -> None:
        from shotmill_flows.cli.recorder import recording

        with recording(prefect) as recorder:
            from shotmill.analysis.dataset import load
            from shotmill.analysis.plots.figures import check_figure_path, write_figure
            from shotmill.bench.figures import plot_study
            from shotmill.store.storage import store_path
            from shotmill_flows.cli.figures import write_beside
            from shotmill_flows.cli.jobs import study_job
            from shotmill_flows.cli.runner import run_job

            if figure:
                check_figure_path(figure)
            job = study_job(name, out)
            findings = run_job(job, backend, workers, scheduler, certs, recorder=recorder)
        output().print(*findings, sep="\n")
        drawn = plot_study(load(out))
        if figure:
            write_figure(drawn, figure, dpi=100)
        else:
            figure = write_beside(store_path(out), drawn)
        PlainConsole(stderr=True).out(f"Stored in {out}, and drawn in {figure}")


for _name in QUESTIONS:
    _add_study(_name)


@app.command()
def compare(
    old: str,
    new: str,
    tolerance: Annotated[float, typer.Option(help="The least change that counts.")] = 0.05,
) -> None:
    """Say whether each case got faster or slower. Exits with 1 on a regression."""
    from shotmill.analysis.dataset import load
    from shotmill.bench import compare
    from shotmill_flows.tables.studies import changes_table

    changes = compare.compare(load(old), load(new), tolerance=tolerance)
    verdicts = Counter(change.verdict for change in changes)
    output().print(changes_table(changes))
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    raise typer.Exit(int(any(verdicts[each] for each in compare.REGRESSIONS)))
