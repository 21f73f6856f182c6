"""The kinds of `[[problems]]` entry in a sweep."""

from __future__ import annotations

import glob
import math
import os
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, field_validator, model_validator

from shotmill.errors import ShotmillError
from shotmill.formats.text_files import user_path
from shotmill.problems.codes import Code
from shotmill.problems.css_code import Basis
from shotmill.problems.labels import KNOWN, Value, standard_names
from shotmill.problems.model import FourthCoordinate
from shotmill.problems.noise_models import MAX_P, CssNoise, Noise, OrTable, has_rounds, noise_label
from shotmill.strict import Count, OneOrMore, Strict

MAX_ROUNDS = 100_000

_Strength = Annotated[float, Field(ge=0, le=MAX_P)]
_Rounds = Annotated[Count, Field(ge=1, le=MAX_ROUNDS)]
_Path = Annotated[str, BeforeValidator(lambda x: os.fspath(x) if isinstance(x, os.PathLike) else x)]


class Source(Strict):
    """The base of every kind of entry. It can be checked and counted without reading any file."""

    own_keys: ClassVar[tuple[str, ...]]  # the keys that only this kind has
    axes: ClassVar[tuple[str, ...]]  # the keys whose lists multiply into a grid
    file_keys: ClassVar[tuple[str, ...]] = ()  # the keys that name one file each

    labels: dict[str, Value] = Field(
        default={}, description="Labels for the results, such as the rounds in a file's circuit."
    )
    postselect: OneOrMore[Annotated[Count, Field(ge=0)]] | FourthCoordinate | None = Field(
        default=None,
        description="Discard shots that fire these detectors, given by index, or those whose "
        "fourth coordinate is not 0.",
    )
    basis_detectors: OneOrMore[Annotated[Count, Field(ge=0)]] | None = Field(
        default=None,
        description="The detectors of the observables' basis, by index. By default they are found.",
    )

    @field_validator("labels")
    @classmethod
    def _labels_fit(cls, labels: dict[str, Value]) -> dict[str, Value]:
        for key, value in standard_names(labels)[1].items():
            if key in KNOWN:
                raise ValueError(f"{key} is {value!r}, but must be {KNOWN[key].wanted}")
        return labels

    @property
    def grid(self) -> dict[str, tuple[Any, ...]]:
        """The values along each axis that is in use."""
        return {key: values for key in self.axes if (values := getattr(self, key))}

    @property
    def size(self) -> int:
        """How many problems it stands for."""
        return math.prod(map(len, self.grid.values()))

    def within(self, folder: Path) -> Self:
        """The same entry, with its patterns expanded and its paths made absolute from `folder`."""
        paths = {}
        for key, name in self._files().items():
            if not (path := folder / user_path(name)).is_file():
                raise ShotmillError(f"{key}: {path} is not a file. Check the path.")
            paths[key] = str(path.absolute())
        return self.model_copy(update=paths)

    def named_paths(self) -> tuple[str, ...]:
        """Every path or pattern in the entry. `shotmill serve` relies on no other being read."""
        return tuple(self._files().values())

    def _files(self) -> dict[str, str]:
        return {key: name for key in self.file_keys if (name := getattr(self, key)) is not None}


class BuiltIn(Source):
    """Memory experiments of built-in codes. Lists multiply into a grid.

    Example:
        >>> import shotmill
        >>> shotmill.BuiltIn(code="surface", distance=[3, 5, 7], p=[0.001, 0.002]).size
        6
    """

    own_keys = ("code",)
    axes = ("code", "distance", "rounds", "basis", "noise", "p")

    code: OneOrMore[Code] = Field(description="The codes.")
    p: OneOrMore[_Strength] = Field(description="The strengths of the noise.")
    noise: OneOrMore[OrTable[Noise]] = Field(default=("uniform",), description="The noise models.")
    distance: OneOrMore[Count] | None = Field(
        default=None, description="The distances, for surface, color and repetition."
    )
    rounds: OneOrMore[_Rounds] | None = Field(
        default=None, description="Rounds of syndrome measurement. The default is the distance."
    )
    basis: OneOrMore[Basis] = Field(default=("Z",), description="The memory's bases.")


