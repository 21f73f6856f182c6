"""The stage that decodes a long model in windows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shotmill.bit_matrices import from_entries
from shotmill.decoding import bits
from shotmill.decoding.answers import NO_SOLUTION, Answers, Extras
from shotmill.decoding.backend import Backend, slices, upload
from shotmill.decoding.bit_map import BitMap
from shotmill.decoding.bits import Array
from shotmill.decoding.moves import lighten
from shotmill.decoding.settings import MAX_CONFIDENCE
from shotmill.decoding.shot_priors import Merger, rows_of, weighed
from shotmill.decoding.views import Views
from shotmill.decoding.windows import WindowKind, Windows
from shotmill.problems.keys import ABSENT

if TYPE_CHECKING:
    from shotmill.decoding.recipe import Recipe


class WindowRecipes(NamedTuple):
    """A model's windows, and the recipe of each kind."""

    windows: Windows
    recipes: Sequence[Recipe]


class _Kind:
    """One decoder, which all the windows of a kind share."""

    def __init__(self, kind: WindowKind, recipe: Recipe, backend: Backend, extras: Extras) -> None:
        wanted = Extras("basis" if extras.corrections else None, priors=extras.priors)
        self.chain = recipe.build(backend, wanted)
        if extras.priors:
            self.merge_priors = Merger(kind.columns, kind.model.num_faults, backend)


