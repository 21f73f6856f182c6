"""Setting up one of sinter's decoders, and checking its predictions."""

from __future__ import annotations

import copy
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import stim

from shotmill.decoding import bits
from shotmill.decoding.bits import Array
from shotmill.decoding.settings import Sinter
from shotmill.decoding.stages.baseline_code import BaselineCode, forget_edited_modules
from shotmill.decoding.stages.baseline_reply import Reply, attempt
from shotmill.errors import ShotmillError


def sinter_compiler(
    settings: Sinter, dem: stim.DetectorErrorModel, code: BaselineCode
) -> Callable[[], CompiledSinter]:
    """A function that compiles the decoder, in this process or in another."""
    source, in_script = settings.module_function, None
    if source and source.startswith("__main__:"):  # No other process can import the script.
        in_script = _set_up(settings, pkgutil.resolve_name, source)
    return partial(CompiledSinter, settings, dem, code, in_script)


class CompiledSinter:
    """Takes bit-packed events."""

    def __init__(
        self,
        settings: Sinter,
        dem: stim.DetectorErrorModel,
        code: BaselineCode,
        in_script: Callable[..., Any] | None,
    ) -> None:
        forget_edited_modules(code)
        self._title, self._observables = settings.title, dem.num_observables
        if source := settings.module_function:
            make = in_script or _set_up(settings, pkgutil.resolve_name, source)
            made = _set_up(settings, make, **copy.deepcopy(settings.options))
            decoder = _named(settings, made) if isinstance(made, Mapping) else made
        else:
            decoder = _built_in(settings)
        self._decoder = _set_up(settings, lambda: _compiled(decoder, dem))

    def __call__(self, events: Array) -> Reply:
        fired = np.bitwise_count(events).sum(axis=1, dtype=np.int32)
        predictions = attempt(
            lambda: np.asarray(
                self._decoder.decode_shots_bit_packed(bit_packed_detection_event_data=events)
            ),
            f"{self._title} raised",
        )
        flips, discarded = self._checked(predictions, len(events))
        return Reply.blank(fired)._replace(observables=bits.from_bytes(flips), discarded=discarded)

    def _checked(self, predictions: Array, shots: int) -> tuple[Array, Array]:
        """The predictions, and which shots an extra last byte discards, as sinter allows."""
        width = bits.byte_count(self._observables)
        if predictions.dtype != np.uint8 or predictions.shape not in (
            (shots, width),
            (shots, width + 1),
        ):
            raise ShotmillError(
                f"{self._title} returned {predictions.dtype} of shape "
                f"{predictions.shape}, but must return uint8 of shape {(shots, width)}, or with "
                "one more byte that marks discards."
            )
        spare = self._observables % 8
        if spare and (predictions[:, width - 1] >> spare).any():
            raise ShotmillError(
                f"{self._title} set a bit beyond the model's "
                f"{self._observables} observables. The first belongs in the lowest bit."
            )
        return predictions[:, :width], predictions[:, width:].any(axis=1)


def _set_up(settings: Sinter, step: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
    return attempt(lambda: step(*given, **named), f"{settings.title} cannot be set up:")


def _named(settings: Sinter, decoders: Mapping[str, Any]) -> Any:
    if settings.decoder not in decoders:
        names = ", ".join(map(str, decoders))
        raise ShotmillError(f"decoder is {settings.decoder!r}, but must be one of {names}")
    return decoders[settings.decoder]


def _built_in(settings: Sinter) -> Any:
    """sinter makes these itself, so their options are their attributes."""
    import sinter  # slow to import, and seldom needed

    decoder = copy.copy(_named(settings, sinter.BUILT_IN_DECODERS))
    if unknown := sorted(settings.options.keys() - vars(decoder).keys()):
        known = ", ".join(vars(decoder)) or "none"
        raise ShotmillError(f"{settings.title} has no option {unknown[0]!r}. It has {known}.")
    vars(decoder).update(copy.deepcopy(settings.options))
    return decoder


def _compiled(decoder: Any, dem: stim.DetectorErrorModel) -> Any:
    try:
        return decoder.compile_decoder_for_dem(dem=dem)
    except NotImplementedError:
        raise NotImplementedError(
            'it has no compile_decoder_for_dem. Call its library from a decoder of kind "custom", '
            "as `shotmill example lsd` does."
        ) from None
