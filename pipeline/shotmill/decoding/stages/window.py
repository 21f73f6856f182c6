"""The stage that decodes a long model one window at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from shotmill.bit_matrices import from_entries
from shotmill.decoding import bits
from shotmill.decoding.answers import NO_SOLUTION, Answers, Extras
from shotmill.decoding.backend import Backend, slices, upload
from shotmill.decoding.bit_map import BitMap, placing
from shotmill.decoding.bits import Array
from shotmill.decoding.moves import lighten
from shotmill.decoding.settings import MAX_CONFIDENCE
from shotmill.decoding.shot_priors import Merger, rows_of, weighed
from shotmill.decoding.views import Views
from shotmill.decoding.windows import Place, WindowKind, Windows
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
        self.from_carry = BitMap(placing(kind.carried, kind.model.num_detectors), backend)
        if extras.priors:
            self.merge_priors = Merger(kind.columns, kind.model.num_faults, backend)


class _Window:
    """The maps between one window and the whole model. They touch only its own words of a shot."""

    def __init__(
        self, place: Place, windows: Windows, views: Views, backend: Backend, extras: Extras
    ) -> None:
        kind, (first_word, skipped) = windows.kinds[place.kind], divmod(place.first_detector, 32)
        words = bits.word_count(skipped + kind.model.num_detectors)
        self.kind, self.event_words = place.kind, slice(first_word, first_word + words)
        rows, fired = np.full(32 * words, -1), np.unique(kind.model.checks.indices)
        rows[skipped + fired] = fired
        self.from_events = BitMap(placing(rows, kind.model.num_detectors), backend)

        faults = windows.order[place.first_fault :][: len(kind.columns)]
        if extras.priors:
            self.faults = backend.xp.asarray(faults)
        if extras.corrections:
            order = np.argsort(-views.model.priors[faults], kind="stable")
            columns, likeliest = np.unique(kind.columns[order], return_index=True)
            columns, heads = columns[columns != ABSENT], order[likeliest[columns != ABSENT]]
            entries = [
                (views.stand_ins(view, faults[heads[is_in[heads]]]), columns[is_in[heads]])
                for view, is_in in kind.committed.items()
            ]
            rows, columns = map(np.concatenate, zip(*entries, strict=True))
            first_word = rows.min(initial=views.model.num_faults - 1) // 32
            rows = rows - 32 * first_word
            shape = rows.max(initial=0) + 1, kind.model.num_faults
            self.fault_words = slice(first_word, first_word + bits.word_count(shape[0]))
            self.to_faults = BitMap(from_entries(rows, columns, shape), backend)


class _Pass:
    """Every window in turn. A shot is as converged and as confident as its worst window."""

    def __init__(self, cut: WindowRecipes, views: Views, backend: Backend, extras: Extras) -> None:
        windows, self._model, self._xp, self._extras = cut.windows, views.model, backend.xp, extras
        pairs = zip(windows.kinds, cut.recipes, strict=True)
        self._kinds = [_Kind(kind, recipe, backend, extras) for kind, recipe in pairs]
        self._windows = [_Window(each, windows, views, backend, extras) for each in windows.places]
        faults = max(len(kind.columns) for kind in windows.kinds)
        self.shot_bytes = max(kind.chain.shot_bytes for kind in self._kinds)
        self.shot_bytes += faults * (bool(extras.corrections) + 32 * extras.priors)

    def decode(self, events: Array, shots: Array, priors: Array | None) -> Answers:
        """`priors`, if given, has a row for each shot that is decoded."""
        xp, model, carry = self._xp, self._model, None
        faults = model.num_faults if self._extras.corrections else None
        total = Answers.blank(xp, len(shots), model.num_observables, faults)
        total = total._replace(
            window_iterations=xp.empty((len(shots), len(self._windows)), np.int32)
        )
        total.converged[...], total.confidence[...] = True, MAX_CONFIDENCE
        solved, words = xp.ones(len(shots), np.bool_), total.observables.shape[1]
        for index, window in enumerate(self._windows):
            kind = self._kinds[window.kind]
            own = window.from_events(events[:, window.event_words], shots)
            if carry is not None:
                own ^= kind.from_carry(carry)
            own_priors = None if priors is None else kind.merge_priors(priors[:, window.faults])
            found = kind.chain.decode(own, own_priors)
            carry = found.observables[:, words:]
            total.observables[...] ^= found.observables[:, :words]
            total.converged[...] &= found.converged
            total.weight[...] += found.weight
            solved &= found.weight != NO_SOLUTION
            xp.minimum(total.confidence, found.confidence, out=total.confidence)
            total.window_iterations[:, index] = found.iterations
            if faults is not None:
                total.corrections[:, window.fault_words] ^= window.to_faults(found.corrections)
        return total._replace(
            iterations=total.window_iterations.sum(axis=1, dtype=np.int32),
            weight=xp.where(solved, total.weight, NO_SOLUTION),
        )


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
