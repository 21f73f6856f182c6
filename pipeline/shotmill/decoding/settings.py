"""What a decoder is asked to do. The same classes are the Python API, the TOML and the form."""

from typing import Annotated, Literal, Self, TypeVar

from pydantic import Field, TypeAdapter, model_validator

from shotmill.strict import Count, Strict

Precision = Literal["float16", "float32", "float64"]
Detectors = Literal["all", "basis", "correlated"]

MAX_ITERATIONS = 1_000_000_000  # of one shot, over all legs and stages
MAX_STAGES = 16
HINT_LEGS = 10  # the most that a correlated stage spends on the other basis; more gain nothing

Iterations = Annotated[Count, Field(ge=1, le=MAX_ITERATIONS)]
Gamma = Annotated[float, Field(ge=-1, le=1)]
_KIND = Field(description="Names this kind of decoder. Leave it as it is.")


class _Decoder(Strict):
    name: str | None = Field(
        default=None, min_length=1, description="A label for the results. The default is the kind."
    )

    @property
    def most_iterations(self) -> int:
        """How many iterations one shot can take."""
        raise NotImplementedError

    @model_validator(mode="after")
    def _countable(self) -> Self:
        if self.most_iterations > MAX_ITERATIONS:
            raise ValueError(
                f"a shot could take {self.most_iterations:,} iterations, "
                f"and the limit is {MAX_ITERATIONS:,}"
            )
        return self


class _Propagation(_Decoder):
    detectors: Detectors = Field(
        default="all",
        description="Decode every detector; only those in the memory's own basis; or those, with "
        "priors that follow from decoding the others first.",
    )
    osd_order: Annotated[Count, Field(ge=0, le=1000)] | None = Field(
        default=None,
        description="Ordered statistics for the shots that BP gives up on: 0 is OSD-0, and more "
        "is the combination sweep of that order.",
    )
    osd_ranking: Literal["final", "lowest"] = Field(
        default="final",
        description="Whether OSD sorts faults by their final posterior or by their lowest so far.",
    )
    precision: Literal["auto", Precision] = Field(
        default="auto",
        description="Auto is float16 on a GPU, where that is as accurate, and otherwise float32.",
    )
    early_exit: bool = Field(
        default=True,
        description="Stop as soon as the syndrome is explained, not after every iteration.",
    )

    @model_validator(mode="after")
    def _ranking_needs_osd(self) -> Self:
        if self.osd_order is None and self.osd_ranking != "final":
            raise ValueError("osd_ranking does nothing without osd_order. Set osd_order too.")
        return self


class MinSum(_Propagation):
    """Min-sum belief propagation, with the flooding schedule."""

    kind: Annotated[Literal["min_sum"], _KIND] = "min_sum"
    max_iterations: Iterations = Field(default=100, description="Give up after this many.")
    scale: Annotated[float, Field(gt=0, le=1)] | Literal["adaptive"] = Field(
        default=1.0,
        description="Multiplies each check's messages. Adaptive is 1 - 2^-t in iteration t.",
    )

    @property
    def most_iterations(self) -> int:
        return self.max_iterations * (2 if self.detectors == "correlated" else 1)


class SumProduct(_Propagation):
    """Sum-product belief propagation, with the flooding schedule."""

    kind: Annotated[Literal["sum_product"], _KIND] = "sum_product"
    max_iterations: Iterations = Field(default=100, description="Give up after this many.")
    precision: Literal["auto", "float32", "float64"] = Field(
        default="auto", description="Auto is float32."
    )

    @property
    def most_iterations(self) -> int:
        return self.max_iterations * (2 if self.detectors == "correlated" else 1)


class Relay(_Propagation):
    """Relay-BP (Müller et al., arXiv:2506.01779): legs of min-sum with disordered memory."""

    kind: Annotated[Literal["relay"], _KIND] = "relay"
    gamma0: Gamma = Field(
        default=0.125, description="Every fault's memory strength in the first leg."
    )
    gamma_min: Gamma = Field(default=-0.24, description="The least memory strength in later legs.")
    gamma_max: Gamma = Field(
        default=0.66, description="The greatest memory strength in later legs."
    )
    first_iterations: Iterations = Field(default=80, description="The length of the first leg.")
    legs: Annotated[Count, Field(ge=0)] = Field(
        default=300, description="How many legs may follow it."
    )
    leg_iterations: Iterations = Field(default=60, description="The length of each of those.")
    solutions: Annotated[Count, Field(ge=1, le=MAX_ITERATIONS)] = Field(
        default=1,
        description="Stop once this many legs have converged, and keep the likeliest answer.",
    )
    min_solutions: Annotated[Count, Field(ge=1)] = Field(
        default=1, description="A shot with fewer goes on to OSD or the next stage, as unconverged."
    )

    @property
    def most_iterations(self) -> int:
        hint = self.first_iterations + min(self.legs, HINT_LEGS) * self.leg_iterations
        own = self.first_iterations + self.legs * self.leg_iterations
        return own + hint * (self.detectors == "correlated")

    @model_validator(mode="after")
    def _ordered_range(self) -> Self:
        if self.gamma_min > self.gamma_max:
            raise ValueError(f"gamma_min ({self.gamma_min}) is above gamma_max ({self.gamma_max})")
        if self.min_solutions > min(self.solutions, self.legs + 1):
            raise ValueError("min_solutions is more than `solutions`, or than there are legs")
        return self


T = TypeVar("T")
Tagged = Annotated[T, Field(discriminator="kind")]
Stage = MinSum | SumProduct | Relay


class Cascade(_Decoder):
    """Decoders tried in order, each on the shots that the one before left unconverged."""

    kind: Annotated[Literal["cascade"], _KIND] = "cascade"
    stages: tuple[Tagged[Stage], ...] = Field(
        min_length=1, max_length=MAX_STAGES, description="The decoders, cheapest first."
    )

    @property
    def most_iterations(self) -> int:
        return sum(stage.most_iterations for stage in self.stages)


class Auto(_Decoder):
    """The default: a cascade that is chosen to suit each model, and recorded in full."""

    kind: Annotated[Literal["auto"], _KIND] = "auto"
    precision: Literal["auto", Precision] = Field(
        default="auto", description="Of every stage. Auto is float16 on a GPU, and else float32."
    )

    @property
    def most_iterations(self) -> int:
        return 0  # until it meets a model


class Sinter(_Decoder):
    """One of sinter's decoders, as a baseline in a sweep. It is given the same shots as ours."""

    kind: Annotated[Literal["sinter"], _KIND] = "sinter"
    decoder: str = Field(description="sinter's name for it, such as pymatching; also the label.")
    module_function: str | None = Field(
        default=None,
        description="For a decoder that is not built into sinter: a function, as module:name, "
        "that returns decoders by name.",
    )

    @property
    def most_iterations(self) -> int:
        return 0


Settings = Stage | Cascade


def stages_of(settings: Settings | Sinter) -> tuple[Stage, ...]:
    if isinstance(settings, Sinter):
        return ()
    return settings.stages if isinstance(settings, Cascade) else (settings,)


def settings_from_json(text: str) -> Settings | Sinter:
    return _ANY.validate_json(text)


_ANY: TypeAdapter[Settings | Sinter] = TypeAdapter(Tagged[Settings | Sinter])
