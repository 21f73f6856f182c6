"""The stage that decodes each independent part of a model as if it were alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shotmill.bit_matrices import BitMatrix
from shotmill.decoding import bits
from shotmill.decoding.answers import NO_SOLUTION, Answers, Extras
from shotmill.decoding.backend import Backend, slices
from shotmill.decoding.bit_map import BitMap, placing
from shotmill.decoding.bits import Array
from shotmill.decoding.shot_priors import rows_of
from shotmill.decoding.tabulation import PartSizes, grouped
from shotmill.problems.model import Model
from shotmill.problems.parts import NO_PART, without_empty_rows

if TYPE_CHECKING:
    from shotmill.decoding.recipe import Recipe

Indices = NDArray[np.int64]

_MOST_POOLED_BITS = 10  # Parts with so few states share one table, however many they are.


class PartKind(NamedTuple):
    """Parts that have the same model. The lists say where each copy lies in the whole model."""

    model: Model
    detectors: list[Indices]
    observables: list[Indices]
    faults: list[Indices]


def kinds_of_parts(model: Model) -> list[PartKind]:
    """The model's independent parts. All the tiny ones are taken together, as the first."""
    sizes = PartSizes.of(model)
    is_tiny = np.append(sizes.state_bits <= _MOST_POOLED_BITS, False)[sizes.labels]
    labels = np.where(sizes.labels == NO_PART, NO_PART, np.where(is_tiny, 0, sizes.labels + 1))
    members, starts = grouped(labels)
    kinds: dict[tuple[str, bytes], PartKind] = {}
    for faults in filter(len, np.split(members, np.unique(starts))):
        checks, detectors = without_empty_rows(model.checks[:, faults])
        flips, observables = without_empty_rows(model.observables[:, faults])
        part, basis = Model(checks, flips, model.priors[faults]), b""
        if model.given_basis is not None:
            given = np.flatnonzero(np.isin(detectors, model.given_basis))
            part, basis = replace(part, given_basis=given), given.tobytes()
        kind = kinds.setdefault((part.fingerprint, basis), PartKind(part, [], [], []))
        for places, own in zip(kind[1:], (detectors, observables, faults), strict=True):
            places.append(own)
    return list(kinds.values())


class PartsStage:
    """Copies of a part are decoded together, as so many more shots.

    A part that flips no observable, beside one that does, has no say in the answer. It is decoded
    only for its corrections.
    """

    def __init__(
        self,
        model: Model,
        parts: Sequence[tuple[PartKind, Recipe]],
        backend: Backend,
        extras: Extras,
    ) -> None:
        self._backend, self._num_observables = backend, model.num_observables
        self._all_count = not any(kind.model.num_observables for kind, _ in parts)
        parts = [each for each in parts if extras.corrections or self._counts(each[0])]
        self._kinds = kinds = [kind for kind, _ in parts]
        self._chains = [recipe.build(backend, extras) for _, recipe in parts]
        gather = _placing_copies([kind.detectors for kind in kinds], model.num_detectors)
        self._events = BitMap(gather.T.tocsc(), backend)
        flips = _placing_copies([kind.observables for kind in kinds], model.num_observables)
        self._observables, self._corrections = BitMap(flips, backend), None
        if extras.corrections:
            faults = _placing_copies([kind.faults for kind in kinds], model.num_faults)
            self._corrections = BitMap(faults, backend)
        self._shot_bytes = sum(
            len(kind.faults)
            * (2 * chain.shot_bytes + kind.model.num_faults * bool(extras.corrections))
            for kind, chain in zip(kinds, self._chains, strict=True)
        )
        if extras.priors:
            self._faults = [backend.xp.asarray(np.concatenate(kind.faults)) for kind in kinds]
            self._shot_bytes += 16 * model.num_faults

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        shots = self._backend.xp.arange(len(events)) if shots is None else shots
        parts = (shots[part] for part in slices(len(shots), self._shot_bytes, self._backend))
        return Answers.joined(
            [self._decode(self._events(events, part), rows_of(priors, part)) for part in parts]
        )

    def _counts(self, kind: PartKind) -> bool:
        return self._all_count or bool(kind.model.num_observables)

    def _decode(self, events: Array, priors: Array | None) -> Answers:
        """A shot is as converged, confident and late in its cascade as its worst part."""
        xp, shots, first = self._backend.xp, len(events), 0
        found, counted = [], []
        for index, (kind, chain) in enumerate(zip(self._kinds, self._chains, strict=True)):
            copies, words = len(kind.faults), bits.word_count(kind.model.num_detectors)
            own = events[:, first : first + copies * words].reshape(shots * copies, words)
            own_priors = None
            if priors is not None:
                own_priors = priors[:, self._faults[index]].reshape(len(own), kind.model.num_faults)
            answers = chain.decode(xp.ascontiguousarray(own), own_priors)
            widths = (copies * int(np.prod(each.shape[1:])) for each in answers)
            found.append(
                Answers(*(a.reshape(shots, w) for a, w in zip(answers, widths, strict=True)))
            )
            counted += found[-1:] * self._counts(kind)
            first += copies * words
        every, each = (Answers(*map(xp.hstack, zip(*a, strict=True))) for a in (found, counted))
        unsolved = (each.weight == NO_SOLUTION).any(axis=1)
        return Answers.blank(xp, shots, self._num_observables)._replace(
            observables=self._observables(every.observables),
            converged=each.converged.all(axis=1),
            iterations=each.iterations.max(axis=1),
            corrections=(self._corrections or xp.asarray)(every.corrections),
            weight=xp.where(unsolved, NO_SOLUTION, each.weight.sum(axis=1)),
            confidence=each.confidence.min(axis=1),
            stage=each.stage.max(axis=1),
            window_iterations=each.window_iterations,
        )


def _placing_copies(kinds: list[list[Indices]], height: int) -> BitMatrix:
    """The matrix that takes each copy's bits, in words of their own, to these rows."""
    padded = [
        np.pad(rows, (0, 32 * bits.word_count(len(rows)) - len(rows)), constant_values=-1)
        for copies in kinds
        for rows in copies
    ]
    return placing(np.concatenate(padded), height)
