"""The stage that combines many disturbed runs of BP into the likeliest solution that it can find.

Each *member* of the ensemble takes a number of *steps*. A step decodes one basis, with priors that
follow from the member's last answer in the other and are then disturbed: at random, and against
the faults of its own last answer in this basis, so that it tries other explanations. The member's
latest two answers make a solution of the whole model, which is then improved in two ways:

1. `improve` makes the small moves that lighten it, such as joining an X and a Z fault into a Y.
2. `offer` compares it with the member's best solution so far. The two differ by independent
   pieces, and the best one takes each piece that lightens it. A piece that flips an observable
   gives a *rival*: a solution in another logical class.

At the end the members' solutions are combined in the same way. The weight by which the best beats
its lightest rival is the *gap*, and is about the log-odds that the answer is right.

The disturbance is a hash of the member, the step and the fault, so it is the same for every shot.
"""

from __future__ import annotations

from typing import cast

import numpy as np
from scipy import sparse

from shotmill.decoding import bits
from shotmill.decoding.answers import NO_SOLUTION, Answers, Extras
from shotmill.decoding.backend import Backend, slices, upload
from shotmill.decoding.bit_map import BitMap, placing
from shotmill.decoding.bits import Array
from shotmill.decoding.confidence import ensemble_confidence
from shotmill.decoding.correlation import Links
from shotmill.decoding.moves import Moves
from shotmill.decoding.settings import Ensemble, Precision
from shotmill.decoding.stages.propagation import Disturbance, GraphDecoder, PriorMaker
from shotmill.decoding.views import OPPOSITE, View, Views


def ensemble_views(views: Views) -> tuple[View, ...]:
    """The views that a member decodes in turn. Its last step is on the first of them."""
    return tuple(OPPOSITE) if views.bases_are_whole else ("all",)


class Solutions:
    """The best solution and its rival for each row, and the scratch space to improve them."""

    def __init__(self, rows: int, sizes: tuple[int, int, int], backend: Backend) -> None:
        xp, (words, detectors, differences) = backend.xp, sizes
        self._backend = backend
        self.best, self.rivals = (xp.zeros((rows, words), np.uint32) for _ in range(2))
        self.totals = xp.full((rows, 2), NO_SOLUTION, np.int64)
        lists = (xp.empty((rows, differences), dtype) for dtype in ("i4", "i4", "i8", "i8"))
        self._scratch = xp.zeros((rows, detectors), np.int32), *lists

    @staticmethod
    def row_bytes(sizes: tuple[int, int, int]) -> int:
        return int(np.dot(sizes, (8, 4, 24))) + 16

    def offer(self, moves: Moves, solutions: Array, totals: Array) -> None:
        """Offer one solution to each of the first rows."""
        own = (
            each[: len(totals)] for each in (self.best, self.rivals, self.totals, *self._scratch)
        )
        self._backend.for_rows("offer", len(totals), moves, solutions, totals, *own)

    def combine(self, moves: Moves, members: int) -> None:
        """Offer the later half of the members' solutions to the earlier, until one is left."""
        shots = len(self.totals) // members
        while members > 1:
            later = slice(shots * (members - members // 2), shots * members)
            self.offer(moves, self.best[later], self.totals[later, 0])
            self.offer(moves, self.rivals[later], self.totals[later, 1])
            members -= members // 2


class EnsembleStage:
    """Rows of its arrays hold all shots for the first member, then all for the next, and so on."""

    def __init__(self, settings: Ensemble, views: Views, backend: Backend, extras: Extras) -> None:
        model, bp = views.model, settings.decoder
        self._settings, self._backend, self._extras = settings, backend, extras
        self._num_observables, precision = model.num_observables, cast(Precision, bp.precision)
        own = ensemble_views(views)
        graphs = [views.graph(view) for view in own]
        self._widths = [bits.word_count(graph.num_variables) for graph in graphs]
        self._decoders = [
            GraphDecoder(graph, bp, backend, Extras("basis"), own_priors=True) for graph in graphs
        ]
        self._plain = [PriorMaker(Links.none(graph), precision, backend) for graph in graphs]
        self._linked = [PriorMaker(views.links(v), precision, backend) for v in own if v != "all"]

        blocks = [placing(views.faults(view), model.num_faults) for view in own]
        for block, width in zip(blocks, self._widths, strict=True):
            block.resize(model.num_faults, 32 * width)
        self._to_faults = BitMap(sparse.hstack(blocks, "csc"), backend)
        self._to_observables = BitMap(model.observables, backend)
        self._moves = upload(views.moves, backend)

        differences = min(model.num_faults, 128 + 2 * int(model.priors.sum()))
        self._sizes = bits.word_count(model.num_faults), model.num_detectors, differences
        prior_bytes = np.dtype(precision).itemsize * max(graph.num_variables for graph in graphs)
        row_bytes = Solutions.row_bytes(self._sizes) + 4 * self._sizes[0] + 16 * sum(self._widths)
        self._shot_bytes = settings.members * (row_bytes + 2 * prior_bytes + 128)

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        shots = self._backend.xp.arange(len(events)) if shots is None else shots
        parts = slices(len(shots), self._shot_bytes, self._backend)
        return Answers.joined([self._decode(events, shots[part]) for part in parts])

    def _decode(self, events: Array, shots: Array) -> Answers:
        xp, members, count = self._backend.xp, self._settings.members, len(shots)
        rows, sides = xp.tile(shots, members), len(self._decoders)
        # Each member's latest answer in each view, side by side, and whether that is a solution.
        latest = xp.zeros((len(rows), sum(self._widths)), np.uint32)
        found = [latest[:, : self._widths[0]], latest[:, self._widths[0] :]]
        solved = [xp.zeros(len(rows), np.bool_) for _ in range(sides)]
        iterations = xp.zeros(len(rows), np.int32)
        solutions = Solutions(len(rows), self._sizes, self._backend)

        for step in range(self._settings.steps):
            side = (self._settings.steps - 1 - step) % sides
            disturbance = Disturbance(
                members, step, self._settings.jitter, self._settings.repulsion
            )
            if step and self._linked:
                priors = self._linked[side](found[1 - side], found[side], disturbance)
            else:
                priors = self._plain[side](latest[:, :0], found[side], disturbance)
            answers = self._decoders[side](events, rows, priors)
            iterations += answers.iterations
            new = answers.weight != NO_SOLUTION
            xp.copyto(found[side], answers.corrections, where=(new | ~solved[side])[:, None])
            solved[side] |= new
            if step + 1 >= sides:
                whole = self._to_faults(latest)
                totals = xp.where(new & solved[side - 1], 0, NO_SOLUTION).astype(np.int64)
                self._backend.for_rows("improve", len(rows), self._moves, whole, totals)
                solutions.offer(self._moves, whole, totals)
            del priors, answers  # The next step reuses their memory.
        apart = solutions.totals[:, 0].reshape(members, count).copy()
        solutions.combine(self._moves, members)

        weight, rival = solutions.totals[:count, 0].copy(), solutions.totals[:count, 1]
        converged = weight != NO_SOLUTION
        corrections = xp.where(converged[:, None], solutions.best[:count], whole[:count])
        total = iterations.reshape(members, count).sum(axis=0, dtype=np.int32)
        return Answers.blank(xp, count, self._num_observables)._replace(
            observables=self._to_observables(corrections),
            converged=converged,
            iterations=total,
            corrections=corrections if self._extras.corrections else corrections[:, :0].copy(),
            weight=weight,
            confidence=ensemble_confidence(
                weight, rival, apart, total, members * self._settings.steps
            ),
        )
