"""The stage that tries every explanation of one or two faults."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shotmill.bit_matrices import product
from shotmill.decoding.answers import NO_SOLUTION, WEIGHT_UNIT, Answers, Extras
from shotmill.decoding.backend import Backend, upload
from shotmill.decoding.bit_map import BitMap, placing
from shotmill.decoding.bits import Array
from shotmill.decoding.moves import fault_weights
from shotmill.decoding.settings import Lookup
from shotmill.decoding.views import Views
from shotmill.problems.keys import Keys, column_keys, key_table, row_keys

_FEWEST_UNTRIED = 3  # faults in an explanation
_UNTRIED_MARGIN = round(6 / WEIGHT_UNIT)  # Few such rivals are as light as they could be.


class FaultIndex(NamedTuple):
    """A model's possible faults, as the kernel `look_up` finds them.

    Attributes:
        detector_keys: The key of each detector. A syndrome's is the XOR of those that fired.
        starts: Where each detector's faults begin in `faults`.
        keys: The key of each fault's syndrome.
        slots: (1, slots). The hash table of those keys, which finds the likeliest fault with each.
        flips: The key of each fault's observables.
        untried: For an answer of 0, 1 or 2 faults, what a rival of more is taken to weigh.
    """

    detector_keys: Keys
    starts: NDArray[np.uint32]
    faults: NDArray[np.uint32]
    keys: Keys
    slots: NDArray[np.int32]
    weights: NDArray[np.int32]
    flips: Keys
    untried: NDArray[np.int64]

    @classmethod
    def of(cls, views: Views, faults: NDArray[np.int64]) -> FaultIndex:
        model = views.model
        rows, keys = model.checks[:, faults].tocsr(), column_keys(model.checks)
        likeliest = faults[np.argsort(-model.priors[faults], kind="stable")]
        # An answer of n faults and a rival in another class have at least the distance in all.
        rival_faults = np.maximum(views.distance - np.arange(3), [0, *[_FEWEST_UNTRIED] * 2])
        return cls(
            row_keys(np.arange(model.num_detectors)),
            rows.indptr.astype(np.uint32),
            faults[rows.indices].astype(np.uint32),
            keys,
            key_table(keys, likeliest).slots[None],
            fault_weights(model.priors).astype(np.int32),
            column_keys(model.observables) * (not views.window),  # A window's are not logical.
            rival_faults * fault_weights(model.priors[faults].max(initial=0)) + _UNTRIED_MARGIN,
        )


def most_fired(settings: Lookup, views: Views) -> int:
    """A shot that fires more detectors cannot be looked up."""
    return settings.max_faults * int(np.diff(views.model.checks.indptr).max(initial=0))


class LookupStage:
    """Its search follows the model's priors, so it answers no shot that brings its own."""

    def __init__(self, settings: Lookup, views: Views, backend: Backend, extras: Extras) -> None:
        model, self._backend = views.model, backend
        degrees = np.diff(model.checks.indptr)
        possible = np.flatnonzero((model.priors > 0) & (degrees > 0))
        self._index = upload(FaultIndex.of(views, possible), backend)
        self._max_faults = settings.max_faults
        self._most_fired = most_fired(settings, views)
        # The kernel counts faults from 1, and writes 0 for none.
        to_faults = placing(np.arange(-1, model.num_faults), model.num_faults)
        self._flips = BitMap(product(model.observables, to_faults), backend)
        self._corrections = BitMap(to_faults, backend) if extras.corrections else None

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        xp = self._backend.xp
        shots = xp.arange(len(events)) if shots is None else shots
        faults = xp.zeros((len(shots), 2), np.uint32)
        answers = Answers.blank(xp, len(shots), 0)
        answers.weight.fill(NO_SOLUTION)
        if priors is None:
            given = self._index, events, shots, self._max_faults, self._most_fired
            found = answers.weight, answers.confidence, faults
            self._backend.for_rows("look_up", len(shots), *given, *found)
        xp.not_equal(answers.weight, NO_SOLUTION, out=answers.converged)
        answers = answers._replace(observables=self._flips.at(faults))
        if self._corrections:
            return answers._replace(corrections=self._corrections.at(faults))
        return answers
