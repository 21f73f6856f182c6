"""The default's stages of BP: quick ones for easy shots, and ensembles for the rest."""

from typing import Any, NamedTuple

import numpy as np

from shotmill.decoding.confidence import vouched_for
from shotmill.decoding.distance import HIGH_DISTANCE, VERY_HIGH_DISTANCE
from shotmill.decoding.settings import Detectors, Effort, Ensemble, Relay
from shotmill.decoding.stages.propagation import MOST_OSD_CHECKS
from shotmill.decoding.views import Views

_LOW_DISTANCE = 7
_CLOSE_GAP = 8.0  # Only a shot with so light a rival is worth the largest ensemble.
_LONG_LEGS: dict[str, Any] = {"first_iterations": 40, "leg_iterations": 40}
# OSD's sweep seldom gains from a fault that ranks lower than so many for each check, or for each
# fault of a mean shot.
_SWEPT_PER_CHECK, _SWEPT_PER_FAULT, _FEW_SWEPT = 2, 30, 1024


class _Robust(NamedTuple):
    """The stages for a model in which a solution that BP finds soon is seldom wrong."""

    quick: tuple[Relay, ...]
    first_ensemble: Ensemble


def _damped(detectors: Detectors, iterations: int, scale: float) -> Relay:
    """Strong memory and weak messages settle an easy shot in half the usual iterations. Given
    more, they would also settle a close call, and sooner the lower the distance."""
    return Relay(detectors=detectors, first_iterations=iterations, legs=0, gamma0=0.45, scale=scale)


def _solving_twice(legs: int, scale: float) -> Relay:
    return Relay(
        detectors="correlated", legs=legs, scale=scale, solutions=2, min_solutions=2, **_LONG_LEGS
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


_ROBUST = {
    HIGH_DISTANCE: _Robust(
        (_damped("basis", 6, 0.55), _damped("correlated", 12, 0.6), _solving_twice(3, 1.0)),
        _ensemble(1, 4, 0.1, Relay(legs=8, **_LONG_LEGS), patience=180, repulsion=0.5),
    ),
    VERY_HIGH_DISTANCE: _Robust(
        (_damped("basis", 10, 0.6), _damped("correlated", 20, 0.65), _solving_twice(8, 0.92)),
        _ensemble(1, 4, 0.1, Relay(legs=12, **_LONG_LEGS), patience=300, repulsion=0.5),
    ),
}


def _robust(views: Views) -> _Robust | None:
    return _ROBUST.get(views.distance) if views.bases_are_whole else None


def quick_bp(views: Views, effort: Effort) -> tuple[Relay, ...]:
    if effort == "high" or views.distance < _LOW_DISTANCE:
        return ()
    if robust := _robust(views):
        return robust.quick
    detectors: Detectors = "basis" if views.bases_are_whole else "all"
    return (Relay(detectors=detectors, first_iterations=views.distance // 2, legs=0),)


def ensembles(views: Views, effort: Effort) -> list[Ensemble]:
    """Each is larger than the one before, and gets the shots that it was unsure of."""
    brief = Relay(first_iterations=20, legs=2, leg_iterations=20)
    thorough = Relay(first_iterations=30, legs=5, leg_iterations=30, **_osd(views, effort))
    scaled = thorough.model_copy(update={"legs": 3, "scale": 0.85})
    if effort == "high":
        large = [
            _ensemble(4, 4, 0.3, thorough, patience=150),
            _ensemble(8, 8, 0.3, scaled).model_copy(update={"min_confidence": _CLOSE_GAP}),
            _ensemble(32, 8, 0.35, scaled),
        ]
        if views.distance <= _LOW_DISTANCE:
            return large
        return [_ensemble(1, 4, 0.15, brief, patience=views.distance, repulsion=1.5), *large]
    last = _ensemble(8, 6, 0.3, scaled)
    if robust := _robust(views):
        return [robust.first_ensemble, _ensemble(2, 4, 0.2, thorough, patience=180), last]
    first = _ensemble(1, 4, 0.15, brief, patience=2 * views.distance, repulsion=1.5)
    # Where half the runs end in OSD, as on a colour code, a rival is too often missed.
    return [first, _ensemble(2, 4, 0.2, thorough, patience=90), last]


def _osd(views: Views, effort: Effort) -> dict[str, Any]:
    graphs = [views.graph(view) for view in views.in_turn]
    if (checks := max(graph.num_checks for graph in graphs)) > MOST_OSD_CHECKS:
        return {}
    faults = round(max(graph.probabilities.sum() for graph in graphs))
    swept = min(_SWEPT_PER_CHECK * checks, max(_FEW_SWEPT, _SWEPT_PER_FAULT * faults))
    return {"osd_order": 10, "osd_faults": swept if effort == "normal" else None}
