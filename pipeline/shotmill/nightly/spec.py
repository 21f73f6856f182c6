"""The nightly job's TOML file, and the sweeps that it names."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, Field, model_validator

from shotmill.bench.studies import StudyName
from shotmill.errors import located
from shotmill.formats.text_files import FilePath
from shotmill.strict import OneOrMore, Strict
from shotmill.sweep.spec import OpenSweep, Sweep, read_toml


class Check(Sweep):
    """A sweep whose counts must come out the same every night."""

    @model_validator(mode="after")
    def _is_repeatable(self) -> Self:
        if self.stop.max_seconds is not None:
            raise ValueError("a check cannot have stop.max_seconds, which makes its counts vary")
        return self


def _time_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f'{name!r} is not a time zone, such as "Europe/Zurich"') from None
    return name


class Nightly(Strict):
    cron: str
    timezone: Annotated[str, AfterValidator(_time_zone)]
    hours: Annotated[float, Field(gt=0, le=24 * 366)]
    checks: OneOrMore[Path] | None = None
    studies: OneOrMore[StudyName] | None = None
    sweeps: OneOrMore[Path] | None = None
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.1

    @model_validator(mode="after")
    def _names_each_store_once(self) -> Self:
        if not (self.checks or self.studies or self.sweeps):
            raise ValueError("has nothing to run. Add checks, studies or sweeps.")
        stores = Counter([*(self.studies or ()), *(path.stem for path in self.sweeps or ())])
        stores.update(f"checks/{path.stem}" for path in self.checks or ())
        if repeated := [name for name, count in stores.items() if count > 1]:
            raise ValueError(f"two entries would be stored as {repeated[0]}.zarr. Rename one.")
        return self

    @classmethod
    def from_file(cls, path: FilePath) -> Nightly:
        """Its paths are made absolute. The files that they name are not read."""
        with located(path):
            nightly, folder = read_toml(path, cls), Path(path).absolute().parent
        named = {"checks": nightly.checks, "sweeps": nightly.sweeps}
        found = {key: tuple(folder / f for f in files) for key, files in named.items() if files}
        return nightly.model_copy(update=found)

    def read_parts(self) -> None:
        """Find the mistakes in its checks and sweeps now, and not at night."""
        for files, kind in ((self.checks, Check), (self.sweeps, OpenSweep)):
            for file in files or ():
                kind.from_file(file)
