"""Cutting a long model into overlapping windows.

A window decodes some layers of detectors, and *commits* some of their faults. Its model's
observables are what those faults do: the whole model's observables that they flip, and after those
the *carry*, the detectors that they fire for later windows. So a decoder needs only to predict
observables, and any decoder will do. `window_spans.py` says where the windows lie.

Where a decoder takes the two bases apart, each basis's part of a fault is committed by itself.
A basis with no observables is never committed. It is only a hint, so it is open at both ends, and
reaches a layer further at each end that is closed for the other basis.
"""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from shotmill.bit_matrices import BitMatrix, first_rows, from_entries
from shotmill.decoding import bits
from shotmill.decoding.moves import CUT_SHORT
from shotmill.decoding.nesting import stages_of
from shotmill.decoding.settings import Bp, Table, Window
from shotmill.decoding.views import View, Views
from shotmill.decoding.window_spans import Span, spans_of
from shotmill.errors import ShotmillError
from shotmill.problems.keys import ABSENT, Keys, column_keys, find_all, key_table
from shotmill.problems.model import Model

Indices = NDArray[np.int64]

FEWEST_LAYERS = 3


class WindowKind(NamedTuple):
    """What windows that are alike have in common.

    Attributes:
        model: Its detectors are a run of the whole model's, of which some may never fire.
        classes: The key of the whole model's observables that each column flips, or CUT_SHORT.
        carried: The detectors that its carry stands for, counted from its model's first.
        columns: The column of each fault that begins near the window, or ABSENT.
        committed: For each view that is committed, whether each of those faults' part in it is.
    """

    model: Model
    classes: Keys
    carried: Indices
    columns: Indices
    committed: dict[View, NDArray[np.bool_]]


class Place(NamedTuple):
    """One window: its `Span.turn`, its kind, its first detector, and the place of its first fault
    in `Windows.order`."""

    turn: int
    kind: int
    first_detector: int
    first_fault: int


@dataclass(frozen=True)
class Windows:
    """A model's windows in the order of time. `order` lists its faults by their first detector."""

    kinds: list[WindowKind]
    places: list[Place]
    order: Indices

    @classmethod
    def of(cls, views: Views, settings: Window, committed: tuple[View, ...] = ()) -> Windows:
        """`committed` names the views to commit, if not those that the decoder answers in."""
        committed = committed or committed_views(settings, views)
        key = settings.width, settings.step, settings.parallel, committed
        # A sweep may try many shapes, so only the last is kept, and only if it is small.
        last: dict[tuple[object, ...], Windows] = views.kept("windows", dict)
        if (found := last.get(key)) is None:
            found = cls._cut(views, settings, committed)
            last.clear()
            if sum(kind.model.num_faults for kind in found.kinds) < views.model.num_faults:
                last[key] = found
        return found

    @classmethod
    def _cut(cls, views: Views, settings: Window, committed: tuple[View, ...]) -> Windows:
        bounds, layers = views.layers, len(views.layers) - 1
        if layers < FEWEST_LAYERS:
            raise ShotmillError(
                "this model has no time axis to slide a window along: its faults join its first "
                "detectors almost directly to its last. A window needs several rounds, with the "
                "detectors numbered in the order of time."
            )
        cutter = _Cutter(views, committed)
        kinds: dict[tuple[object, ...], int] = {}
        found = cls([], [], cutter.order)
        for span in spans_of(settings, layers):
            earliest, top, bottom = cutter.reach(span)
            key = span.counted_from(earliest), *cutter.hashes[earliest:bottom]
            if kinds.setdefault(key, len(kinds)) == len(found.kinds):
                found.kinds.append(cutter.kind(span))
            found.places.append(Place(span.turn, kinds[key], bounds[top], cutter.starts[earliest]))
        return found


def committed_views(settings: Window, views: Views) -> tuple[View, ...]:
    stages = stages_of(settings)
    together = all(
        isinstance(s, Table) or (isinstance(s, Bp) and s.detectors == "all") for s in stages
    )
    return ("all",) if together or not views.model.other_basis.any() else views.answering


