"""Sampler, decoder and tally in a row on one device. Only counts come out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from shotmill.decoding import bits
from shotmill.decoding.backend import Backend, slices, upload
from shotmill.decoding.bits import Array, joined
from shotmill.decoding.chain import PartlyDecoded
from shotmill.decoding.heralded import HeraldedRecipe, recipe_for
from shotmill.decoding.recipe import Recipe
from shotmill.decoding.settings import Settings
from shotmill.decoding.stages.baseline import FindCode, find_code
from shotmill.problems.model import Model
from shotmill.sampling.counters import FAILED_SHOTS_KEPT, Outcomes
from shotmill.sampling.rare.hits import Hits
from shotmill.sampling.rare.ladder import BOUND, LEVELS, SCALES, UNITS, Ladder, to_log
from shotmill.sampling.rare.lower_bound import lower_bound
from shotmill.sampling.rare.pilot import choose_ladder
from shotmill.sampling.rare.thinning import descend
from shotmill.sampling.shots import FaultTables, ShotSource, shot_source, split_row
from shotmill.sampling.tally import Counts, Tally

_HELD_SHARE = 0.2  # of the workspace, for shots that wait for the later stages


@dataclass(frozen=True)
class Job:
    """What a worker is sent for a point. It discards shots that fire a `postselected` detector."""

    source: ShotSource
    recipe: Recipe | HeraldedRecipe
    postselected: Sequence[int] = ()

    @classmethod
    def of(cls, model: Model, settings: Settings, seed: int, find: FindCode = find_code) -> Job:
        recipe = recipe_for(model, settings, find)
        return cls(shot_source(model, seed), recipe, model.postselected.tolist())

    def moved_to(self, backend: Backend) -> Job:
        """With the sampler's tables on the device alone. A long model's take hundreds of MiB."""
        if not isinstance(self.source, FaultTables):
            return self
        return replace(self, source=upload(self.source, backend))


class BlockCounts(NamedTuple):
    counts: Counts
    failed_shots: NDArray[np.int64]  # the indices of the first errors, or else `descend`'s sets


class Batch(NamedTuple):
    """What a worker made of the shots from `start` up to `stop`."""

    start: int
    stop: int
    blocks: BlockCounts
    seconds: float
    device: str


class Experiment:
    def __init__(self, job: Job, backend: Backend) -> None:
        self._backend, self._recipe = backend, job.recipe
        self._source, self._sample = job.source, job.source.sampler(backend)
        self._postselected = None  # or a row of words, with those detectors' bits set
        if job.postselected:
            mask = np.isin(np.arange(job.recipe.model.num_detectors), job.postselected)
            self._postselected = backend.xp.asarray(bits.pack(mask[None]))
        self._build()
        self.num_edges = job.recipe.model.checks.nnz
        self.seconds = 0.0  # for its user to keep: how long it has run

    def choose_shapes(self) -> None:
        """Try launch shapes, and go on with the quickest. The counts stay the same."""
        if self._recipe.choose_shapes(self._backend):
            self._build()

    def _build(self) -> None:
        """Decoding no shots compiles every kernel, and waits for the tables to reach the device."""
        self._chain = self._recipe.build(self._backend)
        vars(self).pop("hits", None)
        self.run(np.zeros(2, np.int64))

    def run(self, bounds: NDArray[np.int64]) -> BlockCounts:
        """Count the blocks of shots that lie between neighbouring `bounds`."""
        backend, first = self._backend, int(bounds[0])
        tally = Tally(bounds, self._recipe.settings, self._recipe.model.num_observables, backend)
        failed_shots = np.empty(0, np.int64)
        for shots, started, truth, kept in self._begin(first, int(bounds[-1])):
            within = backend.xp.asarray(np.clip(bounds - shots.start, 0, len(shots)))
            if kept is not None:
                within = backend.xp.searchsorted(kept, within)
            outcomes = Outcomes.of(self._chain.finish(started), truth)
            tally.add(outcomes, within)
            if room := FAILED_SHOTS_KEPT - len(failed_shots):
                rows = backend.xp.flatnonzero(outcomes.failed)[:room]
                found = backend.to_host(rows if kept is None else kept[rows])
                failed_shots = np.append(failed_shots, shots.start + found)
            del started, truth, kept, outcomes  # the next shots reuse their memory
        return BlockCounts(tally.counts(), failed_shots)

    def estimate(self, bounds: NDArray[np.int64], ladder: Ladder) -> BlockCounts:
        """Go down the ladder from the roots among those shots. Without one yet, run the pilot."""
        if ladder.levels:
            return BlockCounts(*descend(self.hits, ladder, bounds))
        scales, units = np.array(choose_ladder(self.hits))
        chosen = {LEVELS.name: np.array([len(scales)]), SCALES.name: scales, UNITS.name: units}
        if len(scales) > 1 and (bound := lower_bound(self._recipe.views)):
            chosen[BOUND.name] = to_log([bound])
        return BlockCounts(chosen, np.empty(0, np.int64))

    @cached_property
    def hits(self) -> Hits:
        model, tables = self._recipe.model, cast(FaultTables, self._source)
        return Hits(model, tables, self._chain.decode, self._chain.shot_bytes, self._backend)

    def _begin(
        self, first: int, last: int
    ) -> Iterator[tuple[range, list[PartlyDecoded], Array, Array]]:
        """Runs of shots that have been through the first stage, as long as memory allows; their
        true observables; and, with postselection, which of the run's shots were kept."""
        backend, start = self._backend, first
        started, truths, kept = [], [], []
        for part in slices(last - first, self._chain.shot_bytes, backend):
            at, stop = first + part.start, first + part.stop
            events, truth = split_row(self._sample(at, stop - at), self._recipe.model.num_detectors)
            if self._postselected is not None:
                rows = backend.xp.flatnonzero(~(events & self._postselected).any(axis=1))
                events, truth = events[rows], truth[rows]
                kept.append(rows + (at - start))
            started.append(self._chain.begin(events))
            truths.append(truth.copy())
            del events, truth
            held = sum(each.nbytes for each in (*started, *truths, *kept))
            if stop == last or held > backend.workspace_bytes * _HELD_SHARE:
                yield range(start, stop), started, joined(truths), joined(kept) if kept else None
                start, started, truths, kept = stop, [], [], []
