"""All that we use of Prefect beyond its documented interface. Check it at each minor release."""

from typing import Any, cast

from prefect import Flow, flow_engine, get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.events.worker import EventsWorker
from prefect.exceptions import Abort, ObjectNotFound, Pause
from prefect.logging.handlers import APILogWorker
from prefect.logging.loggers import flow_run_logger
from prefect.states import Cancelled
from prefect.utilities.callables import parameter_schema
from starlette.types import ASGIApp


def run_flow(
    flow: Flow[..., Any], parameters: dict[str, Any], run: FlowRun | None = None
) -> State[Any]:
    """Run a flow on this thread, as `run` or else as a new flow run, and return its last state."""
    try:
        state = cast(State[Any], flow_engine.run_flow(flow, run, parameters, return_type="state"))
    except (Abort, Pause, ObjectNotFound):  # Someone ended, paused or deleted it in the UI.
        return Cancelled()
    if state.is_cancelling() and (identity := state.state_details.flow_run_id):
        with get_client(sync_client=True) as client:  # Cancel came as the work began or ended.
            client.set_flow_run_state(identity, state := Cancelled())
    return state


def log_error(run: FlowRun, text: str) -> None:
    """Add to the log of a flow run whose flow has not been called."""
    flow_run_logger(run).error("%s", text)


def form_schema(form: type) -> dict[str, Any]:
    """The schema from which the UI draws a form for this class's parameters."""
    return parameter_schema(form).model_dump_for_openapi()


def send_events_and_logs(seconds: float) -> None:
    """Wait, for so long at most, until the server has all that is queued for it."""
    for sender in (EventsWorker, APILogWorker):
        sender.drain_all(timeout=seconds)


def server_app(*, whole: bool) -> ASGIApp:
    """Prefect's server. Unless it is `whole`, it has no UI and runs no schedules."""
    from prefect.server.api.server import create_app  # This takes seconds to import.

    return create_app(ephemeral=not whole, final=True)