class _Cutter:
    """Makes the model of any run of layers, in a time that depends only on the run's length.

    Attributes:
        order: The faults by their first detector.
        starts: Where each layer's faults begin in `order`.
        hashes: Of each layer's faults, wherever the layer lies.
    """

    def __init__(self, views: Views, committed: tuple[View, ...]) -> None:
        model, self._bounds, self._committed = views.model, views.layers, committed
        self._model, firsts = model, first_rows(model.checks)
        self.order = np.argsort(firsts, kind="stable")
        self.starts = np.searchsorted(firsts[self.order], self._bounds)
        self._has_hint = len(committed) == 1 and committed != ("all",)
        self._is_other = np.zeros(model.num_detectors, np.bool_)
        self._flips: dict[View, BitMatrix] = {"all": model.observables}
        if committed != ("all",):
            self._is_other, other = model.other_basis, model.other_observables
            self._flips = {"basis": model.observables_in(other=False), "other": other}
        flips = [column_keys(each) for each in self._flips.values()]
        self.hashes = [self._hash(*layer, flips) for layer in enumerate(pairwise(self._bounds))]

    def _hash(self, layer: int, detectors: tuple[int, int], flips: list[Keys]) -> bytes:
        faults, (first, end) = self.order[self.starts[layer] : self.starts[layer + 1]], detectors
        checks, digest = self._model.checks[:, faults], hashlib.sha256()
        arrays = [checks.indptr, checks.indices - int(first), self._model.priors[faults]]
        arrays += [keys[faults] for keys in flips]
        beyond = self._bounds[min(layer + 2, len(self._bounds) - 1)]
        for array in (*arrays, self._is_other[first:beyond], np.array([end - first])):
            digest.update(array.tobytes())
        return digest.digest()

    def reach(self, span: Span) -> tuple[int, int, int]:
        """The layer where a window's first faults begin; and its layers, with its hint's."""
        top = max(0, span.first - (self._has_hint and not span.is_open_before))
        bottom = min(len(self.hashes), span.end + (self._has_hint and not span.is_open_after))
        return max(0, top - 1), top, bottom

    def kind(self, span: Span) -> WindowKind:
        earliest, *seen = self.reach(span)
        faults = self.order[self.starts[earliest] : self.starts[seen[1]]]
        top, bottom, start, stop = self._bounds[[*seen, span.first, span.end]]
        commits_before, commits_from = self._bounds[[span.commits_before, span.commits_from]]
        entries = self._model.checks[:, faults].tocoo()
        rows, columns = entries.row.astype(np.int64), entries.col
        carry = self._committed_detectors(span.carry_first, span.carry_end)
        carry_row = 32 * bits.word_count(self._model.num_observables)

        is_seen, is_cut = (rows >= top) & (rows < bottom), np.zeros(len(faults), np.bool_)
        classes, committed, effects = np.zeros(len(faults), np.uint64), {}, []
        for view in self._committed:
            in_view = self._is_in(view, rows)
            firsts, lasts = np.full(len(faults), stop), np.full(len(faults), -1)
            np.minimum.at(firsts, columns[in_view], rows[in_view])
            np.maximum.at(lasts, columns[in_view], rows[in_view])
            # An earlier window has decided the faults that cross a closed end.
            is_own = (lasts if span.is_open_before else firsts) >= start
            is_own &= ((firsts if span.is_open_after else lasts) < stop) & (lasts >= 0)
            is_seen &= ~in_view | (is_own[columns] & (rows >= start) & (rows < stop))
            is_cut |= is_own & ((firsts < start) | (lasts >= stop))
            committed[view] = is_own & (firsts < commits_before) & (lasts >= commits_from)
            flips = self._flips[view][:, faults]
            classes ^= column_keys(flips) * is_own
            flipped, by = flips.nonzero()
            effects.append((flipped[committed[view][by]], by[committed[view][by]]))
            carries = in_view & committed[view][columns] & np.isin(rows, carry)
            effects.append((carry_row + np.searchsorted(carry, rows[carries]), columns[carries]))

        height = bottom - top
        checks = from_entries(rows[is_seen] - top, columns[is_seen], (height, len(faults)))
        shape = carry_row + len(carry), len(faults)
        flipped, by = map(np.concatenate, zip(*effects, strict=True))
        symptoms = sparse.vstack([checks, from_entries(flipped, by, shape)], "csc")
        model = Model.merged(symptoms, self._model.priors[faults], height)
        if self._committed != ("all",):
            basis = np.flatnonzero(self._is_in(self._committed[0], np.arange(top, bottom)))
            model = replace(model, given_basis=basis)

        keys = column_keys(model.checks) ^ column_keys(model.observables, first_row=height)
        places = find_all(key_table(keys, np.arange(len(keys))), column_keys(symptoms))
        merged_classes, present = np.zeros(len(keys), np.uint64), places != ABSENT
        merged_classes[places[present]] = classes[present]
        merged_classes[places[present & is_cut]] = np.int64(CUT_SHORT).view(np.uint64)
        return WindowKind(model, merged_classes, carry - top, places, committed)

    def _committed_detectors(self, first: int, end: int) -> Indices:
        detectors = np.arange(*self._bounds[[first, end]])
        return detectors[np.any([self._is_in(view, detectors) for view in self._committed], axis=0)]

    def _is_in(self, view: View, detectors: Indices) -> NDArray[np.bool_]:
        return np.asarray(self._is_other[detectors] == (view == "other"))
