"""The constants of sum-product's one function, φ(x) = −ln tanh(x/2) = ln(1 + 2 / (eˣ − 1)).

A check's message has the size φ(Σ φ(|x|)) over its other edges. Maths libraries round exp and log
differently, so both backends work φ out from the same steps, and agree to the last bit:

1. x = k ln 2 + r, and eˣ − 1 = 2ᵏ (eʳ − 1) + (2ᵏ − 1), with eʳ − 1 from its Taylor series.
2. For y = 2 / (eˣ − 1), 1 + y = 2ʲ (1 + f), and ln(1 + y) = j ln 2 + 2 atanh(f / (f + 2)).

Neither step cancels, so φ keeps its relative accuracy for priors as small as 1e-31 in float32.
"""

import math
from typing import NamedTuple

LN2 = math.log(2)
LOG2_E = 1 / LN2
SQRT2 = math.sqrt(2)


class Series(NamedTuple):
    """Coefficients from the highest power down, and the range that φ's argument is held to."""

    expm1: tuple[float, ...]  # of (eʳ − 1) / r
    atanh: tuple[float, ...]  # of 2 atanh(s) / s, in s²
    least: float
    most: float


def _series(expm1_terms: int, atanh_terms: int, most: float) -> Series:
    return Series(
        tuple(1 / math.factorial(power + 1) for power in reversed(range(expm1_terms))),
        tuple(2 / (2 * power + 1) for power in reversed(range(atanh_terms))),
        2 * math.exp(-most),
        most,
    )


SERIES = {"float32": _series(6, 4, 80.0), "float64": _series(13, 10, 700.0)}
