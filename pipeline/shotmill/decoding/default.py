"""The decoder that a model gets when none is named. It depends on the model's faults alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from shotmill.decoding.distance import rough_distance
from shotmill.decoding.settings import (
    Auto,
    Cascade,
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

_HIGH_DISTANCE = 12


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
    osd = max(graph.num_checks for graph in graphs) <= MOST_OSD_CHECKS

    def ensemble(members: int, steps: int, least: float, jitter: float, **bp: Any) -> Ensemble:
        bp = {"first_iterations": 30, "leg_iterations": 30, "osd_order": 10 if osd else None} | bp
        options: dict[str, Any] = {"jitter": jitter, "min_confidence": least}
        return Ensemble(members=members, steps=steps, decoder=Relay(**bp), **options)

    stages: list[StageSettings] = [Lookup()]
    if len(graphs) == 2 and rough_distance(graphs[0], _HIGH_DISTANCE) == _HIGH_DISTANCE:
        stages.append(Relay(detectors="basis", first_iterations=12, legs=0))
    return (
        *stages,
        ensemble(1, 4, 25.5, 0.15, first_iterations=20, legs=2, leg_iterations=20, osd_order=None),
        ensemble(2, 4, 18, 0.25, legs=1, scale=0.85),
        ensemble(32 if effort == "high" else 8, 6, 0, 0.3, legs=4),
    )


def for_model(settings: Settings | Auto, model: Model) -> Settings:
    """The settings themselves, unless they are `Auto`."""
    if not isinstance(settings, Auto):
        return settings
    chosen = default_decoder(model, effort=settings.effort)
    chosen = with_bp(chosen, lambda bp: bp.model_copy(update={"precision": settings.precision}))
    return chosen.model_copy(update={"name": settings.name or chosen.name})
