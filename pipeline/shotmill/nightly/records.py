"""A record of each night: how its parts ended, and what its sweeps added to their stores."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationError

from shotmill.errors import ShotmillError, printable
from shotmill.formats.atomic import write_file
from shotmill.sweep.run import Run

RECORDS_FOLDER = "nights"
_MOST_POINTS = 1000


class Part(BaseModel):
    """A check, a study or a sweep. `store` is its path within the nightly folder."""

    name: str
    outcome: Literal["done", "failed", "stopped"]
    message: str
    store: str | None = None
    regressions: list[str] = []


class Gain(BaseModel):
    """What a night added to a point, or to all the points of a store."""

    name: str
    shots: int
    errors: int
    seconds: float


class SweepGain(Gain):
    """`points` has those that gained the most time, up to 1,000, in the sweep's order."""

    points: list[Gain]


class Night(BaseModel):
    """`ended` is None while the night goes on, and for good if its process was killed."""

    started: datetime = Field(default_factory=lambda: datetime.now(UTC))
    ended: datetime | None = None
    parts: list[Part] = []
    sweeps: list[SweepGain] = []

    @property
    def name(self) -> str:
        return f"{self.started:%Y%m%dT%H%M%S.%fZ}"

    def save(self, folder: Path) -> None:
        write_file(folder / RECORDS_FOLDER / f"{self.name}.json", self.model_dump_json().encode())


def record_files(folder: Path) -> list[Path]:
    """The records in a nightly folder. The latest is first."""
    return sorted((folder / RECORDS_FOLDER).glob("[0-9]*Z.json"), reverse=True)


def read_night(file: Path) -> Night:
    try:
        return Night.model_validate_json(file.read_bytes())
    except (ValidationError, OSError):
        raise ShotmillError(f"{file} cannot be read as the record of a night") from None


class GainMeter:
    """Measures what a run adds to its store from now on."""

    def __init__(self, run: Run) -> None:
        self._run, self._before = run, [run.status(point) for point in run.plan.points]

    def gain(self) -> SweepGain:
        points = [
            Gain(
                name=printable(old.point.name),
                shots=new.shots - old.shots,
                errors=new.errors - old.errors,
                seconds=new.seconds - old.seconds,
            )
            for old in self._before
            if (new := self._run.status(old.point)).shots > old.shots
        ]
        longest = sorted(range(len(points)), key=lambda index: -points[index].seconds)
        return SweepGain(
            name=self._run.path.name,
            shots=sum(point.shots for point in points),
            errors=sum(point.errors for point in points),
            seconds=sum(point.seconds for point in points),
            points=[points[index] for index in sorted(longest[:_MOST_POINTS])],
        )
