"""The decoder that a model gets when none is named. It depends on the model's faults alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from shotmill.decoding.confidence import vouched_for
from shotmill.decoding.distance import rough_distance
from shotmill.decoding.settings import (
    Auto,
    Cascade,
    Detectors,
    Effort,
    Ensemble,
    Lookup,
    Parts,
    Relay,
    Settings,
    StageSettings,
    Table,
    with_bp,
)
from shotmill.decoding.stages.ensemble import ensemble_views
from shotmill.decoding.stages.parts import kinds_of_parts
from shotmill.decoding.stages.propagation import MOST_OSD_CHECKS
from shotmill.decoding.tabulation import PartSizes
from shotmill.decoding.views import Views
from shotmill.problems.model import Model

_LOW_DISTANCE, _HIGH_DISTANCE = 7, 12
_LONG_LEGS: dict[str, Any] = {"first_iterations": 40, "leg_iterations": 40}


def default_decoder(model: Model, *, effort: Effort = "normal") -> Cascade | Parts:
    """The stages that `Auto` stands for on this model.

    Example:
        >>> import shotmill
        >>> model = shotmill.Model.from_circuit(shotmill.memory_circuit("bb72", 0.001, rounds=2))
        >>> [stage.kind for stage in default_decoder(model).stages][:2]
        ['lookup', 'ensemble']
    """
    faults = Views(replace(model, circuit=None)).model
    sizes = PartSizes.of(faults)
    if sizes.is_small.all() and (len(sizes.ranks) < 2 or len(kinds_of_parts(faults)) == 1):
        cascade = Cascade(name="auto", stages=(Table(),))
    elif len(sizes.ranks) == 1:
        cascade = Cascade(name="auto", stages=_stages(Views(faults), effort))
    else:
        decoders = (default_decoder(kind.model, effort=effort) for kind in kinds_of_parts(faults))
        return Parts.model_validate({"name": "auto", "decoders": tuple(decoders)})
    # A stage of BP would take a circuit's word for the bases. A part has no circuit.
    by_basis = any(isinstance(stage, Relay) for stage in cascade.stages)
    if by_basis and not np.array_equal(model.other_basis, faults.other_basis):
        return Parts(name="auto", decoders=(cascade,))
    return cascade


def _stages(views: Views, effort: Effort) -> tuple[StageSettings, ...]:
    graphs = [views.graph(view) for view in ensemble_views(views)]
    answering = views.answering if len(graphs) == 2 else ("all",)
    distance = min(rough_distance(views.graph(view), _HIGH_DISTANCE) for view in answering)
    osd_order = 10 if max(graph.num_checks for graph in graphs) <= MOST_OSD_CHECKS else None
    detectors: Detectors = "basis" if len(graphs) == 2 else "all"

    brief = Relay(first_iterations=20, legs=2, leg_iterations=20)
    thorough = Relay(first_iterations=30, legs=5, leg_iterations=30, osd_order=osd_order)
    damped = thorough.model_copy(update={"legs": 3, "scale": 0.85})
    if effort == "high":
        screening = [_ensemble(1, 4, 0.15, brief, patience=distance, repulsion=1.5)] * (
            distance > _LOW_DISTANCE
        )
        return (
            Lookup(),
            *screening,
            _ensemble(4, 4, 0.3, thorough, patience=150),
            _ensemble(32, 8, 0.35, damped),
        )

    quick: list[StageSettings] = [
        _ensemble(1, 4, 0.15, brief, patience=2 * distance, repulsion=1.5)
    ]
    if distance == _HIGH_DISTANCE and len(graphs) == 2:
        quick = [
            Relay(detectors="basis", first_iterations=12, legs=0),
            Relay(detectors="correlated", legs=3, solutions=2, min_solutions=2, **_LONG_LEGS),
            _ensemble(1, 4, 0.1, Relay(legs=8, **_LONG_LEGS), patience=180, repulsion=0.5),
        ]
    elif distance >= _LOW_DISTANCE:
        quick.insert(0, Relay(detectors=detectors, first_iterations=distance // 2, legs=0))
    return (
        Lookup(),
        *quick,
        _ensemble(2, 4, 0.2, thorough, patience=180),
        _ensemble(8, 6, 0.3, damped),
    )


def _ensemble(
    members: int, steps: int, jitter: float, bp: Relay, patience: int = 0, repulsion: float = 1
) -> Ensemble:
    """It passes on the shots that took more than `patience` iterations a run, if that is given,
    and those that have a rival of as little confidence."""
    runs = members * steps
    least = float(vouched_for(np.array([runs * patience]), runs)[0]) if patience else 0
    return Ensemble(
        members=members,
        steps=steps,
        jitter=jitter,
        repulsion=repulsion,
        decoder=bp,
        min_confidence=least,
    )


def for_model(settings: Settings | Auto, model: Model) -> Settings:
    """The settings themselves, unless they are `Auto`."""
    if not isinstance(settings, Auto):
        return settings
    chosen = default_decoder(model, effort=settings.effort)
    chosen = with_bp(chosen, lambda bp: bp.model_copy(update={"precision": settings.precision}))
    return chosen.model_copy(update={"name": settings.name or chosen.name})
