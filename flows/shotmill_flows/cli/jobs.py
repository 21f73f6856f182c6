"""What `shotmill run`, `bench` and `tune` each hand to the runner. Nothing here imports Prefect."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from rich.console import Console

from shotmill.bench.studies import StudyName, built_in_study
from shotmill.cluster.pool import WorkerPool
from shotmill.errors import located
from shotmill.sweep.run import Run, open_run
from shotmill.sweep.spec import OpenSweep
from shotmill_flows.progress import showing_progress


class Job(NamedTuple):
    """How to open, begin and finish some work, which is a `Run`, a `StudyRun` or a `Search`.

    Attributes:
        flow: The flow that finishes the work, as "module:name".
        open: Opens the work on a pool. It calls its second argument once the input is checked.
        arguments: Gives the flow's arguments for that work.
        begin: Starts the work, and may go on with it until its second argument returns true.
        finish: Finishes the work without Prefect, and returns what the flow would.
        show: Shows the work's progress on a console.
        farewell: What to say if the work is stopped.
    """

    flow: str
    open: Callable[[WorkerPool, Callable[[], None]], AbstractContextManager[Any]]
    arguments: Callable[[Any], tuple[Any, ...]]
    begin: Callable[[Any, Callable[[], bool]], object]
    finish: Callable[[Any], object]
    show: Callable[[Any, Console], AbstractContextManager[Any]]
    farewell: str = "Stopped. What was finished is stored, and the same command resumes."


def sweep_job(spec: str, out: str) -> Job:
    def finish(run: Run) -> str:
        run.finish_all()
        run.raise_failures()
        return out

    return Job(
        "shotmill_flows.sweep:sweep_flow",
        open=lambda pool, start: open_run(spec, out, pool, on_planned=start),
        arguments=lambda run: (run.plan.sweep, out),
        begin=Run.begin,
        finish=finish,
        show=showing_progress,
    )


def study_job(name: StudyName, out: str) -> Job:
    from shotmill.bench.run import open_study

    return Job(
        "shotmill_flows.study:study_flow",
        open=lambda pool, start: open_study(built_in_study(name), out, pool, on_planned=start),
        arguments=lambda _: (name, out),
        begin=lambda run, _: run.begin(),
        finish=lambda run: list(run.conclude().findings),
        show=lambda _, console: console.status("Measuring...", refresh_per_second=1),
    )


def tune_job(spec: str, seconds: float) -> Job:
    from shotmill.sweep.search import Search

    sweep = OpenSweep.from_file(spec)

    def open_search(pool: WorkerPool, start: Callable[[], None]) -> nullcontext[Search]:
        with located(spec):
            search = Search(sweep, pool, seconds)
        start()
        pool.wait_for_workers()
        return nullcontext(search)

    return Job(
        "shotmill_flows.tune:tune_flow",
        open=open_search,
        arguments=lambda _: (sweep, seconds),
        begin=lambda *_: None,
        finish=lambda search: search.complete().as_toml(),
        show=lambda _, console: console.status("Searching...", refresh_per_second=1),
        farewell="Stopped.",
    )
