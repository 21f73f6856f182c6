"""The deployments that `serve` keeps on Prefect's server: a flow and a form for each."""

from importlib.metadata import version
from typing import Any, NamedTuple
from uuid import UUID

from prefect import Flow
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.filters import FlowFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule
from prefect.exceptions import ObjectNotFound

from shotmill import BuiltIn, Relay, Stop, Sweep
from shotmill_flows.nightly import nightly_flow
from shotmill_flows.service.forms import FORMS, Form, mark, marked_flow
from shotmill_flows.study import study_flow
from shotmill_flows.sweep import sweep_flow
from shotmill_flows.tune import tune_flow


class Deployment(NamedTuple):
    flow: Flow[..., Any]
    parameters: dict[str, Any]  # what its form begins with

    @property
    def form(self) -> type[Form]:
        return FORMS[self.flow.name]


_SWEEP = Sweep(
    stop=Stop(max_errors=100, max_seconds=60),
    problems=(BuiltIn(code=("bb72",), p=(0.003, 0.004, 0.005)),),
).model_dump(mode="json", exclude_none=True)
_TUNED = {
    "problems": [{"code": ["bb72"], "p": [0.005]}],
    "decoders": [Relay(detectors="basis").model_dump(mode="json", exclude_none=True)],
}

_DEPLOYMENTS = {
    each.flow.name: each
    for each in (
        Deployment(sweep_flow, {"sweep": _SWEEP, "out": "sweep.zarr"}),
        Deployment(study_flow, {"study": "amortization"}),
        Deployment(tune_flow, {"sweep": _TUNED}),
        Deployment(nightly_flow, {}),
    )
}


def deploy(
    client: SyncPrefectClient, name: str, nightly: CronSchedule | None, page: str | None = None
) -> None:
    """Create the deployments that are missing. Their descriptions link to `page`.

    Of one that exists, only the form, the entrypoint and the version are updated. People edit the
    rest in the UI.
    """
    for flow_name, each in _DEPLOYMENTS.items():
        try:
            _update(client, client.read_deployment_by_name(f"{flow_name}/{name}"), each, name)
        except ObjectNotFound:
            ours = _our_fields(each, name)
            if each.flow is nightly_flow:
                if nightly is None:
                    continue
                ours["schedules"] = [DeploymentScheduleCreate(schedule=nightly)]
            summary = (each.form.__doc__ or "").partition("\n")[0]
            client.create_deployment(
                client.create_flow(each.flow),
                name,
                description=f"{summary}\n\n[Open the results]({page})" if page else summary,
                parameters=each.parameters,
                enforce_parameter_schema=False,  # The forms take more than their schemas say.
                **ours,
            )


def find_deployments(client: SyncPrefectClient, name: str) -> dict[UUID, Deployment]:
    """Those that `deploy` made, and the duplicates that people have made of them, by their ids."""
    flows = FlowFilter.model_validate({"name": {"any_": [*_DEPLOYMENTS]}})
    deployments = {}
    for found in client.read_deployments(flow_filter=flows):
        if flow_name := marked_flow(found.parameter_openapi_schema, name):
            deployments[found.id] = _DEPLOYMENTS[flow_name]
            if found.version != version("shotmill"):
                _update(client, found, deployments[found.id], name)
    return deployments


def _update(
    client: SyncPrefectClient, found: DeploymentResponse, deployment: Deployment, name: str
) -> None:
    """An update deletes the scheduled runs, and could lose one that is nearly due. So it is made
    only if something differs."""
    ours = _our_fields(deployment, name)
    if any(getattr(found, field) != value for field, value in ours.items()):
        client.update_deployment(found.id, DeploymentUpdate(**ours))


def _our_fields(deployment: Deployment, name: str) -> dict[str, Any]:
    flow = deployment.flow
    return {
        "version": version("shotmill"),
        "parameter_openapi_schema": deployment.form.ui_schema() | mark(flow.name, name),
        # It is never loaded. Without one, the UI calls the deployment deprecated.
        "entrypoint": f"{flow.fn.__module__}.{flow.fn.__name__}",
    }
