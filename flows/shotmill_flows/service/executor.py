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
from shotmill_flows.service.deployments import served_crew

_MOST_RUNS = 4  # at a time, sharing the workers. The rest wait their turn
_STOP_SECONDS = 20
_ANNOUNCE_PERIOD = timedelta(seconds=45)
_UNDER_WAY = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}


class _Started(NamedTuple):
    run: FlowRun
    thread: threading.Thread
    pool: WorkerPool


class Executor:
    def __init__(
        self,
        client: SyncPrefectClient,
        flows: Mapping[UUID, Flow[..., Any]],
        new_crew: Callable[[], WorkerPool],
    ) -> None:
        self._client, self._flows, self._new_crew = client, flows, new_crew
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
        newest = {run.deployment_id: run for run in due if run.auto_scheduled}
        for run in due:
            busy = any(s.run.deployment_id == run.deployment_id for s in self._started.values())
            if run.auto_scheduled and run is not newest[run.deployment_id]:
                self._set(run, Cancelled(name="Missed", message="A later run was due as well."))
            elif len(self._started) < _MOST_RUNS and not (busy and run.auto_scheduled):
                self._start(run)

    def _read(self, **conditions: Any) -> list[FlowRun]:
        return self._client.read_flow_runs(
            deployment_filter=DeploymentFilter.model_validate({"id": {"any_": list(self._flows)}}),
            flow_run_filter=FlowRunFilter.model_validate(conditions),
            sort=FlowRunSort.EXPECTED_START_TIME_ASC,
        )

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
