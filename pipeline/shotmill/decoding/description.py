"""A decoder's labels, identity and likely cost. Stores use it, so it imports no stage."""

import json
import math
from importlib.metadata import version
from pathlib import PurePath
from typing import Any, cast

from shotmill.decoding.nesting import bp_of, stages_of, steps_of, windows_of, with_each
from shotmill.decoding.settings import (
    Auto,
    Custom,
    Ensemble,
    External,
    Matching,
    Pairing,
    Relay,
    Settings,
    SimpleStage,
    Sinter,
    SumProduct,
    Window,
)
from shotmill.problems.model import Model

_WINDOW_LABELS = "width", "step", "parallel"
_HARD_ITERATIONS = 100  # of a run of BP. Few shots take more, unless p is past the threshold.


def hard_shot_work(settings: Settings, model: Model) -> float:
    """The edge updates of a hard shot. It is infinite if that cannot be told."""
    if any(isinstance(stage, Matching | External) for stage in stages_of(settings)):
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
    if any(isinstance(bp, SumProduct) for bp in bp_of(settings)):
        marks.append("sum-product in odds")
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
    name = settings.name or (settings.decoder if isinstance(settings, External) else settings.kind)
    return {**shared, "kind": settings.kind, "decoder": name, "options": _options_label(settings)}


def settings_label(settings: Settings) -> str:
    """The settings as JSON. A user's file has no folder, since its decoder is the same in any."""

    def without_folder(stage: Custom) -> Custom:
        return stage.model_copy(update={"file": PurePath(stage.file).name})

    return with_each(settings, Custom, without_folder).model_dump_json()


def with_files_of(asked: Settings, stored: Settings) -> Settings:
    """The same decoder as read from a label, with its files where they now are."""
    stages = (stage for stage in stages_of(asked) if isinstance(stage, Custom))
    return with_each(stored, Custom, lambda _: next(stages))


def names_code(settings: Settings | Auto) -> bool:
    """Whether decoding would run code, or pass it options, that the settings' author chose."""
    return any(
        isinstance(s, Custom) or (isinstance(s, Sinter) and bool(s.module_function or s.options))
        for s in stages_of(settings)
    )


def _options_label(settings: Settings) -> str | None:
    """The options of its external stages, but for any on which two of them disagree."""
    tables = [stage.options for stage in stages_of(settings) if isinstance(stage, External)]
    agreed = {
        name: value
        for table in tables
        for name, value in table.items()
        if all(other.get(name, value) == value for other in tables)
    }
    return json.dumps(agreed, sort_keys=True) if agreed else None


def _stage_labels(stage: SimpleStage) -> dict[str, Any]:
    labels = stage.model_dump(exclude={"name", "decoder", "min_confidence"})
    if isinstance(stage, Ensemble):
        return _stage_labels(stage.decoder) | labels | {"detectors": None}
    if isinstance(stage, Sinter):  # Stored baselines have no label for the default detectors.
        detectors = None if stage.detectors == "all" else stage.detectors
        return labels | {"sinter_decoder": stage.decoder, "detectors": detectors}
    return labels
