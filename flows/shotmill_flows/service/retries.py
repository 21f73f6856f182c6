"""Repeating a request that the server refused because its database was busy."""

import asyncio
import random
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_BUSY = 503
_PATIENCE_SECONDS = 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0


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
