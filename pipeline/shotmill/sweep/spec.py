"""The sweep: one model for the TOML file, the Python argument and the Prefect form."""

from __future__ import annotations

import math
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    AfterValidator,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    WrapValidator,
    field_serializer,
    model_validator,
)

from shotmill.decoding.settings import Auto, Settings, Tagged
from shotmill.decoding.stages.custom_files import with_files_in
from shotmill.errors import ShotmillError, located
from shotmill.formats.text_files import FilePath, parse_file, user_path
from shotmill.problems.sources import Problems
from shotmill.strict import Count, OneOrMore, Strict, explain
from shotmill.sweep.decoder_grid import flattened, grids_of, validate_grid, without_grids

MAX_POINTS = 100_000
MAX_SHOTS = 2**62

S = TypeVar("S", bound=Strict)
_Grid = Annotated[Tagged[Auto | Settings], WrapValidator(validate_grid)]


class Stop(Strict):
    """Limits on each point's totals. The first one reached ends the point.

    Example:
        >>> import shotmill
        >>> shotmill.Stop(relative_error=0.2, max_shots=1_000_000).errors_wanted
        25
    """

    max_errors: Annotated[Count, Field(ge=1)] | None = Field(
        default=None, description="End with the block of shots that reaches this many errors."
    )
    max_shots: Annotated[Count, Field(ge=1, le=MAX_SHOTS)] | None = Field(
        default=None, description="End at exactly this many shots."
    )
    max_seconds: Annotated[float, Field(gt=0)] | None = Field(
        default=None, description="End after this much decoding time, added up over the workers."
    )
    relative_error: Annotated[float, Field(ge=1e-6, le=1)] | None = Field(
        default=None,
        description="End once one standard error is at most this share of the rate, as in 0.2.",
    )

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if not (self.errors_wanted or self.max_shots or self.max_seconds):
            raise ValueError(
                "needs a limit. Set max_errors, max_shots, max_seconds or relative_error."
            )
        return self

    @property
    def errors_wanted(self) -> int | None:
        """How many errors reach the nearer of `max_errors` and `relative_error`."""
        precise = self.relative_error and math.ceil(round(self.relative_error**-2, 6))
        return min((int(each) for each in (self.max_errors, precise) if each), default=None)

    def after(self, seconds: float) -> Stop:
        """The limits on a point's totals, given that earlier runs have spent `seconds` on it."""
        return self


class Sweep(Strict):
    """Every problem with every decoder, until a limit is reached.

    Example:
        >>> import shotmill
        >>> sweep = shotmill.Sweep(
        ...     stop=shotmill.Stop(max_errors=100),
        ...     problems=[shotmill.BuiltIn(code="bb72", p=[0.002, 0.003])],
        ...     decoders=[shotmill.Relay(), shotmill.MinSum(osd_order=10)],
        ... )
        >>> sweep.problems[0].size * len(sweep.decoders)
        4
    """

    seed: Annotated[Count, Field(ge=0, lt=2**63)] = Field(
        default=0, description="With a problem's model, decides which shots are drawn."
    )
    stop: Stop
    estimator: Literal["direct", "rare"] = Field(
        default="direct",
        description="Direct counts errors. Rare also reaches rates that are too low to count.",
    )
    problems: OneOrMore[Problems] = Field(description="What to draw shots from.")
    decoders: Annotated[OneOrMore[_Grid], AfterValidator(flattened)] = Field(
        default=(Auto(),), description="Each decodes the same shots of a problem."
    )

    @field_serializer("decoders", mode="wrap")
    def _reads_back_as_it_is(self, decoders: Any, dump: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        """A return annotation would replace the field's schema."""
        return without_grids(dump(decoders))

    @model_validator(mode="after")
    def _not_too_large(self) -> Self:
        points = len(self.decoders) * sum(problems.size for problems in self.problems)
        if points > MAX_POINTS:
            raise ValueError(f"has {points:,} points, and the limit is {MAX_POINTS:,}. Split it.")
        return self

    @classmethod
    def from_file(cls, path: FilePath) -> Self:
        """Read a TOML file, or the packaged example of that name. File patterns are resolved."""
        with located(path):
            file = user_path(path) if user_path(path).is_file() else _example(str(path))
            return read_toml(file, cls).within(file.parent)

    def within(self, folder: Path) -> Self:
        """The same sweep, with its patterns expanded and its paths made absolute from `folder`."""
        problems, grids = [], []
        for index, entry in enumerate(self.problems):
            with located(f"problems[{index}]"):
                problems.append(entry.within(folder))
        for index, grid in enumerate(grids_of(self.decoders)):
            with located(f"decoders[{index}]"):
                grids.append([with_files_in(folder, decoder) for decoder in grid])
        return self.model_copy(update={"problems": tuple(problems), "decoders": flattened(grids)})


class OpenStop(Stop):
    """Limits on each point, all of them optional. `max_seconds` is for each run."""

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        return self

    def after(self, seconds: float) -> Stop:
        total = self.max_seconds and self.max_seconds + seconds
        return self.model_copy(update={"max_seconds": total})


class OpenSweep(Sweep):
    """A sweep that a time budget ends, so that it needs no limit of its own."""

    stop: OpenStop = OpenStop()


def read_toml(path: FilePath, kind: type[S]) -> S:
    data = parse_file(path, tomllib.loads, "valid TOML")
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise ShotmillError(explain(error, data)) from None


def _example(name: str) -> Path:
    examples = {p.stem: p for p in sorted(Path(str(files("shotmill") / "examples")).glob("*.toml"))}
    if name not in examples:
        raise ShotmillError(f"is not a file, nor one of the examples ({', '.join(examples)})")
    return examples[name]
