"""The stage that looks up the exact answer to every syndrome of a small model."""

import numpy as np

from shotmill.bit_matrices import product
from shotmill.decoding.answers import NO_SOLUTION, Answers, Extras
from shotmill.decoding.backend import Backend
from shotmill.decoding.bit_map import BitMap
from shotmill.decoding.bits import Array
from shotmill.decoding.confidence import rough_confidence
from shotmill.decoding.moves import fault_weights
from shotmill.decoding.settings import MAX_CONFIDENCE, Ensemble, Relay, Table
from shotmill.decoding.stages.ensemble import EnsembleStage
from shotmill.decoding.tabulation import ALWAYS_TABULATED_RANK, PartSizes, Tabulation
from shotmill.decoding.views import Views
from shotmill.errors import ShotmillError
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


class TableStage:
    def __init__(self, _: Table, views: Views, backend: Backend, extras: Extras) -> None:
        self._search = EnsembleStage(_SEARCH, views, backend, extras) if extras.priors else None
        if self._search:
            return
        table = Tabulation.of(views.model, small_parts(views.model))
        self._index = BitMap(table.indexing, backend)
        self._offsets = backend.xp.asarray(table.offsets, np.uint32)
        xp = self._xp = backend.xp
        self._flips = BitMap(product(views.model.observables, table.corrections), backend)
        self._corrections = BitMap(table.corrections, backend) if extras.corrections else None

        weights = fault_weights(views.model.priors) @ table.corrections
        rough = rough_confidence(Answers.blank(np, len(weights), 0)._replace(weight=weights))
        # Rounding keeps the last digit of a machine's logarithm out of the counts.
        known = np.clip(np.round(table.log_odds * 64) / 64, 0, MAX_CONFIDENCE)
        confidence = np.where(np.isnan(table.log_odds), rough, known).astype(np.float32)
        self._weights, self._confidence = xp.asarray(weights), xp.asarray(confidence)

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        if self._search:
            return self._search.decode(events, shots, priors)
        xp, words = self._xp, self._index(events, shots)
        entries, found = words[:, 2:] + self._offsets, (words[:, 0] | words[:, 1]) == 0
        weight, confidence = self._weights[entries], self._confidence[entries]
        if entries.shape[1] > 1:  # There is an entry for each part.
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


def small_parts(model: Model) -> PartSizes:
    """The model's parts, which must all be small enough for a table."""
    if not (parts := PartSizes.of(model)).is_small.all():
        raise ShotmillError(
            f"a table takes parts of up to about {ALWAYS_TABULATED_RANK} independent detectors, "
            "and this model has a larger one. Choose another decoder."
        )
    return parts
