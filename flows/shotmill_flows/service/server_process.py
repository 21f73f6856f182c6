"""The child process that `Server` starts: Prefect's server, and the results page.

Its arguments are the descriptor of a socket to listen on, and a `Site` as JSON. Its imports are
inside its functions, since the parent imports `Site` and must start quickly.
"""

import asyncio
import json
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from starlette.types import ASGIApp

from shotmill_flows.garbage import collect_less_often
from shotmill_flows.service.origins import for_own_pages_only
from shotmill_flows.service.retries import retrying_when_busy


class Site(NamedTuple):
    """What `serve` offers to browsers. If it has `joined` a server, that is the results alone."""

    host: str
    port: int
    name: str
    inputs: str
    results: str
    nightly: str | None
    joined: bool


def _app(site: Site | None, password: str | None) -> ASGIApp:
    from starlette.responses import RedirectResponse

    from shotmill_flows.prefect_internals import server_app

    if site is None:
        return server_app(whole=False)
    from shotmill_flows.links import ROOT
    from shotmill_flows.service.folders import Folders
    from shotmill_flows.service.page.app import with_results_page
    from shotmill_flows.service.submissions import checking_forms

    nightly = Path(site.nightly) if site.nightly else None
    folders = Folders(Path(site.inputs), Path(site.results), nightly)
    app: ASGIApp = RedirectResponse(ROOT)
    if not site.joined:
        app = checking_forms(retrying_when_busy(server_app(whole=True)), site.name, folders)
    return with_results_page(app, folders.results, password, has_ui=not site.joined)


def _await_release() -> None:
    if not sys.stdin.readline():
        os._exit(0)  # The parent has gone, and nothing has been opened yet.


async def _serve(listener: socket.socket, site: Site | None) -> None:
    """Load, and wait for a line on standard input before opening the database. Print a line once
    it is up, and serve until standard input closes."""
    released = asyncio.get_running_loop().run_in_executor(None, _await_release)
    import filelock
    import uvicorn
    from prefect.settings import get_current_settings, temporary_settings

    settings = get_current_settings()
    password = secret.get_secret_value() if (secret := settings.server.api.auth_string) else None
    changes: dict[Any, object] = {
        "server.ui.api_url": "/api",  # holds through any tunnel or proxy
        "server.ui.static_directory": str(settings.home / "ui"),  # its own may be read-only
        "server.ui.show_promotional_content": False,
    }
    if site is None:  # Only the UI needs the types of block, and registering them is slow.
        changes["server.register_blocks_on_start"] = False
        changes["server.memoize_block_auto_registration"] = False
    with temporary_settings(changes):
        app = for_own_pages_only(_app(site, password), has_password=bool(password))
        lifespan: Any = "off" if site and site.joined else "auto"
        server = uvicorn.Server(
            uvicorn.Config(app, lifespan=lifespan, log_level="error", timeout_graceful_shutdown=1)
        )
        await released
        with filelock.FileLock(settings.home / "shotmill-start.lock"):  # one migration at a time
            serving = asyncio.create_task(server.serve([listener]))
            while not server.started:
                if (await asyncio.wait([serving], timeout=0.02))[0]:
                    return
        with suppress(BrokenPipeError):
            print("serving", flush=True)
        await asyncio.to_thread(sys.stdin.read)
        server.should_exit = True
        await serving


if __name__ == "__main__":
    collect_less_often()
    _fields = json.loads(sys.argv[2])
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1])), _fields and Site(*_fields)))
