"""What a check makes of its messages, under min-sum and under sum-product.

Either rule boils the sizes of a check's incoming messages down to two numbers, `first` and
`second`, from which the answer to any one edge follows. `series` picks the rule when a kernel is
compiled: it is None for min-sum, and for sum-product, which `shotmill.decoding.odds` sets out, it
has the coefficients.

While a summary grows, it takes `summary_rows` rows of an array.
"""

from typing import Any

from numba.extending import register_jitable
from numpy.typing import NDArray

from shotmill.decoding.cpu.simd import (
    doubled,
    doublings_between,
    fma,
    larger,
    load,
    magnitude,
    reciprocal,
    smaller,
    store,
    where_equal,
)
from shotmill.decoding.odds import LN2, LOG2_E, MOST_WEIGHT

Vector = Any


@register_jitable(forceinline=True)
def _polynomial(x: Vector, coefficients: Any) -> Vector:
    total = fma(x, coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        total = fma(total, x, coefficient)
    return total


@register_jitable(forceinline=True)
def _odds_of(size: Vector, series: Any) -> Vector:
    """exp(−size)."""
    size = smaller(size, series.most)
    doublings = fma(size, -LOG2_E, series.whole) - series.whole
    return doubled(_polynomial(fma(doublings, -LN2, size ^ -0.0), series.exp), doublings)


@register_jitable(forceinline=True)
def _log_ratio(above: Vector, below: Vector, series: Any) -> Vector:
    doublings = doublings_between(below, above)
    below = doubled(below, doublings)
    ratio = (above - below) * reciprocal(above + below)
    return fma(doublings, LN2, ratio * _polynomial(ratio * ratio, series.atanh))


@register_jitable(forceinline=True)
def summary_rows(series: Any) -> int:
    return 2 if series is None else 3


@register_jitable(forceinline=True)
def encode(message: Vector, series: Any) -> Vector:
    """A message to a check, in the form that the check sums up."""
    if series is None:
        return message
    return _odds_of(magnitude(message), series) ^ (message & -0.0)


@register_jitable(forceinline=True)
def absorb(summaries: NDArray[Any], check: int, encoded: Vector, series: Any) -> None:
    """Min-sum keeps the two smallest sizes. Sum-product keeps the largest odds, and the odd and
    the even weight of the rest."""
    row, size = summary_rows(series) * check, magnitude(encoded)
    first, second = load(summaries, row), load(summaries, row + 1)
    if series is None:
        store(summaries, row, smaller(first, size))
        store(summaries, row + 1, smaller(second, larger(first, size)))
    else:
        lesser, even = smaller(first, size), load(summaries, row + 2)
        store(summaries, row, larger(first, size))
        store(summaries, row + 1, fma(even, lesser, second))
        store(summaries, row + 2, fma(second, lesser, even))


@register_jitable(forceinline=True)
def finish(
    first: Vector, second: Vector, last: Vector, sign: Vector, series: Any
) -> tuple[Vector, Vector]:
    """From a summary's first, second and last row to the two numbers that `reply` takes."""
    if series is None:
        return first ^ second ^ sign, second
    return first ^ sign, smaller(second, MOST_WEIGHT) * reciprocal(smaller(last, MOST_WEIGHT))


@register_jitable(forceinline=True)
def reply(finished: Vector, second: Vector, encoded: Vector, series: Any) -> Vector:
    """The check's answer to the edge that sent `encoded`, which is left out of it."""
    size = magnitude(encoded)
    if series is None:  # `second` if size is `first`, else `first`
        return smaller(size, second) ^ finished ^ (encoded ^ size)
    first = magnitude(finished)
    odd, even = first - size, where_equal(size, first, 1.0, fma(first ^ -0.0, size, 1.0))
    strength = _log_ratio(fma(second, odd, even), fma(second, even, odd), series)
    return strength ^ ((finished ^ encoded) & -0.0)
