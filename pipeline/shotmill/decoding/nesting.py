"""Looking into settings that hold others: cascades, parts, windows and ensembles."""

from collections.abc import Callable
from typing import Any, cast

from shotmill.decoding.settings import (
    Auto,
    Bp,
    Ensemble,
    FlatCascade,
    Parts,
    S,
    Settings,
    SimpleStage,
    StageSettings,
    Window,
)


def steps_of(settings: Settings | FlatCascade) -> tuple[StageSettings, ...]:
    """Its stages in order, or those of each of its parts in turn. A window is one of them."""
    if isinstance(settings, Parts):
        return tuple(stage for decoder in settings.decoders for stage in decoder.stages)
    return settings.stages if isinstance(settings, FlatCascade) else (settings,)


def stages_of(settings: Settings | FlatCascade | Auto) -> tuple[SimpleStage, ...]:
    """As `steps_of`, but with each window replaced by its own stages. `Auto` has none yet."""
    found: list[SimpleStage] = []
    for step in () if isinstance(settings, Auto) else steps_of(settings):
        found += stages_of(step.decoder) if isinstance(step, Window) else [step]
    return tuple(found)


def windows_of(settings: Settings) -> list[Window]:
    return [step for step in steps_of(settings) if isinstance(step, Window)]


def stage_count(settings: Settings) -> int:
    """The most steps that a shot can reach."""
    cascades = settings.decoders if isinstance(settings, Parts) else [settings]
    return max(len(steps_of(each)) for each in cascades)


def bp_of(settings: Settings) -> list[Bp]:
    """Its stages of BP, and the decoders of its ensembles."""
    inner = (s.decoder if isinstance(s, Ensemble) else s for s in stages_of(settings))
    return [each for each in inner if isinstance(each, Bp)]


def with_bp(settings: S, change: Callable[[Bp], Bp]) -> S:
    """The same settings, with `change` applied to each of `bp_of(settings)`."""
    return with_each(settings, Bp, change)


def with_each(settings: S, kind: Any, change: Callable[[Any], Any]) -> S:
    """The same settings, with `change` applied to each of this kind, however deep it lies."""
    update: dict[str, Any] = {}
    if isinstance(settings, kind):
        return cast(S, change(settings))
    if isinstance(settings, Ensemble | Window):
        update["decoder"] = with_each(cast(Settings, settings.decoder), kind, change)
    elif isinstance(settings, FlatCascade):
        update["stages"] = tuple(with_each(each, kind, change) for each in settings.stages)
    elif isinstance(settings, Parts):
        update["decoders"] = tuple(with_each(each, kind, change) for each in settings.decoders)
    return cast(S, settings.model_copy(update=update))
