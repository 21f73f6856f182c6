"""Starting and cancelling the deployments' runs, on threads of this process.

Prefect's own runner starts a process for each run, which takes seconds to import its libraries,
and runs whatever command, environment and pull steps the API holds for it. This one takes nothing
from the API but a run's parameters.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID

import httpx
from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun, State
from prefect.client.schemas.responses import SetStateStatus
from prefect.client.schemas.sorting import FlowRunSort
from prefect.exceptions import Abort, ObjectNotFound, Pause
from prefect.flow_engine import run_flow
from prefect.states import Cancelled, Crashed, Pending

from shotmill.cluster.pool import WorkerPool
from shotmill.errors import ShotmillError
from shotmill_flows.service.deployments import served_crew
from shotmill_flows.service.folders import NIGHTLY_FOLDER, Folders

_MOST_RUNS = 4  # at a time, sharing the workers. The rest wait their turn
_PAGE_RUNS = 200  # the most that the API gives at once
_STOP_SECONDS = 20
_ANNOUNCE_PERIOD = timedelta(seconds=45)
_UNDER_WAY = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}


class _Started(NamedTuple):
    run: FlowRun
    thread: threading.Thread
    pool: WorkerPool


def _schedule_of(run: FlowRun) -> UUID | None:
    return run.created_by.id if run.created_by else None


class Executor:
    def __init__(
        self,
        client: SyncPrefectClient,
        flows: Mapping[UUID, Flow[..., Any]],
        folders: Folders,
        new_crew: Callable[[], WorkerPool],
    ) -> None:
        self._client, self._flows, self._new_crew = client, flows, new_crew
        self._folders = folders
        self._started: dict[UUID, _Started] = {}
        self._announced = datetime.fromtimestamp(0, UTC)

    def poll(self) -> None:
        """Bring what is running here and what the server believes into line."""
        self._started = {i: each for i, each in self._started.items() if each.thread.is_alive()}
        under_way = self._read(state=_UNDER_WAY)
        wanted = {run.id for run in under_way if run.state and not run.state.is_cancelling()}
        for identity in self._started.keys() - wanted:  # cancelled, deleted, or just ending
            self._started[identity].pool.stopping.set()
        for run in under_way:
            if run.id not in self._started:
                lost = "Its end was not recorded. What was finished is stored, and Retry resumes."
                self._set(run, (Crashed if run.id in wanted else Cancelled)(message=lost))
        self._start_due_runs()

    def stop(self) -> None:
        for started in self._started.values():
            started.pool.stopping.set()
        for started in self._started.values():
            started.thread.join(_STOP_SECONDS)

    def _start_due_runs(self) -> None:
        now = datetime.now(UTC)
        if now > self._announced + _ANNOUNCE_PERIOD:
            # Keeps the deployments "ready". It writes, and would often lock SQLite against users.
            self._client.get_scheduled_flow_runs_for_deployments(list(self._flows), limit=1)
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
        return run.auto_scheduled and not run.run_count and self._name(run) == "nightly"

    def _has_room(self, run: FlowRun) -> bool:
        """Runs that people start never take the places of scheduled ones, nor those the night's.

        A scheduled run also waits for its store, since nobody is there to try it again.
        """
        others = [each.run for each in self._started.values()]
        if run.auto_scheduled and self._store(run) in filter(None, map(self._store, others)):
            return False
        alike = sum(other.auto_scheduled == run.auto_scheduled for other in others)
        return alike < _MOST_RUNS or self._is_night(run)

    def _store(self, run: FlowRun) -> Path | None:
        if self._name(run) == "nightly":
            return self._folders.results / NIGHTLY_FOLDER
        with suppress(ShotmillError):
            return self._folders.store(str(run.parameters.get("out") or ""))
        return None

    def _name(self, run: FlowRun) -> str:
        assert run.deployment_id is not None
        return self._flows[run.deployment_id].name

    def _read(self, **conditions: Any) -> list[FlowRun]:
        runs: list[FlowRun] = []
        ours = DeploymentFilter.model_validate({"id": {"any_": list(self._flows)}})
        while True:
            runs += (
                page := self._client.read_flow_runs(
                    deployment_filter=ours,
                    flow_run_filter=FlowRunFilter.model_validate(conditions),
                    sort=FlowRunSort.EXPECTED_START_TIME_ASC,
                    limit=_PAGE_RUNS,
                    offset=len(runs),
                )
            )
            if len(page) < _PAGE_RUNS:
                return runs

    def _start(self, run: FlowRun) -> None:
        if not self._set(run, Pending()):
            return
        run, pool = self._client.read_flow_run(run.id), self._new_crew()

        def execute() -> None:
            assert run.deployment_id is not None
            served_crew.set(pool)
            try:
                with pool, suppress(Abort, Pause):
                    run_flow(self._flows[run.deployment_id], run, return_type="state")
            except Exception as error:  # such as an unknown parameter
                with suppress(httpx.HTTPError):  # then `poll` tidies up, once the server is back
                    self._set(run, Crashed(message=str(error)))

        thread = threading.Thread(target=copy_context().run, args=(execute,), daemon=True)
        self._started[run.id] = _Started(run, thread, pool)
        thread.start()

    def _set(self, run: FlowRun, state: State[Any]) -> bool:
        with suppress(ObjectNotFound):
            return self._client.set_flow_run_state(run.id, state).status == SetStateStatus.ACCEPT
        return False
