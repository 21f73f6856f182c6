"""One of sinter's decoders in a sweep, so that it meets the very shots that ours do."""

from __future__ import annotations

import hashlib
import pkgutil
import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import stim

from shotmill.decoding import bits
from shotmill.decoding.backend import Answers, Backend
from shotmill.decoding.bits import Array
from shotmill.decoding.chain import Chain
from shotmill.decoding.settings import Sinter
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model

# These drop a fault with more than two detectors, and say nothing.
_MATCHERS = ("pymatching", "pymatching-correlated", "fusion_blossom")


@dataclass(frozen=True)
class BaselineRecipe:
    """`dem` is split into edges where it can be, as sinter would hand it over."""

    settings: Sinter
    dem: stim.DetectorErrorModel
    num_detectors: int
    num_observables: int
    num_edges: int

    @classmethod
    def of(cls, model: Model, settings: Sinter) -> BaselineRecipe:
        dem = model.dem if model.circuit is None else _split_dem(model.circuit)
        if dem is None:
            raise ShotmillError("sinter's decoders need a circuit or a DEM, not matrices")
        if settings.decoder in _MATCHERS and not _is_graph(dem):
            raise ShotmillError(
                f"{settings.decoder} needs every fault split into parts of at most two "
                "detectors, and this model's are not. Compare with another decoder."
            )
        return cls(settings, dem, model.num_detectors, model.num_observables, model.checks.nnz)

    @property
    def fingerprint(self) -> str:
        """How faults are split means nothing to a `Model`, but it does to these decoders."""
        return hashlib.sha256(str(self.dem).encode()).hexdigest()

    def compile(self) -> Any:
        import sinter  # slow to import, and seldom needed

        name, source = self.settings.decoder, self.settings.module_function
        try:
            decoders = pkgutil.resolve_name(source)() if source else sinter.BUILT_IN_DECODERS
            if name in decoders:
                return decoders[name].compile_decoder_for_dem(dem=self.dem)
        except Exception as error:  # someone else's code
            raise ShotmillError(f"sinter's decoder {name!r} cannot be set up: {error}") from None
        raise ShotmillError(f"decoder is {name!r}, but must be one of {', '.join(decoders)}")

    def build(self, backend: Backend) -> Chain:
        shot_bytes = self.num_detectors + self.num_observables + 64
        return Chain([Baseline(self, backend).decode], backend.xp, shot_bytes)


class Baseline:
    """A chain's only stage. It runs on the host, and its shots count as converged."""

    def __init__(self, recipe: BaselineRecipe, backend: Backend) -> None:
        self._backend, self._detectors = backend, recipe.num_detectors
        self._compiled, self._lock = recipe.compile(), threading.Lock()

    def decode(self, events: Array, _: Array | None) -> Answers:
        xp, shots = self._backend.xp, len(events)
        packed = self._backend.to_host(bits.to_bytes(events, self._detectors))
        with self._lock:
            flips = self._compiled.decode_shots_bit_packed(bit_packed_detection_event_data=packed)
        unwanted = xp.empty((shots, 0), np.uint32)
        return Answers(
            xp.asarray(bits.from_bytes(flips)),
            xp.ones(shots, np.bool_),
            xp.zeros(shots, np.int32),
            unwanted,
            unwanted.astype(np.float32),
        )


def _split_dem(circuit: stim.Circuit) -> stim.DetectorErrorModel:
    try:
        return circuit.detector_error_model(decompose_errors=True, approximate_disjoint_errors=True)
    except ValueError:
        return circuit.detector_error_model(approximate_disjoint_errors=True)


def _is_graph(dem: stim.DetectorErrorModel) -> bool:
    lines = (line for line in str(dem.without_tags()).splitlines() if "error" in line)
    return all(part.count("D") <= 2 for line in lines for part in line.split("^"))
