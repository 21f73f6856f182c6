"""Running our own functions as flows and tasks, so that their ends become Prefect's states."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast
from uuid import UUID

import httpx
from prefect import get_client, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed

from shotmill.cluster.pool import Stopped, WorkerPool
from shotmill.errors import ShotmillError
from shotmill_flows.repeating import repeating
from shotmill_flows.terminal import printable

_CANCEL_SECONDS = 0.5

T = TypeVar("T")


def log(text: object, level: int = logging.INFO) -> None:
    """Add a line to the log of the flow run or task run. Logs are often read on a terminal."""
    get_run_logger().log(level, "%s", printable(text))


@contextmanager
def stopping_on_cancel(pool: WorkerPool) -> Iterator[None]:
    """Stop the pool's work if someone cancels, ends or deletes this flow run on the server."""
    identity = UUID(flow_run.id)

    def check() -> None:
        # Work goes on while the server is down. The client may be closed before it gives up.
        with suppress(httpx.HTTPError, RuntimeError):
            try:
                state = client.read_flow_run(identity).state
            except ObjectNotFound:
                state = None
            if not (state and state.is_running()):
                pool.stopping.set()

    with get_client(sync_client=True) as client, repeating(check, _CANCEL_SECONDS):
        yield


def as_state(work: Callable[[], Any]) -> Any:
    """What `work` returns; or, where it is stopped or refuses, a state that says so briefly."""
    try:
        return work()
    except Stopped:
        return Cancelled(message="Stopped. What was finished is stored, and a new run resumes.")
    except (ShotmillError, OSError) as error:
        log(error, logging.ERROR)
        return Failed(message=printable(error), data=error)


def as_task(kind: str, name: str, work: Callable[[], T]) -> T:
    """Call `work` as a task run. It returns and raises as if it were called directly."""

    @task(name=kind, task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False)
    def step(name: str) -> Any:
        return as_state(work)

    state = step(printable(name), return_state=True)
    if state.is_cancelled():
        raise Stopped
    return cast(T, state.result())
