"""The sweep: one model for the TOML file, the Python argument and the Prefect form."""

from __future__ import annotations

import glob
import math
import os
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)

from shotmill.decoding.settings import Relay, Settings, Sinter, Tagged
from shotmill.errors import ShotmillError, located
from shotmill.problems.codes import MAX_P, Basis, Code, Noise
from shotmill.problems.files import FilePath, parse_file
from shotmill.strict import Count, Strict, explain

MAX_POINTS = 100_000
MAX_SHOTS = 2**62
MAX_ROUNDS = 100_000

T = TypeVar("T")


def _listed(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return [os.fspath(value)]
    return value if hasattr(value, "__len__") and not isinstance(value, str | dict) else [value]


OneOrMore = Annotated[tuple[T, ...], BeforeValidator(_listed), Field(min_length=1)]


class Stop(Strict):
    """Limits on each point's totals. The first one reached ends the point."""

    max_errors: Annotated[Count, Field(ge=1)] | None = Field(
        default=None, description="End with the block of shots that reaches this many errors."
    )
    max_shots: Annotated[Count, Field(ge=1, le=MAX_SHOTS)] | None = Field(
        default=None, description="End at exactly this many shots."
    )
    max_seconds: Annotated[float, Field(gt=0)] | None = Field(
        default=None, description="End after this much decoding time, added up over the workers."
    )

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.max_errors is None and self.max_shots is None and self.max_seconds is None:
            raise ValueError("needs a limit. Set max_errors, max_shots or max_seconds.")
        return self


class BuiltIn(Strict):
    """Memory experiments of built-in codes. Lists multiply into a grid."""

    code: OneOrMore[Code] = Field(description="The codes.")
    p: OneOrMore[Annotated[float, Field(ge=0, le=MAX_P)]] = Field(
        description="The strengths of the noise."
    )
    noise: OneOrMore[Noise] = Field(default=("uniform",), description="The noise models.")
    distance: OneOrMore[Count] | None = Field(
        default=None, description="The distances, for surface, color and repetition."
    )
    rounds: OneOrMore[Annotated[Count, Field(ge=1, le=MAX_ROUNDS)]] | None = Field(
        default=None, description="Rounds of syndrome measurement. The default is the distance."
    )
    basis: OneOrMore[Basis] = Field(default=("Z",), description="The memory's bases.")

    @property
    def size(self) -> int:
        return math.prod(len(values) for _, values in self if values)


class Files(Strict):
    """Stim circuits (`.stim`) and detector error models (`.dem`)."""

    files: OneOrMore[str] = Field(
        description="Paths or patterns, such as circuits/*.stim, relative to the spec file."
    )

    @property
    def size(self) -> int:
        return len(self.files)

    def paths(self, folder: Path) -> list[Path]:
        """The files that are named, each once. A name that exists is never read as a pattern."""
        found: list[Path] = []
        for pattern in map(os.path.expanduser, self.files):
            if (folder / pattern).exists():
                found.append(folder / pattern)
            elif matches := glob.glob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207
                found += sorted(folder / match for match in matches)
            else:
                raise ShotmillError(f"no file matches {folder / pattern}. Check the path.")
        return list(dict.fromkeys(path.absolute() for path in found))


def _source(problems: Any) -> str:
    keys = problems if isinstance(problems, dict) else getattr(problems, "__dict__", ())
    return "Files" if {"files", "file"} & set(keys) else "BuiltIn"


Problems = Annotated[
    Annotated[BuiltIn, Tag("BuiltIn")] | Annotated[Files, Tag("Files")], Discriminator(_source)
]


class Sweep(Strict):
    """Every problem with every decoder, until a limit is reached."""

    seed: Annotated[Count, Field(ge=0, lt=2**63)] = Field(
        default=0, description="With a problem's model, decides which shots are drawn."
    )
    stop: Stop
    problems: OneOrMore[Problems]
    decoders: OneOrMore[Tagged[Settings | Sinter]] = (Relay(),)

    @model_validator(mode="after")
    def _not_too_large(self) -> Self:
        points = len(self.decoders) * sum(problems.size for problems in self.problems)
        if points > MAX_POINTS:
            raise ValueError(f"has {points:,} points, and the limit is {MAX_POINTS:,}. Split it.")
        return self

    @classmethod
    def from_file(cls, path: FilePath) -> Sweep:
        """Read a TOML file, or the packaged example of that name. File patterns are resolved."""
        with located(path):
            if not Path(path).is_file():
                path = _example(str(path))
            data = parse_file(path, tomllib.loads, "valid TOML")
            try:
                sweep = cls.model_validate(data)
            except ValidationError as error:
                raise ShotmillError(explain(error, data)) from None
            problems = list(sweep.problems)
            for index, entry in enumerate(problems):
                if isinstance(entry, Files):
                    with located(f"problems[{index}].files"):
                        paths = entry.paths(Path(path).parent)
                    problems[index] = Files(files=tuple(map(str, paths)))
            return sweep.model_copy(update={"problems": tuple(problems)})


def _example(name: str) -> Path:
    examples = {p.stem: p for p in sorted(Path(str(files("shotmill") / "examples")).glob("*.toml"))}
    if name not in examples:
        raise ShotmillError(f"is not a file, nor one of the examples ({', '.join(examples)})")
    return examples[name]
