"""Running our own functions as flows and tasks, so that their ends become Prefect's states."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Cancelled, Failed

from shotmill.cluster.pool import Stopped
from shotmill.errors import ShotmillError

T = TypeVar("T")


def as_state(work: Callable[[], Any]) -> Any:
    """What `work` returns; or, where it is stopped or refuses, a state that says so briefly."""
    try:
        return work()
    except Stopped:
        return Cancelled(message="Stopped. What was finished is stored, and a new run resumes.")
    except (ShotmillError, OSError) as error:
        get_run_logger().error("%s", error)
        return Failed(message=str(error), data=error)


def as_task(kind: str, name: str, work: Callable[[], T]) -> T:
    """Call `work` as a task run. It returns and raises as if it were called directly."""

    @task(name=kind, task_run_name="{name}", cache_policy=NO_CACHE, persist_result=False)
    def step(name: str) -> Any:
        return as_state(work)

    state = step(name, return_state=True)
    if state.is_cancelled():
        raise Stopped
    return cast(T, state.result())
