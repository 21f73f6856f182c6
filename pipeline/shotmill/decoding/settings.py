"""What a decoder is asked to do. The same classes are the Python API, the TOML and the form."""

import json
from collections.abc import Callable
from pathlib import PurePath
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator, model_validator

from shotmill.strict import Count, Strict, listed

Precision = Literal["float16", "float32", "float64"]
Detectors = Literal["all", "basis", "correlated"]
Effort = Literal["normal", "high"]

MAX_ITERATIONS = 1_000_000_000  # of one shot, over all legs and stages
MAX_STAGES = 16
MAX_CONFIDENCE = 40
HINT_LEGS = 10  # the most that a correlated stage spends on the other basis; more gain nothing


class Identity(NamedTuple):
    """Marks a field that is not always part of a point's identity, as an unmarked one is.

    A new field should count only when it differs from the value that gives the old behaviour.
    Stored points then keep their ids.
    """

    counts: Callable[[Any], bool]


def _unless(neutral: object) -> Identity:
    return Identity(lambda value: value != neutral)


def _path_text(value: Any) -> Any:
    return str(value) if isinstance(value, PurePath) else value


_NEVER = Identity(lambda _: False)

T = TypeVar("T")
Tagged = Annotated[T, Field(discriminator="kind")]
Iterations = Annotated[Count, Field(ge=1, le=MAX_ITERATIONS)]
Gamma = Annotated[float, Field(ge=-1, le=1)]
Scale = Annotated[float, Field(gt=0, le=1)]
_KIND = Field(description="Names this kind of decoder. Leave it as it is.")
_STAGES = Field(min_length=1, max_length=MAX_STAGES, description="The decoders, cheapest first.")


class _Decoder(Strict):
    name: Annotated[str | None, _NEVER] = Field(
        default=None, min_length=1, description="A label for the results. The default is the kind."
    )

    @property
    def most_iterations(self) -> int:
        """How many BP iterations one shot can take."""
        return 0

    def identifying_fields(self) -> dict[str, Any]:
        """The fields that are part of a point's identity."""
        fields = {}
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if all(mark.counts(value) for mark in field.metadata if isinstance(mark, Identity)):
                fields[name] = value.identifying_fields() if isinstance(value, _Decoder) else value
        return fields

    @model_validator(mode="after")
    def _countable(self) -> Self:
        if self.most_iterations > MAX_ITERATIONS:
            raise ValueError(
                f"a shot could take {self.most_iterations:,} iterations, "
                f"and the limit is {MAX_ITERATIONS:,}"
            )
        return self


class _Stage(_Decoder):
    min_confidence: Annotated[float, Field(ge=0, le=MAX_CONFIDENCE), _unless(0)] = Field(
        default=0, description="In a cascade, a shot with less confidence goes to the next stage."
    )


