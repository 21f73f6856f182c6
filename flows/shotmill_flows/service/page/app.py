"""The page's addresses, and its password.

/results/                 the list of stores
/results/nightly          the nightly job
/results/NAME             a store. `?with=OTHER` adds others, and more options choose what is shown
/results/NAME.SUFFIX      the same as a file. A `.zip` is the whole store
"""

import base64
import secrets
from pathlib import Path
from urllib.parse import unquote, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from shotmill.errors import ShotmillError
from shotmill_flows.links import ROOT, address_of
from shotmill_flows.service.folders import NIGHTLY_FOLDER
from shotmill_flows.service.page import nights, studies, sweeps
from shotmill_flows.service.page.responses import SUFFIXES, Page, exported
from shotmill_flows.service.page.stores import NotFoundError, ResultsFolder

_CHALLENGE = {"WWW-Authenticate": 'Basic realm="shotmill", charset="UTF-8"'}
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_VIEWS = {"sweep": sweeps.respond, "study": studies.respond, "history": nights.respond_history}


def with_results_page(
    app: ASGIApp, results: Path, password: str | None, *, has_ui: bool
) -> ASGIApp:
    """Serve the page under `/results`, and leave all else to `app`."""
    folder = ResultsFolder(results)

    async def routed(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not f"{scope['path']}/".startswith(ROOT):
            return await app(scope, receive, send)
        request = Request(scope)
        response: Response
        if password and not _has_password(request, password):
            response = PlainTextResponse("This needs the lab's password.", 401, _CHALLENGE)
        elif request.method not in ("GET", "HEAD"):
            response = PlainTextResponse(
                "The results can only be read.", 405, {"Allow": "GET, HEAD"}
            )
        else:
            path = unquote(scope["raw_path"], errors="surrogateescape")  # A name may not be UTF-8.
            page = Page(request.query_params, has_ui)
            response = await run_in_threadpool(
                _respond, folder, path[len(ROOT) :].rstrip("/"), page
            )
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return await response(scope, receive, send)

    return routed


def _has_password(request: Request, password: str) -> bool:
    """A browser asks for a user too, which is ignored if the lab's password names none."""
    scheme, _, encoded = request.headers.get("authorization", "").partition(" ")
    try:
        given = base64.b64decode(encoded)
    except ValueError:
        return False
    if ":" not in password:
        given = given.split(b":", 1)[-1]
    return scheme.lower() == "basic" and secrets.compare_digest(given, password.encode())


def _respond(folder: ResultsFolder, name: str, page: Page) -> Response:
    try:
        if not name:
            return _list(folder, page)
        if name == NIGHTLY_FOLDER:
            return nights.respond(folder, page)
        stem, _, suffix = name.rpartition(".")
        if suffix not in SUFFIXES or folder.has(name):
            stem, suffix = name, ""
        stores = [folder.store(each) for each in dict.fromkeys([stem, *page.query.getlist("with")])]
        if suffix == "zip":
            return exported(stores[0].checked_path(), stem, suffix)
        if len(kinds := {store.kind for store in stores}) > 1:
            raise ShotmillError(f"a {' and a '.join(sorted(kinds))} cannot be shown together")
        return _VIEWS[stores[0].kind](stores, suffix, page)
    except (ShotmillError, OSError) as error:
        status = 404 if isinstance(error, NotFoundError) else 400
        return page.html("base.html", status, title=name or "Results", error=error)


def _list(folder: ResultsFolder, page: Page) -> Response:
    """The list, or else the way to the stores that were ticked in it. The oldest comes first."""
    if ticked := page.query.getlist("store"):
        first, *others = sorted(ticked, key=lambda name: folder.store(name).changed)
        query = urlencode({"with": others}, doseq=True)
        return RedirectResponse(f"{address_of(first)}?{query}".rstrip("?"), 303)
    stores = sorted(folder.stores(), key=lambda store: store.changed, reverse=True)
    return page.html("list.html", title="Results", stores=stores)
