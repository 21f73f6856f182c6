"""One of sinter's decoders as a stage. In a sweep it meets the very shots that ours do."""

from __future__ import annotations

import hashlib
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import stim

from shotmill.bit_matrices import parity
from shotmill.decoding import bits
from shotmill.decoding.answers import DISCARD, Answers, Extras
from shotmill.decoding.backend import Backend
from shotmill.decoding.bits import Array
from shotmill.decoding.confidence import rough_confidence
from shotmill.decoding.devices import host_cores
from shotmill.decoding.edges import Edges, column_targets, dem_text, is_matchable
from shotmill.decoding.host_pool import HostDecoder, Rows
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
        if dem is None or (settings.decoder in _MATCHERS and not _is_graph(dem)):
            dem = _written_dem(model)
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

    def compile(self) -> _Compiled:
        return self.compiler()()

    def compiler(self) -> Callable[[], _Compiled]:
        """A function that compiles the decoder, in this process or in another."""
        source, in_script = self.settings.module_function, None
        if source and source.startswith("__main__:"):  # No other process can import the script.
            with _setting_up(self.settings.decoder):
                in_script = pkgutil.resolve_name(source)
        return partial(_Compiled, self, in_script)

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


class _Compiled:
    """Takes bit-packed events. Gives the predictions, and which shots the decoder discards."""

    def __init__(self, recipe: BaselineRecipe, in_script: Callable[[], Any] | None) -> None:
        import sinter  # slow to import, and seldom needed

        forget_edited_modules(recipe.code)
        self._name, source = recipe.settings.decoder, recipe.settings.module_function
        self._observables = recipe.dem.num_observables
        with _setting_up(self._name):
            decoders = sinter.BUILT_IN_DECODERS
            if source:
                decoders = (in_script or pkgutil.resolve_name(source))()
            if self._name in decoders:
                self._decoder = decoders[self._name].compile_decoder_for_dem(dem=recipe.dem)
                return
        raise ShotmillError(f"decoder is {self._name!r}, but must be one of {', '.join(decoders)}")

    def __call__(self, events: Array) -> Rows:
        predictions = self._decoder.decode_shots_bit_packed(bit_packed_detection_event_data=events)
        return self._checked(predictions, len(events))

    def _checked(self, predictions: Any, shots: int) -> tuple[Array, Array]:
        """The predictions, and which shots an extra last byte discards, as sinter allows."""
        predictions, width = np.asarray(predictions), bits.byte_count(self._observables)
        if predictions.dtype != np.uint8 or predictions.shape not in (
            (shots, width),
            (shots, width + 1),
        ):
            raise ShotmillError(
                f"sinter's decoder {self._name!r} returned {predictions.dtype} of shape "
                f"{predictions.shape}, but must return uint8 of shape {(shots, width)}, or with "
                "one more byte that marks discards."
            )
        spare = self._observables % 8
        if spare and (predictions[:, width - 1] >> spare).any():
            raise ShotmillError(
                f"sinter's decoder {self._name!r} set a bit beyond the model's "
                f"{self._observables} observables. The first belongs in the lowest bit."
            )
        return predictions[:, :width], predictions[:, width:].any(axis=1)


class Baseline:
    """The stage of a sinter decoder. It runs on the host, and its shots count as converged unless
    it discards them. It tells no weight, so its confidence falls with the detectors that fired."""

    def __init__(self, recipe: BaselineRecipe, views: Views, backend: Backend) -> None:
        self._backend, self._model = backend, views.model
        name = f"sinter's decoder {recipe.settings.decoder!r}"
        self._decode = HostDecoder(recipe.compiler(), name, host_cores(backend))
        # The chain has taken the likely faults out of each shot, but the DEM still has them.
        self._fired, self._flipped = (
            np.packbits(parity(matrix, views.likely), bitorder="little")
            for matrix in (views.model.checks, views.model.observables)
        )

    def decode(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        events = events if shots is None else events[shots]
        packed = self._backend.to_host(bits.to_bytes(events, self._model.num_detectors))
        flips, discarded = self._decode(packed ^ self._fired)
        answers = Answers.blank(np, len(packed), 0)
        fired = np.bitwise_count(packed).sum(axis=1, dtype=np.int32)
        confidence = rough_confidence(answers._replace(iterations=fired))
        answers = answers._replace(
            observables=bits.from_bytes(flips ^ self._flipped),
            converged=~discarded,
            confidence=np.where(discarded, np.float32(DISCARD), confidence),
        )
        return Answers(*map(self._backend.xp.asarray, answers))


@contextmanager
def _setting_up(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # someone else's code
        raise ShotmillError(f"sinter's decoder {name!r} cannot be set up: {error}") from None


def _written_dem(model: Model) -> stim.DetectorErrorModel:
    """The DEM of a model's faults, each split into edges if all can be."""
    if is_matchable(views := Views(model.without_source)):
        targets = Edges.of(views).fault_targets()
    else:
        parts = column_targets(model.checks, "D"), column_targets(model.observables, "L")
        targets = [fired + flipped for fired, flipped in zip(*parts, strict=True)]
    sizes = model.num_detectors, model.num_observables
    return stim.DetectorErrorModel(dem_text(targets, model.priors, *sizes))


def _split_dem(circuit: stim.Circuit) -> stim.DetectorErrorModel:
    try:
        return circuit.detector_error_model(decompose_errors=True, approximate_disjoint_errors=True)
    except ValueError:
        return circuit.detector_error_model(approximate_disjoint_errors=True)


def _is_graph(dem: stim.DetectorErrorModel) -> bool:
    lines = (line for line in str(dem.without_tags()).splitlines() if "error" in line)
    return all(part.count("D") <= 2 for line in lines for part in line.split("^"))
