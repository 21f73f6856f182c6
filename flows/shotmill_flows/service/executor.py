"""Starting the deployments' runs, on threads of this process.

Prefect's own runner starts a process for each run, which takes seconds to import its libraries,
and runs whatever command, environment and pull steps the API holds for it. This one takes nothing
from the API but a run's parameters.
"""

import logging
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
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.responses import SetStateStatus
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled, Crashed, Failed, Pending
from pydantic import ValidationError

from shotmill.cluster.pool import WorkerPool
from shotmill.errors import ShotmillError
from shotmill.strict import explain
from shotmill_flows.prefect_internals import log_error, run_flow
from shotmill_flows.service.deployments import NIGHTLY, Deployment
from shotmill_flows.service.folders import NIGHTLY_FOLDER, Folders
from shotmill_flows.session import Session, log
from shotmill_flows.terminal import printable_lines

_MOST_RUNS = 4  # at a time, of those that people start
_PAGE_RUNS = 200  # the most that the API gives at once
_STOP_SECONDS = 20
_ANNOUNCE_PERIOD = timedelta(seconds=45)
_UNDER_WAY = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}


class _Started(NamedTuple):
    run: FlowRun
    thread: Thread
    pool: WorkerPool


def _schedule_of(run: FlowRun) -> UUID | None:
    return run.created_by.id if run.created_by else None


class Executor:
    """Runs the deployments' runs as they fall due. Call `poll` often, and `stop` at the end."""

    def __init__(
        self,
        client: SyncPrefectClient,
        deployments: Mapping[UUID, Deployment],
        folders: Folders,
        new_pool: Callable[[], WorkerPool],
    ) -> None:
        self._client, self._deployments, self._new_pool = client, deployments, new_pool
        self._folders = folders
        self._started: dict[UUID, _Started] = {}
        self._announced = datetime.fromtimestamp(0, UTC)

    def poll(self) -> None:
        """End the runs that an earlier `serve` left under way, and start those that are due."""
        self._started = {i: each for i, each in self._started.items() if each.thread.is_alive()}
        for run in self._read(state=_UNDER_WAY):
            if run.id not in self._started:
                lost = "Its end was not recorded. What was finished is stored, and Retry resumes."
                cancelling = run.state and run.state.is_cancelling()
                self._set(run, (Cancelled if cancelling else Crashed)(message=lost))
        self._start_due_runs()

    def stop(self) -> None:
        for started in self._started.values():
            started.pool.stopping.set()
        for started in self._started.values():
            started.thread.join(_STOP_SECONDS)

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
            if self._is_night(run) and run is not last_nights[_schedule_of(run)]:
                self._set(run, Cancelled(name="Missed", message="A later night was due as well."))
            elif self._has_room(run):
                self._start(run)

    def _is_night(self, run: FlowRun) -> bool:
        """Whether a schedule made this run of the nightly job, and nobody has retried it."""
        return run.auto_scheduled and not run.run_count and self._deployment(run) is NIGHTLY

    def _has_room(self, run: FlowRun) -> bool:
        """A scheduled run waits only for its own schedule's last run, and for its store.

        A run that someone starts on a busy store fails instead, since they are there to see it.
        """
        others = [each.run for each in self._started.values()]
        if not run.auto_scheduled:
            return sum(not other.auto_scheduled for other in others) < _MOST_RUNS
        store = self._store(run)
        return not any(
            _schedule_of(other) == _schedule_of(run) or (store and store == self._store(other))
            for other in others
        )

    def _store(self, run: FlowRun) -> Path | None:
        if self._deployment(run) is NIGHTLY:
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
        thread = Thread(target=copy_context().run, args=(self._execute, run, pool), daemon=True)
        self._started[run.id] = _Started(run, thread, pool)
        thread.start()

    def _execute(self, run: FlowRun, pool: WorkerPool) -> None:
        flow, form, _ = self._deployment(run)
        try:
            due = run.expected_start_time or datetime.now(UTC)
            arguments = form.model_validate(run.parameters).arguments(self._folders, due)
            with pool:
                # The form has checked them. Prefect would also load any block that they name.
                flow = flow.with_options(validate_parameters=False)
                run_flow(flow, arguments | {"session": Session(pool)}, run)
        except Exception as error:
            invalid = isinstance(error, ValidationError) and explain(error, run.parameters)
            log_error(run, message := printable_lines(invalid or error))
            refused = invalid or isinstance(error, ShotmillError)
            with suppress(httpx.HTTPError):  # `poll` ends the run once the server is back.
                self._set(run, (Failed if refused else Crashed)(message=message))

    def _set(self, run: FlowRun, state: State[Any]) -> bool:
        with suppress(ObjectNotFound):
            return self._client.set_flow_run_state(run.id, state).status == SetStateStatus.ACCEPT
        return False
