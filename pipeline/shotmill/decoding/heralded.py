"""Decoding a model that has heralds: the heralds that fired decide each shot's priors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shotmill.bit_matrices import from_entries, product
from shotmill.decoding import bits
from shotmill.decoding.answers import Answers, Extras
from shotmill.decoding.backend import Backend, upload
from shotmill.decoding.bit_map import BitMap
from shotmill.decoding.bits import Array
from shotmill.decoding.chain import PartlyDecoded
from shotmill.decoding.default import for_model
from shotmill.decoding.given_priors import for_shot_priors, takes_priors
from shotmill.decoding.recipe import Recipe
from shotmill.decoding.settings import Auto, Settings
from shotmill.decoding.stages.baseline import FindCode, find_code
from shotmill.decoding.views import Views
from shotmill.problems.heralds import NO_HERALD, Heralds, find_heralds
from shotmill.problems.model import Model


def decoded_model(model: Model, settings: Settings | Auto) -> Model:
    """The model that the decoder's stages see. A stage that cannot take priors for each shot sees
    heralds as ordinary detectors, and so do the others of its cascade."""
    heralds = find_heralds(model) if takes_priors(settings) else None
    return heralds.decoded if heralds else model


def settings_for(model: Model, settings: Settings | Auto) -> Settings:
    """As `for_model`, for a model that may have heralds."""
    decoded = decoded_model(model, settings)
    return (for_model if decoded is model else for_shot_priors)(settings, decoded)


def recipe_for(
    model: Model, settings: Settings, find: FindCode = find_code
) -> Recipe | HeraldedRecipe:
    """As `Recipe.of`, for a model that may have heralds."""
    decoded = decoded_model(model, settings)
    recipe = Recipe.of(decoded, settings, find)
    if decoded is model or not (heralds := find_heralds(model)):
        return recipe
    bare = Model(model.checks, model.observables, model.priors)
    return HeraldedRecipe(bare, replace(heralds, decoded=recipe.model), recipe)


@dataclass(frozen=True)
class HeraldedRecipe:
    """Stands in for a `Recipe` of `model`. `inner` is that of the faults without heralds."""

    model: Model
    heralds: Heralds
    inner: Recipe

    @property
    def settings(self) -> Settings:
        return self.inner.settings

    @property
    def views(self) -> Views:
        return self.inner.views

    def build(self, backend: Backend, extras: Extras = Extras()) -> HeraldedChain:  # noqa: B008
        return HeraldedChain(self, backend, extras)

    def choose_shapes(self, backend: Backend) -> bool:
        return self.inner.choose_shapes(backend)


class HeraldedChain:
    """Stands in for a `Chain` of the whole model, in whose faults it gives corrections."""

    def __init__(self, recipe: HeraldedRecipe, backend: Backend, extras: Extras) -> None:
        model, heralds = recipe.model, recipe.heralds
        self._backend, self._num_faults = backend, heralds.decoded.num_faults
        self._chain = recipe.inner.build(backend, extras._replace(priors=True))
        self._causes = upload(heralds.causes, backend)
        self._fired, self._flipped = (
            BitMap(product(matrix, heralds.assumed), backend)
            for matrix in (model.checks, model.observables)
        )
        self._to_faults = _Corrections(heralds, backend) if extras.corrections else None
        self.shot_bytes = 2 * self._chain.shot_bytes + 16 * self._num_faults

    def begin(self, events: Array) -> PartlyDecoded:
        priors = self._backend.xp.empty((len(events), self._num_faults), np.float64)
        self._backend.for_rows("herald_priors", len(events), self._causes, events, priors)
        started = self._chain.begin(events ^ self._fired(events), priors)
        return started._replace(heralds=events.copy())

    def finish(self, started: Sequence[PartlyDecoded]) -> Answers:
        answers, events = (
            self._chain.finish(started),
            bits.joined([each.heralds for each in started]),
        )
        answers.observables[...] ^= self._flipped(events)
        if self._to_faults:
            return answers._replace(corrections=self._to_faults(answers.corrections, events))
        return answers

    def decode(self, events: Array) -> Answers:
        return self.finish([self.begin(events)])


class _Corrections:
    """Puts each fault without heralds down to its likeliest cause in that shot."""

    def __init__(self, heralds: Heralds, backend: Backend) -> None:
        xp = self._xp = backend.xp
        starts = heralds.causes.starts.astype(np.int64)
        places = np.arange(np.diff(starts).max(initial=1))
        self._causes = xp.asarray(np.minimum(starts[:-1, None] + places, starts[1:, None] - 1))
        self._heralds = xp.asarray(heralds.causes.heralds)
        quartets = heralds.quartets
        self._quartets, self._num_faults = xp.asarray(quartets), len(heralds.ranks)
        owners = np.arange(quartets.size) // 4
        all_four = from_entries(quartets.ravel(), owners, (self._num_faults, len(quartets)))
        self._of_causes, self._assumed, self._all_four = (
            BitMap(matrix, backend) for matrix in (heralds.cause_faults, heralds.assumed, all_four)
        )

    def __call__(self, corrections: Array, events: Array) -> Array:
        xp, (shots, faults) = self._xp, bits.ones(corrections)
        causes = self._causes[faults]
        heralds = self._heralds[causes]
        fired = events[shots[:, None], heralds >> 5] >> (heralds & 31) & 1
        first = ((heralds == NO_HERALD) | (fired == 1)).argmax(axis=1)
        chosen = xp.zeros((len(events), len(self._heralds)), np.bool_)
        chosen[shots, causes[xp.arange(len(causes)), first]] = True
        found = self._of_causes(bits.pack(chosen)) ^ self._assumed(events)
        has_three = bits.unpack(found, self._num_faults)[:, self._quartets].sum(axis=2) == 3
        return found ^ self._all_four(bits.pack(has_three))
