"""The decoder that a model gets when none is named. It depends on the model's faults alone."""

import numpy as np

from shotmill.decoding.default_bp import ensembles, quick_bp
from shotmill.decoding.default_long import parallel_window
from shotmill.decoding.default_matchable import pairing_stage, suits_matching
from shotmill.decoding.nesting import stages_of, with_bp, with_each
from shotmill.decoding.settings import (
    Auto,
    Cascade,
    Effort,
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
from shotmill.decoding.tabulation import PartSizes
from shotmill.decoding.views import Views
from shotmill.problems.model import Model

_ONE_FAULT_DISTANCE, _TWO_FAULT_DISTANCE = 3, 5  # the least that correct so many faults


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
    rest = ensembles(views, effort)
    if views.distance > _TWO_FAULT_DISTANCE:
        return Lookup(), *(quick or quick_bp(views, effort)), *rest
    # Here three faults may be a likelier rival to two, so a doubtful pair goes on. The ensembles
    # replace its answer only with a lighter one, but pairing would replace it with any.
    wary = Lookup(min_confidence=6)
    if quick and views.distance > _ONE_FAULT_DISTANCE:
        return Lookup(max_faults=1), *quick, wary, *rest
    return wary, *rest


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