class Bicycle(Source):
    """Memory experiments of any bivariate bicycle codes. Lists multiply into a grid, from which
    the codes with no logical qubit are skipped.

    Example:
        >>> import shotmill
        >>> shotmill.Bicycle(ell=6, m=6, a="x^3+y+y^2", b="y^3+x+x^2", rounds=6, p=0.003).size
        1
        >>> shotmill.Bicycle(ell=[6, 9], m=6, a=["1+x", "1+x^2"], b="1+y", rounds=6, p=0.003).size
        4
    """

    own_keys = ("ell", "m", "a", "b")
    axes = (*own_keys, "rounds", "basis", "noise", "p")

    ell: OneOrMore[Annotated[Count, Field(ge=1)]] = Field(description="The orders of x.")
    m: OneOrMore[Annotated[Count, Field(ge=1)]] = Field(description="The orders of y.")
    a: OneOrMore[str] = Field(description="The polynomials A, such as x^3+y+y^2.")
    b: OneOrMore[str] = Field(description="The polynomials B, such as y^3+x+x^2.")
    rounds: OneOrMore[_Rounds] = Field(description="Rounds of syndrome measurement.")
    p: OneOrMore[_Strength] = Field(description="The strengths of the noise.")
    noise: OneOrMore[OrTable[Noise]] = Field(default=("uniform",), description="The noise models.")
    basis: OneOrMore[Basis] = Field(default=("Z",), description="The memory's bases.")


class Files(Source):
    """Stim circuits (`.stim`) and detector error models (`.dem`).

    Example:
        >>> import shotmill
        >>> shotmill.Files(files="noiseless.stim", noise="si1000", p=[0.001, 0.002]).size
        2
    """

    own_keys = ("files",)
    axes = ("files", "noise", "p")

    files: OneOrMore[_Path] = Field(
        description="Paths or patterns, such as circuits/*.stim, relative to the spec file."
    )
    p: OneOrMore[_Strength] | None = Field(
        default=None, description="The strengths of noise to add to noiseless circuits."
    )
    noise: OneOrMore[OrTable[Noise]] | None = Field(
        default=None,
        description="The noise models that go with p, by default uniform_depolarizing.",
    )
    gauge_detectors: bool = Field(
        default=False, description="Accept circuits with detectors that are random without noise."
    )

    @model_validator(mode="after")
    def _noise_has_a_strength(self) -> Self:
        if self.noise and not self.p:
            raise ValueError("has noise but no strength. Add p, such as p = [0.001, 0.002].")
        return self

    def named_paths(self) -> tuple[str, ...]:
        return self.files

    def within(self, folder: Path) -> Self:
        """Each file is listed once."""
        paths = dict.fromkeys(_matching_files("files", self.files, folder))
        return self.model_copy(update={"files": tuple(paths)})


