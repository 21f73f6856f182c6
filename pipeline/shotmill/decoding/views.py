"""The graphs through which stages see one model: all its detectors, or those of one basis."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any, Literal, NamedTuple, TypeVar, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from shotmill.bit_matrices import count_rows, first_rows, last_rows
from shotmill.decoding.correlation import Links
from shotmill.decoding.distance import rough_distance
from shotmill.decoding.graph import Graph
from shotmill.decoding.moves import Moves
from shotmill.errors import ShotmillError
from shotmill.problems.keys import ABSENT, Keys, column_keys, find_all, key_table
from shotmill.problems.layers import layer_bounds
from shotmill.problems.model import Model

View = Literal["all", "basis", "other"]
OPPOSITE: dict[View, View] = {"basis": "other", "other": "basis"}
_SAMPLE_LAYERS = 24
_END_LAYERS = 3  # So many at each end of a memory may differ from the rest.
_TABLES: WeakKeyDictionary[Model, tuple[int, dict[Hashable, Any]]] = WeakKeyDictionary()

T = TypeVar("T")


class WindowFacts(NamedTuple):
    """What a window's stages need to know of the whole model, whose logical classes it cannot see.

    Attributes:
        classes: The key of the logical observables that each fault flips, or `moves.CUT_SHORT`.
    """

    classes: Keys
    distance: int


def _kept(method: Callable[..., T]) -> Callable[..., T]:
    """Keep what a method of `Views` returns, for all the views of the same model."""

    @wraps(method)
    def keeping(views: Views, *arguments: Hashable) -> T:
        return views.kept((method.__name__, *arguments), lambda: method(views, *arguments))

    return keeping


class Views:
    """Each table is made when it is first asked for, and is kept for as long as the model lives.

    So choosing a decoder, checking it and building it share their work, and so do its stages.
    The tables are pickled too, and a worker does not make them again.

    Attributes:
        model: The model with each prior above a half replaced by its complement. `Chain` accounts
            for those faults, so no stage need know of them.
        likely: The faults that were replaced.
        window: Given if the model is a window of a longer one.
    """

    def __init__(self, model: Model, window: WindowFacts | None = None) -> None:
        self.window, self.likely, self.model = window, model.likely, model
        # Nothing stops a user from changing a model's priors in place.
        checksum = zlib.crc32(np.ascontiguousarray(model.priors).data)
        if model not in _TABLES or _TABLES[model][0] != checksum:
            _TABLES[model] = checksum, {}
        self._tables = _TABLES[model][1]
        if self.likely.any():
            self.model = self.kept("folded", lambda: replace(model, priors=model.folded_priors))

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returns. It must not refer to the model, which would then never be freed."""
        if key not in self._tables:
            self._tables[key] = make()
        return cast(T, self._tables[key])

    @_kept
    def graph(self, view: View) -> Graph:
        if view == "all":
            return Graph.of(self.model)
        detectors = np.flatnonzero(self.model.other_basis == (view == "other"))
        symptoms = self.model.basis_symptoms(other=view == "other")
        return Graph.of(Model.merged(symptoms, self.model.priors, len(detectors)), detectors)

    @_kept
    def variables(self, view: View) -> NDArray[np.int64]:
        """For each fault, the variable of the view's graph that it is part of, or ABSENT."""
        if view == "all":
            variables = np.full(self.model.num_faults, ABSENT)
            variables[self.faults(view)] = np.arange(len(self.faults(view)))
            return variables
        graph, other = self.graph(view), view == "other"
        symptoms = self.model.basis_symptoms(other=other)
        detectors = np.flatnonzero(self.model.other_basis == other)
        rows = np.append(
            np.searchsorted(detectors, graph.detectors),
            np.arange(len(detectors), symptoms.shape[0]),
        )
        keys = column_keys(sparse.vstack([graph.checks, graph.observables], "csc"))
        found = find_all(key_table(keys, np.arange(len(keys))), column_keys(symptoms[rows]))
        return np.where(self.model.priors > 0, found, ABSENT)

    @_kept
    def faults(self, view: View) -> NDArray[np.int64]:
        """A fault that stands for each variable: the likeliest that does nothing else, if any."""
        if view == "all":
            return self.graph(view).faults
        variables = self.variables(view)
        order = np.lexsort((self.model.priors, self._is_pure(view)))
        order = order[variables[order] != ABSENT]
        faults = np.empty(self.graph(view).num_variables, np.int64)
        faults[variables[order]] = order
        return faults

    def stand_ins(self, view: View, faults: NDArray[np.int64]) -> NDArray[np.int64]:
        """The fault that stands for each of these faults' parts in the view."""
        return faults if view == "all" else self.faults(view)[self.variables(view)[faults]]

    @_kept
    def links(self, view: View) -> Links:
        """How an answer in the opposite basis changes this one's priors."""
        return Links.between(
            self.model.priors,
            *(self.graph(OPPOSITE[view]), self.variables(OPPOSITE[view])),
            *(self.graph(view), self.variables(view)),
        )

    @property
    def silent(self) -> NDArray[np.bool_]:
        """Whether each detector is one that no fault can fire."""
        checks, priors = self.model.checks, self.model.priors
        silent = np.ones(checks.shape[0], np.bool_)
        silent[(checks if priors.all() else checks[:, np.flatnonzero(priors)]).indices] = False
        return silent

    @property
    @_kept
    def answering(self) -> tuple[View, ...]:
        """The bases that have observables to predict."""
        return ("basis", "other") if self.model.other_observables.nnz else ("basis",)

    @property
    @_kept
    def bases_are_whole(self) -> bool:
        """Whether there are two bases, and any answers in them add up to faults of the model."""
        return all(
            self.graph(view).num_variables and self._is_pure(view)[self.faults(view)].all()
            for view in OPPOSITE
        )

    def check_bases_are_whole(self) -> None:
        if not self.bases_are_whole:
            raise ShotmillError(
                "answers in this model's two bases do not add up to its own faults, so this "
                'decoder has no corrections. Use BP with detectors="all" in every stage.'
            )

    @property
    @_kept
    def layers(self) -> NDArray[np.int64]:
        """Where each layer of detectors begins, and then where the last one ends."""
        return layer_bounds(self.model.checks)

    @property
    def sample(self) -> Views:
        """Of a long model whose layers are alike, the faults within some in its middle. Rules that
        only choose among decoders look at these, which is far quicker. Any other is its own."""
        sizes = np.diff(self.layers)
        is_regular = (
            len(sizes) > 2 * _SAMPLE_LAYERS and np.ptp(sizes[_END_LAYERS:-_END_LAYERS]) == 0
        )
        return self._middle if is_regular else self

    @property
    @_kept
    def _middle(self) -> Views:
        model, first = self.model, (len(self.layers) - _SAMPLE_LAYERS) // 2
        start, stop = self.layers[[first, first + _SAMPLE_LAYERS]]
        inside = (first_rows(model.checks) >= start) & (last_rows(model.checks) < stop)
        faults = np.flatnonzero(inside & (np.diff(model.checks.indptr) > 0))
        part = Model(
            model.checks[:, faults][start:stop], model.observables[:, faults], model.priors[faults]
        )
        return Views(part.with_basis(np.flatnonzero(~model.other_basis[start:stop])))

    @property
    def in_turn(self) -> tuple[View, ...]:
        """The views that, decoded one after the other, give a solution of the whole model."""
        return tuple(OPPOSITE) if self.bases_are_whole else ("all",)

    @property
    def deciding(self) -> tuple[View, ...]:
        """The views in which a logical error can lie."""
        return self.answering if self.bases_are_whole else self.in_turn

    @property
    def distance(self) -> int:
        """A rough upper bound on the fewest faults that make an unseen logical error, as
        `rough_distance` rounds it."""
        if self.window:
            return self.window.distance
        if self.sample is not self:
            return self.sample.distance
        return min(map(self._distance_in, self.deciding))

    @property
    @_kept
    def has_twins(self) -> bool:
        """Whether two faults do just the same."""
        keys = column_keys(sparse.vstack([self.model.checks, self.model.observables], "csc"))
        return len(np.unique(keys)) < len(keys)

    @cached_property
    def moves(self) -> Moves:
        return Moves.of(self.model, self.window.classes if self.window else None)

    @_kept
    def _distance_in(self, view: View) -> int:
        return rough_distance(self.graph(view))

    @_kept
    def _is_pure(self, view: View) -> NDArray[np.bool_]:
        """Whether each fault does nothing in the opposite basis."""
        model, other = self.model, view != "other"
        fired = count_rows(model.checks, model.other_basis == other)
        return np.asarray(fired + np.diff(model.observables_in(other=other).indptr) == 0)
