"""The public decoder: checks what it is given, and translates to and from the kernels' forms."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numba
import numpy as np
from scipy.special import logit

from shotmill.decoding import bits
from shotmill.decoding.answers import NO_SOLUTION, WEIGHT_UNIT, Answers, Extras
from shotmill.decoding.backend import slices
from shotmill.decoding.bit_map import BitMap, placing
from shotmill.decoding.bits import Array
from shotmill.decoding.chain import Chain
from shotmill.decoding.devices import BackendChoice, choose_backend, open_backend
from shotmill.decoding.given_priors import (
    GivenPriors,
    LikelyFaults,
    checked_shape,
    for_shot_priors,
    with_every_fault,
)
from shotmill.decoding.graph import MESSAGE_CAP
from shotmill.decoding.heralded import HeraldedChain, HeraldedRecipe, recipe_for, settings_for
from shotmill.decoding.nesting import stages_of, windows_of
from shotmill.decoding.precision import with_precision
from shotmill.decoding.settings import Auto, Bp, Parts, Relay, Settings
from shotmill.decoding.shot_priors import Merger, log_odds
from shotmill.decoding.views import View
from shotmill.errors import ShotmillError
from shotmill.problems.keys import column_keys, find_all, key_table
from shotmill.problems.model import Model

_FEW_SHOTS = 8  # On a GPU, so few would spend most of their time in Python.


@dataclass(frozen=True)
class DecodeResult:
    """A row a shot, in NumPy or CuPy as the events were.

    Attributes:
        observables: The predicted flips. bool (shots, observables), or uint8 if bit-packed.
        converged: bool (shots,). Whether the answer explains the detectors that were decoded.
        iterations: int32 (shots,). BP iterations, over all legs and stages.
        stage: uint8 (shots,). The last stage of a cascade that the shot reached, from 0.
        corrections: If asked for, the faults decided present. bool (shots, faults), or uint8
            if bit-packed.
        posteriors: If asked for, BP's ln(P(absent) / P(present)). Float (shots, faults).
        confidence: float32 (shots,), from 0 to 40. Higher is safer. It is −1 for a shot that a
            sinter decoder discards.
        weight: float64 (shots,). The sum of ln((1 − p) / p) over the answer's faults, on the graph
            and with the priors that its stage used. It is infinite if the answer is no solution.
            With windows it is the sum over them all, so it counts their overlaps twice.
        window_iterations: With windows, int32 (shots, windows). The iterations in each, or −1 for
            a shot that an earlier stage settled.

    Example:
        >>> model = Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1, observables=[[1, 0, 0]])
        >>> result = Decoder(model).decode([[0, 0], [1, 0]])
        >>> result.confidence.round().tolist(), result.weight.round(1).tolist()
        ([7.0, 2.0], [0.0, 2.2])
    """

    observables: Array
    converged: Array
    iterations: Array
    stage: Array
    corrections: Array | None = None
    posteriors: Array | None = None
    confidence: Array = None
    weight: Array = None
    window_iterations: Array | None = None


class Decoder:
    """Decodes batches of shots of one model. A shot's answer never depends on its batch.

    If the model's circuit has heralded noise, the heralds that fired decide each shot's priors.

    Args:
        model: What to decode against.
        settings: Such as `MinSum`, `Relay` or `Cascade`. The default, `Auto()`, is a cascade that
            suits the model.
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
        self.settings: Settings = with_precision(settings_for(model, settings), self.backend)
        self._asked, self._threads = settings, threads
        self._recipe = recipe_for(model, self.settings)
        self._device = open_backend(self.backend, threads=threads or numba.config.NUMBA_NUM_THREADS)
        self._chains: dict[Extras, Chain | HeraldedChain] = {}

    def decode(
        self,
        events: Any,
        *,
        priors: Any = None,
        bit_packed: bool = False,
        corrections: bool = False,
        posteriors: bool = False,
    ) -> DecodeResult:
        """Decode detection events. Asking for corrections or posteriors changes no answer.

        Args:
            events: NumPy or CuPy, zeros and ones, (shots, detectors). Give every detector of the
                model, even with `detectors="basis"`.
            priors: NumPy or CuPy, (shots, faults). Each shot's own probability of each fault, from
                0 to 1, in place of the model's. They are never bit-packed.
            bit_packed: The events are uint8, eight detectors a byte with the first in the lowest
                bit, as Stim packs them. Observables and corrections come back packed too.
            corrections: Also return the faults behind the answer. Their columns are the model's,
                or `model.basis_model`'s if every stage is BP on one basis's detectors.
            posteriors: Also return BP's posteriors, in the same columns. Unless every stage is BP
                on one graph, they come from a separate run of Relay on all detectors. With
                heralds or windows they always come from a separate run on the whole model.

        Example:
            >>> model = Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1, observables=[[1, 0, 0]])
            >>> priors = [[0.1, 0.1, 0.1], [0.1, 0.5, 0.5]]  # The second shot has two erasures.
            >>> Decoder(model).decode([[1, 0], [1, 0]], priors=priors).observables.tolist()
            [[True], [False]]
        """
        events = self._checked_shape(events, bit_packed)
        if priors is None:
            return self._decode(events, None, bit_packed, corrections, posteriors)
        priors = checked_shape(priors, len(events), self.model)
        return self._for_priors._decode(events, priors, bit_packed, corrections, posteriors)

    def _decode(
        self,
        events: Array,
        priors: Array | None,
        bit_packed: bool,
        corrections: bool,
        posteriors: bool,
    ) -> DecodeResult:
        is_plain = priors is None and not corrections and not posteriors
        if is_plain and (result := self._decode_few(events, bit_packed)):
            return result
        is_whole = not isinstance(self._recipe, HeraldedRecipe) and not windows_of(self.settings)
        own_posteriors = self._view and is_whole
        wanted = Extras(
            ("basis" if self._view == "basis" else "all") if corrections else None,
            "answer" if posteriors and own_posteriors else None,
            priors is not None,
        )
        chain = self._chain(wanted)
        shot_bytes = chain.shot_bytes + 3 * events.shape[1] * events.itemsize
        shot_bytes += 3 * self.model.num_observables * (not bit_packed)
        shot_bytes += self.model.num_faults * (
            4 * corrections + 24 * posteriors + 48 * wanted.priors
        )
        columns: list[Array] = []
        for part in slices(len(events), shot_bytes, self._device):
            words = self._words(_moved(events[part], self._device.xp), part.start, bit_packed)
            own = None
            if priors is None:
                answers = chain.decode(words)
            else:
                own = GivenPriors(_moved(priors[part], self._device.xp), part.start)
                answers = self._likely_faults.decode(cast(Chain, chain), words, own)
            pieces = self._translated(answers, own, wanted, bit_packed)
            columns = columns or [_room_for(piece, events) for piece in pieces]
            for column, piece in zip(columns, pieces, strict=True):
                if piece is not None:
                    column[part] = _moved(piece, bits.module_of(events))
        if posteriors and not own_posteriors:
            separate = self._for_posteriors._decode(events, priors, bit_packed, False, True)
            columns[5] = separate.posteriors
        return DecodeResult(*columns)

    def _decode_few(self, events: Array, bit_packed: bool) -> DecodeResult | None:
        """The result for a few shots on the host, if a GPU's early stages settle them all."""
        if not (0 < len(events) <= _FEW_SHOTS and isinstance(events, np.ndarray) and self._attempt):
            return None
        needs_more, *arrays = self._attempt(self._words(events, 0, bit_packed))
        if needs_more.any():
            return None
        return DecodeResult(*self._translated(Answers(*arrays), None, Extras(), bit_packed))

    def _chain(self, extras: Extras) -> Chain | HeraldedChain:
        if extras not in self._chains:
            self._chains[extras] = self._recipe.build(self._device, extras)
        return self._chains[extras]

    @cached_property
    def _attempt(self) -> Callable[[Array], list[Array]] | None:
        chain = self._chain(Extras())
        if self.backend != "gpu" or not isinstance(chain, Chain) or not chain.can_attempt:
            return None
        from shotmill.decoding.gpu.recording import Recording

        return Recording(chain.attempt, (_FEW_SHOTS, bits.word_count(self.model.num_detectors)))

    def tune(self) -> None:
        """On a GPU, try launch shapes for some seconds, and keep the quickest on disk.

        Every later decoder of a model with the same edges uses it. No answer changes.

        Example:
            >>> Decoder(Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1), Relay()).tune()
        """
        if self._recipe.choose_shapes(self._device):
            self._chains.clear()
            vars(self).pop("_attempt", None)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.model, self._asked, self.backend, self._threads)

    @cached_property
    def _view(self) -> View | None:
        """The graph that every stage answers on by BP, if there is such a one."""
        stages = stages_of(self.settings)
        if isinstance(self.settings, Parts) or not all(isinstance(each, Bp) for each in stages):
            return None
        whole = {each.detectors == "all" for each in stages if isinstance(each, Bp)}
        if whole == {False} and len(self._recipe.views.answering) == 1:
            return "basis"
        return "all" if whole == {True} else None

    @cached_property
    def _for_priors(self) -> "Decoder":
        model = with_every_fault(self.model)
        return _rebuild(model, for_shot_priors(self._asked, model), self.backend, self._threads)

    @cached_property
    def _likely_faults(self) -> LikelyFaults:
        return LikelyFaults(self.model, self._device)

    @cached_property
    def _for_posteriors(self) -> "Decoder":
        model = replace(self.model, sampled_circuit=None)  # which then has no heralds
        settings = stages_of(self.settings)[0] if windows_of(self.settings) else self.settings
        return _rebuild(model, settings if self._view else Relay(), self.backend, self._threads)

    @cached_property
    def _columns(self) -> tuple[Model, Any]:
        """The model whose columns are returned, and its column for each of our own model's."""
        if self._view != "basis":
            return self.model, np.arange(self.model.num_faults)
        shown = self.model.basis_model
        first_row = shown.num_detectors
        keys = column_keys(shown.checks) ^ column_keys(shown.observables, first_row=first_row)
        own = column_keys(self.model.basis_symptoms(other=False))
        return shown, find_all(key_table(keys, np.arange(len(keys))), own)

    @cached_property
    def _to_columns(self) -> BitMap:
        shown, columns = self._columns
        return BitMap(placing(columns, shown.num_faults), self._device)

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
        """The events as words, once their values are checked."""
        xp, detectors = bits.module_of(events), self.model.num_detectors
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
        self, answers: Answers, priors: GivenPriors | None, extras: Extras, bit_packed: bool
    ) -> list[Array | None]:
        """The fields of a `DecodeResult`."""
        from_words = bits.to_bytes if bit_packed else bits.unpack
        corrections = None
        if extras.corrections:
            words = answers.corrections
            words = self._to_columns(words) if extras.corrections == "basis" else words
            corrections = from_words(words, self._columns[0].num_faults)
        unsolved = answers.weight == NO_SOLUTION
        return [
            from_words(answers.observables, self.model.num_observables),
            *(answers.converged, answers.iterations, answers.stage, corrections),
            self._posteriors(answers.posteriors, priors) if extras.posteriors else None,
            answers.confidence,
            bits.module_of(unsolved).where(unsolved, np.inf, answers.weight * WEIGHT_UNIT),
            answers.window_iterations if answers.window_iterations.shape[1] else None,
        ]

    def _posteriors(self, of_variables: Array, priors: GivenPriors | None) -> Array:
        """A fault with no variable keeps its prior, and a likely one's variable is its absence."""
        xp, cap, (shown, columns) = self._device.xp, MESSAGE_CAP["float32"], self._columns
        posteriors = xp.empty((len(of_variables), shown.num_faults), of_variables.dtype)
        if priors is None:
            posteriors[:] = xp.asarray(np.maximum(logit(shown.folded_priors), -cap))
            likely = xp.asarray(shown.likely)
        else:
            posteriors[:] = log_odds(
                Merger(columns, shown.num_faults, self._device)(priors.folded_priors)
            )
            likely = bits.unpack(self._to_columns(priors.likely), shown.num_faults)
        variables = columns[self._recipe.views.faults(self._view or "all")]
        posteriors[:, xp.asarray(variables)] = of_variables
        return xp.where(likely, posteriors, -posteriors)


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
