"""A benchmark study as a Prefect flow, with a task run for each curve."""

from contextlib import ExitStack
from contextvars import ContextVar
from functools import partial
from typing import Any

from prefect import flow

from shotmill.bench.run import StudyRun, open_study
from shotmill.bench.studies import StudyName, built_in_study
from shotmill.cluster.pool import WorkerPool
from shotmill.decoding.devices import BackendChoice
from shotmill_flows.reporting import publish_study, reporting_progress
from shotmill_flows.steps import as_state, as_task, log, stopping_on_cancel

# As `shotmill_flows.sweep.opened_run`.
opened_study: ContextVar[StudyRun | None] = ContextVar("opened_study", default=None)


@flow(name="study", flow_run_name="{study}", persist_result=False)
def study_flow(
    study: StudyName,
    out: str,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    certs: str | None = None,
) -> Any:
    """Run or resume a study, and return its findings.

    Args:
        study: Which question to answer.
        out: The Zarr store. Curves that it already holds are not measured again.
        backend: Where to measure. Auto is GPUs, if there are any.
        workers: How many processes to start. The default is one for each GPU, or one in all.
        scheduler: The address of a Dask scheduler to use, in place of starting any.
        certs: The folder that holds that scheduler's certificates.
    """

    def work() -> list[str]:
        with ExitStack() as stack:
            if not (run := opened_study.get()):
                pool = stack.enter_context(WorkerPool(backend, workers, scheduler, certs))
                run = stack.enter_context(open_study(built_in_study(study), out, pool))
            stack.enter_context(stopping_on_cancel(run.pool))
            return finish_study(run)

    return as_state(work)


def finish_study(run: StudyRun) -> list[str]:
    """Inside a flow. Returns the findings."""
    with reporting_progress([], lambda: run.share_done):
        for curve in run.curves:
            as_task("curve", curve.name, partial(run.finish, curve))
    dataset = run.conclude()
    for finding in dataset.findings:
        log(finding)
    publish_study(dataset, run.path.name)
    return list(dataset.findings)
