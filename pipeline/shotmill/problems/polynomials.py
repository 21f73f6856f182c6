"""Polynomials in x and y over GF(2), read as people write them."""

import re
import unicodedata

from shotmill.errors import ShotmillError

Polynomial = tuple[tuple[int, int], ...]  # the powers of x and y in each term, as ordered

MAX_TERMS = 100

_FACTOR = re.compile(r"([xy])(?:\^(-?\d{1,9}))?")
_TERM = re.compile(rf"1|{_FACTOR.pattern}(?:\*?{_FACTOR.pattern})*")


class CancellingTermsError(ShotmillError):
    """Two terms are equal for this ℓ and m, though they may differ for others."""


def parse_polynomial(text: str, ell: int, m: int) -> Polynomial:
    """The terms of `text`, where x^ℓ = y^m = 1.

    Example:
        >>> parse_polynomial("1 + x³ + x*y**2 + y^{-1}", 6, 6)
        ((0, 0), (3, 0), (1, 2), (0, 5))
    """
    plain = unicodedata.normalize("NFKC", re.sub("[⁻⁰¹²³⁴-⁹]+", r"^\g<0>", text.lower()))
    plain = re.sub(r"\s", "", plain).replace("**", "^").replace("−", "-")
    terms: dict[tuple[int, int], str] = {}
    for term in re.sub(r"\^[{(](-?\d+)[})]", r"^\1", plain).split("+"):
        if not _TERM.fullmatch(term):
            raise ShotmillError(
                f"the polynomial {text!r} has the term {term!r}. Write a sum of products of x and "
                'y, such as "1 + x^3 + x*y^2".'
            )
        factors = _FACTOR.findall(term)
        x, y = (sum(int(n or 1) for letter, n in factors if letter == each) for each in "xy")
        if (powers := (x % ell, y % m)) in terms:
            raise CancellingTermsError(
                f"in the polynomial {text!r}, {terms[powers]} and {term} are equal when "
                f"ell = {ell} and m = {m}, and cancel. Check those, or remove both terms."
            )
        terms[powers] = term
    if len(terms) > MAX_TERMS:
        raise ShotmillError(f"a polynomial has {len(terms):,} terms, and the limit is {MAX_TERMS}")
    return tuple(terms)
