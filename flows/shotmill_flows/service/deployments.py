"""The deployments that `serve` keeps on Prefect's server: a flow and a form for each."""

from importlib.metadata import version
from typing import Any, NamedTuple
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound

from shotmill import BuiltIn, Relay, Stop, Sweep
from shotmill_flows.nightly import nightly_flow
from shotmill_flows.prefect_internals import form_schema
from shotmill_flows.service.forms import Form, NightlyForm, StudyForm, SweepForm, TuneForm
from shotmill_flows.study import study_flow
from shotmill_flows.sweep import sweep_flow
from shotmill_flows.tune import tune_flow


class Deployment(NamedTuple):
    flow: Flow[..., Any]
    form: type[Form]
    defaults: dict[str, Any]  # what the form holds until someone edits the deployment


_SWEEP = Sweep(
    stop=Stop(max_errors=100, max_seconds=60),
    problems=(BuiltIn(code=("bb72",), p=(0.003, 0.004, 0.005)),),
    decoders=(Relay(detectors="basis"),),
).model_dump(mode="json", exclude_none=True)
_TUNED = {"problems": [{"code": ["bb72"], "p": [0.005]}], "decoders": _SWEEP["decoders"]}

NIGHTLY = Deployment(nightly_flow, NightlyForm, {})
_DEPLOYMENTS = (
    Deployment(sweep_flow, SweepForm, {"sweep": _SWEEP, "out": "sweep.zarr"}),
    Deployment(study_flow, StudyForm, {"study": "amortization"}),
    Deployment(tune_flow, TuneForm, {"sweep": _TUNED}),
    NIGHTLY,
)


def deploy(
    client: SyncPrefectClient, name: str, nightly: CronSchedule | None
) -> dict[UUID, Deployment]:
    """Create the deployments that are missing, and return all of them by their ids.

    Of one that exists, only the form and the version are updated. People edit the rest in the UI.
    """
    deployed = {}
    for each in _DEPLOYMENTS:
        ours: dict[str, Any] = {
            "version": version("shotmill"),
            "parameter_openapi_schema": form_schema(each.form),
        }
        try:
            found = client.read_deployment_by_name(f"{each.flow.name}/{name}")
        except ObjectNotFound:
            if each is NIGHTLY:
                if nightly is None:
                    continue
                ours["schedules"] = [DeploymentScheduleCreate(schedule=nightly)]
            identity = client.create_deployment(
                client.create_flow(each.flow),
                name,
                description=(each.form.__doc__ or "").partition("\n")[0],
                parameters=each.defaults,
                enforce_parameter_schema=False,  # The forms take more than their schemas say.
                **ours,
            )
        else:
            identity = found.id
            # An update deletes the scheduled runs, and one that is nearly due could be lost.
            if any(getattr(found, field) != value for field, value in ours.items()):
                client.update_deployment(identity, DeploymentUpdate(**ours))
        deployed[identity] = each
    return deployed
