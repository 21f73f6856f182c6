"""A problem's labels: the standard ones, which results have a coordinate for, and any others."""

import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

Value = bool | int | float | str


class _Known(NamedTuple):
    synonyms: tuple[str, ...]
    fits: Callable[[Any], bool]
    wanted: str


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value != ""


def _is_probability(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 1


def _is_count(value: Any) -> bool:
    return type(value) in (int, float) and 1 <= value < 2**53 and value % 1 == 0


KNOWN = {
    "code": _Known(("c",), _is_text, "text"),
    "p": _Known(("error_rate", "noise"), _is_probability, "a number from 0 to 1"),
    "noise": _Known(("noise_model",), _is_text, "text"),
    "distance": _Known(("d",), _is_count, "a whole number from 1 up"),
    "rounds": _Known(("r",), _is_count, "a whole number from 1 up"),
    "basis": _Known(("b",), lambda value: value in ("X", "Y", "Z"), '"X", "Y" or "Z"'),
}


def standard_names(labels: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The labels that are `KNOWN` and hold a value that fits, under those names; and the rest.

    Example:
        >>> standard_names({"d": 5, "error_rate": 0.001, "basis": "CX"})
        ({'p': 0.001, 'distance': 5}, {'basis': 'CX'})
    """
    known, rest = {}, dict(labels)
    for name, (synonyms, fits, _) in KNOWN.items():
        if keys := [key for key in (name, *synonyms) if key in rest and fits(rest[key])]:
            known[name] = rest.pop(keys[0])
    return known, rest


def name_labels(stem: str) -> dict[str, Value]:
    """The `key=value` terms of a file's name, as sinter reads them, but a value may hold commas.

    Example:
        >>> name_labels("r=12,p=1e-3,nkd=[[144,12,12]]"), name_labels("gross")
        ({'r': 12, 'p': 0.001, 'nkd': '[[144,12,12]]'}, {})
    """
    terms = [term.split("=") for term in re.split(r",(?=[^,]*=)", stem)]
    if not all(len(term) == 2 and term[0].strip() for term in terms):
        return {}
    return {key.strip(): _number_or_text(value.strip()) for key, value in terms}


def _number_or_text(text: str) -> Value:
    for number in (int, float):
        with suppress(ValueError, OverflowError):
            if math.isfinite(value := number(text)):
                return value
    return text
