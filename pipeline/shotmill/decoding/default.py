"""The decoder that a model gets when none is named. It depends on the model's faults alone."""

from typing import Any

import numpy as np

from shotmill.decoding.confidence import vouched_for
from shotmill.decoding.default_long import parallel_window
from shotmill.decoding.default_matchable import pairing_stage, suits_matching
from shotmill.decoding.distance import HIGH_DISTANCE
from shotmill.decoding.nesting import stages_of, with_bp, with_each
from shotmill.decoding.settings import (
    Auto,
    Cascade,
    Detectors,
    Effort,
    Ensemble,
    Lookup,
    Matching,
    Pairing,
    Parts,
    Relay,
    S,
    Settings,
    StageSettings,
    Table,
    Window,
)
from shotmill.decoding.stages.parts import kinds_of_parts
from shotmill.decoding.stages.propagation import MOST_OSD_CHECKS
from shotmill.decoding.tabulation import PartSizes
from shotmill.decoding.views import Views
from shotmill.problems.model import Model

_ONE_FAULT_DISTANCE, _TWO_FAULT_DISTANCE = 3, 5  # the least that correct so many faults
_LOW_DISTANCE = 7
_CLOSE_GAP = 8.0  # Only a shot with so light a rival is worth the largest ensemble.
_LONG_LEGS: dict[str, Any] = {"first_iterations": 40, "leg_iterations": 40}
# OSD's sweep seldom gains from a fault that ranks lower than so many for each check, or for each
# fault of a mean shot.
_SWEPT_PER_CHECK, _SWEPT_PER_FAULT, _FEW_SWEPT = 2, 30, 1024


def default_decoder(model: Model, *, effort: Effort = "normal") -> Cascade | Parts:
    """The stages that `Auto` stands for on this model.

    Example:
        >>> import shotmill
        >>> model = shotmill.Model.from_circuit(shotmill.memory_circuit("bb72", 0.001, rounds=2))
        >>> [stage.kind for stage in default_decoder(model).stages][:2]
        ['lookup', 'ensemble']
    """
    faults = Views(model.without_source).model
    sizes = PartSizes.of(faults)
    if sizes.is_small.all() and (len(sizes.ranks) < 2 or len(kinds_of_parts(faults)) == 1):
        cascade = Cascade(name="auto", stages=(Table(),))
    elif len(sizes.ranks) == 1:
        cascade = Cascade(name="auto", stages=_stages(Views(faults), effort))
    else:
        decoders = (default_decoder(kind.model, effort=effort) for kind in kinds_of_parts(faults))
        return Parts.model_validate({"name": "auto", "decoders": tuple(decoders)})
    # A stage of BP would take a circuit's word for the bases. A part has no circuit.
    by_basis = any(isinstance(stage, Relay) for stage in stages_of(cascade))
    if by_basis and not np.array_equal(model.other_basis, faults.other_basis):
        return Parts(name="auto", decoders=(cascade,))
    return cascade


def _stages(views: Views, effort: Effort) -> tuple[StageSettings, ...]:
    """A lookup, then the quick stages that settle easy shots, and then those for the rest."""
    pairing = pairing_stage(views, effort)
    quick = [pairing] if pairing else []
    window = parallel_window(views)
    if window and not suits_matching(views, effort, layers=window.step):
        return Lookup(), *quick, _with_decoder(window, _for_window(views, effort, window))
    if suits_matching(views, effort):
        return Lookup(), *quick, Matching()
    return _bp_stages(views, effort, quick)


def _for_window(views: Views, effort: Effort, window: Window) -> Cascade:
    if suits_matching(views, effort, layers=max(window.width, window.step)):
        return Cascade(stages=(Lookup(), Matching()))
    return Cascade(stages=_bp_stages(views.sample, effort, []))


def _with_decoder(window: Window, decoder: Cascade) -> Window:
    return Window.model_validate({**dict(window), "decoder": decoder})


def _bp_stages(views: Views, effort: Effort, quick: list[Pairing]) -> tuple[StageSettings, ...]:
    ensembles = _ensembles(views, effort)
    if views.distance > _TWO_FAULT_DISTANCE:
        return Lookup(), *(quick or _quick_bp(views, effort)), *ensembles
    # Here three faults may be a likelier rival to two, so a doubtful pair goes on. The ensembles
    # replace its answer only with a lighter one, but pairing would replace it with any.
    wary = Lookup(min_confidence=6)
    if quick and views.distance > _ONE_FAULT_DISTANCE:
        return Lookup(max_faults=1), *quick, wary, *ensembles
    return wary, *ensembles


