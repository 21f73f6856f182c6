"""A Prefect server that lasts as long as one command, for users who have none of their own.

It is Prefect's ephemeral server, on the user's own Prefect database. It is started here because
Prefect's launcher leaves it without a password, blocks while it loads, and leaves it running if
its parent is killed. Run as a module, this file is that server.
"""

import asyncio
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self
from uuid import UUID

from shotmill.errors import ShotmillError

_STOP_SECONDS = 10
_POLL_SECONDS = 0.1


class EmbeddedServer:
    """Starts loading when it is made, and stops when its block ends."""

    def __init__(self) -> None:
        self._password = f"shotmill:{secrets.token_urlsafe()}"
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 - closed in __exit__
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env={**os.environ, "PREFECT_SERVER_API_AUTH_STRING": self._password},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            start_new_session=True,  # it must outlast Ctrl-C, to record how the flow ended
        )
        self._serving = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=_STOP_SECONDS if self._serving else 0)
        with self._process, self._log:
            self._process.kill()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Wait until the server is up, and point Prefect at it."""
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker
        from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

        assert self._process.stdout is not None
        if not (url := self._process.stdout.readline().strip()):
            self._log.seek(0)
            cause = (self._log.read().strip().splitlines() or ["it was killed"])[-1]
            raise ShotmillError(
                f"Prefect's server did not start: {cause}\nSet PREFECT_HOME to a new folder, "
                "or run with --no-prefect."
            )
        self._serving = True
        with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: self._password}):
            try:
                yield
            finally:
                for sender in (EventsWorker, APILogWorker):
                    sender.drain_all(timeout=_STOP_SECONDS)


def await_task_runs(flow_run: UUID, count: int) -> None:
    """A server records task runs some time after it hears of them, and forgets them if stopped."""
    from prefect.client.orchestration import get_client

    ended = {"state": {"type": {"any_": ["COMPLETED", "CANCELLED", "FAILED"]}}}
    query = {"flow_runs": {"id": {"any_": [str(flow_run)]}}, "task_runs": ended}
    recorded, deadline = 0, time.monotonic() + _STOP_SECONDS
    with get_client(sync_client=True) as client:
        while recorded < count and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            before, recorded = (
                recorded,
                client.request("POST", "/task_runs/count", json=query).json(),
            )
            if recorded > before:
                deadline = time.monotonic() + _STOP_SECONDS


async def _serve() -> None:
    """Print the API's address once it is up, and serve until standard input closes."""
    import filelock
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.settings import get_current_settings

    app = create_app(ephemeral=True, final=True)
    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1))
    listener = socket.create_server(("127.0.0.1", 0))
    home = get_current_settings().home
    with filelock.FileLock(home / "shotmill-start.lock"):  # two must not migrate one database
        serving = asyncio.create_task(server.serve([listener]))
        while not server.started:
            if (await asyncio.wait([serving], timeout=0.02))[0]:
                return
    with suppress(BrokenPipeError):
        print(f"http://127.0.0.1:{listener.getsockname()[1]}/api", flush=True)
    await asyncio.to_thread(sys.stdin.read)
    server.should_exit = True
    await serving


if __name__ == "__main__":
    asyncio.run(_serve())
