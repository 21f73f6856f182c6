"""Timing several cases fairly: in shuffled rounds, until each is steady or out of time."""

from __future__ import annotations

import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from shotmill.strict import Strict
from shotmill.timing.clocks import Clock, Function, HostClock, Sample
from shotmill.timing.summary import summarise, usable


class Timing(Strict):
    """How each case is sampled, after its first call.

    Sampling stops once the median is known to within the share `noise`, or `max_seconds` have been
    spent on the case. It takes between `min_samples` and `max_samples` samples in any event.

    Example:
        >>> import shotmill
        >>> timing = shotmill.Timing(noise=0.02, max_seconds=0.1)
        >>> timing.min_samples, timing.max_samples
        (10, 1000)
    """

    noise: float = Field(
        default=0.005, gt=0, description="Stop once the median is known to this share."
    )
    max_seconds: float = Field(default=1.0, gt=0, description="Or once this time is spent on it.")
    min_samples: int = Field(default=10, ge=0, description="But take at least this many.")
    max_samples: int = Field(default=1000, ge=0, description="And at most this many.")
    flush_l2: bool = Field(default=False, description="Empty a GPU's L2 cache before each call.")
    clock: Literal["device", "host"] = Field(
        default="device", description="The host's clock leaves a GPU untouched, and does not wait."
    )

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_samples > self.max_samples:
            raise ValueError(f"min_samples ({self.min_samples}) is above max_samples")
        return self


@dataclass
class Case:
    """A call to time, which the setup that is given to `benchmark` may return.

    Attributes:
        run: The call. It is made many times, and must do the same work each time.
        check: Given the first call's result, returns whether it is right.
        facts: Numbers to keep beside the times, such as `bytes`. They are read after the last call.

    Example:
        >>> import shotmill
        >>> def sorting(size):
        ...     values = list(range(size, 0, -1))
        ...     return shotmill.Case(lambda: sorted(values), check=lambda out: out[0] == 1)
        >>> case = sorting(3)
        >>> case.run(), case.check(case.run())
        ([1, 2, 3], True)
    """

    run: Function
    check: Callable[[Any], Any] | None = None
    facts: dict[str, float] = field(default_factory=dict)

    @classmethod
    def of_kernel(
        cls,
        kernel: Any,
        blocks: int | tuple[int, ...],
        threads: int | tuple[int, ...],
        *arguments: Any,
        shared_bytes: int = 0,
        check: Callable[[], Any] | None = None,
        **facts: float,
    ) -> Case:
        """A launch of a `cupy.RawKernel`. It is compiled here, and so not in its first call."""
        kernel.compile()
        grid, block = (each if isinstance(each, tuple) else (each,) for each in (blocks, threads))
        return cls(
            lambda: kernel(grid, block, arguments, shared_mem=shared_bytes),
            None if check is None else lambda _: check(),
            facts,
        )


@dataclass
class Measurement:
    """`failure` says why a case has no samples."""

    first: Sample | None = None
    samples: list[Sample] = field(default_factory=list)
    facts: dict[str, float] = field(default_factory=dict)
    failure: str = ""
    spent: float = 0.0

    @property
    def times(self) -> Any:
        return usable([s.device for s in self.samples], [s.throttled for s in self.samples])

    def is_done(self, timing: Timing) -> bool:
        if self.failure or len(self.samples) >= timing.max_samples:
            return True
        if len(self.samples) < timing.min_samples:
            return False
        _, median, low, high = summarise(self.times)
        return self.spent >= timing.max_seconds or high - low <= 2 * timing.noise * median


def clock_for(timing: Timing, *, gpu: bool) -> Clock:
    if gpu and timing.clock == "device":
        from shotmill.timing.gpu import GpuClock

        return GpuClock()
    return HostClock()


def measure(
    setups: Sequence[Callable[[], Case | Function]],
    timing: Timing,
    clock: Clock,
    watch: Callable[[int], AbstractContextManager[Any]] = lambda _: nullcontext(),
) -> list[Measurement]:
    """Set up, check and time each case. One that raises or is wrong fails alone.

    A device's speed drifts as it warms. Taking one sample of each case a round, in a new order,
    spreads the drift over them all. `watch(index)` is entered around all that a case does.
    """
    results, cases = [Measurement() for _ in setups], {}

    @contextmanager
    def turn(index: int) -> Iterator[Measurement]:
        try:
            with watch(index):
                yield results[index]
        except Exception as error:
            results[index] = Measurement(failure=f"{type(error).__name__}: {error}")

    shuffler = random.Random(0)
    for index in shuffler.sample(range(len(setups)), len(setups)):
        with turn(index) as result:
            case = setups[index]()
            cases[index] = case = case if isinstance(case, Case) else Case(case)
            result.first, answer = clock.first(case.run)
            result.facts = case.facts
            if case.check is not None and not _passed(case.check(answer)):
                results[index] = Measurement(failure="wrong answer")

    while pending := [index for index in cases if not results[index].is_done(timing)]:
        for index in shuffler.sample(pending, len(pending)):
            with turn(index) as result:
                began = time.perf_counter()
                result.samples.append(clock.warm(cases[index].run, flush_l2=timing.flush_l2))
                result.spent += time.perf_counter() - began
    return results


def _passed(verdict: Any) -> bool:
    """A check may also raise, as `assert_allclose` does, and return nothing."""
    return verdict is None or bool(verdict.all() if hasattr(verdict, "all") else verdict)
