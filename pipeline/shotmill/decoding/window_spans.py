"""Which layers each window decodes, which faults it commits, and when.

*Sliding* windows follow one another (Gong et al., arXiv:2403.18901). *Parallel* ones take two turns
however long the model is (after Skoric et al., arXiv:2209.08552). First a window around each *cut*
between two layers decides the faults that cross it. Then the stretches between the cuts are
independent, and a window decodes each.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from shotmill.decoding.settings import Window


class Span(NamedTuple):
    """One window, in layers. Each range includes its first layer and not its end.

    Attributes:
        commits_before, commits_from: It commits the faults that fire a detector before the first
            of these, and one in or after the second.
        carry_first, carry_end: Where later windows need to know what those faults fire.
        is_open_before, is_open_after: Whether the faults that cross that end are still undecided.
        turn: It is decoded after the windows of earlier turns, and beside those of its own.
    """

    first: int
    end: int
    commits_before: int
    commits_from: int
    carry_first: int
    carry_end: int
    is_open_before: bool
    is_open_after: bool
    turn: int

    def counted_from(self, layer: int) -> tuple[int, ...]:
        """All that decides the window's model, whenever it is decoded."""
        return *(each - layer for each in self[:6]), self.is_open_before, self.is_open_after


def spans_of(settings: Window, layers: int) -> Iterator[Span]:
    """The windows of a model with so many layers, in the order of time."""
    return (_parallel if settings.parallel else _sliding)(settings.width, settings.step, layers)


def _sliding(width: int, step: int, layers: int) -> Iterator[Span]:
    firsts = range(0, max(1, layers - width + step), step)
    for turn, first in enumerate(firsts[:-1]):
        kept = first + step
        yield Span(first, first + width, kept, first, kept, kept + 1, False, True, turn)
    yield _stretch(firsts[-1], layers, len(firsts) - 1)


def _parallel(width: int, step: int, layers: int) -> Iterator[Span]:
    """A cut's window stays off the model's last two layers, so that it is like the others."""
    before, after = width // 2, width - width // 2
    for cut, end in pairwise([0, *range(step, layers - after - 1, step), layers]):
        if cut:
            yield Span(max(0, cut - before), cut + after, cut, cut, cut - 1, cut + 1, True, True, 0)
        yield _stretch(cut, end, 1)


def _stretch(first: int, end: int, turn: int) -> Span:
    """A window with two closed ends, which commits all its faults."""
    return Span(first, end, end, first, end, end, False, False, turn)
