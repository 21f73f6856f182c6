"""A lookup in a model so large that a shot hardly ever has only one or two faults."""

from functools import cached_property, partial

from shotmill.decoding.answers import NO_SOLUTION, Answers, Extras
from shotmill.decoding.backend import Backend, wait_for
from shotmill.decoding.bits import Array
from shotmill.decoding.settings import Lookup
from shotmill.decoding.stages.lookup import LookupStage, most_fired
from shotmill.decoding.views import Views

_MOST_EARLY_FAULTS = 500_000


def lookup_stage(
    settings: Lookup, views: Views, backend: Backend, extras: Extras
) -> "LookupStage | LateLookupStage":
    is_late = views.model.num_faults > _MOST_EARLY_FAULTS and not extras.corrections
    return (LateLookupStage if is_late else LookupStage)(settings, views, backend, extras)


class LateLookupStage:
    """It answers as `LookupStage` does, but makes the index, which is larger than the model, only
    when a shot fires so few detectors that it could be found there."""

    def __init__(self, settings: Lookup, views: Views, backend: Backend, extras: Extras) -> None:
        self._build = partial(LookupStage, settings, views, backend, extras)
        self._backend, self._most_fired = backend, most_fired(settings, views)
        self._observables = views.model.num_observables

    @cached_property
    def _stage(self) -> LookupStage:
        stage = self._build()
        wait_for(self._backend)  # Another stream may use its tables next.
        return stage

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        words = (events != 0).sum(axis=1)
        words = words if shots is None else words[shots]
        if (words <= self._most_fired).any():
            return self._stage.decode(events, shots, priors)
        answers = Answers.blank(self._backend.xp, len(words), self._observables)
        answers.weight[...] = NO_SOLUTION
        return answers
