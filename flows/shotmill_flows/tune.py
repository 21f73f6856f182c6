"""The search for a decoder's settings as a Prefect flow, with a task run for each of its steps."""

from contextlib import ExitStack
from contextvars import ContextVar
from textwrap import indent
from typing import Any

from prefect import flow, get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from shotmill.decoding.devices import BackendChoice
from shotmill.engine.crew import Crew, Stopped
from shotmill.engine.search import Search, Tuned
from shotmill.engine.spec import OpenSweep
from shotmill_flows.reporting import as_state

STEPS = ("gauge", "explore", "confirm")

# As `shotmill_flows.sweep.opened_run`.
opened_search: ContextVar[Search | None] = ContextVar("opened_search", default=None)


@flow(name="tune", persist_result=False)
def tune_flow(
    sweep: OpenSweep,
    seconds: float = 300,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    certs: str | None = None,
) -> Any:
    """Search a decoder's settings, and return the `[[decoders]]` block to paste.

    Args:
        sweep: One problem, and one decoder to start from.
        seconds: The time budget.
        backend: Where to decode. Auto is GPUs, if there are any.
        workers: How many processes to start. The default is one for each GPU or core.
        scheduler: The address of a Dask scheduler to use, in place of starting any.
        certs: The folder that holds that scheduler's certificates.
    """

    def work() -> str:
        with ExitStack() as stack:
            if not (search := opened_search.get()):
                crew = stack.enter_context(Crew(backend, workers, scheduler, certs))
                search = Search(sweep, crew, seconds)
            return finish_search(search)

    return as_state(work)


def finish_search(search: Search) -> str:
    """Inside a flow."""

    def take(step: str) -> str:
        found: Tuned | str = getattr(search, step)()
        text = found.as_toml() if isinstance(found, Tuned) else found
        get_run_logger().info("%s", text)
        return text

    @task(name="step", task_run_name="{step}", cache_policy=NO_CACHE, persist_result=False)
    def step_task(step: str) -> Any:
        return as_state(lambda: take(step))

    for step in STEPS:
        state = step_task(step, return_state=True)
        if state.is_cancelled():
            raise Stopped
        text = str(state.result())
    create_markdown_artifact(indent(text, "    "), description="The decoder to use")
    return text
