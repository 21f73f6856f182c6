"""The kinds of `[[problems]]` entry in a sweep."""

from __future__ import annotations

import glob
import math
import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag

from shotmill.errors import ShotmillError, located
from shotmill.problems.codes import MAX_P, Basis, Code, Noise
from shotmill.strict import Count, OneOrMore, Strict

MAX_ROUNDS = 100_000


class Source(Strict):
    """What a sweep needs to know of an entry before any file is read."""

    @property
    def size(self) -> int:
        """How many problems it stands for."""
        raise NotImplementedError

    def within(self, folder: Path) -> Self:
        """The same entry, with its patterns expanded and its paths made absolute from `folder`."""
        return self

    def named_paths(self) -> tuple[str, ...]:
        """Every path or pattern in it. No other file is read, which `shotmill serve` relies on."""
        return ()


class BuiltIn(Source):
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


class Files(Source):
    """Stim circuits (`.stim`) and detector error models (`.dem`)."""

    files: OneOrMore[str] = Field(
        description="Paths or patterns, such as circuits/*.stim, relative to the spec file."
    )

    @property
    def size(self) -> int:
        return len(self.files)

    def within(self, folder: Path) -> Self:
        with located("files"):
            return self.model_copy(update={"files": tuple(map(str, self.paths(folder)))})

    def named_paths(self) -> tuple[str, ...]:
        return self.files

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
