"""What a sweep needs to know of a decoder before it builds one."""

import math
from typing import Any

from shotmill.decoding.settings import Settings, Sinter, stages_of
from shotmill.problems.model import Model

_HARD_ITERATIONS = 100  # of a stage. Few shots take more, unless p is past the threshold


def check_decodable(settings: Settings | Sinter, model: Model) -> None:
    if any(stage.detectors != "all" for stage in stages_of(settings)):
        model.basis_detectors  # noqa: B018 - raises, with the reason, if there are none


def hard_shot_work(settings: Settings | Sinter, model: Model) -> float:
    """The edge updates of a hard shot. It is infinite if that cannot be told."""
    iterations = sum(
        min(stage.most_iterations, _HARD_ITERATIONS if stage.early_exit else math.inf)
        for stage in stages_of(settings)
    )
    return iterations * model.checks.nnz or math.inf


def identifying_fields(settings: Settings | Sinter) -> list[dict[str, Any]]:
    """A setting newer than the first release is left out at its default, so old points resume."""
    stages = [stage.model_dump(exclude={"name"}) for stage in stages_of(settings) or [settings]]
    return [{k: v for k, v in each.items() if (k, v) != ("min_solutions", 1)} for each in stages]


def decoder_labels(settings: Settings | Sinter, *, automatic: bool) -> dict[str, Any]:
    """A cascade has the settings on which all its stages agree. The default has only its precision,
    so that it is one decoder, whichever stages each model gave it."""
    first, *rest = identifying_fields(settings)
    shared = {k: v for k, v in first.items() if all(stage.get(k) == v for stage in rest)}
    if automatic:
        shared = {"precision": shared["precision"]}
    if shared.get("osd_order") is None:
        shared.pop("osd_ranking", None)
    if isinstance(settings, Sinter):
        shared["sinter_decoder"] = settings.decoder
    name = settings.name or shared.get("decoder", settings.kind)
    return {**shared, "kind": "auto" if automatic else settings.kind, "decoder": name}
