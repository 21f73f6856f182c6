"""The public decoder: checks what it is given, and translates to and from the kernels' forms."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numba
import numpy as np
from scipy.special import logit

from shotmill.decoding import bits
from shotmill.decoding.backend import Answers, Extras
from shotmill.decoding.bits import Array
from shotmill.decoding.chain import Chain, Recipe
from shotmill.decoding.default import for_model
from shotmill.decoding.devices import BackendChoice, choose_backend, open_backend, with_precision
from shotmill.decoding.graph import MESSAGE_CAP, Graph
from shotmill.decoding.settings import Auto, Settings
from shotmill.decoding.stages.propagation import VIEWS, parts
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model
from shotmill.sampling.shots import shot_source


@dataclass(frozen=True)
class DecodeResult:
    """A row a shot, in NumPy or CuPy as the events were.

    Attributes:
        observables: The predicted flips. bool (shots, observables), or uint8 if bit-packed.
        converged: bool (shots,). Whether the answer explains the syndrome.
        iterations: int32 (shots,). BP iterations, over all legs and stages.
        stage: uint8 (shots,). The stage of a cascade that gave the answer, from 0.
        corrections: If asked for, the faults decided present. bool (shots, faults), or uint8
            if bit-packed.
        posteriors: If asked for, BP's ln(P(absent) / P(present)). Float (shots, faults).
    """

    observables: Array
    converged: Array
    iterations: Array
    stage: Array
    corrections: Array | None = None
    posteriors: Array | None = None


class Decoder:
    """Decodes batches of shots of one model. A shot's answer never depends on its batch.

    Args:
        model: What to decode against.
        settings: `MinSum`, `SumProduct`, `Relay` or `Cascade`. The default, `Auto()`, is a cascade
            that suits the model.
        backend: "gpu", "cpu", or "auto" for the GPU if there is one.
        threads: How many cores the CPU backend uses. The default is all.

    Attributes:
        settings: As given, with each "auto" precision resolved.
        backend: "gpu" or "cpu".

    Example:
        >>> from shotmill import MinSum
        >>> model = Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1, observables=[[1, 0, 0]])
        >>> result = Decoder(model, MinSum()).decode([[1, 0], [1, 1]], corrections=True)
        >>> result.observables.tolist(), result.corrections.astype(int).tolist()
        ([[True], [False]], [[1, 0, 0], [0, 1, 0]])
    """

    def __init__(
        self,
        model: Model,
        settings: Settings | Auto | None = None,
        *,
        backend: BackendChoice = "auto",
        threads: int | None = None,
    ) -> None:
        settings = Auto() if settings is None else settings
        if not isinstance(model, Model):
            raise ShotmillError(f"model is a {type(model).__name__}. Make a Model of it first.")
        if not isinstance(settings, Settings | Auto):
            raise ShotmillError(f"settings is {settings!r}, not an object such as Relay()")
        if threads is not None and threads < 1:
            raise ShotmillError(f"threads is {threads}, but must be at least 1")
        self.model = model
        self.backend = choose_backend(backend)
        self.settings: Settings = with_precision(for_model(settings, model), self.backend)
        self._asked, self._threads = settings, threads
        self._recipe = Recipe.of(model, self.settings)
        self._device = open_backend(self.backend, threads=threads or numba.config.NUMBA_NUM_THREADS)
        self._chains: dict[Extras, Chain] = {}

    def decode(
        self,
        events: Any,
        *,
        bit_packed: bool = False,
        corrections: bool = False,
        posteriors: bool = False,
    ) -> DecodeResult:
        """Decode detection events.

        Args:
            events: NumPy or CuPy, zeros and ones, (shots, detectors). Give every detector of the
                model, even with `detectors="basis"`.
            bit_packed: The events are uint8, eight detectors a byte with the first in the lowest
                bit, as Stim packs them. Observables and corrections come back packed too.
            corrections: Also return the faults. Their columns are the model's, or those of
                `model.basis_model` unless `detectors` is "all". For them, `Auto` decodes all
                detectors, which is slower and may give other answers.
            posteriors: Also return BP's posteriors, in the same columns.
        """
        if (corrections or posteriors) and self._whole is not self:
            wanted = {"corrections": corrections, "posteriors": posteriors}
            return self._whole.decode(events, bit_packed=bit_packed, **wanted)
        events = self._checked_shape(events, bit_packed)
        extras = Extras(corrections, "answer" if posteriors else None)
        faults = len(self._only_graph().assumed) if corrections or posteriors else 0
        if extras not in self._chains:
            self._chains[extras] = self._recipe.build(self._device, extras)
        chain = self._chains[extras]

        shot_bytes = chain.shot_bytes + 3 * events.shape[1] * events.itemsize + 24 * faults
        columns: list[Array] = []
        for part in parts(len(events), shot_bytes, self._device):
            answers, stage = chain.decode(self._words(events[part], part.start, bit_packed))
            pieces = self._translated(answers, stage, extras, bit_packed)
            columns = columns or [_room_for(piece, events) for piece in pieces]
            for column, piece in zip(columns, pieces, strict=True):
                if piece is not None:
                    column[part] = _moved(piece, bits.module_of(events))
        return DecodeResult(*columns)

    def tune(self) -> None:
        """On a GPU, try launch shapes for some seconds, and keep the quickest on disk.

        Every later decoder of a model with the same edges uses it. No answer changes.
        """
        if self._recipe.tune(self._device, shot_source(self.model, 0).sampler(self._device)):
            self._chains.clear()

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.model, self._asked, self.backend, self._threads)

    @cached_property
    def _whole(self) -> "Decoder":
        """The decoder for corrections and posteriors. `Auto`'s are in the model's own columns."""
        if not isinstance(self._asked, Auto) or set(self._recipe.graphs) == {"all"}:
            return self
        settings = for_model(self._asked, self.model, all_detectors=True)
        return _rebuild(self.model, settings, self.backend, self._threads)

    def _only_graph(self) -> Graph:
        view, *others = {VIEWS[stage.detectors][-1] for stage in self._recipe.stages}
        if others:
            raise ShotmillError(
                "this cascade's stages decode different detectors, so their faults differ and it "
                "has no corrections or posteriors. Give every stage the same `detectors`."
            )
        return self._recipe.graphs[view]

    def _checked_shape(self, events: Any, bit_packed: bool) -> Array:
        try:
            events = bits.module_of(events).asarray(events)
        except ValueError:
            raise ShotmillError("the rows of events are not all the same length") from None
        detectors = self.model.num_detectors
        width = bits.byte_count(detectors) if bit_packed else detectors
        if events.ndim != 2 or events.shape[1] != width:
            packed = not bit_packed and events.shape[1:] == (bits.byte_count(detectors),)
            raise ShotmillError(
                f"events has shape {events.shape}, but the model's {detectors} detectors need "
                f"(shots, {width}).{' If it is packed, pass bit_packed=True.' if packed else ''}"
            )
        if events.dtype.kind not in "biuf" or (bit_packed and events.dtype != np.uint8):
            needed = "uint8 when bit-packed" if bit_packed else "zeros and ones"
            raise ShotmillError(f"events has dtype {events.dtype}, but must be {needed}")
        return events

    def _words(self, events: Array, first_shot: int, bit_packed: bool) -> Array:
        """The events on the device, once their values are checked."""
        xp, detectors = self._device.xp, self.model.num_detectors
        events = _moved(events, xp)
        if bit_packed:
            if detectors % 8 and len(bad := xp.flatnonzero(events[:, -1] >> detectors % 8)):
                raise ShotmillError(
                    f"events[{first_shot + int(bad[0])}] has a bit set beyond the model's "
                    f"{detectors} detectors. Are observables appended to it?"
                )
            return bits.from_bytes(events)
        fired = events.astype(np.bool_, copy=False)
        if fired is not events and (wrong := events != fired).any():
            shot, detector = divmod(int(wrong.argmax()), detectors)
            raise ShotmillError(
                f"events[{first_shot + shot}, {detector}] is {events[shot, detector]}, "
                "but must be 0 or 1"
            )
        return bits.pack(fired)

    def _translated(
        self, answers: Answers, stage: Array, extras: Extras, bit_packed: bool
    ) -> list[Array | None]:
        """The fields of a `DecodeResult`, with the graph's variables turned back into faults."""
        xp, shots = self._device.xp, len(stage)
        from_words = bits.to_bytes if bit_packed else bits.unpack
        corrections = posteriors = None
        if extras.corrections:
            graph = self._only_graph()
            corrections = xp.zeros((shots, len(graph.assumed)), np.bool_)
            variables = bits.unpack(answers.corrections, graph.num_variables)
            corrections[:, xp.asarray(graph.faults)] = variables
            corrections ^= xp.asarray(graph.assumed)
            if bit_packed:
                corrections = bits.to_bytes(bits.pack(corrections), len(graph.assumed))
        if extras.posteriors:
            graph, cap = self._only_graph(), MESSAGE_CAP["float32"]
            model = self.model.basis_model if "basis" in self._recipe.graphs else self.model
            posteriors = xp.empty((shots, model.num_faults), answers.posteriors.dtype)
            posteriors[:] = xp.asarray(np.clip(-logit(model.priors), -cap, cap))
            signs = np.where(graph.assumed[graph.faults], 1, -1).astype(posteriors.dtype)
            posteriors[:, xp.asarray(graph.faults)] = answers.posteriors * xp.asarray(signs)
        observables = from_words(answers.observables, self.model.num_observables)
        return [observables, answers.converged, answers.iterations, stage, corrections, posteriors]


def _moved(array: Array, xp: Any) -> Array:
    return array.get() if xp is np and bits.module_of(array) is not np else xp.asarray(array)


def _room_for(piece: Array | None, events: Array) -> Array | None:
    if piece is None:
        return None
    return bits.module_of(events).empty((len(events), *piece.shape[1:]), piece.dtype)


def _rebuild(
    model: Model, settings: Settings | Auto, backend: BackendChoice, threads: int | None
) -> Decoder:
    return Decoder(model, settings, backend=backend, threads=threads)
