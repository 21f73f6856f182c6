"""The forms that the UI offers. They name no cluster and no code, and refuse any other field.

A form's docstring is shown in the UI. Its `arguments` are what its flow is called with.
"""

from abc import abstractmethod
from datetime import datetime
from typing import Any

from pydantic import ValidationError

from shotmill.bench.studies import StudyName
from shotmill.errors import ShotmillError
from shotmill.strict import Strict, explain
from shotmill.sweep.spec import OpenSweep, Sweep
from shotmill_flows.prefect_internals import form_schema
from shotmill_flows.service.folders import NIGHTLY_FOLDER, Folders

_MARK = "shotmill"
_CUSTOM = {"$ref": "#/definitions/Custom"}
_FIELD_KEYS = ("title", "description", "default", "position")


class Form(Strict):
    @classmethod
    def read(cls, parameters: dict[str, Any], folders: Folders, due: datetime) -> dict[str, Any]:
        """Check a run's parameters, and return its flow's arguments."""
        try:
            return cls.model_validate(parameters).arguments(folders, due)
        except ValidationError as error:
            message = explain(error, parameters).replace(": is None, but", ": is blank, but")
            raise ShotmillError(message) from None

    @classmethod
    def ui_schema(cls) -> dict[str, Any]:
        """What the UI draws. It has no tab for a user's own decoder, which would be refused."""
        schema = form_schema(cls)
        for model in schema.get("definitions", {}).values():
            for field in model.get("properties", {}).values():
                if _CUSTOM in (choices := field.get("items", field).get("oneOf", [])):
                    choices.remove(_CUSTOM)
        return schema

    @abstractmethod
    def arguments(self, folders: Folders, due: datetime) -> dict[str, Any]:
        """The flow's arguments, with every path kept inside the served folders."""


class SweepForm(Form):
    """Decode every problem with every decoder, until a limit is reached.

    Args:
        sweep: The problems, the decoders, and when to stop. Files are in the inputs folder.
        out: The store, in the results folder. Only the shots that it lacks are added.
    """

    sweep: Sweep
    out: str

    @classmethod
    def ui_schema(cls) -> dict[str, Any]:
        """Each number in a decoder's settings gets a tab for a list, which makes a grid."""
        schema = super().ui_schema()
        for model in schema["definitions"].values():
            if "kind" in (fields := model.get("properties", {})):
                fields.update({name: _or_list(field) for name, field in fields.items()})
        return schema

    def arguments(self, folders: Folders, due: datetime) -> dict[str, Any]:
        return {"sweep": folders.sweep(self.sweep), "out": str(folders.store(self.out))}


class StudyForm(Form):
    """Time the workers' devices, and explain what is seen.

    Args:
        study: Which question to answer. All but amortization and decoder need a GPU.
        out: The store, in the results folder. If empty, it is named for the study and the time.
    """

    study: StudyName
    out: str = ""

    def arguments(self, folders: Folders, due: datetime) -> dict[str, Any]:
        name = self.out or f"{self.study}-{due:%Y%m%dT%H%M%SZ}"  # A retry gets the same name.
        return {"study": self.study, "out": str(folders.store(name))}


class TuneForm(Form):
    """Search for the settings with which a decoder makes the fewest errors.

    Args:
        sweep: One problem, and one decoder to start from. Its limits are not used.
        seconds: The time budget.
    """

    sweep: OpenSweep
    seconds: float = 300

    def arguments(self, folders: Folders, due: datetime) -> dict[str, Any]:
        return {"sweep": folders.sweep(self.sweep), "seconds": self.seconds}


class NightlyForm(Form):
    """Run the checks, studies and sweeps of the nightly spec, within its time budget."""

    def arguments(self, folders: Folders, due: datetime) -> dict[str, Any]:
        if folders.nightly_spec is None:
            raise ShotmillError(
                "serve has no nightly spec. Restart it with --nightly, or pause this deployment."
            )
        return {"spec": str(folders.nightly_spec), "out": str(folders.results / NIGHTLY_FOLDER)}


FORMS: dict[str, type[Form]] = {
    "sweep": SweepForm,
    "study": StudyForm,
    "tune": TuneForm,
    "nightly": NightlyForm,
}


def _or_list(field: dict[str, Any]) -> dict[str, Any]:
    shared = {key: field[key] for key in _FIELD_KEYS if key in field}
    choices = field.get("anyOf") or [{key: field[key] for key in field.keys() - shared}]
    if not (numbers := [each for each in choices if each.get("type") in ("integer", "number")]):
        return field
    return shared | {"anyOf": [*choices, {"type": "array", "items": numbers[0]}]}


def mark(flow: str, lab: str) -> dict[str, Any]:
    """What a form's schema holds to say whose it is. The UI copies it to a duplicate."""
    return {_MARK: f"{flow}/{lab}"}


def marked_flow(schema: dict[str, Any] | None, lab: str) -> str | None:
    """The flow whose form has this schema, if the `serve` of this name made it."""
    return next((flow for flow in FORMS if mark(flow, lab).items() <= (schema or {}).items()), None)


def with_overrides(defaults: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
    """A scheduled run's parameters, given its deployment's.

    The schedule's dialog starts blank, and sends a sweep even if nothing is typed in it. So a sweep
    with no problems or no limits changes only those parts of the deployment's that it has.
    """
    sweep, usual = parameters.get("sweep"), defaults.get("sweep")
    if not (isinstance(sweep, dict) and isinstance(usual, dict)):
        return parameters
    given = {key: value for key, value in sweep.items() if not _is_blank(value)}
    return parameters | {"sweep": given if {"stop", "problems"} <= given.keys() else usual | given}


def _is_blank(value: Any) -> bool:
    return all(map(_is_blank, value.values())) if isinstance(value, dict) else value in (None, [])
