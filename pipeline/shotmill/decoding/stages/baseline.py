"""An external decoder as a stage: one of sinter's, or the user's own. In a sweep it meets the very
shots that ours do."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np

from shotmill.bit_matrices import parity
from shotmill.decoding import bits
from shotmill.decoding.answers import DISCARD, NO_SOLUTION, Answers, Extras
from shotmill.decoding.backend import Backend, slices
from shotmill.decoding.bit_map import BitMap, placing
from shotmill.decoding.bits import Array
from shotmill.decoding.confidence import rough_confidence
from shotmill.decoding.devices import host_cores
from shotmill.decoding.host_pool import HostDecoder
from shotmill.decoding.settings import Custom, External, Sinter
from shotmill.decoding.stages.baseline_code import BaselineCode, code_behind, sinter_code
from shotmill.decoding.stages.baseline_models import Share, shares_of
from shotmill.decoding.stages.baseline_reply import Reply
from shotmill.decoding.stages.baseline_sinter import sinter_compiler
from shotmill.decoding.stages.custom import CompiledCustom
from shotmill.decoding.stages.custom_files import CustomFiles
from shotmill.decoding.views import Views
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model

Code = BaselineCode | CustomFiles
FindCode = Callable[[External], Code]
Compiled = Callable[[Array], Reply]  # It takes bit-packed events.

_BYTES_PER_BIT = 16  # of each detector, fault and observable of a shot that a user's decoder holds


def find_code(settings: External) -> Code:
    """The code that an external decoder would run, as it is on this host now."""
    return CustomFiles.of(settings) if isinstance(settings, Custom) else sinter_code(settings)


@dataclass(frozen=True)
class BaselineRecipe:
    settings: External
    shares: list[Share]
    code: Code

    @classmethod
    def of(cls, model: Model, settings: External, find: FindCode = find_code) -> BaselineRecipe:
        """`find` may keep its answers, so it is asked without what varies along a grid."""
        code = find(settings.model_copy(update={"name": None, "options": {}}))
        return cls(settings, shares_of(model, settings), code)

    @property
    def fingerprint(self) -> str:
        """How faults are split means nothing to a `Model`, but it does to these decoders."""
        return hashlib.sha256("".join(str(each.dem) for each in self.shares).encode()).hexdigest()

    @property
    def is_on_device(self) -> bool:
        return isinstance(self.settings, Custom) and self.settings.on_device

    def compile(self) -> list[Compiled]:
        """A decoder for each share, on NumPy."""
        return [self.compiler(share, "numpy")() for share in self.shares]

    def compiler(self, share: Share, arrays: str) -> Callable[[], Compiled]:
        """A function that compiles the decoder, in this process or in another."""
        if isinstance(self.settings, Sinter):
            return sinter_compiler(self.settings, share.dem, cast(BaselineCode, self.code))
        return partial(CompiledCustom, self.settings, share, cast(CustomFiles, self.code), arrays)

    def stage(self, views: Views, backend: Backend, extras: Extras) -> Baseline:
        if extras.corrections and self.shares[0].detectors is not None:
            raise ShotmillError(
                f'{self.settings.title} has detectors = "basis", so a decoder that uses it has no '
                "corrections."
            )
        if isinstance(self.code, CustomFiles):
            wanted, found = self.code.installed, code_behind(self.code.imports)
        else:
            wanted, found = self.code, sinter_code(cast(Sinter, self.settings))
        if found != wanted:
            raise ShotmillError(
                f"the code of {self.settings.title} on this worker is not the code that the run "
                f"began with: {found.difference_from(wanted)}. Give every host the same, and run "
                "it again."
            )
        return Baseline(self, views, backend, extras)


class _ShareDecoder:
    """Decodes one share. Corrections are checked against the syndrome, and predictions alone are
    taken on trust. With no weight, their confidence falls with the detectors that fired."""

    def __init__(self, recipe: BaselineRecipe, share: Share, width: int, backend: Backend) -> None:
        self._backend, self._model, self._is_on_device = backend, share.model, recipe.is_on_device
        xp = backend.xp if self._is_on_device else np
        cores = host_cores(backend) if xp is np else 1
        self._decode = HostDecoder(
            recipe.compiler(share, xp.__name__), recipe.settings.title, cores
        )
        self._fired, self._flipped = (
            BitMap(matrix, backend) for matrix in (share.model.checks, share.model.observables)
        )
        self._select = None
        if share.detectors is not None:
            self._select = BitMap(placing(share.detectors, width).T.tocsc(), backend)

    def __call__(self, events: Array) -> Answers:
        xp = self._backend.xp
        events = self._select(events) if self._select else events
        packed = bits.to_bytes(events, self._model.num_detectors)
        rows = self._decode(packed if self._is_on_device else self._backend.to_host(packed))
        reply = Reply(*map(xp.asarray, rows))
        observables, solved, effort = reply.observables, reply.converged, reply.fired
        if reply.corrections.size:
            observables, effort = self._flipped(reply.corrections), xp.zeros_like(effort)
            solved = solved & (self._fired(reply.corrections) == events).all(axis=1)
        answers = Answers.blank(xp, len(events), 0)._replace(
            observables=observables,
            converged=solved & ~reply.discarded,
            corrections=reply.corrections,
            weight=xp.where(solved | reply.discarded, reply.weight, NO_SOLUTION),
        )
        confidence = rough_confidence(answers._replace(iterations=effort))
        confidence = reply.confidence[:, 0] * solved if reply.confidence.size else confidence
        answers.confidence[...] = xp.where(reply.discarded, np.float32(DISCARD), confidence)
        return answers


class Baseline:
    """The stage of an external decoder, which is never called with no shots."""

    def __init__(
        self, recipe: BaselineRecipe, views: Views, backend: Backend, extras: Extras
    ) -> None:
        self._backend, self._model, self._title = backend, views.model, recipe.settings.title
        model, self._wants_corrections = views.model, bool(extras.corrections)
        self._shares = [
            _ShareDecoder(recipe, s, model.num_detectors, backend) for s in recipe.shares
        ]
        self._shot_bytes = model.num_detectors + model.num_observables
        if isinstance(recipe.settings, Custom):
            faults = max(share.model.num_faults for share in recipe.shares)
            self._shot_bytes = _BYTES_PER_BIT * (self._shot_bytes + faults)
        # The chain has taken the likely faults out of each shot, but the decoder's model has them.
        rows = parity(model.checks, views.likely), parity(model.observables, views.likely)
        self._fired, self._flipped, self._likely = (
            backend.xp.asarray(bits.pack(row[None])) for row in (*rows, views.likely)
        )

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        xp, model = self._backend.xp, self._model
        shots = xp.arange(len(events)) if shots is None else shots
        if not len(shots):
            faults = model.num_faults if self._wants_corrections else None
            return Answers.blank(xp, 0, model.num_observables, faults)
        parts = slices(len(shots), self._shot_bytes, self._backend)
        return Answers.joined([self._decode(events[shots[part]] ^ self._fired) for part in parts])

    def _decode(self, events: Array) -> Answers:
        xp = self._backend.xp
        answers, *others = (decoder(events) for decoder in self._shares)
        for other in others:
            answers.add_basis(other)
        answers.observables[...] ^= self._flipped
        if not self._wants_corrections:
            return answers._replace(corrections=xp.empty((len(events), 0), np.uint32))
        if not answers.corrections.size:
            raise ShotmillError(
                f"{self._title} predicts only observables, so a decoder that uses it has no "
                "corrections."
            )
        return answers._replace(corrections=answers.corrections ^ self._likely)
