"""Keeping other origins' pages from calling the server through a user's browser."""

from starlette.datastructures import URL, Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from shotmill.store.paths import is_loopback


def for_own_pages_only(app: ASGIApp, *, has_password: bool) -> ASGIApp:
    """Refuse what a page from another origin sends.

    Without a password, also refuse any host name but loopback's. Otherwise such a page could point
    its own name at this machine, and pass as one of ours.
    """

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            headers = Headers(scope=scope)
            host, origin = headers.get("host", ""), headers.get("origin")
            foreign = origin is not None and origin.partition("://")[2] != host
            if foreign or not (has_password or is_loopback(URL(f"//{host}").hostname or "")):
                refusal = PlainTextResponse("Only this server's own pages may call it.", 403)
                return await refusal(scope, receive, send)
        return await app(scope, receive, send)

    return guarded
