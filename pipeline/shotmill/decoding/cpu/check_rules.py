"""What a check makes of its messages, under min-sum and under sum-product.

Either rule boils the sizes of a check's incoming messages down to two numbers, `first` and
`second`, from which the answer to any one edge follows. `series` picks the rule when a kernel is
compiled: it is None for min-sum, and the coefficients of `phi` for sum-product.
"""

from typing import Any

from numba.extending import register_jitable

from shotmill.decoding.cpu.simd import (
    exponent_of,
    fma,
    larger,
    magnitude,
    nearest_integer,
    power_of_two,
    reciprocal,
    smaller,
    where_equal,
)
from shotmill.decoding.phi import LN2, LOG2_E, SQRT2

Vector = Any

# Its square changes no sum. That of a smaller number might underflow, which is slow.
_NEGLIGIBLE = 2.0**-30


@register_jitable(forceinline=True)
def _polynomial(x: Vector, coefficients: Any) -> Vector:
    total = fma(x, coefficients[0], coefficients[1])
    for coefficient in coefficients[2:]:
        total = fma(total, x, coefficient)
    return total


@register_jitable(forceinline=True)
def phi(x: Vector, series: Any) -> Vector:
    """ln(1 + 2 / (eˣ − 1)), step for step as `shotmill.decoding.phi` sets out."""
    x = smaller(larger(x, series.least), series.most)
    doublings = nearest_integer(x * LOG2_E)
    rest = fma(doublings, -LN2, x)
    power = power_of_two(doublings)
    half_expm1 = fma(power, rest * _polynomial(rest, series.expm1), power - 1.0) * 0.5

    y = reciprocal(half_expm1)
    halvings = exponent_of((y + 1.0) * SQRT2)
    power = power_of_two(halvings * -1.0)
    excess = fma(y, power, power - 1.0)
    ratio = excess / (excess + 2.0)
    size = larger(magnitude(ratio), _NEGLIGIBLE)
    return fma(halvings, LN2, ratio * _polynomial(size * size, series.atanh))


@register_jitable(forceinline=True)
def encode(message: Vector, series: Any) -> Vector:
    """A message to a check, in the form that the check sums up."""
    if series is None:
        return message
    return phi(magnitude(message), series) ^ (message & -0.0)


@register_jitable(forceinline=True)
def absorb(first: Vector, second: Vector, encoded: Vector, series: Any) -> tuple[Vector, Vector]:
    """Min-sum keeps the two smallest sizes; sum-product, the largest and the sum of the rest."""
    size = magnitude(encoded)
    if series is None:
        return smaller(first, size), smaller(second, larger(first, size))
    return larger(first, size), second + smaller(first, size)


@register_jitable(forceinline=True)
def finish(first: Vector, second: Vector, sign: Vector, series: Any) -> Vector:
    """What replaces `first` once every message is in, so that a reply takes the fewest steps."""
    if series is None:
        return first ^ second ^ sign
    return first ^ sign


@register_jitable(forceinline=True)
def reply(finished: Vector, second: Vector, encoded: Vector, series: Any) -> Vector:
    """The check's answer to the edge that sent `encoded`, which is left out of it."""
    size = magnitude(encoded)
    if series is None:  # `second` if size is `first`, else `first`
        return smaller(size, second) ^ finished ^ (encoded ^ size)
    first = magnitude(finished)
    others = phi(where_equal(size, first, second, (second - size) + first), series)
    return others ^ ((finished ^ encoded) & -0.0)
