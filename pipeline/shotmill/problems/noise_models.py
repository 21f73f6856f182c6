"""What each model of noise is: its faults' probabilities, as multiples of p."""

from numbers import Real
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar, get_args

from pydantic import Discriminator, Field, Tag, model_validator

from shotmill.errors import ShotmillError
from shotmill.strict import Strict

Noise = Literal["uniform", "uniform_depolarizing", "si1000"]
DirectNoise = Literal["code_capacity", "phenomenological"]  # with no circuit to measure the checks
CssNoise = Literal[DirectNoise, Noise]

MAX_P = 0.5
UNBIASED = 0.5


class Rates(NamedTuple):
    one_qubit: float = 0
    two_qubit: float = 0
    reset: float = 0
    result: float = 0
    measured: float = 0
    idle: float = 0
    waiting: float = 0


# SI1000 is from Gidney et al., arXiv:2108.10457.
_MULTIPLES = {
    "uniform_depolarizing": Rates(one_qubit=1, two_qubit=1, reset=1, result=1, measured=1, idle=1),
    "si1000": Rates(one_qubit=0.1, two_qubit=1, reset=2, result=5, measured=1, idle=0.1, waiting=2),
    "code_capacity": Rates(idle=1),
    "phenomenological": Rates(result=1, idle=1),
}

_Multiple = Annotated[float, Field(ge=0, strict=True)] | None


class NoiseTable(Strict):
    """Noise as multiples of p. An entry that is left out has the multiple that it has in `base`.

    Example:
        >>> import shotmill, stim
        >>> noise = shotmill.NoiseTable(reset=0, result=3, measured=0)
        >>> print(shotmill.add_noise(stim.Circuit("R 0\\nTICK\\nM 0"), 0.01, noise=noise))
        R 0
        TICK
        M(0.03) 0
        >>> shotmill.NoiseTable(base="si1000", idle=0.5, bias=100).label
        'si1000(idle:0.5,bias:100)'
    """

    base: Literal["uniform_depolarizing", "si1000", DirectNoise] = Field(
        default="uniform_depolarizing", description="The noise to start from."
    )
    name: str | None = Field(
        default=None, min_length=1, description="A label for the results, in place of the entries."
    )
    one_qubit: _Multiple = Field(default=None, description="Depolarising, after a one-qubit gate.")
    two_qubit: _Multiple = Field(default=None, description="Depolarising, after a two-qubit gate.")
    reset: _Multiple = Field(default=None, description="A flip after a reset.")
    result: _Multiple = Field(default=None, description="A flip of a measurement's result.")
    measured: _Multiple = Field(
        default=None, description="Depolarising, after a measurement with no reset."
    )
    idle: _Multiple = Field(
        default=None, description="Depolarising, on each qubit that a layer leaves alone."
    )
    waiting: _Multiple = Field(
        default=None,
        description="More on each qubit that waits while others are measured or reset.",
    )
    bias: Annotated[float, Field(ge=UNBIASED, strict=True)] = Field(
        default=UNBIASED,
        description="P(Z) / (P(X) + P(Y)) in the depolarising entries. 0.5 is no bias.",
    )

    @property
    def is_direct(self) -> bool:
        return self.base in get_args(DirectNoise)

    @property
    def multiples(self) -> Rates:
        return _MULTIPLES[self.base]._replace(**self._given())

    @property
    def label(self) -> str:
        """Its name, or else its base with the entries that differ from that."""
        usual = _MULTIPLES[self.base]._asdict() | {"bias": UNBIASED}
        entries = self.multiples._asdict() | {"bias": self.bias}
        changes = ",".join(f"{key}:{n:.15g}" for key, n in entries.items() if n != usual[key])
        return self.name or self.base + f"({changes})" * bool(changes)

    def rates(self, p: float) -> Rates:
        most = MAX_P / max(self.multiples)
        if not isinstance(p, Real):
            raise ShotmillError(f"p is {p!r}, but must be one number")
        if not 0 <= p <= most:
            raise ShotmillError(f"p is {p}, but must be from 0 to {most:.6g} for this noise")
        return Rates(*(float(p) * multiple for multiple in self.multiples))

    def _given(self) -> dict[str, float]:
        return self.model_dump(include=set(Rates._fields), exclude_none=True)

    @model_validator(mode="after")
    def _means_something(self) -> Self:
        if self.name in get_args(CssNoise):
            raise ValueError(f"name is {self.name!r}, which labels other noise. Choose another.")
        used = [key for key, multiple in _MULTIPLES[self.base]._asdict().items() if multiple]
        if self.is_direct and (unused := [key for key in self._given() if key not in used]):
            raise ValueError(
                f"{self.base} has no {unused[0]}. It takes {', '.join(used)} and bias."
            )
        if not any(self.multiples):
            raise ValueError("every multiple is 0, so there is no noise")
        return self


def _form(noise: Any) -> str:
    return "Table" if isinstance(noise, dict | NoiseTable) else "Name"


T = TypeVar("T")
OrTable = Annotated[
    Annotated[T, Tag("Name")] | Annotated[NoiseTable, Tag("Table")], Discriminator(_form)
]


def as_table(noise: CssNoise | NoiseTable, *, allow_direct: bool = False) -> NoiseTable:
    """The table of a named model. "uniform" gives that of uniform_depolarizing."""
    if not isinstance(noise, NoiseTable):
        if noise not in (names := get_args(CssNoise if allow_direct else Noise)):
            raise ShotmillError(
                f"noise is {noise!r}, but must be one of {', '.join(names)}, or a NoiseTable"
            )
        return NoiseTable.model_validate({"base": added_noise_name(noise)})
    if noise.is_direct and not allow_direct:
        raise ShotmillError(
            f"{noise.base} noise is only for a code that is given as hx and hz. For a circuit, "
            'use base = "uniform_depolarizing" or "si1000".'
        )
    return noise


def added_noise_name(noise: T) -> T | Literal["uniform_depolarizing"]:
    """The label of the noise that `add_noise` adds.

    That label is never "uniform", which results keep for a built-in code's published noise.
    """
    return "uniform_depolarizing" if noise == "uniform" else noise


def noise_label(noise: CssNoise | NoiseTable) -> str:
    return noise.label if isinstance(noise, NoiseTable) else noise


def has_rounds(noise: CssNoise | NoiseTable) -> bool:
    return as_table(noise, allow_direct=True).base != "code_capacity"