class _Propagation(_Stage):
    detectors: Detectors = Field(
        default="all",
        description="Decode every detector; only those in the observables' basis; or those, with "
        "priors that follow from decoding the others first.",
    )
    osd_order: Annotated[Count, Field(ge=0, le=1000)] | None = Field(
        default=None,
        description="Ordered statistics for the shots that BP gives up on: 0 is OSD-0, and more "
        "is the combination sweep of that order.",
    )
    osd_faults: Annotated[Annotated[Count, Field(ge=1)] | None, _unless(None)] = Field(
        default=None,
        description="The combination sweep tries only so many of the likeliest faults, which is "
        "far quicker. The default is all.",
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

    @property
    def _runs(self) -> int:
        """How often one shot may be decoded: once in each basis, after a hint from the other."""
        return {"all": 1, "basis": 2, "correlated": 4}[self.detectors]

    @model_validator(mode="after")
    def _ranking_needs_osd(self) -> Self:
        if self.osd_order is None and self.osd_ranking != "final":
            raise ValueError("osd_ranking does nothing without osd_order. Set osd_order too.")
        if self.osd_faults and not self.osd_order:
            raise ValueError("osd_faults does nothing unless osd_order is at least 1")
        return self


class MinSum(_Propagation):
    """Min-sum belief propagation, with the flooding schedule.

    Example:
        >>> MinSum(max_iterations=80, osd_order=10).scale
        1.0
    """

    kind: Annotated[Literal["min_sum"], _KIND] = "min_sum"
    max_iterations: Iterations = Field(default=100, description="Give up after this many.")
    scale: Scale | Literal["adaptive"] = Field(
        default=1.0,
        description="Multiplies each check's messages. Adaptive is 1 - 2^-t in iteration t.",
    )

    @property
    def most_iterations(self) -> int:
        return self.max_iterations * self._runs


class SumProduct(_Propagation):
    """Sum-product belief propagation, with the flooding schedule.

    Example:
        >>> SumProduct(max_iterations=30).detectors
        'all'
    """

    kind: Annotated[Literal["sum_product"], _KIND] = "sum_product"
    max_iterations: Iterations = Field(default=100, description="Give up after this many.")
    precision: Literal["auto", "float32", "float64"] = Field(
        default="auto", description="Auto is float32."
    )

    @property
    def most_iterations(self) -> int:
        return self.max_iterations * self._runs


class Relay(_Propagation):
    """Relay-BP (Müller et al., arXiv:2506.01779): legs of min-sum with disordered memory.

    Example:
        >>> Relay(solutions=5, legs=10).most_iterations  # 80 in the first leg, and 60 in each other
        680
    """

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
    min_solutions: Annotated[Count, Field(ge=1), _unless(1)] = Field(
        default=1, description="A shot with fewer goes on to OSD or the next stage, as unconverged."
    )
    scale: Annotated[Scale, _unless(1)] = Field(
        default=1.0, description="Multiplies each check's messages."
    )

    @property
    def most_iterations(self) -> int:
        return (self.first_iterations + self.legs * self.leg_iterations) * self._runs

    @model_validator(mode="after")
    def _ordered_range(self) -> Self:
        if self.gamma_min > self.gamma_max:
            raise ValueError(f"gamma_min ({self.gamma_min}) is above gamma_max ({self.gamma_max})")
        if self.min_solutions > min(self.solutions, self.legs + 1):
            raise ValueError("min_solutions is more than `solutions`, or than there are legs")
        return self


Bp = MinSum | SumProduct | Relay


class Ensemble(_Stage):
    """Many runs of BP with disturbed priors, whose solutions are combined into the likeliest.

    Each *member* decodes the two bases in turn, with priors that follow from its last answer in
    the other. The confidence is the weight by which the answer beats any other logical class found.

    Example:
        >>> Ensemble(members=32, steps=4).decoder.kind
        'relay'
    """

    kind: Annotated[Literal["ensemble"], _KIND] = "ensemble"
    members: Annotated[Count, Field(ge=1, le=4096)] = Field(
        default=8, description="How many independent sequences of runs each shot gets."
    )
    steps: Annotated[Count, Field(ge=2, le=1000)] = Field(
        default=6, description="How many runs of BP each member makes."
    )
    jitter: Annotated[float, Field(ge=0, le=0.9)] = Field(
        default=0.3, description="Each run changes each fault's weight by up to this share."
    )
    repulsion: Annotated[float, Field(ge=0, le=20)] = Field(
        default=1.0, description="The weight added to each fault of a member's last answer."
    )
    decoder: Tagged[Bp] = Field(
        default=Relay(first_iterations=30, legs=3, leg_iterations=30, osd_order=10),
        description="What each run is. The ensemble chooses its detectors.",
    )

    @property
    def most_iterations(self) -> int:
        return self.members * self.steps * self.decoder.most_iterations

    @model_validator(mode="after")
    def _chooses_detectors(self) -> Self:
        if self.decoder.detectors != "all":
            raise ValueError("an ensemble chooses the detectors. Leave them out of its decoder.")
        return self


class Table(_Stage):
    """Exact decoding of a model whose independent parts are all small, from a table.

    Example:
        >>> import shotmill
        >>> model = shotmill.Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1, [[1, 0, 0]])
        >>> shotmill.Decoder(model, Table()).decode([[1, 0]]).observables.tolist()
        [[True]]
    """

    kind: Annotated[Literal["table"], _KIND] = "table"


class Lookup(_Stage):
    """The likeliest explanation of at most two faults. A shot that has none is unconverged.

    Example:
        >>> Cascade(stages=[Lookup(), Relay()]).stages[0].kind
        'lookup'
    """

    kind: Annotated[Literal["lookup"], _KIND] = "lookup"
    max_faults: Annotated[Count, Field(ge=1, le=2)] = Field(
        default=2, description="With 1, it answers only the shots that one fault could explain."
    )


class Pairing(_Stage):
    """A quick first stage for a surface code's memory, which pairs up the detectors that fired.

    Its confidence is about the weight by which its answer beats the other, in one basis.
    It makes several times matching's errors, but at low confidence, so give it a `min_confidence`.

    Example:
        >>> Cascade(stages=[Pairing(min_confidence=12), Matching()]).stages[0].kind
        'pairing'
    """

    kind: Annotated[Literal["pairing"], _KIND] = "pairing"


class Matching(_Stage):
    """Correlated minimum-weight matching by PyMatching, on the host's cores.

    It needs a model whose faults fire at most two detectors of each basis, as a surface code's do.

    Example:
        >>> import shotmill
        >>> model = shotmill.Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1, [[1, 0, 0]])
        >>> shotmill.Decoder(model, Matching()).decode([[1, 0]]).observables.tolist()
        [[True]]
    """

    kind: Annotated[Literal["matching"], _KIND] = "matching"


class _External(_Stage):
    """A decoder whose code is someone else's."""

    detectors: Annotated[Literal["all", "basis"], _unless("all")] = Field(
        default="all", description="Decode every detector, or those in the observables' basis."
    )
    options: Annotated[dict[str, Any], _unless({})] = Field(
        default={}, description="The decoder's own settings, by name. A served run refuses them."
    )

    def __hash__(self) -> int:
        return hash(json.dumps(self.model_dump(), sort_keys=True))

    @field_validator("options")
    @classmethod
    def _plain_values(cls, options: dict[str, Any]) -> dict[str, Any]:
        """They are hashed and stored as JSON, so the decoder gets just what JSON keeps."""
        plain = {}
        for name, value in options.items():
            try:
                text = json.dumps(value, allow_nan=False, default=lambda array: array.tolist())
            except (AttributeError, TypeError, ValueError):
                raise ValueError(
                    f"{name} is {value!r}, but must be text, a finite number, true or false, or a "
                    "list or table of those"
                ) from None
            plain[name] = json.loads(text)
        return plain


class Sinter(_External):
    """One of sinter's decoders, on the host's cores. In a sweep it meets the same shots as ours.

    Example:
        >>> Sinter(decoder="pymatching", detectors="basis").module_function is None
        True
    """

    kind: Annotated[Literal["sinter"], _KIND] = "sinter"
    decoder: str = Field(description="sinter's name for it, such as pymatching; also the label.")
    module_function: str | None = Field(
        default=None,
        description="For a decoder that is not built into sinter: a function or class, as "
        "module:name, that takes the options, and returns the decoder or decoders by name.",
    )

    @property
    def title(self) -> str:
        """What a message calls it."""
        return f"sinter's decoder {self.decoder!r}"


class Custom(_External):
    """Your own decoder: a function or class in a Python file. A served run refuses it.

    A function is called as `decoder(model, events, **options)`. A class is made once, as
    `decoder(model, **options)`, and has a method `decode(events)`. The events are bool
    (shots, detectors). Either returns the predicted flips as (shots, observables), or a dict with
    `observables` or `corrections`, and any of `converged`, `confidence` and `discard`.

    Example:
        >>> import pathlib, shotmill
        >>> source = "def copy(model, events, detector): return events[:, [detector]]"
        >>> _ = pathlib.Path("mine.py").write_text(source)
        >>> settings = Custom(file="mine.py", decoder="copy", options={"detector": 0})
        >>> model = shotmill.Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1, [[1, 0, 0]])
        >>> shotmill.Decoder(model, settings).decode([[1, 0], [0, 1]]).observables.tolist()
        [[True], [False]]
    """

    kind: Annotated[Literal["custom"], _KIND] = "custom"
    # What these files hold is part of a point's identity, and where they lie is not.
    file: Annotated[str, BeforeValidator(_path_text), _NEVER] = Field(
        description="The .py file, relative to the spec."
    )
    data: Annotated[tuple[str, ...], BeforeValidator(listed), _NEVER] = Field(
        default=(), description="Files that it reads, or patterns, relative to its own folder."
    )
    decoder: str = Field(description="The name of the function or class; also the label.")
    on_device: Annotated[bool, _unless(False)] = Field(
        default=False,
        description="Whether it takes a GPU's events as CuPy. It then gets the argument xp, which "
        "is cupy or numpy.",
    )

    @property
    def title(self) -> str:
        """What a message calls it."""
        return f"the decoder {self.decoder!r} of {PurePath(self.file).name}"

    @model_validator(mode="after")
    def _can_travel(self) -> Self:
        if (file := PurePath(self.file)).suffix != ".py" or "." in file.stem:
            raise ValueError(
                f"file is {self.file!r}, but its name must have one dot, and end in .py"
            )
        for path in map(PurePath, self.data):
            if path.is_absolute() or ".." in path.parts:
                raise ValueError(f"data names {str(path)!r}, which is not within the file's folder")
        if self.on_device and "xp" in self.options:
            raise ValueError("on_device sets the argument xp. Give the option another name.")
        return self


External = Sinter | Custom


class Auto(_Decoder):
    """The default: a cascade that is chosen to suit each model, and recorded in full.

    Example:
        >>> Auto().effort, Auto(effort="high").effort
        ('normal', 'high')
    """

    kind: Annotated[Literal["auto"], _KIND] = "auto"
    effort: Effort = Field(
        default="normal", description="High makes fewer errors, and takes about ten times as long."
    )
    precision: Literal["auto", Precision] = Field(
        default="auto", description="Of every stage. Auto is float16 on a GPU, and else float32."
    )


class FlatCascade(_Decoder):
    """A cascade with no window among its stages. It keeps the form's schema free of recursion."""

    kind: Annotated[Literal["cascade"], _KIND] = "cascade"
    stages: tuple[Tagged[Bp | Ensemble | Table | Lookup | Matching | External], ...] = _STAGES

    @property
    def most_iterations(self) -> int:
        return sum(stage.most_iterations for stage in self.stages)


class Window(_Stage):
    """Decodes a long model a few layers of detectors at a time, as a real machine must.

    Each window commits the faults of its first `step` layers, and the next begins after those.

    With `parallel`, the model is cut every `step` layers. A window of `width` layers around each
    cut commits the faults that cross it, and then the stretches between the cuts are decoded. No
    window waits for the one before it, so a GPU needs far fewer shots at a time to be kept busy.

    Example:
        >>> import shotmill
        >>> circuit = shotmill.memory_circuit("repetition", 0.01, distance=3, rounds=8)
        >>> settings = Window(width=5, step=2, decoder=MinSum(osd_order=0))
        >>> decoder = shotmill.Decoder(shotmill.Model.from_circuit(circuit), settings)
        >>> events = circuit.compile_detector_sampler().sample(10)
        >>> decoder.decode(events).window_iterations.shape  # nine layers make three windows
        (10, 3)
    """

    kind: Annotated[Literal["window"], _KIND] = "window"
    width: Annotated[Count, Field(ge=1)] = Field(description="The layers that a window decodes.")
    step: Annotated[Count, Field(ge=1)] = Field(description="The layers that it commits.")
    parallel: bool = Field(False, description="Whether to decode the windows side by side.")
    decoder: Tagged[Auto | Bp | Ensemble | Table | Lookup | Matching | External | FlatCascade] = (
        Field(default=Auto(), description="What decodes each window.")
    )

    @property
    def most_iterations(self) -> int:
        """Of one window."""
        return self.decoder.most_iterations

    @field_validator("decoder", mode="before")
    @classmethod
    def _flat(cls, decoder: Any) -> Any:
        return dict(decoder) if isinstance(decoder, Cascade) else decoder

    @model_validator(mode="after")
    def _leaves_no_gap(self) -> Self:
        if self.parallel and self.width < 2:
            raise ValueError("width must be at least 2, to see both sides of a parallel cut")
        if self.step > self.width and not self.parallel:
            raise ValueError(
                f"step ({self.step}) is more than width ({self.width}), so some layers would never "
                "be decoded"
            )
        return self


SimpleStage = Bp | Ensemble | Table | Lookup | Pairing | Matching | External
StageSettings = SimpleStage | Window


class Cascade(FlatCascade):
    """Stages tried in order. A shot goes on if it is unconverged, or lacks `min_confidence`.

    Example:
        >>> Cascade(stages=[MinSum(max_iterations=10), Relay(legs=0)]).most_iterations
        90
    """

    stages: tuple[Tagged[StageSettings], ...] = _STAGES  # type: ignore[assignment]


class Parts(_Decoder):
    """A cascade for each kind of independent part of one model. `default_decoder` makes these.

    Example:
        >>> Parts(decoders=[Cascade(stages=[Table()])]).kind
        'parts'
    """

    kind: Annotated[Literal["parts"], _KIND] = "parts"
    decoders: tuple[Cascade, ...] = Field(
        min_length=1, description="One for each kind of part, or one for them all."
    )

    @property
    def most_iterations(self) -> int:
        return max(decoder.most_iterations for decoder in self.decoders)


Settings = StageSettings | Cascade | Parts
S = TypeVar("S", bound=Settings)


def settings_from_json(text: str) -> Settings:
    return _ANY.validate_json(text)


_ANY: TypeAdapter[Settings] = TypeAdapter(Tagged[Settings])
