"""The flows that the UI offers. Their parameters are the forms, and name no cluster and no code."""

import logging
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect import Flow, flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound
from prefect.runtime import flow_run

from shotmill import BuiltIn, Relay, Stop, Sweep
from shotmill.bench.run import open_study
from shotmill.bench.studies import StudyName, built_in_study
from shotmill.cluster.pool import WorkerPool
from shotmill.errors import ShotmillError
from shotmill.nightly.spec import Nightly
from shotmill.sweep.run import open_run
from shotmill.sweep.search import Search
from shotmill.sweep.spec import OpenSweep
from shotmill_flows.nightly import run_night
from shotmill_flows.service.folders import NIGHTLY_FOLDER, Folders
from shotmill_flows.steps import as_state, log
from shotmill_flows.study import finish_study
from shotmill_flows.sweep import describe, finish_sweep, name_run
from shotmill_flows.tune import finish_search

# The workers of the run on this thread.
served_crew: ContextVar[WorkerPool] = ContextVar("served_crew")

_EXAMPLE = Sweep(
    stop=Stop(max_errors=100, max_seconds=60),
    problems=(BuiltIn(code=("bb72",), p=(0.003, 0.004, 0.005)),),
    decoders=(Relay(detectors="basis"),),
)


def deploy(
    client: SyncPrefectClient,
    name: str,
    folders: Folders,
    nightly: Path | None,
    cron: CronSchedule | None,
) -> dict[UUID, Flow[..., Any]]:
    """Create or update the deployments. Returns each one's flow, by its id."""

    @flow(name="sweep", flow_run_name=name_run, persist_result=False)
    def served_sweep(sweep: Sweep, out: str) -> Any:
        """Decode every problem with every decoder, until a limit is reached.

        Args:
            sweep: The problems, the decoders, and when to stop. Files are in the inputs folder.
            out: The store, in the results folder. Only the shots that it lacks are added.
        """

        def work(pool: WorkerPool) -> None:
            with open_run(folders.sweep(sweep), folders.store(out), pool) as run:
                log(f"Storing in {run.path}")
                finish_sweep(run)

        return _with_crew(work)

    @flow(name="study", flow_run_name="{study} study", persist_result=False)
    def served_study(study: StudyName, out: str = "") -> Any:
        """Time the workers' devices, and explain what is seen.

        Args:
            study: Which question to answer. All but amortization and decoder need a GPU.
            out: The store, in the results folder. If empty, it is named for the study and the time.
        """

        def work(pool: WorkerPool) -> None:
            began = f"{flow_run.scheduled_start_time:%Y%m%dT%H%M%SZ}"  # the same on a retry
            store = folders.store(out or f"{study}-{began}")
            with open_study(built_in_study(study), store, pool) as run:
                log(f"Storing in {run.path}")
                finish_study(run)

        return _with_crew(work)

    @flow(name="tune", flow_run_name=_name_search, persist_result=False)
    def served_tune(sweep: OpenSweep, seconds: float = 300) -> Any:
        """Search for the settings with which a decoder makes the fewest errors.

        Args:
            sweep: One problem, and one decoder to start from. Its limits are not used.
            seconds: The time budget.
        """
        return _with_crew(lambda pool: finish_search(Search(folders.sweep(sweep), pool, seconds)))

    @flow(name="nightly", flow_run_name=_name_night, persist_result=False)
    def served_nightly() -> Any:
        """Run the checks, studies and sweeps of the nightly spec, within its time budget."""
        if nightly is None:
            raise ShotmillError("serve was started without --nightly. Pause this deployment.")
        folder = folders.results / NIGHTLY_FOLDER
        return _with_crew(lambda pool: run_night(Nightly.from_file(nightly), folder, pool))

    def create(served: Flow[..., Any], **defaults: Any) -> tuple[UUID, Flow[..., Any]]:
        """Only the form and the version are ours to update. People edit the rest in the UI."""
        ours: dict[str, Any] = {
            "version": version("shotmill"),
            "parameter_openapi_schema": served.parameters.model_dump_for_openapi(),
        }
        try:
            found = client.read_deployment_by_name(f"{served.name}/{name}")
        except ObjectNotFound:
            return client.create_deployment(
                client.create_flow(served),
                name,
                description=(served.description or "").partition("\n")[0],
                enforce_parameter_schema=False,  # the models take more than their schemas say
                **ours,
                **defaults,
            ), served
        # An update deletes the runs that are scheduled, and one that is nearly due could be lost.
        if any(getattr(found, field) != value for field, value in ours.items()):
            client.update_deployment(found.id, DeploymentUpdate(**ours))
        return found.id, served

    sweep = _EXAMPLE.model_dump(mode="json", exclude_none=True)
    tuned = {"problems": [{"code": ["bb72"], "p": [0.005]}], "decoders": sweep["decoders"]}
    deployments = [
        create(served_sweep, parameters={"sweep": sweep, "out": "sweep.zarr"}),
        create(served_study, parameters={"study": "amortization"}),
        create(served_tune, parameters={"sweep": tuned}),
    ]
    if cron:
        schedule = DeploymentScheduleCreate(schedule=cron)
        deployments.append(create(served_nightly, schedules=[schedule]))
    else:
        with suppress(ObjectNotFound):  # One from an earlier start would pile up late runs.
            deployments.append(
                (client.read_deployment_by_name(f"nightly/{name}").id, served_nightly)
            )
    return dict(deployments)


def _with_crew(work: Callable[[WorkerPool], object]) -> Any:
    pool = served_crew.get()
    pool.notify = partial(log, level=logging.WARNING)
    return as_state(lambda: work(pool))


def _name_search() -> str:
    return f"tuning {describe(flow_run.parameters['sweep'])}"


def _name_night() -> str:
    return f"night of {flow_run.scheduled_start_time:%Y-%m-%d %H:%M} UTC"
