"""The BP and OSD kernels for one graph, each of which is checked before its first use."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain

import cupy as cp
import numpy as np

from shotmill.decoding.answers import WEIGHT_UNIT, Answers, Extras
from shotmill.decoding.bits import Array
from shotmill.decoding.gpu import checking, programs
from shotmill.decoding.gpu.direct import direct_layout
from shotmill.decoding.gpu.launch import PersistentKernel, struct, verdicts
from shotmill.decoding.gpu.layout import Card, Layout, ceil_div, syndrome_bytes
from shotmill.decoding.graph import Graph
from shotmill.decoding.schedule import OsdSweep, Schedule
from shotmill.decoding.settings import Precision

_SPARE_SHAPES = 2  # tried after a wrong one, before the direct design
_TRIAL_BLOCKS = 4  # So few that each lane of each block takes several shots in turn.


class _Checked:
    """Its first choice of kernel starts to compile at once, and is checked when first needed."""

    what: str

    def __init__(self, graph: Graph, choices: Sequence[Callable[[], PersistentKernel]]) -> None:
        self._graph, self._first, self._spares = graph, choices[0](), choices[1:]
        if not verdicts().has_passed(self._first.program.source):
            self._reference  # noqa: B018 - so that it compiles meanwhile

    @cached_property
    def _kernel(self) -> PersistentKernel:
        kernels: Iterator[PersistentKernel] = chain([self._first], (k() for k in self._spares))
        candidates = ((kernel.program.source, kernel) for kernel in kernels)
        kernel = verdicts().first_right(candidates, self._is_right, self.what)
        for name in ("_reference", "_expected"):  # This frees their memory.
            vars(self).pop(name, None)
        return kernel

    @cached_property
    def _reference(self) -> PersistentKernel:
        return self._build_reference()

    @cached_property
    def _expected(self) -> list[Answers] | None:
        """The reference's answers, unless the host finds fault with even those."""
        events = checking.trial_events(self._graph, checking.TRIAL_SHOTS, graded=True)
        found = self._trial(self._reference, is_reference=True)
        sound = all(checking.is_consistent(each, self._graph, events) for each in found)
        return found if sound else None

    def _is_right(self, kernel: PersistentKernel) -> bool:
        found = self._trial(kernel, is_reference=False)
        return self._expected is not None and all(map(checking.agree, found, self._expected))

    def _trial(self, kernel: PersistentKernel, *, is_reference: bool) -> list[Answers]:
        events = checking.trial_events(self._graph, checking.TRIAL_SHOTS, graded=True)
        found = self._decode_trial(kernel, cp.asarray(events), is_reference=is_reference)
        return [Answers(*(array.get() for array in each)) for each in found]

    def _build_reference(self) -> PersistentKernel:
        raise NotImplementedError

    def _decode_trial(
        self, kernel: PersistentKernel, events: Array, *, is_reference: bool
    ) -> list[Answers]:
        raise NotImplementedError


