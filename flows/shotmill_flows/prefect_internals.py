"""All that we use of Prefect beyond its documented interface. Check it at each minor release."""

import re
from functools import cache
from typing import Any, NoReturn, cast

from prefect import Flow, flow_engine, get_client
from prefect.client.schemas.objects import FlowRun, State
from prefect.events.worker import EventsWorker
from prefect.exceptions import Abort, ObjectNotFound, Pause
from prefect.logging.handlers import APILogWorker
from prefect.states import Cancelled
from prefect.utilities.callables import parameter_schema
from starlette.types import ASGIApp

from shotmill.errors import ShotmillError

# The UI's form begins with a name of this shape, which someone might also type.
SUGGESTED_NAME = re.compile(
    "(Awesome|Rustic|Small|Gorgeous|Fantastic|Sleek|Intelligent|Unbranded|Refined|Licensed|Generic"
    "|Practical|Ergonomic|Handcrafted|Tasty|Handmade|Incredible)-[A-Z].{1,5}"
)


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


def leave_run(state: State[Any]) -> NoReturn:
    """End the flow that calls this, and leave its run in the state that the server has for it."""
    raise Pause(state=state)


def is_random_name(name: str) -> bool:
    """Whether the server could have made up this name, as it does for a run that has none."""
    words = name.split("-")
    return (
        len(words) == 2 and words[0] in _name_words("adj_any") and words[1] in _name_words("subj")
    )


@cache
def _name_words(kind: str) -> frozenset[str]:
    from coolname.data import config

    entry: Any = config[kind]
    return frozenset(entry.get("words", ())).union(*map(_name_words, entry.get("lists", ())))


def plain_values(parameters: dict[str, Any]) -> dict[str, Any]:
    """The UI sends some fields as JSON text, and the server leaves a schedule's as they came."""
    # This imports SQLAlchemy, which only `serve` needs.
    from prefect.utilities.schema_tools.hydration import HydrationContext, HydrationError, hydrate

    try:
        return hydrate(parameters, HydrationContext(raise_on_error=True))
    except HydrationError as error:
        raise ShotmillError(f"a field of the form cannot be read: {error}") from None


def form_schema(form: type) -> dict[str, Any]:
    """The schema from which the UI draws a form for this class's parameters.

    Nested fields are given positions, the required ones first, since PostgreSQL reorders JSON keys.
    """
    schema = parameter_schema(form).model_dump_for_openapi()
    for model in schema.get("definitions", {}).values():
        fields = model.get("properties", {})
        for position, name in enumerate(dict.fromkeys([*model.get("required", ()), *fields])):
            fields[name]["position"] = position
    return schema


def send_events_and_logs(seconds: float) -> None:
    """Wait, for so long at most, until the server has all that is queued for it."""
    for sender in (EventsWorker, APILogWorker):
        sender.drain_all(timeout=seconds)


def server_app(*, whole: bool) -> ASGIApp:
    """Prefect's server. Unless it is `whole`, it has no UI and runs no schedules."""
    from prefect.server.api.server import create_app  # This takes seconds to import.

    return create_app(ephemeral=not whole, final=True)
