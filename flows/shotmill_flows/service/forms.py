"""The forms that the UI offers. They name no cluster and no code, and refuse any other field.

A form's docstring is shown in the UI. Its `arguments` are what its flow is called with.
"""

from abc import abstractmethod
from datetime import datetime
from typing import Any

from shotmill.bench.studies import StudyName
from shotmill.errors import ShotmillError
from shotmill.strict import Strict
from shotmill.sweep.spec import OpenSweep, Sweep
from shotmill_flows.service.folders import NIGHTLY_FOLDER, Folders


class Form(Strict):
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
