"""Which precision each backend decodes in."""

from typing import Literal, cast

from shotmill.decoding.nesting import stages_of, with_bp
from shotmill.decoding.settings import Bp, MinSum, Precision, S, SumProduct
from shotmill.errors import ShotmillError

BackendName = Literal["cpu", "gpu"]

# The first is what "auto" usually means.
PRECISIONS: dict[BackendName, tuple[Precision, ...]] = {
    "cpu": ("float32", "float64"),
    "gpu": ("float16", "float32"),
}


def with_precision(settings: S, backend: BackendName) -> S:
    """The settings with every "auto" precision resolved, and each checked against the backend."""
    # One object may be two stages of a cascade, so the last is told apart in a deep copy.
    settings = cast(S, type(settings).model_validate(settings.model_dump()))
    last = next(reversed(stages_of(settings)), None)

    def resolved(bp: Bp) -> Bp:
        return bp.model_copy(update={"precision": _precision(bp, backend, last=bp is last)})

    return with_bp(settings, resolved)


def _precision(stage: Bp, backend: BackendName, *, last: bool) -> Precision:
    offered = PRECISIONS[backend]
    if stage.precision == "auto":
        # Where min-sum has the last word, its errors are mostly guesses at shots that it gave up
        # on. Those hinge on ties, and float16 moves their number by a percent or two.
        guesses = isinstance(stage, MinSum) and stage.osd_order is None and last
        return "float32" if guesses or isinstance(stage, SumProduct) else offered[0]
    if stage.precision not in offered:
        other = "cpu" if backend == "gpu" else "gpu"
        raise ShotmillError(
            f"the {backend.upper()} cannot decode in {stage.precision}. Choose the backend "
            f'"{other}", or set precision = "float32".'
        )
    return stage.precision
