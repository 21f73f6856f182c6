"""Sum-product's check rule, and the constants that it needs.

A message m arrives at a check as the odds u = exp(−|m|) that its sign is wrong. Two of them combine
as u ⊕ v = (u + v) / (1 + uv), and an edge is told −ln of all the others combined.

1. A check sets its largest u aside, as `first`. For the rest it adds up the weights of an even and
   of an odd number of wrong signs, and `second` is odd over even.
2. To leave an edge's own u out, it is taken from `first`: the reply's odds are
   second ⊕ (first − u) / (1 − first × u). Nothing cancels there but exact numbers, so the rule
   holds from erasures down to priors of 1e-31 in float32.

That costs an edge one exp and one log. Maths libraries round those differently, so both backends
work them out from the same steps, and agree to the last bit:

- For exp, −x = k ln 2 + r, and eʳ comes from a polynomial.
- For ln(a / b), b is doubled k times to lie near a, which gives k ln 2 + 2 atanh((a − b)/(a + b)).
"""

import math
from typing import NamedTuple

LN2 = math.log(2)
LOG2_E = 1 / LN2
# Beyond this, the odd and the even weight are equal to the last bit, and might overflow.
MOST_WEIGHT = 2.0**64


class Series(NamedTuple):
    """Coefficients from the highest power down, and the other numbers that a precision sets."""

    exp: tuple[float, ...]
    atanh: tuple[float, ...]  # of 2 atanh(s) / s, in s²
    most: float  # the strongest message
    least_odds: float  # its odds
    whole: float  # A sum with this is rounded to an integer.


SERIES = {
    # These polynomials have the least error of their degree over their range, which is under 1e-7.
    "float32": Series(
        exp=(0.00829028711, 0.0418980978, 0.166676372, 0.499991477, 0.999999702, 1.0),
        atanh=(0.42096436, 0.666238785, 2.00000215),
        most=80.0,
        least_odds=math.exp(-80),
        whole=1.5 * 2**23,
    ),
    "float64": Series(
        exp=tuple(1 / math.factorial(power) for power in reversed(range(14))),
        atanh=tuple(2 / (2 * power + 1) for power in reversed(range(11))),
        most=700.0,
        least_odds=math.exp(-700),
        whole=1.5 * 2**52,
    ),
}
