"""The search for a decoder's settings as a Prefect flow, with a task run for each of its steps."""

from contextlib import ExitStack
from contextvars import ContextVar
from textwrap import indent
from typing import Any

from prefect import flow
from prefect.artifacts import create_markdown_artifact

from shotmill.cluster.pool import WorkerPool
from shotmill.decoding.devices import BackendChoice
from shotmill.sweep.search import Search
from shotmill.sweep.spec import OpenSweep
from shotmill_flows.steps import as_state, as_task, log, stopping_on_cancel

STEPS = 3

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
                pool = stack.enter_context(WorkerPool(backend, workers, scheduler, certs))
                search = Search(sweep, pool, seconds)
            stack.enter_context(stopping_on_cancel(search._pool))
            return finish_search(search)

    return as_state(work)


def finish_search(search: Search) -> str:
    """Inside a flow."""
    log(as_task("step", "gauge", search.gauge))
    log(as_task("step", "explore", search.explore))
    log(text := as_task("step", "confirm", lambda: search.confirm().as_toml()))
    create_markdown_artifact(indent(text, "    "), description="The decoder to use")
    return text
