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

from functools import cached_property, partial
from typing import cast

import numpy as np
from scipy import sparse

from shotmill.decoding import bits
from shotmill.decoding.answers import NO_SOLUTION, Answers, Extras
from shotmill.decoding.backend import Backend, slices, upload, wait_for
from shotmill.decoding.bit_map import BitMap, placing
from shotmill.decoding.bits import Array
from shotmill.decoding.confidence import ensemble_confidence
from shotmill.decoding.correlation import Links
from shotmill.decoding.moves import Moves
from shotmill.decoding.settings import Ensemble, Precision
from shotmill.decoding.shot_priors import BYTES_PER_FAULT, ViewPriors, rows_of, weighed
from shotmill.decoding.stages.propagation import (
    MOST_OSD_CHECKS,
    Disturbance,
    GraphDecoder,
    PriorMaker,
)
from shotmill.decoding.views import Views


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

    def __init__(
        self,
        settings: Ensemble,
        views: Views,
        backend: Backend,
        extras: Extras,
        *,
        by_basis: bool = True,
    ) -> None:
        model, bp = views.model, settings.decoder
        self._settings, self._backend, self._extras = settings, backend, extras
        self._num_observables, precision = model.num_observables, cast(Precision, bp.precision)
        # One fault stands for each variable of a basis, but the likelier twin varies with the shot.
        by_basis = by_basis and not (extras.priors and views.has_twins)
        own = views.in_turn if by_basis else ("all",)
        self._views = views
        graphs = [views.graph(view) for view in own]
        self._widths = [bits.word_count(graph.num_variables) for graph in graphs]
        wanted = Extras("basis", priors=extras.priors)
        self._decoders = [GraphDecoder(g, bp, backend, wanted, own_priors=True) for g in graphs]
        self._maker = partial(PriorMaker, precision=precision, backend=backend)
        if extras.priors:
            self._priors = [ViewPriors(view, views, bp, backend) for view in own]
        else:
            self._plain = [self._maker(Links.none(graph)) for graph in graphs]
            self._linked = [self._maker(views.links(view)) for view in own if view != "all"]

        blocks = [placing(views.faults(view), model.num_faults) for view in own]
        for block, width in zip(blocks, self._widths, strict=True):
            block.resize(model.num_faults, 32 * width)
        self._to_faults = BitMap(sparse.hstack(blocks, "csc"), backend)
        self._to_observables = BitMap(model.observables, backend)
        self._moves = upload(views.moves, backend)

        # A shot's own priors may make its solution as large as it has checks.
        size = sum(g.num_checks for g in graphs) if extras.priors else int(model.priors.sum())
        differences = min(model.num_faults, 128 + 2 * size)
        self._sizes = bits.word_count(model.num_faults), model.num_detectors, differences
        prior_bytes = np.dtype(precision).itemsize * max(graph.num_variables for graph in graphs)
        row_bytes = Solutions.row_bytes(self._sizes) + 4 * self._sizes[0] + 16 * sum(self._widths)
        self._shot_bytes = settings.members * (row_bytes + 2 * prior_bytes + 128)
        self._shot_bytes += BYTES_PER_FAULT * model.num_faults * extras.priors

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        shots = self._backend.xp.arange(len(events)) if shots is None else shots
        parts = (shots[part] for part in slices(len(shots), self._shot_bytes, self._backend))
        return Answers.joined([self._decode(events, part, rows_of(priors, part)) for part in parts])

    def _tables(self, priors: Array | None) -> tuple[list[PriorMaker], list[PriorMaker], Moves]:
        """What makes each view's priors without and with an answer in the other; and the moves."""
        if priors is None:
            return self._plain, self._linked, self._moves
        plain = [self._maker(view.unlinked(priors)) for view in self._priors]
        linked = [self._maker(view.linked(priors)) for view in self._priors if len(plain) > 1]
        return plain, linked, weighed(self._moves, priors)

    def _decode(self, events: Array, shots: Array, shot_priors: Array | None) -> Answers:
        plain, linked, moves = self._tables(shot_priors)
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
            if step and linked:
                priors = linked[side](found[1 - side], found[side], disturbance)
            else:
                priors = plain[side](latest[:, :0], found[side], disturbance)
            answers = self._decoders[side](events, rows, priors)
            iterations += answers.iterations
            new = answers.weight != NO_SOLUTION
            xp.copyto(found[side], answers.corrections, where=(new | ~solved[side])[:, None])
            solved[side] |= new
            if step + 1 >= sides:
                whole = self._to_faults(latest)
                totals = xp.where(new & solved[side - 1], 0, NO_SOLUTION).astype(np.int64)
                self._backend.for_rows("improve", len(rows), moves, whole, totals)
                solutions.offer(moves, whole, totals)
            del priors, answers  # The next step reuses their memory.
        solutions.combine(moves, members)

        weight, rival = solutions.totals[:count, 0].copy(), solutions.totals[:count, 1]
        converged = weight != NO_SOLUTION
        corrections = xp.where(converged[:, None], solutions.best[:count], whole[:count])
        total = iterations.reshape(members, count).sum(axis=0, dtype=np.int32)
        answers = Answers.blank(xp, count, self._num_observables)._replace(
            observables=self._to_observables(corrections),
            converged=converged,
            iterations=total,
            corrections=corrections if self._extras.corrections else corrections[:, :0].copy(),
            weight=weight,
            confidence=ensemble_confidence(weight, rival, total, members * self._settings.steps),
        )
        if shot_priors is not None:
            impossible = (corrections & bits.pack(shot_priors == 0)).any(axis=1)
            self._retry(answers, xp.flatnonzero(impossible), events, shots, shot_priors)
        return answers

    def _retry(
        self, answers: Answers, rows: Array, events: Array, shots: Array, priors: Array
    ) -> None:
        """Mend the answers in `rows`, which hold impossible faults.

        Answers in two bases are joined one Y fault at a time, which can fail where only the Y
        faults are possible. Decoding all detectors together needs no joining.
        """
        answers.confidence[rows] = 0
        if len(rows) and len(self._decoders) > 1 and self._whole:
            again = self._whole.decode(events[shots[rows]], None, priors[rows])
            answers.iterations[rows] = again.iterations[...] = (
                answers.iterations[rows] + again.iterations
            )
            better = self._backend.xp.flatnonzero(
                again.converged & (again.weight < answers.weight[rows])
            )
            answers.overwrite(rows[better], again.take(better))

    @cached_property
    def _whole(self) -> EnsembleStage | None:
        if self._views.graph("all").num_checks > MOST_OSD_CHECKS:
            return None
        brief = self._settings.model_copy(update={"members": 1, "steps": 2})
        stage = EnsembleStage(brief, self._views, self._backend, self._extras, by_basis=False)
        wait_for(self._backend)  # Another stream may use its tables next.
        return stage
