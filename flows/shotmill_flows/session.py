"""What the flows share: their workers and task runs, and how their ends become states."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import PurePath
from typing import Any, TypeVar, cast
from uuid import UUID

import httpx
from prefect import Task, get_client, task
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import State
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run
from prefect.states import Cancelled, Failed

from shotmill.cluster.pool import Stopped, WorkerPool
from shotmill.errors import ShotmillError, printable
from shotmill_flows.artifacts import Cards
from shotmill_flows.links import Links
from shotmill_flows.logs import log, log_ending
from shotmill_flows.prefect_internals import leave_run
from shotmill_flows.repeating import repeating
from shotmill_flows.terminal import printable_lines

_CANCEL_SECONDS = 0.5

T = TypeVar("T")


class Session:
    """The workers of one flow run. `shotmill run` and `serve` pass each flow one of these.

    Args:
        pool: The workers.
        arguments: Those of the work that the caller has already opened, if there is any.
            `shotmill run` opens its sweep first, so as to decode while Prefect's server starts.
        opened: That work.
        links: Where the results page is, if there is one.
    """

    # With no `__dict__`, Prefect records this parameter by its type alone, and copies none of it.
    __slots__ = ("_arguments", "_opened", "links", "pool", "task_runs")

    def __init__(
        self,
        pool: WorkerPool,
        arguments: tuple[Any, ...] = (),
        opened: Any = None,
        links: Links | None = None,
    ) -> None:
        self.pool, self._arguments, self._opened, self.links = pool, arguments, opened, links
        self.task_runs = 0

    def cards(self, store: PurePath) -> Cards:
        return Cards(store, self.links)

    def open(
        self, opener: Callable[..., AbstractContextManager[T]], *arguments: Any
    ) -> AbstractContextManager[T]:
        """Return `opener(*arguments, pool)`, unless the work of these arguments is open already."""
        if arguments == self._arguments:
            return nullcontext(self._opened)
        return opener(*arguments, self.pool)

    def task(self, kind: str, name: str, work: Callable[[], object]) -> Task[[], Any]:
        """Make a Prefect task, to be run once, that calls `work`."""
        self.task_runs += 1

        @task(name=kind, task_run_name=lambda: printable(name), cache_policy=NO_CACHE)
        def step() -> Any:
            return _as_state(work, log)

        return step

    def call(self, kind: str, name: str, work: Callable[[], T]) -> T:
        """Call `work` as a task run. It returns and raises as if it were called directly."""
        state = self.task(kind, name, work)(return_state=True)
        if state.is_cancelled():
            raise Stopped(state.message)
        return cast(T, state.result())


def in_session(work: Callable[[Session], object], given: Session | None, *options: Any) -> Any:
    """Do a flow's work in the given session, or else in a new one on `WorkerPool(*options)`."""

    def run() -> object:
        with ExitStack() as stack:
            session = given or Session(stack.enter_context(WorkerPool(*options)))
            client = stack.enter_context(get_client(sync_client=True))
            pauses: list[State[Any]] = []
            check = partial(_stop_unless_running, client, session.pool, pauses)
            stack.enter_context(repeating(check, _CANCEL_SECONDS))
            try:
                return work(session)
            except Stopped:
                if pauses:
                    leave_run(pauses[-1])
                raise

    return _as_state(run, log_ending)


@contextmanager
def if_stopped(what_is_kept: Callable[[], str]) -> Iterator[None]:
    """If the block's work is stopped, its run's state says what is kept of it."""
    try:
        yield
    except Stopped:
        raise Stopped(f"Stopped. {what_is_kept()}") from None


def _as_state(work: Callable[[], object], report: Callable[[object, int], None]) -> Any:
    """Return what `work` returns. If it is stopped or refused, return a state that says so."""
    try:
        return work()
    except Stopped as stop:
        return Cancelled(message=str(stop) or "Stopped.")
    except (ShotmillError, OSError) as error:
        report(error, logging.ERROR)
        return Failed(message=printable_lines(error), data=error)


def _stop_unless_running(
    client: SyncPrefectClient, pool: WorkerPool, pauses: list[State[Any]]
) -> None:
    """Stop the work if someone has paused, cancelled, ended or deleted this flow run.

    If it is to go on later, its state is added to `pauses`.
    """
    # Work goes on while the server is down. The client may be closed before it gives up.
    with suppress(httpx.HTTPError, RuntimeError):
        with suppress(ObjectNotFound):
            if (state := client.read_flow_run(UUID(flow_run.id)).state) and state.is_running():
                return
            if state and (state.is_paused() or state.is_scheduled()):
                pauses.append(state)
        pool.stopping.set()