class _Map(NamedTuple):
    """A map between a group's windows, side by side in a row, and some words of a whole shot."""

    apply: BitMap
    words: slice

    @classmethod
    def of(
        cls,
        whole: NDArray[np.int64],
        own: NDArray[np.int64],
        size: int,
        backend: Backend,
        *,
        gathers: bool = False,
    ) -> _Map:
        """Each window has `size` bits. Its bit `own[i]` goes with the shot's `whole[window, i]`."""
        first, last = (whole.min() // 32, whole.max() // 32) if whole.size else (0, 0)
        stride = 32 * bits.word_count(size)
        places = own + stride * np.arange(len(whole))[:, None]
        shape = 32 * (last + 1 - first), stride * len(whole)
        matrix = from_entries(whole.ravel() - 32 * first, places.ravel(), shape)
        matrix = matrix.T.tocsc() if gathers else matrix
        return cls(BitMap(matrix, backend), slice(first, last + 1))

    def add(self, found: Array, total: Array) -> None:
        """`found` has a row for each window of each row of `total`."""
        total[:, self.words] ^= self.apply(found)


class _Group:
    """The windows of one kind and one turn, which are decoded as one batch."""

    def __init__(
        self, indices: list[int], windows: Windows, views: Views, backend: Backend, extras: Extras
    ) -> None:
        places = [windows.places[index] for index in indices]
        self.kind, self.size = places[0].kind, len(places)
        self.indices, kind = backend.xp.asarray(indices), windows.kinds[self.kind]
        model, tops = kind.model, np.array([[place.first_detector] for place in places])
        fired = np.unique(model.checks.indices)
        self.events = _Map.of(tops + fired, fired, model.num_detectors, backend, gathers=True)

        flips = np.arange(views.model.num_observables)
        every, size = np.tile(flips, (self.size, 1)), model.num_observables
        self.observables = _Map.of(every, flips, size, backend)
        carry = np.arange(size - len(kind.carried), size)
        self.carry = _Map.of(tops + kind.carried, carry, size, backend)

        if extras.priors or extras.corrections:
            firsts = np.array([[place.first_fault] for place in places])
            faults = windows.order[firsts + np.arange(len(kind.columns))]
        if extras.priors:
            self.faults = backend.xp.asarray(faults.ravel())
        if extras.corrections:
            order = np.argsort(-views.model.priors[faults[0]], kind="stable")
            columns, likeliest = np.unique(kind.columns[order], return_index=True)
            columns, heads = columns[columns != ABSENT], order[likeliest[columns != ABSENT]]
            entries = [
                (views.stand_ins(view, faults[:, heads[is_in[heads]]]), columns[is_in[heads]])
                for view, is_in in kind.committed.items()
            ]
            whole, own = map(np.hstack, zip(*entries, strict=True))
            self.corrections = _Map.of(whole, own, model.num_faults, backend)


class _Pass:
    """Every turn in order. A shot is as converged and as confident as its worst window."""

    def __init__(self, cut: WindowRecipes, views: Views, backend: Backend, extras: Extras) -> None:
        windows, self._model, self._xp, self._extras = cut.windows, views.model, backend.xp, extras
        pairs = zip(windows.kinds, cut.recipes, strict=True)
        self._kinds = [_Kind(kind, recipe, backend, extras) for kind, recipe in pairs]
        self._windows, members = len(windows.places), defaultdict(list)
        for index, place in enumerate(windows.places):
            members[place.turn, place.kind].append(index)
        self._turns: defaultdict[int, list[_Group]] = defaultdict(list)
        for (turn, _), indices in sorted(members.items()):
            self._turns[turn].append(_Group(indices, windows, views, backend, extras))

        fault_bytes = bool(extras.corrections) + 32 * extras.priors
        self.shot_bytes = 8 * bits.word_count(views.model.num_detectors) + max(
            len(indices)
            * (self._kinds[kind].chain.shot_bytes + fault_bytes * len(windows.kinds[kind].columns))
            for (_, kind), indices in members.items()
        )

    def decode(self, events: Array, shots: Array, priors: Array | None) -> Answers:
        """`priors`, if given, has a row for each shot that is decoded."""
        xp, model, events = self._xp, self._model, events[shots]
        faults = model.num_faults if self._extras.corrections else None
        total = Answers.blank(xp, len(shots), model.num_observables, faults)
        total = total._replace(window_iterations=xp.empty((len(shots), self._windows), np.int32))
        total.converged[...], total.confidence[...] = True, MAX_CONFIDENCE
        for groups in self._turns.values():
            carries = [self._add(group, events, priors, total) for group in groups]
            for group, carry in zip(groups, carries, strict=True):
                group.carry.add(carry, events)
        return total._replace(iterations=total.window_iterations.sum(axis=1, dtype=np.int32))

    def _add(self, group: _Group, events: Array, priors: Array | None, total: Answers) -> Array:
        """Decode a group, and add its answers to the total. Returns its windows' observables."""
        xp, kind, shots = self._xp, self._kinds[group.kind], len(events)

        def by_window(rows: Array) -> Array:
            return rows.reshape(shots * group.size, rows.shape[1] // group.size)

        def by_shot(rows: Array) -> Array:
            return rows.reshape(shots, group.size * (rows.shape[1] if rows.ndim == 2 else 1))

        own = by_window(group.events.apply(events[:, group.events.words]))
        if priors is not None:
            priors = kind.merge_priors(by_window(priors[:, group.faults]))
        found = kind.chain.decode(own, priors)
        group.observables.add(by_shot(found.observables), total.observables)
        if self._extras.corrections:
            group.corrections.add(by_shot(found.corrections), total.corrections)
        weights = by_shot(found.weight)
        unsolved = (weights == NO_SOLUTION).any(axis=1) | (total.weight == NO_SOLUTION)
        total.weight[...] = xp.where(unsolved, NO_SOLUTION, total.weight + weights.sum(axis=1))
        total.converged[...] &= by_shot(found.converged).all(axis=1)
        xp.minimum(total.confidence, by_shot(found.confidence).min(axis=1), out=total.confidence)
        total.window_iterations[:, group.indices] = by_shot(found.iterations)
        return by_shot(found.observables)


class WindowStage:
    """`rest` commits the basis with no observables, where corrections must explain that too."""

    def __init__(
        self,
        cut: WindowRecipes,
        rest: WindowRecipes | None,
        views: Views,
        backend: Backend,
        extras: Extras,
    ) -> None:
        self._backend, self._pass = backend, _Pass(cut, views, backend, extras)
        self._rest, self._moves = rest and _Pass(rest, views, backend, extras), None
        if extras.corrections == "all" and "all" not in cut.windows.kinds[0].committed:
            views.check_bases_are_whole()
            self._moves = upload(views.moves, backend)

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        shots = self._backend.xp.arange(len(events)) if shots is None else shots
        parts = (shots[part] for part in slices(len(shots), self._pass.shot_bytes, self._backend))
        return Answers.joined([self._decode(events, part, rows_of(priors, part)) for part in parts])

    def _decode(self, events: Array, shots: Array, priors: Array | None) -> Answers:
        answers = self._pass.decode(events, shots, priors)
        if self._rest:  # This only completes the corrections. The answer stays as it is.
            answers.corrections[...] ^= self._rest.decode(events, shots, priors).corrections
        if self._moves:
            moves = self._moves if priors is None else weighed(self._moves, priors)
            lighten(answers.corrections, moves, self._backend)
        return answers
