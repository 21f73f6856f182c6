"""A benchmark study as a Prefect flow, with a task run for each curve."""

from contextlib import nullcontext
from contextvars import ContextVar

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE

from shotmill.bench.run import StudyRun, open_study
from shotmill.bench.studies import StudyName, built_in_study
from shotmill.decoding.devices import BackendChoice

# As `shotmill_flows.sweep.opened_run`.
opened_study: ContextVar[StudyRun | None] = ContextVar("opened_study", default=None)


@flow(name="study", flow_run_name="{study}", persist_result=False)
def study_flow(
    study: StudyName,
    out: str,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
) -> list[str]:
    """Run or resume a study, and return its findings.

    Args:
        study: Which question to answer.
        out: The Zarr store. Curves that it already holds are not measured again.
        backend: Where to measure. Auto is GPUs, if there are any.
        workers: How many processes to start. The default is one for each GPU, or one in all.
        scheduler: The address of a Dask scheduler to use, in place of starting any.
    """
    opened = opened_study.get()
    with (
        nullcontext(opened)
        if opened
        else open_study(
            built_in_study(study), out, backend=backend, workers=workers, scheduler=scheduler
        )
    ) as run:

        @task(name="curve", task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False)
        def finish_curve(index: int, name: str) -> None:
            run.finish(run.curves[index])

        for index, curve in enumerate(run.curves):
            finish_curve(index, curve.name)
        findings: list[str] = run.conclude().findings
    for finding in findings:
        get_run_logger().info("%s", finding)
    return findings
