"""The nightly job's pages: its nights and regressions, and each study's speeds over the nights."""

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from starlette.responses import Response

from shotmill.errors import ShotmillError
from shotmill.nightly.records import RECORDS_FOLDER, Night, read_night, record_files
from shotmill.nightly.speeds import plot_speeds, speeds
from shotmill_flows.service.folders import NIGHTLY_FOLDER
from shotmill_flows.service.page.responses import FIGURE_SUFFIXES, Page, exported
from shotmill_flows.service.page.stores import NotFoundError, ResultsFolder, Store
from shotmill_flows.tables.studies import speeds_table

_NIGHTS = 30  # on one page
_NIGHTS_IN_TABLE = 7


def respond(folder: ResultsFolder, page: Page) -> Response:
    records = folder.find(f"{NIGHTLY_FOLDER}/{RECORDS_FOLDER}")
    files = [f for f in record_files(records.parent) if not f.is_symlink()] if records else []
    if name := page.query.get("night"):
        if not (file := next((file for file in files if file.stem == name), None)):
            raise NotFoundError("There is no record of that night.")
        night = read_night(file)
        return page.html("night.html", title=f"Night of {night.started:%Y-%m-%d}", night=night)

    nights, notes = [], []
    for file in files:
        try:
            nights.append(_summary(file, file.stat().st_mtime_ns))
        except ShotmillError as error:
            notes.append(str(error))
    histories, stores = [], sorted(folder.stores(NIGHTLY_FOLDER), key=lambda store: store.name)
    for store in stores:
        with suppress(ShotmillError):  # The list of stores says what is wrong with it.
            if store.kind == "history" and store.runs():
                histories.append(store)
    return page.html(
        "nightly.html",
        title="The nightly job",
        nights=nights,
        notes=notes,
        stores=stores,
        histories=histories,
        rows=page.part(len(nights), _NIGHTS),
        count=len(nights),
        size=_NIGHTS,
    )


@lru_cache(4096)
def _summary(file: Path, version: int) -> Night:
    night = read_night(file)
    for sweep in night.sweeps:
        sweep.points.clear()
    return night


def respond_history(stores: Sequence[Store], suffix: str, page: Page) -> Response:
    store, *others = stores
    if others:
        raise ShotmillError("histories cannot be shown together. Open one, and tick its nights.")
    if suffix and suffix not in FIGURE_SUFFIXES:
        return exported(store.load(), store.name, suffix)
    if not (names := store.runs()[::-1]):
        raise ShotmillError(f"{store.name} holds no whole night yet")

    def table(chosen: Sequence[str]) -> Any:
        return speeds([store.folder.store(name).checked_path() for name in reversed(chosen)])

    shown = names[rows := page.part(len(names), _NIGHTS)]
    if suffix:
        all_speeds = table(shown)
        return page.figure(lambda: plot_speeds(all_speeds), store.name, suffix)
    return page.html(
        "history.html",
        title=store.name,
        store=store,
        runs=shown,
        table=speeds_table(table(shown[:_NIGHTS_IN_TABLE])),
        rows=rows,
        count=len(names),
        size=_NIGHTS,
    )