class GpuPropagator(_Checked):
    what = "the GPU's BP kernel"

    def __init__(
        self,
        graph: Graph,
        schedule: Schedule,
        precision: Precision,
        extras: Extras,
        card: Card,
        shape: programs.Shape | None,
    ) -> None:
        self._schedule, self._precision = schedule, precision
        self._extras, self._card = extras, card
        shapes = programs.all_shapes(graph, precision, card, schedule.sum_product)
        spares = [each for each in shapes if each != (shape or shapes[0])][:_SPARE_SHAPES]

        def shaped(shape: programs.Shape | None) -> PersistentKernel:
            layout = programs.choose_layout(graph, precision, card, schedule.sum_product, shape)
            return self._build(graph, layout, extras)

        choices = [partial(shaped, each) for each in (shape, *spares)]
        super().__init__(
            graph, [*choices, lambda: self._build(graph, self._plain_layout(), extras)]
        )

    def __call__(self, events: Array, shots: Array | None, priors: Array | None = None) -> Answers:
        return self._decode(self._kernel, self._schedule, self._extras, events, shots, priors)

    def _plain_layout(self) -> Layout:
        return direct_layout(self._graph, self._card._replace(shared_per_block=0))

    def _build(
        self, graph: Graph, layout: Layout, extras: Extras, *, optimised: bool = True
    ) -> PersistentKernel:
        given = graph, layout, self._schedule, self._precision, extras, self._card.arch
        return PersistentKernel(
            programs.decoder_program(*given), "decode", graph, optimised=optimised
        )

    def _build_reference(self) -> PersistentKernel:
        extras = self._extras._replace(corrections="basis")
        return self._build(self._graph, self._plain_layout(), extras, optimised=False)

    def _decode_trial(
        self, kernel: PersistentKernel, events: Array, *, is_reference: bool
    ) -> list[Answers]:
        schedule, priors = checking.trial_schedule(self._schedule, self._graph), None
        if schedule.own_priors:
            priors = cp.asarray(checking.trial_log_odds(self._graph, self._precision))
        extras = self._extras._replace(corrections="basis") if is_reference else self._extras
        decode = partial(self._decode, most_blocks=None if is_reference else _TRIAL_BLOCKS)
        return [
            decode(kernel, schedule._replace(solutions=wanted), extras, events, None, priors)
            for wanted in ((1, 3) if schedule.memory else (1,))
        ]

    def _decode(
        self,
        kernel: PersistentKernel,
        s: Schedule,
        extras: Extras,
        events: Array,
        shots: Array | None,
        priors: Array | None,
        most_blocks: int | None = None,
    ) -> Answers:
        counts = s.first_iterations, s.leg_iterations, s.legs, s.solutions, s.quorum
        numbers = struct(
            *np.array([*counts, s.early_exit, s.adaptive_scale], np.int32),
            *np.array([s.scale, s.gamma0, s.gamma_min, s.gamma_span], np.float32),
        )
        syndromes, lanes = kernel.syndromes(events, shots), 4 // np.dtype(self._precision).itemsize
        answers = self._graph.blank_answers(cp, len(syndromes), extras, self._precision)
        blocks, queue, scratch = kernel.workspace(most_blocks or ceil_div(len(syndromes), lanes))
        overflow = cp.empty(blocks * syndrome_bytes(len(kernel.program.checks)), np.uint8)
        own = np.uint64(0) if priors is None else priors
        batch = struct(syndromes, own, queue, overflow, scratch, np.uint32(len(syndromes)))
        kernel(blocks, numbers, batch, struct(*answers))
        return answers


class GpuSolver(_Checked):
    what = "the GPU's OSD kernel"

    def __init__(self, graph: Graph, sweep: OsdSweep, extras: Extras, card: Card) -> None:
        self._sweep, self._extras, self._card = sweep, extras, card
        self._off_chip = card._replace(shared_per_block=0)
        builds = (partial(self._build, graph, extras, each) for each in (card, self._off_chip))
        super().__init__(graph, list(builds))

    def __call__(
        self, events: Array, chosen: Array, posteriors: Array, weights: Array | None
    ) -> Answers:
        return self._solve(self._kernel, self._extras, events, chosen, posteriors, weights)

    def _build(
        self, graph: Graph, extras: Extras, card: Card, *, optimised: bool = True
    ) -> PersistentKernel:
        program = programs.osd_program(graph, self._sweep, extras, card)
        return PersistentKernel(program, "solve", graph, optimised=optimised)

    def _build_reference(self) -> PersistentKernel:
        return self._build(self._graph, Extras("basis"), self._off_chip, optimised=False)

    def _decode_trial(
        self, kernel: PersistentKernel, events: Array, *, is_reference: bool
    ) -> list[Answers]:
        posteriors = cp.asarray(checking.trial_log_odds(self._graph, "float32"))
        extras = Extras("basis") if is_reference else self._extras
        solve = partial(self._solve, kernel, extras, events, cp.arange(len(events)), posteriors)
        return [solve(None), solve((posteriors / -WEIGHT_UNIT).astype(np.int64))]

    def _solve(
        self,
        kernel: PersistentKernel,
        extras: Extras,
        events: Array,
        chosen: Array,
        posteriors: Array,
        weights: Array | None,
    ) -> Answers:
        syndromes, shots = kernel.syndromes(events, chosen), len(chosen)
        answers = self._graph.blank_answers(cp, shots, extras, "float32")
        blocks, queue, scratch = kernel.workspace(shots)
        given = syndromes, posteriors, np.uint64(0) if weights is None else weights
        kernel(blocks, *given, np.uint32(shots), queue, scratch, struct(*answers))
        return answers
