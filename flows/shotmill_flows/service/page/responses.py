"""What the page sends: HTML in which users' text stays text, figures, and files."""

import mimetypes
import secrets
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
import xarray as xr
from markupsafe import Markup
from matplotlib.figure import Figure
from starlette.background import BackgroundTask
from starlette.datastructures import QueryParams
from starlette.responses import FileResponse, HTMLResponse, Response

from shotmill.analysis.exporting import export
from shotmill.analysis.plots.figures import render
from shotmill.errors import ShotmillError, printable
from shotmill_flows.links import ROOT, address_of
from shotmill_flows.tables.layout import rows_of
from shotmill_flows.terminal import printable_lines

FIGURE_SUFFIXES = ("png", "svg", "pdf")
SUFFIXES = ("zip", "csv", "nc", *FIGURE_SUFFIXES)

_DPI = 150
_POLICY = (
    "default-src 'none'; img-src 'self' data:; connect-src 'self'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'; style-src 'nonce-{0}'; script-src 'nonce-{0}'"
)

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=lambda value: value if isinstance(value, Markup) else printable_lines(value),
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"ROOT": ROOT, "address_of": address_of, "rows_of": rows_of}


@dataclass(frozen=True)
class Page:
    """One request's options, and whether Prefect's UI is served beside the page."""

    query: QueryParams
    has_ui: bool

    def choice(self, name: str, allowed: Sequence[str], default: str) -> Any:
        if (value := self.query.get(name) or default) not in allowed:
            raise ShotmillError(f"{name} is {value!r}, but must be one of {', '.join(allowed)}")
        return value

    def part(self, count: int, size: int) -> slice:
        """Which of `count` rows are asked for, if a page holds `size`."""
        text = self.query.get("from", "")
        start = min(int(text) if text.isdecimal() and len(text) < 10 else 0, max(0, count - 1))
        return slice(start, min(start + size, count), None)

    def link(self, name: str, suffix: str = "", **changes: Any) -> str:
        """The address of a page or a file, with this request's options and these changes."""
        kept = [item for item in self.query.multi_items() if item[0] not in {*changes, "from"}]
        query = urlencode([*kept, *changes.items()])
        path = address_of(f"{name}.{suffix}" if suffix else name)
        return f"{path}?{query}" if query else path

    def html(self, template: str, status: int = 200, **values: Any) -> Response:
        nonce = secrets.token_urlsafe()
        text = _templates.get_template(template).render(page=self, nonce=nonce, **values)
        return HTMLResponse(text, status, {"Content-Security-Policy": _POLICY.format(nonce)})

    def figure(self, draw: Callable[[], Figure], name: str, suffix: str) -> Response:
        """The page's own figure has its stores' version `v` in its address, so it can be cached."""
        cached = {"Cache-Control": "private, max-age=3600"}
        headers = cached if "v" in self.query else _attachment(name, suffix)
        media_type = mimetypes.types_map[f".{suffix}"]
        return Response(render(draw, suffix, dpi=_DPI), headers=headers, media_type=media_type)


def exported(source: xr.Dataset | Path, name: str, suffix: str) -> Response:
    """What `shotmill.export` writes, as a download."""
    scratch = tempfile.TemporaryDirectory()
    try:
        export(source, file := Path(scratch.name, f"results.{suffix}"))
    except BaseException:
        scratch.cleanup()
        raise
    headers = _attachment(name, suffix)
    return FileResponse(file, headers=headers, background=BackgroundTask(scratch.cleanup))


def _attachment(name: str, suffix: str) -> dict[str, str]:
    stem = printable(PurePosixPath(name).name)
    file = f"{stem if suffix == 'zip' else stem.removesuffix('.zarr')}.{suffix}"
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(file, safe='')}"}
