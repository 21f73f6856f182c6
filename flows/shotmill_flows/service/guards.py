"""What stands between browsers and the server: the origin rule, and patience with its database."""

import asyncio
import random
import time
from contextlib import suppress
from ipaddress import ip_address

from starlette.datastructures import URL, Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_BUSY = 503
_PATIENCE_SECONDS = 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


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


def retrying_when_busy(app: ASGIApp) -> ASGIApp:
    """Make a request again if the server answers 503, as Prefect's clients do, but not its UI.

    SQLite rolls back at once a transaction that has read, if another writes before it does.
    """

    async def patient(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await app(scope, receive, send)
        recorded = Recorded(receive)
        deadline, pause = time.monotonic() + _PATIENCE_SECONDS, _FIRST_PAUSE
        while time.monotonic() < deadline:
            if await _answer_unless_busy(app, dict(scope), recorded.replay(), send):
                return None
            await asyncio.sleep(random.uniform(0, pause))
            pause = min(2 * pause, _LONGEST_PAUSE)
        return await app(scope, recorded.replay(), send)

    return patient


async def _answer_unless_busy(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> bool:
    busy = False

    async def pass_on(message: Message) -> None:
        nonlocal busy
        busy = busy or message.get("status") == _BUSY
        if not busy:
            await send(message)

    try:
        await app(scope, receive, pass_on)
    except Exception:  # Starlette answers, and then raises the error that it has answered for.
        if not busy:
            raise
    return not busy


class Recorded:
    """A request that can be received more than once. It holds only what has been asked for."""

    def __init__(self, receive: Receive) -> None:
        self._receive = receive
        self._messages: list[Message] = []

    def replay(self) -> Receive:
        earlier = iter(self._messages.copy())

        async def receive() -> Message:
            if (message := next(earlier, None)) is None:
                self._messages.append(message := await self._receive())
            return message

        return receive
