"""Decoding shots whose priors the caller gives."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from shotmill.decoding import bits
from shotmill.decoding.answers import Answers
from shotmill.decoding.backend import Backend
from shotmill.decoding.bit_map import BitMap
from shotmill.decoding.bits import Array
from shotmill.decoding.chain import Chain
from shotmill.decoding.default import for_model
from shotmill.decoding.nesting import stages_of, steps_of
from shotmill.decoding.settings import (
    Auto,
    Bp,
    Cascade,
    Ensemble,
    Lookup,
    Parts,
    Relay,
    Settings,
    Table,
)
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model

_STAND_IN_PRIOR = 0.001
_TAKES_PRIORS = Bp | Ensemble | Table | Lookup


def with_every_fault(model: Model) -> Model:
    """The same columns, with none impossible and none likelier than not. A decoder of this model
    has a place for any shot's priors."""
    priors = np.where(model.folded_priors > 0, model.folded_priors, _STAND_IN_PRIOR)
    return replace(model, priors=priors, sampled_circuit=None)


def takes_priors(settings: Settings | Auto) -> bool:
    """Whether every stage can decode shots that bring their own priors."""
    return isinstance(settings, Auto) or all(
        isinstance(stage, _TAKES_PRIORS) for stage in stages_of(settings)
    )


def for_shot_priors(settings: Settings | Auto, model: Model) -> Settings:
    """As `for_model`, for shots that bring their own priors."""
    chosen = for_model(settings, model)
    if isinstance(settings, Auto):
        return _without_host_stages(chosen, settings)
    for stage in stages_of(chosen):
        if not takes_priors(stage):
            raise ShotmillError(
                f"a {stage.kind} stage cannot use priors for each shot, because its decoder is "
                "built for the model's own. Choose another decoder, such as the default."
            )
    return chosen


def _without_host_stages(chosen: Settings, auto: Auto) -> Settings:
    if isinstance(chosen, Parts):
        decoders = tuple(_without_host_stages(each, auto) for each in chosen.decoders)
        return chosen.model_copy(update={"decoders": decoders})
    steps = steps_of(chosen)
    stages = [step for step in steps if takes_priors(step)]
    if not takes_priors(steps[-1]):
        stages.append(Ensemble(decoder=Relay(legs=4, osd_order=10, precision=auto.precision)))
    return Cascade(name=chosen.name, stages=tuple(stages))


def checked_shape(priors: Any, shots: int, model: Model) -> Array:
    try:
        priors = bits.module_of(priors).asarray(priors)
    except ValueError:
        raise ShotmillError("the rows of priors are not all the same length") from None
    if priors.shape != (shots, model.num_faults):
        raise ShotmillError(
            f"priors has shape {priors.shape}, but must be {(shots, model.num_faults)}: a row for "
            "each shot, and a column for each of the model's faults"
        )
    if priors.dtype.kind not in "biuf":
        raise ShotmillError(f"priors has dtype {priors.dtype}, but must be probabilities")
    return priors


class GivenPriors:
    """Some shots' priors on the device, once their values are checked.

    Attributes:
        likely: Words, with a bit for each fault that is likelier than not.
        folded_priors: float64. As `Model.folded_priors`.
    """

    def __init__(self, priors: Array, first_shot: int) -> None:
        xp = bits.module_of(priors)
        if not (valid := (priors >= 0) & (priors <= 1)).all():
            shot, fault = divmod(int((~valid).argmax()), priors.shape[1])
            raise ShotmillError(
                f"priors[{first_shot + shot}, {fault}] is {priors[shot, fault]}, but must be a "
                "probability from 0 to 1"
            )
        priors = priors.astype(np.float64, copy=False)
        self.likely, self.folded_priors = bits.pack(priors > 0.5), xp.minimum(priors, 1 - priors)


class LikelyFaults:
    """Takes each shot's likely faults out before it is decoded, as `Chain` does the model's."""

    def __init__(self, model: Model, backend: Backend) -> None:
        self._fired, self._flipped = (BitMap(m, backend) for m in (model.checks, model.observables))

    def decode(self, chain: Chain, events: Array, priors: GivenPriors) -> Answers:
        answers = chain.decode(events ^ self._fired(priors.likely), priors.folded_priors)
        answers.observables[...] ^= self._flipped(priors.likely)
        if answers.corrections.size:
            answers.corrections[...] ^= priors.likely
        return answers
