"""Setting up a user's own decoder, and checking what it returns. All of it works with NumPy and
CuPy alike."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
from scipy.special import logit

from shotmill.decoding import bits
from shotmill.decoding.answers import WEIGHT_UNIT
from shotmill.decoding.bits import Array
from shotmill.decoding.settings import MAX_CONFIDENCE, Custom
from shotmill.decoding.shot_priors import HEAVIEST
from shotmill.decoding.stages.baseline_models import Share
from shotmill.decoding.stages.baseline_reply import Reply, attempt
from shotmill.decoding.stages.custom_files import CustomFiles
from shotmill.errors import ShotmillError

_KEYS = ("observables", "corrections", "converged", "confidence", "discard")
_COLUMNS = {"observables": "observable", "corrections": "fault"}


class CompiledCustom:
    """Takes bit-packed events, in the arrays of the module that `arrays` names.

    It begins with a shot in which nothing fired. That shows most mistakes at once, and whatever the
    decoder compiles on its first call is not timed.
    """

    def __init__(self, settings: Custom, share: Share, files: CustomFiles, arrays: str) -> None:
        self._title, self._folder, self._model = settings.title, files.folder, share.model
        self._xp = xp = importlib.import_module(arrays)
        weights = np.minimum(-logit(share.model.folded_priors), HEAVIEST)
        self._weights = xp.asarray(np.rint(weights / WEIGHT_UNIT).astype(np.int64))
        self._likely = xp.asarray(share.model.likely)
        self._keys: list[str] = []

        module = attempt(files.load, f"{files.main} cannot be imported:", files.folder)
        target = _target(module, settings)
        model, options = copy.deepcopy((replace(share.model, dem=share.dem), settings.options))
        options |= {"xp": xp} if settings.on_device else {}
        self._decode: Callable[[Array], Any] = partial(target, model, **options)
        if isinstance(target, type):
            failure = f"{self._title} cannot be set up:"
            self._decode = attempt(lambda: target(model, **options).decode, failure, files.folder)
        self(xp.zeros((1, bits.byte_count(model.num_detectors)), np.uint8))

    def __call__(self, packed: Array) -> Reply:
        xp = self._xp
        events = bits.unpack(bits.from_bytes(packed), self._model.num_detectors)
        reply = Reply.blank(events.sum(axis=1, dtype=np.int32))
        returned = attempt(partial(self._decode, events), f"{self._title} raised", self._folder)
        told = self._arrays(returned, len(events))
        flags = {key: array.astype(np.bool_) for key, array in told.items() if key != "confidence"}
        if "corrections" in flags:
            weight = ((flags["corrections"] ^ self._likely) * self._weights).sum(axis=1)
            reply = reply._replace(corrections=bits.pack(flags["corrections"]), weight=weight)
        else:
            reply = reply._replace(observables=bits.pack(flags["observables"]))
        if "confidence" in told:
            capped = xp.minimum(told["confidence"], MAX_CONFIDENCE)
            reply = reply._replace(confidence=capped.astype(np.float32)[:, None])
        # This also waits for the device, after which the decoder may reuse its arrays.
        for key, array in told.items():
            self._check_values(key, array, array == flags[key] if key in flags else array >= 0)
        return reply._replace(
            converged=flags.get("converged", reply.converged),
            discarded=flags.get("discard", reply.discarded),
        )

    def _arrays(self, returned: Any, shots: int) -> dict[str, Array]:
        told = dict(returned) if isinstance(returned, Mapping) else {"observables": returned}
        if unknown := [key for key in told if key not in _KEYS]:
            self._refuse(f"the key {unknown[0]!r}. The keys are {', '.join(_KEYS)}.")
        if len(told.keys() & _COLUMNS.keys()) != 1:
            self._refuse(
                f"the keys {list(told)}, but must have one of observables and corrections."
            )
        self._keys = self._keys or sorted(told)
        if sorted(told) != self._keys:
            self._refuse(f"the keys {sorted(told)}, and earlier {self._keys}. Keep to the same.")
        return {key: self._array(key, value, shots) for key, value in told.items()}

    def _array(self, key: str, value: Any, shots: int) -> Array:
        shape, layout = [shots], "an entry for each shot"
        if key in _COLUMNS:
            shape.append(getattr(self._model, f"num_{_COLUMNS[key]}s"))
            layout = f"a row for each shot, and a column for each {_COLUMNS[key]}"
        needed = f"an array of shape {tuple(shape)}, with {layout}."
        try:
            array = self._xp.asarray(value)
        except (ValueError, TypeError):
            array = None
        if array is None or array.dtype.kind not in "biuf":
            found = "None" if value is None else f"a {type(value).__name__} that is not of numbers"
            if bits.module_of(value) not in (np, self._xp):
                found = "a CuPy array, which needs on_device = true,"
            self._refuse(f"{found} as its {key}, but must return {needed}")
        if array.shape != tuple(shape):
            is_faults = key == "observables" and array.shape == (shots, self._model.num_faults)
            cure = ' If these are faults, return {"corrections": ...}.' * is_faults
            self._refuse(f"{key} of shape {array.shape}, but must return {needed}{cure}")
        return array

    def _check_values(self, key: str, array: Array, is_valid: Array) -> None:
        if not is_valid.all():
            needed = "at least 0" if key == "confidence" else "0 or 1"
            self._refuse(f"{array[~is_valid][0]} in its {key}, but each must be {needed}.")

    def _refuse(self, what: str) -> NoReturn:
        raise ShotmillError(f"{self._title} returned {what}")


def _target(module: ModuleType, settings: Custom) -> Any:
    if not callable(target := getattr(module, settings.decoder, None)):
        own = [
            name
            for name, each in vars(module).items()
            if callable(each) and getattr(each, "__module__", None) == module.__name__
        ]
        raise ShotmillError(
            f"decoder is {settings.decoder!r}, but {PurePath(settings.file).name} has no such "
            f"function or class. It defines {', '.join(own) or 'none'}."
        )
    return target
