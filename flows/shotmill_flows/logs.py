"""Adding lines to a run's log in Prefect."""

import logging
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import httpx
from prefect import get_client, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import LogCreate
from prefect.runtime import flow_run

from shotmill_flows.terminal import printable_lines


def log(text: object, level: int = logging.INFO) -> None:
    """Add a line to the log of the flow run or task run. Logs are often read on a terminal."""
    get_run_logger().log(level, "%s", printable_lines(text))


def log_ending(text: object, level: int = logging.INFO) -> None:
    """Add the flow run's last line, and wait until the server has it.

    Prefect sends lines every few seconds, and its UI stops reading a log once the run has ended.
    """
    line, queued = printable_lines(text), True
    with suppress(httpx.HTTPError), get_client(sync_client=True) as client:
        send_line(client, UUID(flow_run.id), line, level)
        queued = False
    get_run_logger().log(level, "%s", line, extra={"send_to_api": queued})


def send_line(client: SyncPrefectClient, run: UUID, text: str, level: int) -> None:
    """Add to any flow run's log at once."""
    now: Any = datetime.now(UTC)
    client.create_logs(
        [LogCreate(name="shotmill", level=level, message=text, timestamp=now, flow_run_id=run)]
    )
