"""A benchmark study as a Prefect flow, with a task run for each curve."""

from functools import partial
from typing import Any

import xarray as xr
from prefect import flow
from prefect.runtime import flow_run

from shotmill import plot_study
from shotmill.analysis.plots.figures import render
from shotmill.bench.run import open_study
from shotmill.bench.studies import StudyName, built_in_study
from shotmill.decoding.devices import BackendChoice
from shotmill_flows.artifacts import Cards
from shotmill_flows.logs import log
from shotmill_flows.reporting import DPI, Progress, reporting_progress
from shotmill_flows.session import Session, if_stopped, in_session
from shotmill_flows.tables.layout import records
from shotmill_flows.tables.studies import study_table


def _name_run() -> str:
    return f"{flow_run.parameters['study']} study"


@flow(name="study", flow_run_name=_name_run, persist_result=False)
def study_flow(
    study: StudyName,
    out: str,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    certs: str | None = None,
    session: Session | None = None,
) -> Any:
    """Run or resume a study, and return its findings. The other options are as for `sweep_flow`.

    Args:
        study: Which question to answer.
        out: The Zarr store. A run that was interrupted there is resumed.
    """

    def work(session: Session) -> list[str]:
        with session.open(
            lambda name, *rest: open_study(built_in_study(name), *rest), study, out
        ) as run:
            log(f"Storing in {run.path}")
            cards, curves = session.cards(run.path), len(run.curves)

            def progress() -> Progress:
                stored = round(run.share_done * curves)
                return Progress(run.share_done, f"Curves stored: {stored} of {curves}")

            with (
                reporting_progress(cards, [], progress),
                if_stopped(lambda: f"{progress().detail}. A new run measures the rest."),
            ):
                for curve in run.curves:
                    session.call("curve", curve.name, partial(run.finish, curve))
            dataset = run.conclude()
        for finding in dataset.findings:
            log(finding)
        publish_study(cards, dataset)
        return list(dataset.findings)

    return in_session(work, session, backend, workers, scheduler, certs)


def publish_study(cards: Cards, dataset: xr.Dataset) -> None:
    cards.table(records(study_table(dataset)), "The time of each case.")
    cards.figure(render(lambda: plot_study(dataset), "png", dpi=DPI), "The study's figure.")
