"""The stages that look their answers up: every syndrome of a small model, or a lone fault's."""

import numpy as np
from numpy.typing import NDArray

from shotmill.bit_matrices import BitMatrix, from_entries, product
from shotmill.decoding.answers import NO_SOLUTION, WEIGHT_UNIT, Answers, Extras
from shotmill.decoding.backend import Backend
from shotmill.decoding.bit_map import BitMap
from shotmill.decoding.bits import Array
from shotmill.decoding.confidence import rough_confidence
from shotmill.decoding.moves import fault_weights, sums_of_two
from shotmill.decoding.settings import MAX_CONFIDENCE, Ensemble, Lookup, Relay, Table
from shotmill.decoding.stages.ensemble import EnsembleStage
from shotmill.decoding.tabulation import ALWAYS_TABULATED_RANK, PartSizes, Tabulation, set_bits
from shotmill.decoding.views import Views
from shotmill.errors import ShotmillError
from shotmill.problems.keys import column_keys, row_keys
from shotmill.problems.model import Model

# No table holds for every shot's own priors. On a model so small, this search is nearly as good.
_SEARCH = Ensemble(
    members=16,
    steps=4,
    jitter=0.5,
    decoder=Relay(
        first_iterations=10, legs=1, leg_iterations=10, osd_order=20, precision="float32"
    ),
)


class Entries:
    """Answers that were worked out beforehand. `log_odds` is NaN where it is not known."""

    def __init__(
        self,
        model: Model,
        corrections: BitMatrix,
        log_odds: NDArray[np.float64],
        backend: Backend,
        extras: Extras,
    ) -> None:
        xp = self._xp = backend.xp
        self._flips = BitMap(product(model.observables, corrections), backend)
        self._corrections = BitMap(corrections, backend) if extras.corrections else None

        weights = fault_weights(model.priors) @ corrections
        rough = rough_confidence(Answers.blank(np, len(weights), 0)._replace(weight=weights))
        # Rounding keeps the last digit of a machine's logarithm out of the counts.
        known = np.clip(np.round(log_odds * 64) / 64, 0, MAX_CONFIDENCE)
        confidence = np.where(np.isnan(log_odds), rough, known).astype(np.float32)
        self._weights, self._confidence = xp.asarray(weights), xp.asarray(confidence)

    def answers(self, entries: Array, found: Array) -> Answers:
        """For each shot, the sum of a row of uint32 entries. It is converged if it was `found`."""
        xp = self._xp
        weight, confidence = self._weights[entries], self._confidence[entries]
        if entries.shape[1] > 1:
            weight, confidence = weight.sum(axis=1), confidence.min(axis=1)
        answers = Answers.blank(xp, len(entries), 0)._replace(
            observables=self._flips.at(entries),
            converged=found,
            weight=xp.where(found, weight.ravel(), NO_SOLUTION),
            confidence=confidence.ravel() * found,
        )
        if self._corrections:
            return answers._replace(corrections=self._corrections.at(entries))
        return answers


class TableStage:
    def __init__(self, _: Table, views: Views, backend: Backend, extras: Extras) -> None:
        self._search = EnsembleStage(_SEARCH, views, backend, extras) if extras.priors else None
        if self._search:
            return
        table = Tabulation.of(views.model, small_parts(views.model))
        self._index = BitMap(table.indexing, backend)
        self._offsets = backend.xp.asarray(table.offsets, np.uint32)
        self._entries = Entries(views.model, table.corrections, table.log_odds, backend, extras)

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        if self._search:
            return self._search.decode(events, shots, priors)
        words = self._index(events, shots)
        return self._entries.answers(words[:, 2:] + self._offsets, (words[:, 0] | words[:, 1]) == 0)


def small_parts(model: Model) -> PartSizes:
    """The model's parts, which must all be small enough for a table."""
    if not (parts := PartSizes.of(model)).is_small.all():
        raise ShotmillError(
            f"a table takes parts of up to about {ALWAYS_TABULATED_RANK} independent detectors, "
            "and this model has a larger one. Choose another decoder."
        )
    return parts


class LookupStage:
    """Its entries are the empty syndrome and those of single faults, found by their keys. Each has
    the lightest explanation of at most two faults, which is usually the one fault itself.

    The entries follow from the model's priors, so it answers no shot that brings its own.
    """

    def __init__(self, _: Lookup, views: Views, backend: Backend, extras: Extras) -> None:
        model, self._xp = views.model, backend.xp
        keys, weights = column_keys(model.checks), fault_weights(model.priors)
        singles = np.flatnonzero((model.priors > 0) & (keys != 0))
        pairs = sums_of_two(model, keys)[1]

        none = np.full(len(singles) + 1, -1)
        faults = np.vstack([np.column_stack([np.append(-1, singles), none]), pairs])
        flips = column_keys(model.observables)
        sums = [np.append(each, each.dtype.type(0))[faults] for each in (keys, flips, weights)]
        keys, flips = (each[:, 0] ^ each[:, 1] for each in sums[:2])
        weights = sums[2].sum(axis=1)
        order = np.lexsort((weights, keys))
        keys, firsts, entries = np.unique(keys[order], return_index=True, return_inverse=True)
        best, gaps = order[firsts], np.full(len(keys), np.nan)
        is_rival = flips[order] != flips[best][entries]
        np.fmin.at(gaps, entries[is_rival], (weights[order] - weights[best][entries])[is_rival])

        columns, places = np.nonzero(faults[best] >= 0)
        shape = model.num_faults, len(keys)
        corrections = from_entries(faults[best][columns, places], columns, shape)
        self._entries = Entries(model, corrections, gaps * WEIGHT_UNIT, backend, extras)
        self._keys = self._xp.asarray(keys)
        detectors = np.unique(model.checks.indices)
        places, bit = set_bits(row_keys(detectors))
        self._key = BitMap(from_entries(bit, detectors[places], (64, model.num_detectors)), backend)

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        keys = self._key(events, shots).view(np.uint64).ravel()
        entries = self._xp.searchsorted(self._keys, keys, side="right") - 1
        found = (self._keys[entries] == keys) & (priors is None)
        return self._entries.answers((entries * found).astype(np.uint32)[:, None], found)