class Css(Source):
    """Memory experiments of CSS codes, from their check matrices. The files of `hx` and `hz` are
    paired in order, and the other lists multiply into a grid.

    Example:
        >>> import shotmill
        >>> shotmill.Css(hx="hx.alist", hz="hz.alist", basis=["X", "Z"], p=[0.01, 0.02]).size
        4
    """

    own_keys = ("hx", "hz")
    axes = (*own_keys, "rounds", "basis", "noise", "p")

    hx: OneOrMore[_Path] = Field(
        description="The files of X checks: paths or patterns, relative to the spec file."
    )
    hz: OneOrMore[_Path] = Field(description="The files of Z checks, in the same order.")
    p: OneOrMore[_Strength] = Field(description="The strengths of the noise.")
    noise: OneOrMore[OrTable[CssNoise]] = Field(
        default=("code_capacity",), description="The noise models."
    )
    rounds: OneOrMore[_Rounds] | None = Field(
        default=None, description="Noisy rounds of measurement, for any noise but code_capacity."
    )
    basis: OneOrMore[Basis] = Field(default=("Z",), description="The memory's bases.")

    @model_validator(mode="after")
    def _rounds_suit_the_noise(self) -> Self:
        repeated = [noise_label(noise) for noise in self.noise if has_rounds(noise)]
        if repeated and not self.rounds:
            raise ValueError(f"{repeated[0]} noise needs rounds. The code's distance is usual.")
        if not repeated and set(self.rounds or ()) - {1}:
            raise ValueError(
                'code_capacity has one round. Add noise = "phenomenological", or "uniform" for a '
                "syndrome circuit."
            )
        return self

    @property
    def grid(self) -> dict[str, tuple[Any, ...]]:
        """The two lists of files make one axis, `pair`."""
        grid = super().grid
        return {"pair": tuple(zip(grid.pop("hx"), grid.pop("hz"), strict=False)), **grid}

    def named_paths(self) -> tuple[str, ...]:
        return *self.hx, *self.hz

    def within(self, folder: Path) -> Self:
        hx, hz = _matching_files("hx", self.hx, folder), _matching_files("hz", self.hz, folder)
        if len(hx) != len(hz):
            raise ShotmillError(
                f"hx and hz name {len(hx):,} and {len(hz):,} files, but are paired in order. Give "
                "one of each for every code."
            )
        return self.model_copy(update={"hx": hx, "hz": hz})


class Matrices(Source):
    """A model given as matrices, with a column for each fault.

    Example:
        >>> import shotmill
        >>> shotmill.Matrices(checks="H.npz", observables="L.npz", priors="priors.npy").size
        1
    """

    own_keys = file_keys = ("checks", "observables", "priors")
    axes = ("p",)

    checks: _Path = Field(description="The file of detectors' rows, relative to the spec file.")
    observables: _Path = Field(description="The file of observables' rows.")
    priors: _Path | None = Field(default=None, description="The file of faults' probabilities.")
    p: OneOrMore[Annotated[float, Field(ge=0, le=1)]] | None = Field(
        default=None, description="In place of priors, probabilities that all faults share."
    )

    @model_validator(mode="after")
    def _has_probabilities(self) -> Self:
        if (self.priors is None) == (self.p is None):
            raise ValueError("needs either priors, a file, or p, a probability for every fault")
        return self


def _matching_files(key: str, patterns: tuple[str, ...], folder: Path) -> tuple[str, ...]:
    """Absolute paths, sorted within each pattern. A name that exists is never read as a pattern."""
    found: list[Path] = []
    for pattern in map(os.path.expanduser, patterns):
        if (folder / pattern).exists():
            found.append(folder / pattern)
        elif matches := glob.glob(pattern, root_dir=folder, recursive=True):  # noqa: PTH207
            found += sorted(folder / match for match in matches)
        else:
            raise ShotmillError(f"{key}: no file matches {folder / pattern}. Check the path.")
    return tuple(str(path.absolute()) for path in found)


def _kind(entry: Any) -> str:
    """The kind whose own keys are most like the entry's, even if one of those is misspelt."""
    kinds: list[type[Source]] = [BuiltIn, Bicycle, Files, Css, Matrices]
    if not isinstance(entry, dict):
        return next((kind for kind in kinds if isinstance(entry, kind)), BuiltIn).__name__
    keys = [str(key).lower() for key in entry]

    def likeness(kind: type[Source]) -> tuple[int, int]:
        exact = sum(key in kind.own_keys for key in keys)
        return exact, sum(bool(get_close_matches(key, kind.own_keys)) for key in keys)

    return max(kinds, key=likeness).__name__


Problems = Annotated[
    Annotated[BuiltIn, Tag("BuiltIn")]
    | Annotated[Bicycle, Tag("Bicycle")]
    | Annotated[Files, Tag("Files")]
    | Annotated[Css, Tag("Css")]
    | Annotated[Matrices, Tag("Matrices")],
    Discriminator(_kind),
]
