"""The Prefect server that records a command's run: the user's, or else a temporary one.

A temporary server takes seconds to load. So this module imports nothing slow, and a command
enters `recording` before its other imports.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from uuid import UUID

from shotmill_flows.garbage import collect_less_often
from shotmill_flows.prefect_home import redirect_unwritable_home
from shotmill_flows.service.server import Server, await_task_runs, configured_server


class Recorder(ExitStack):
    """A context manager. Its temporary server touches no database until `start` is called."""

    def __init__(self) -> None:
        super().__init__()
        redirect_unwritable_home()
        self._server: Server | None = None
        if not os.environ.get("PREFECT_API_URL"):
            password = f"shotmill:{secrets.token_urlsafe()}"
            self._server = self.enter_context(Server(password, held=True))

    def start(self) -> None:
        """Check the server that the user has named, or else let the temporary one start."""
        if configured_server():  # A profile may name one too, but reading it is slow.
            self._server = None
            self.close()
        elif self._server:
            self._server.release()

    def has_started(self) -> bool:
        """Whether `in_use` will not wait."""
        return self._server is None or self._server.has_started()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Point Prefect at the server. A temporary one begins to stop when the block ends."""
        with ExitStack() as stack:
            if self._server:
                stack.callback(self._server.stop)
                stack.enter_context(self._server.in_use())
            yield

    def await_task_runs(self, flow_run: UUID, count: int) -> None:
        """Wait until these task runs would outlast the server."""
        if self._server:
            await_task_runs(flow_run, count)


@contextmanager
def recording(prefect: bool) -> Iterator[Recorder | None]:
    """Prepare this process to run a job. It gives None if the job is to run without Prefect."""
    collect_less_often()
    # The command shows what Prefect's log would, and reports an error once.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with ExitStack() as stack:
        yield stack.enter_context(Recorder()) if prefect else None
