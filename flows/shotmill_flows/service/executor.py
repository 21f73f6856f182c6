"""Starting the deployments' runs, on threads of this process.

Prefect's own runner starts a process for each run, which takes seconds to import its libraries,
and runs whatever command, environment and pull steps the API holds for it. This one takes nothing
from the API but a run's parameters.
"""

import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple
from uuid import UUID

import httpx
from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State, StateDetails, StateType
from prefect.client.schemas.responses import SetStateStatus
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.logging import get_logger
from prefect.states import Cancelled, Crashed, Failed, Pending

from shotmill.cluster.pool import WorkerPool
from shotmill.errors import ShotmillError
from shotmill_flows.links import Links
from shotmill_flows.logs import log, send_line
from shotmill_flows.nightly import nightly_flow
from shotmill_flows.prefect_internals import (
    SUGGESTED_NAME,
    is_random_name,
    plain_values,
    run_flow,
)
from shotmill_flows.service.deployments import Deployment
from shotmill_flows.service.folders import NIGHTLY_FOLDER, Folders
from shotmill_flows.service.forms import with_overrides
from shotmill_flows.session import Session
from shotmill_flows.terminal import printable_lines

_MOST_RUNS = 4  # at a time, of those that people start
_PAGE_RUNS = 200  # the most that the API gives at once
_STOP_SECONDS = 20
_FIND_SECONDS = 5
_ANNOUNCE_PERIOD = timedelta(seconds=45)
_UNDER_WAY = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING", "PAUSED"]}}
_LOST = "Its end was not recorded. Retry resumes from whatever its store holds."


class _Started(NamedTuple):
    run: FlowRun
    store: Path | None
    thread: Thread
    pool: WorkerPool


def _schedule_of(run: FlowRun) -> UUID | None:
    return run.created_by.id if run.created_by else None


