"""One of sinter's decoders in a sweep, so that it meets the very shots that ours do."""

from __future__ import annotations

import hashlib
import pkgutil
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import stim

from shotmill.bit_matrices import parity
from shotmill.decoding import bits
from shotmill.decoding.answers import DISCARD, Answers, Extras
from shotmill.decoding.backend import Backend
from shotmill.decoding.bits import Array
from shotmill.decoding.confidence import rough_confidence
from shotmill.decoding.settings import Sinter
from shotmill.decoding.stages.baseline_code import BaselineCode, find_code, forget_edited_modules
from shotmill.decoding.views import Views
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model

# These drop a fault with more than two detectors, and say nothing.
_MATCHERS = ("pymatching", "pymatching-correlated", "fusion_blossom")


@dataclass(frozen=True)
class BaselineRecipe:
    """`dem` is split into edges where it can be, as sinter would hand it over."""

    settings: Sinter
    dem: stim.DetectorErrorModel
    code: BaselineCode

    @classmethod
    def of(cls, model: Model, settings: Sinter, code: BaselineCode | None = None) -> BaselineRecipe:
        dem = model.dem if model.circuit is None else _split_dem(model.circuit)
        if dem is None:
            raise ShotmillError("sinter's decoders need a circuit or a DEM, not matrices")
        if settings.decoder in _MATCHERS and not _is_graph(dem):
            raise ShotmillError(
                f"{settings.decoder} needs every fault split into parts of at most two "
                "detectors, and this model's are not. Compare with another decoder."
            )
        return cls(settings, dem, code or find_code(settings))

    @property
    def fingerprint(self) -> str:
        """How faults are split means nothing to a `Model`, but it does to these decoders."""
        return hashlib.sha256(str(self.dem).encode()).hexdigest()

    def compile(self) -> Any:
        import sinter  # slow to import, and seldom needed

        forget_edited_modules(self.code)
        name, source = self.settings.decoder, self.settings.module_function
        try:
            decoders = pkgutil.resolve_name(source)() if source else sinter.BUILT_IN_DECODERS
            if name in decoders:
                return decoders[name].compile_decoder_for_dem(dem=self.dem)
        except Exception as error:  # someone else's code
            raise ShotmillError(f"sinter's decoder {name!r} cannot be set up: {error}") from None
        raise ShotmillError(f"decoder is {name!r}, but must be one of {', '.join(decoders)}")

    def stage(self, views: Views, backend: Backend, extras: Extras) -> Baseline:
        if extras.corrections:
            raise ShotmillError(
                f"sinter's decoder {self.settings.decoder!r} predicts only observables, so a "
                "decoder that uses it has no corrections."
            )
        if find_code(self.settings) != self.code:
            raise ShotmillError(
                f"the code of sinter's decoder {self.settings.decoder!r} on this worker is not the "
                "code that the run began with. Give every host the same, and run it again."
            )
        return Baseline(self, views, backend)


class Baseline:
    """The stage of a sinter decoder. It runs on the host, and its shots count as converged unless
    it discards them. It tells no weight, so its confidence falls with the detectors that fired."""

    def __init__(self, recipe: BaselineRecipe, views: Views, backend: Backend) -> None:
        self._backend, self._model, self._name = backend, views.model, recipe.settings.decoder
        self._compiled, self._lock = recipe.compile(), threading.Lock()
        # The chain has taken the likely faults out of each shot, but the DEM still has them.
        self._fired, self._flipped = (
            np.packbits(parity(matrix, views.likely), bitorder="little")
            for matrix in (views.model.checks, views.model.observables)
        )

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        events = events if shots is None else events[shots]
        packed = self._backend.to_host(bits.to_bytes(events, self._model.num_detectors))
        with self._lock:
            data = packed ^ self._fired
            flips, discarded = self._checked(
                self._compiled.decode_shots_bit_packed(bit_packed_detection_event_data=data),
                len(packed),
            )
        answers = Answers.blank(np, len(packed), 0)
        fired = np.bitwise_count(packed).sum(axis=1, dtype=np.int32)
        confidence = rough_confidence(answers._replace(iterations=fired))
        answers = answers._replace(
            observables=bits.from_bytes(flips ^ self._flipped),
            converged=~discarded,
            confidence=np.where(discarded, np.float32(DISCARD), confidence),
        )
        return Answers(*map(self._backend.xp.asarray, answers))

    def _checked(self, predictions: Any, shots: int) -> tuple[Array, Array]:
        """The predictions, and which shots an extra last byte discards, as sinter allows."""
        predictions, width = np.asarray(predictions), len(self._flipped)
        if predictions.dtype != np.uint8 or predictions.shape not in (
            (shots, width),
            (shots, width + 1),
        ):
            raise ShotmillError(
                f"sinter's decoder {self._name!r} returned {predictions.dtype} of shape "
                f"{predictions.shape}, but must return uint8 of shape {(shots, width)}, or with "
                "one more byte that marks discards."
            )
        spare = self._model.num_observables % 8
        if spare and (predictions[:, width - 1] >> spare).any():
            raise ShotmillError(
                f"sinter's decoder {self._name!r} set a bit beyond the model's "
                f"{self._model.num_observables} observables. The first belongs in the lowest bit."
            )
        return predictions[:, :width], predictions[:, width:].any(axis=1)


def _split_dem(circuit: stim.Circuit) -> stim.DetectorErrorModel:
    try:
        return circuit.detector_error_model(decompose_errors=True, approximate_disjoint_errors=True)
    except ValueError:
        return circuit.detector_error_model(approximate_disjoint_errors=True)


def _is_graph(dem: stim.DetectorErrorModel) -> bool:
    lines = (line for line in str(dem.without_tags()).splitlines() if "error" in line)
    return all(part.count("D") <= 2 for line in lines for part in line.split("^"))
