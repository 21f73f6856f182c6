"""Sampler, decoder and tally in a row on one device. Only counts come out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shotmill.decoding import bits
from shotmill.decoding.backend import Backend
from shotmill.decoding.baseline import BaselineRecipe
from shotmill.decoding.chain import Recipe, parts
from shotmill.decoding.sampling import ShotSource, shot_source, split_row
from shotmill.decoding.settings import Settings, Sinter
from shotmill.decoding.tally import OBSERVABLE_ERRORS
from shotmill.problems.model import Model

FAILED_SHOTS_KEPT = 100


@dataclass(frozen=True)
class Job:
    """What a worker is sent for a point. It discards shots that fire a `postselected` detector."""

    source: ShotSource
    recipe: Recipe | BaselineRecipe
    postselected: Sequence[int] = ()

    @classmethod
    def of(cls, model: Model, settings: Settings | Sinter, seed: int) -> Job:
        source, postselected = shot_source(model, seed), model.postselected.tolist()
        if isinstance(settings, Sinter):
            return cls(source, BaselineRecipe.of(model, settings), postselected)
        return cls(source, Recipe.of(model, settings), postselected)


class BlockCounts(NamedTuple):
    counts: NDArray[np.int64]  # a row a block, in the columns of `shotmill.decoding.tally`
    failed_shots: NDArray[np.int64]  # the indices of the first errors


class Experiment:
    def __init__(self, job: Job, backend: Backend) -> None:
        self._backend, self._recipe = backend, job.recipe
        self._sample = job.source.sampler(backend)
        self._postselected = None  # or a row of words, with those detectors' bits set
        if job.postselected:
            mask = np.isin(np.arange(job.recipe.num_detectors), job.postselected)
            self._postselected = backend.xp.asarray(bits.pack(mask[None]))
        self._build()
        self.num_edges = job.recipe.num_edges
        self.seconds = 0.0  # for its user to keep: how long it has run

    def tune(self) -> None:
        """Try launch shapes, and go on with the quickest. The counts stay the same."""
        if isinstance(self._recipe, Recipe) and self._recipe.tune(self._backend, self._sample):
            self._build()

    def _build(self) -> None:
        """Decoding no shots compiles every kernel, and waits for the tables to reach the device."""
        self._chain = self._recipe.build(self._backend)
        self.run(np.zeros(2, np.int64))

    def run(self, bounds: NDArray[np.int64]) -> BlockCounts:
        """Count the blocks of shots that lie between neighbouring `bounds`."""
        backend, xp = self._backend, self._backend.xp
        first, last = int(bounds[0]), int(bounds[-1])
        width = OBSERVABLE_ERRORS + self._recipe.num_observables
        counts = xp.zeros((len(bounds) - 1, width), np.int64)
        failed_shots = np.empty(0, np.int64)
        for part in parts(last - first, self._chain.shot_bytes, backend):
            start, count = first + part.start, part.stop - part.start
            events, truth = split_row(self._sample(start, count), self._recipe.num_detectors)
            within, kept = xp.asarray(np.clip(bounds - start, 0, count)), None
            if self._postselected is not None:
                kept = xp.flatnonzero(~(events & self._postselected).any(axis=1))
                events, truth, within = events[kept], truth[kept], xp.searchsorted(kept, within)
            answers, stages = self._chain.decode(events)
            failed = backend.tally(answers, stages, truth, within, counts)
            if room := FAILED_SHOTS_KEPT - len(failed_shots):
                rows = xp.flatnonzero(failed)[:room]
                found = backend.to_host(rows if kept is None else kept[rows])
                failed_shots = np.append(failed_shots, start + found)
            del events, truth, answers, stages, failed, kept  # the next part reuses their memory
        return BlockCounts(backend.to_host(counts).copy(), failed_shots)