class Executor:
    """Runs the deployments' runs as they fall due. Call `poll` often, and `stop` at the end."""

    def __init__(
        self,
        client: SyncPrefectClient,
        find_deployments: Callable[[], Mapping[UUID, Deployment]],
        folders: Folders,
        links: Links,
        new_pool: Callable[[], WorkerPool],
    ) -> None:
        self._client, self._find_deployments, self._new_pool = client, find_deployments, new_pool
        self._folders, self._links = folders, links
        self._deployments, self._found = find_deployments(), time.monotonic()
        self._started: dict[UUID, _Started] = {}
        self._announced = datetime.fromtimestamp(0, UTC)

    def poll(self) -> None:
        """End the runs that an earlier `serve` left under way, and start those that are due."""
        if time.monotonic() > self._found + _FIND_SECONDS:
            self._deployments, self._found = self._find_deployments(), time.monotonic()
        self._started = {i: each for i, each in self._started.items() if each.thread.is_alive()}
        if not self._deployments:
            return
        for run in self._read(state=_UNDER_WAY):
            if run.state and run.state.is_paused():
                self._keep_pause(run, run.state)
            elif run.id not in self._started:
                cancelling = run.state and run.state.is_cancelling()
                self._set(run, Cancelled() if cancelling else Crashed(message=_LOST))
        self._start_due_runs()

    def stop(self) -> None:
        for started in self._started.values():
            started.pool.stopping.set()
        for started in self._started.values():
            started.thread.join(_STOP_SECONDS)

    def _keep_pause(self, run: FlowRun, state: State[Any]) -> None:
        """Resume a paused run when its time is up, as the UI promises.

        The server would fail the run at its `pause_timeout`, so that time moves to another field.
        """
        with suppress(ObjectNotFound):
            if until := state.state_details.pause_timeout:
                kept: State[Any] = State(
                    type=StateType.PAUSED,
                    name=state.name,
                    message=f"It resumes at {until.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC.",
                    state_details=StateDetails(scheduled_time=until, pause_reschedule=True),
                )
                self._client.set_flow_run_state(run.id, kept, force=True)
            elif (until := state.state_details.scheduled_time) and until <= datetime.now(UTC):
                self._client.resume_flow_run(run.id)

    def _start_due_runs(self) -> None:
        now = datetime.now(UTC)
        if now > self._announced + _ANNOUNCE_PERIOD:
            # This call keeps the deployments "ready". It writes, so polling would lock SQLite.
            self._client.get_scheduled_flow_runs_for_deployments(list(self._deployments), limit=1)
            self._announced = now
        scheduled = {"type": {"any_": ["SCHEDULED"]}}
        due = self._read(state=scheduled, next_scheduled_start_time={"before_": now})
        last_nights = {_schedule_of(run): run for run in due if self._is_night(run)}
        for run in due:
            if run.id in self._started:  # It was resumed before it had come to a stop.
                continue
            if self._is_night(run) and run is not last_nights[_schedule_of(run)]:
                self._set(run, Cancelled(name="Missed", message="A later night was due as well."))
            elif self._is_repeat(run):
                text = "It was submitted twice, and the other run does the work."
                self._end(run, Cancelled(name="Duplicate", message=text), logging.INFO)
            elif not run.auto_scheduled and (writer := self._writer(run)):
                text = (
                    f"{writer.store} is being written by another run, {writer.run.id}. Wait for "
                    "it, or choose another store."
                )
                self._end(run, Failed(message=printable_lines(text)), logging.ERROR)
            elif self._has_room(run):
                self._start(run)

    def _is_night(self, run: FlowRun) -> bool:
        """Whether a schedule made this run of the nightly job, and nobody has retried it."""
        nightly = self._deployment(run).flow is nightly_flow
        return nightly and run.auto_scheduled and not run.run_count

    def _is_repeat(self, run: FlowRun) -> bool:
        """Whether one filling of a form made both this run and one that is under way."""
        return any(
            (other.name, other.deployment_id, other.parameters)
            == (run.name, run.deployment_id, run.parameters)
            for other, *_ in self._started.values()
            if not run.auto_scheduled
        )

    def _has_room(self, run: FlowRun) -> bool:
        """A scheduled run waits only for its own schedule's last run, and for its store.

        A run that someone starts on a busy store fails instead, since they are there to see it.
        """
        others = self._started.values()
        if not run.auto_scheduled:
            return sum(not other.run.auto_scheduled for other in others) < _MOST_RUNS
        return not self._writer(run) and not any(
            _schedule_of(other.run) == _schedule_of(run) for other in others
        )

    def _writer(self, run: FlowRun) -> _Started | None:
        """The run under way that has this one's store, even if it has yet to make it."""
        store = self._store(run)
        return next(
            (each for each in self._started.values() if store and each.store == store), None
        )

    def _store(self, run: FlowRun) -> Path | None:
        if self._deployment(run).flow is nightly_flow:
            return self._folders.results / NIGHTLY_FOLDER
        with suppress(ShotmillError):
            return self._folders.store(str(run.parameters.get("out") or ""))
        return None

    def _deployment(self, run: FlowRun) -> Deployment:
        assert run.deployment_id is not None
        return self._deployments[run.deployment_id]

    def _read(self, **conditions: Any) -> list[FlowRun]:
        read = partial(
            self._client.read_flow_runs,
            deployment_filter=DeploymentFilter.model_validate(
                {"id": {"any_": [*self._deployments]}}
            ),
            flow_run_filter=FlowRunFilter.model_validate(conditions),
            sort=FlowRunSort.EXPECTED_START_TIME_ASC,
            limit=_PAGE_RUNS,
        )
        runs = page = read()
        while len(page) == _PAGE_RUNS:
            runs = runs + (page := read(offset=len(runs)))
        return runs

    def _start(self, run: FlowRun) -> None:
        if not self._set(run, Pending()):
            return
        run, pool = self._client.read_flow_run(run.id), self._new_pool()
        pool.notify = partial(log, level=logging.WARNING)
        arguments = self._execute, run.model_copy(), self._deployment(run), pool
        thread = Thread(target=copy_context().run, args=arguments, daemon=True)
        self._started[run.id] = _Started(run, self._store(run), thread, pool)
        thread.start()

    def _execute(self, run: FlowRun, deployment: Deployment, pool: WorkerPool) -> None:
        try:
            parameters = plain_values(run.parameters)
            if run.auto_scheduled and run.deployment_id:
                defaults = self._client.read_deployment(run.deployment_id).parameters
                parameters = with_overrides(plain_values(defaults), parameters)
            due = run.expected_start_time or datetime.now(UTC)
            arguments = deployment.form.read(parameters, self._folders, due)
            out = Path(arguments["out"]) if "out" in arguments else None
            self._log(run, f"Results: {self._links.url(out)}")
            with pool:
                session = Session(pool, links=self._links)
                run_flow(_flow_for(run, deployment.flow), arguments | {"session": session}, run)
        except Exception as error:
            ended = Failed if isinstance(error, ShotmillError) else Crashed
            with suppress(httpx.HTTPError):  # `poll` ends the run once the server is back.
                self._end(run, ended(message=printable_lines(error)), logging.ERROR)

    def _end(self, run: FlowRun, state: State[Any], level: int) -> None:
        """End a run that its flow cannot. The UI stops reading a run's log once it has ended."""
        self._log(run, str(state.message), level)
        self._set(run, state)

    def _log(self, run: FlowRun, text: str, level: int = logging.INFO) -> None:
        """Add to a run's log at once, from outside its flow."""
        get_logger("shotmill").log(level, "Flow run %r - %s", run.name, text)
        send_line(self._client, run.id, text, level)

    def _set(self, run: FlowRun, state: State[Any]) -> bool:
        with suppress(ObjectNotFound):
            return self._client.set_flow_run_state(run.id, state).status == SetStateStatus.ACCEPT
        return False


def _flow_for(run: FlowRun, flow: Flow[..., Any]) -> Flow[..., Any]:
    """The flow, set to keep a name that someone gave to the run, and to replace a random one."""
    # The form has checked the parameters. Prefect would also load any block that they name.
    served, name = flow.with_options(validate_parameters=False), run.name
    describe: Any = flow.flow_run_name
    if SUGGESTED_NAME.fullmatch(name):
        served.flow_run_name = lambda: f"{describe()} ({name})"
    elif not is_random_name(name):
        served.flow_run_name = None
    return served