def _is_robust(views: Views) -> bool:
    """Whether a solution that BP finds in one basis, however it is found, is seldom wrong."""
    return views.distance >= HIGH_DISTANCE and views.bases_are_whole


def _quick_bp(views: Views, effort: Effort) -> list[Relay]:
    if effort == "high" or views.distance < _LOW_DISTANCE:
        return []
    if _is_robust(views):
        twice = Relay(detectors="correlated", legs=3, solutions=2, min_solutions=2, **_LONG_LEGS)
        if views.distance == HIGH_DISTANCE:
            return [_damped("basis", 6, 0.55), _damped("correlated", 12, 0.6), twice]
        twice = twice.model_copy(update={"legs": 8, "scale": 0.92})
        return [_damped("basis", 10, 0.6), _damped("correlated", 20, 0.65), twice]
    detectors: Detectors = "basis" if views.bases_are_whole else "all"
    return [Relay(detectors=detectors, first_iterations=views.distance // 2, legs=0)]


def _damped(detectors: Detectors, iterations: int, scale: float) -> Relay:
    """Strong memory and weak messages settle an easy shot in half the usual iterations. Given
    more, they would also settle a close call, and sooner the lower the distance."""
    return Relay(detectors=detectors, first_iterations=iterations, legs=0, gamma0=0.45, scale=scale)


def _ensembles(views: Views, effort: Effort) -> list[Ensemble]:
    """Each is larger than the one before, and gets the shots that it was unsure of."""
    checks = max(views.graph(view).num_checks for view in views.in_turn)
    osd_order = 10 if checks <= MOST_OSD_CHECKS else None
    brief = Relay(first_iterations=20, legs=2, leg_iterations=20)
    thorough = Relay(first_iterations=30, legs=5, leg_iterations=30, osd_order=osd_order)
    if osd_order and effort == "normal":
        faults = max(views.graph(view).probabilities.sum() for view in views.in_turn)
        swept = min(_SWEPT_PER_CHECK * checks, max(_FEW_SWEPT, _SWEPT_PER_FAULT * round(faults)))
        thorough = thorough.model_copy(update={"osd_faults": swept})
    damped = thorough.model_copy(update={"legs": 3, "scale": 0.85})
    if effort == "high":
        large = [
            _ensemble(4, 4, 0.3, thorough, patience=150),
            _ensemble(8, 8, 0.3, damped).model_copy(update={"min_confidence": _CLOSE_GAP}),
            _ensemble(32, 8, 0.35, damped),
        ]
        if views.distance <= _LOW_DISTANCE:
            return large
        return [_ensemble(1, 4, 0.15, brief, patience=views.distance, repulsion=1.5), *large]
    first = _ensemble(1, 4, 0.15, brief, patience=2 * views.distance, repulsion=1.5)
    # Where half the runs end in OSD, as on a colour code, a rival is too often missed.
    second = _ensemble(2, 4, 0.2, thorough, patience=90)
    if _is_robust(views):
        legs, patience = (8, 180) if views.distance == HIGH_DISTANCE else (12, 300)
        first = _ensemble(1, 4, 0.1, Relay(legs=legs, **_LONG_LEGS), patience, repulsion=0.5)
        second = _ensemble(2, 4, 0.2, thorough, patience=180)
    return [first, second, _ensemble(8, 6, 0.3, damped)]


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
    """The settings, with `Auto` replaced by the stages that it stands for, in windows too."""

    def for_window(window: Window) -> Window:
        if not isinstance(auto := window.decoder, Auto):
            return window
        stages = _for_window(Views(model.without_source), auto.effort, window)
        return _with_decoder(window, _in_precision(stages, auto))

    if not isinstance(settings, Auto):
        return with_each(settings, Window, for_window)
    chosen = _in_precision(default_decoder(model, effort=settings.effort), settings)
    return chosen.model_copy(update={"name": settings.name or chosen.name})


def _in_precision(settings: S, auto: Auto) -> S:
    return with_bp(settings, lambda bp: bp.model_copy(update={"precision": auto.precision}))
