"""The base of every settings class, and plain words for what pydantic finds wrong."""

import os
from difflib import get_close_matches
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    return value


Count = Annotated[int, BeforeValidator(_refuse_bool)]


T = TypeVar("T")


def listed(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return [os.fspath(value)]
    return value if hasattr(value, "__len__") and not isinstance(value, str | dict) else [value]


OneOrMore = Annotated[tuple[T, ...], BeforeValidator(listed), Field(min_length=1)]


_ALIASES = {"d": "distance", "r": "rounds", "l": "ell", "ℓ": "ell"}  # too short for fuzzy matching


def _drop_examples(schema: dict[str, Any]) -> None:
    """A docstring is also a form's description in Prefect's UI, where Python is of no use."""
    schema["description"] = schema.get("description", "").split("\n\nExample:")[0]


class Strict(BaseModel):
    """Frozen settings that refuse an unknown key, and suggest the nearest known one."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, json_schema_extra=_drop_examples
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                typed = str(key).lower()
                nearest = get_close_matches(_ALIASES.get(typed, typed), cls.model_fields, n=1)
                known = f"The keys are {', '.join(cls.model_fields)}."
                cure = f"Did you mean {nearest[0]!r}?" if nearest else known
                raise ValueError(f"unknown key {key!r}. {cure}")
        return data


def explain(error: ValidationError, data: Any) -> str:
    """One line for each field of `data` that is wrong."""
    causes: dict[str, list[str]] = {}
    found: dict[str, str] = {}
    for problem in error.errors():
        field = _field_name(problem["loc"], data, missing=problem["type"] == "missing")
        cause = problem["msg"].removeprefix("Value error, ").replace("Input should", "must")
        if problem["type"] == "union_tag_not_found":
            cause = 'needs a kind, such as kind = "relay"'
        elif problem["type"] == "union_tag_invalid":
            context = problem["ctx"]
            cause = f"kind is {context['tag']!r}, but must be one of {context['expected_tags']}"
        elif problem["type"] == "too_short":
            if problem["input"]:
                continue  # only because its entries are wrong, and they have lines of their own
            cause = "is empty. Give at least one."
        elif problem["type"] == "missing":
            cause = "is missing. Add it."
        elif problem["type"] != "value_error" and not isinstance(problem["input"], dict | list):
            found[field] = f"is {problem['input']!r}, but "
        causes.setdefault(field, []).append(cause)
    return "\n".join(
        f"{field}{': ' if field else ''}{found.get(field, '')}{', or '.join(dict.fromkeys(texts))}"
        for field, texts in causes.items()
    )


def _field_name(location: tuple[int | str, ...], data: Any, *, missing: bool) -> str:
    """A name such as `decoders[1].legs`, without pydantic's names for the members of unions."""
    name = ""
    for step in location:
        if isinstance(data, list) and isinstance(step, int):
            name, data = f"{name}[{step}]", data[step]
        elif isinstance(data, dict) and step in data:
            name, data = f"{name}.{step}", data[step]
    return (f"{name}.{location[-1]}" if missing else name).removeprefix(".")
