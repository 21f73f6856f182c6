"""Starting Prefect's server in a child process, or finding the one that the user has named.

The server uses the user's own Prefect database. It is started here because Prefect's launchers
leave it open to any web page, block while it loads, and leave it running if its parent is killed.
"""

import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self, cast
from urllib.request import getproxies, proxy_bypass
from uuid import UUID

import httpx

from shotmill.errors import ShotmillError
from shotmill.store.paths import is_loopback
from shotmill_flows.repeating import repeating
from shotmill_flows.service.server_process import Site

_PROCESS = "shotmill_flows.service.server_process"
_STOP_SECONDS = 10
_POLL_SECONDS = 0.1
_WATCH_SECONDS = 1


class Server:
    """A server that begins to load when it is made, and stops when its `with` block ends.

    Given a `site`, it has the UI and the results page, and runs schedules. Without one, it only
    records runs. One that is `held` loads its code, but opens no database until `release`.
    """

    def __init__(
        self, password: str | None, site: Site | None = None, *, held: bool = False
    ) -> None:
        self._password, self._site = password, site
        host, port = (site.host, site.port) if site else ("127.0.0.1", 0)
        try:  # This process holds the socket, so callers wait, and do not fail, during a restart.
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._listener = socket.create_server((host, port), family=family)
        except (OSError, OverflowError) as error:
            raise ShotmillError(f"cannot listen on {host}, port {port}: {error}") from None
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        port = self._listener.getsockname()[1]
        self.origin = str(httpx.URL(scheme="http", host=host, port=port))
        _bypass_proxy(host)
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115 - closed in __exit__
        self._start()
        if not held:
            self.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.stop()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS if self._serving else 0)
        with self._process, self._log, self._listener:
            self._process.kill()

    def release(self) -> None:
        with suppress(BrokenPipeError):  # It has failed, and `kept_up` will say why.
            os.write(cast(Any, self._process.stdin).fileno(), b"\n")

    def stop(self) -> None:
        """Tell the server to stop, and do not wait for it."""
        cast(Any, self._process.stdin).close()

    @contextmanager
    def kept_up(self) -> Iterator[None]:
        """Wait until the server is up, and restart it whenever it dies."""
        self._wait()
        with repeating(self._restart_if_dead, _WATCH_SECONDS):
            yield

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep the server up, and point Prefect at it."""
        from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

        from shotmill_flows.prefect_internals import send_events_and_logs

        settings = {PREFECT_API_URL: f"{self.origin}/api", PREFECT_API_AUTH_STRING: self._password}
        with (
            self.kept_up(),
            temporary_settings({key: value for key, value in settings.items() if value}),
        ):
            try:
                yield
            finally:
                send_events_and_logs(_STOP_SECONDS)

    def has_started(self) -> bool:
        """Whether the server is up or has failed, so that `in_use` will not wait."""
        return bool(select.select([cast(Any, self._process.stdout)], [], [], 0)[0])

    def _restart_if_dead(self) -> None:
        if self._process.poll() is not None:
            print("The server died, and is being started again.", file=sys.stderr)
            self._process.communicate()
            self._start()
            self.release()
            self._wait()

    def _start(self) -> None:
        password = {"PREFECT_SERVER_API_AUTH_STRING": self._password} if self._password else {}
        self._serving, listener = False, self._listener.fileno()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", _PROCESS, str(listener), json.dumps(self._site)],
            env={**os.environ, **password},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            pass_fds=[listener],
            start_new_session=True,  # it must outlast Ctrl-C, to record how the flow ended
        )

    def _wait(self) -> None:
        assert self._process.stdout is not None
        if not self._process.stdout.readline():
            self._log.seek(0)
            cause = (self._log.read().strip().splitlines() or ["it was killed"])[-1]
            raise ShotmillError(
                f"Prefect's server did not start: {cause}\nIf its database is at fault, set "
                "PREFECT_HOME to a new folder."
            )
        self._serving = True


def configured_server() -> str | None:
    """The server that PREFECT_API_URL, or the user's Prefect profile, names. It must answer."""
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    if url := get_current_settings().api.url:
        if is_loopback(host := httpx.URL(url).host):
            _bypass_proxy(host)
        try:
            with get_client(sync_client=True) as client:
                client.request("POST", "/flows/count")
        except (httpx.HTTPError, OSError) as error:
            cause = str(error).partition("\n")[0] or type(error).__name__
            raise ShotmillError(
                f"Prefect's server at {url} does not answer: {cause}. Check that it is running, "
                "that PREFECT_API_AUTH_STRING has its password, and that PREFECT_API_SSL_CERT_FILE "
                "names its CA's certificate if that is private. Or unset PREFECT_API_URL."
            ) from None
    return url


def await_task_runs(flow_run: UUID, count: int) -> None:
    """Wait until the server has recorded the end of `count` task runs.

    It records them some time after it hears of them, and forgets them if it is stopped sooner.
    """
    from prefect.client.orchestration import get_client

    ended = {"state": {"type": {"any_": ["COMPLETED", "CANCELLED", "FAILED"]}}}
    query = {"flow_runs": {"id": {"any_": [str(flow_run)]}}, "task_runs": ended}
    recorded, deadline = 0, time.monotonic() + _STOP_SECONDS
    with get_client(sync_client=True) as client:
        while (found := client.request("POST", "/task_runs/count", json=query).json()) < count:
            if found > recorded:
                recorded, deadline = found, time.monotonic() + _STOP_SECONDS
            if time.monotonic() > deadline:
                return
            time.sleep(_POLL_SECONDS)


def _bypass_proxy(host: str) -> None:
    """Call this machine's server directly. A proxy could not reach it, and would see its password.

    Prefect's HTTP and WebSocket clients take their proxies from the environment alone.
    """
    if not proxy_bypass(host):
        os.environ["no_proxy"] = f"{getproxies().get('no', '')},{host}".lstrip(",")
