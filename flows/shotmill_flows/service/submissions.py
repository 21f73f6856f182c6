"""Refusing a form with a mistake in it when it is submitted, while it is still on the screen."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import httpx
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from shotmill.errors import ShotmillError
from shotmill_flows.prefect_internals import plain_values
from shotmill_flows.service.folders import Folders
from shotmill_flows.service.forms import FORMS, marked_flow
from shotmill_flows.service.retries import Recorded

_SUBMIT = re.compile(r"(/api/deployments/[0-9a-f-]+)/create_flow_run")


def checking_forms(app: ASGIApp, lab: str, folders: Folders) -> ASGIApp:
    """Check what a browser submits. A script gets its run, which then fails with the message."""

    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (submit := _SUBMIT.fullmatch(scope["path"])):
            recorded = Recorded(receive)
            if "origin" in (request := Request(scope, recorded.replay())).headers:
                try:
                    await check(request, submit[1])
                except ShotmillError as error:  # The UI shows `detail`.
                    return await JSONResponse({"detail": str(error)}, 422)(scope, receive, send)
            receive = recorded.replay()
        return await app(scope, receive, send)

    async def check(request: Request, path: str) -> None:
        """The deployment is read as the caller, so one who lacks the password learns nothing."""
        login = [header for header in request.headers.raw if header[0] == b"authorization"]
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), trust_env=False) as api:
            found = await api.get(f"http://localhost{path}", headers=login)
        deployment = found.json() if found.is_success else {}
        if flow := marked_flow(deployment.get("parameter_openapi_schema"), lab):
            given = None
            with suppress(ValueError, TypeError, AttributeError):  # The server refuses such a body.
                given = deployment["parameters"] | ((await request.json()).get("parameters") or {})
            if given is not None:
                now = datetime.now(UTC)
                await run_in_threadpool(FORMS[flow].read, plain_values(given), folders, now)

    return checked
