"""A decoder's labels, identity and likely cost. Stores use it, so it imports no stage."""

import math
from importlib.metadata import version
from typing import Any, cast

from shotmill.decoding.nesting import bp_of, stages_of, steps_of, windows_of
from shotmill.decoding.settings import (
    Auto,
    Ensemble,
    Matching,
    Pairing,
    Relay,
    Settings,
    SimpleStage,
    Sinter,
    Window,
)
from shotmill.problems.model import Model

_WINDOW_LABELS = "width", "step", "parallel"
_HARD_ITERATIONS = 100  # of a run of BP. Few shots take more, unless p is past the threshold.


def hard_shot_work(settings: Settings, model: Model) -> float:
    """The edge updates of a hard shot. It is infinite if that cannot be told."""
    if any(isinstance(stage, Matching | Sinter) for stage in stages_of(settings)):
        return math.inf
    iterations = sum(
        min(bp.most_iterations, _HARD_ITERATIONS if bp.early_exit else math.inf)
        for bp in bp_of(settings)
    )
    return max(1, iterations * model.checks.nnz)


def identifying_fields(settings: Settings) -> list[dict[str, Any]]:
    """The fields that are part of a point's identity, with an entry for each stage."""
    found = [step.identifying_fields() for step in steps_of(settings)]
    for fields, step in zip(found, steps_of(settings), strict=True):
        if isinstance(step, Window):
            fields["decoder"] = identifying_fields(cast(Settings, step.decoder))
    return found


def behaviour_marks(settings: Settings, model: Model) -> list[str]:
    """What else decides this decoder's answers on this model. It is empty for most decoders, whose
    ids are therefore those that they have always had."""
    marks, stages = [], stages_of(settings)
    if any(
        isinstance(s, Relay) and s.min_solutions > 1 and s.osd_order is None for s in stages[:-1]
    ):
        marks.append("a solution outlasts a later stage that finds none")
    if any(bp.detectors == "correlated" for bp in bp_of(settings)) and model.likely.any():
        marks.append("likely faults are linked")
    by_basis = any(
        isinstance(s, Ensemble | Pairing | Matching) or getattr(s, "detectors", "all") != "all"
        for s in stages
    )
    if by_basis and model.given_basis is not None:
        marks.append(f"basis {model.given_basis.tolist()}")
    return marks + [f"{name} {number}" for name, number in stage_packages(settings).items()]


def stage_packages(settings: Settings) -> dict[str, str]:
    """The version of each package that one of our own stages decodes with."""
    matches = any(isinstance(stage, Matching) for stage in stages_of(settings))
    return {"pymatching": version("pymatching")} if matches else {}


def decoder_labels(settings: Settings, auto: Auto | None = None) -> dict[str, Any]:
    """A cascade has the settings on which all its stages agree. One that `auto` chose has only its
    effort and precision, so that the default is one decoder on every model."""
    if auto:
        precision = next((bp.precision for bp in bp_of(settings)), auto.precision)
        name = settings.name or auto.kind
        return {"kind": auto.kind, "decoder": name, "effort": auto.effort, "precision": precision}
    first, *rest = map(_stage_labels, stages_of(settings))
    shared = {k: v for k, v in first.items() if all(stage.get(k) == v for stage in rest)}
    if shared.get("osd_order") is None:
        shared.pop("osd_ranking", None)
    if len(windows := windows_of(settings)) == 1:
        shared |= {f"window_{name}": getattr(windows[0], name) for name in _WINDOW_LABELS}
    name = settings.name or (settings.decoder if isinstance(settings, Sinter) else settings.kind)
    return {**shared, "kind": settings.kind, "decoder": name}


def _stage_labels(stage: SimpleStage) -> dict[str, Any]:
    labels = stage.model_dump(exclude={"name", "decoder", "min_confidence"})
    if isinstance(stage, Ensemble):
        return _stage_labels(stage.decoder) | labels | {"detectors": None}
    return labels | ({"sinter_decoder": stage.decoder} if isinstance(stage, Sinter) else {})
