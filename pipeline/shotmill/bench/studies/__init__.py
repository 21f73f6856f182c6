"""The built-in studies. Each module has one, as `STUDY`."""

from importlib import import_module
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from shotmill.bench.study import Study

StudyName = Literal["amortization", "first-launch", "intensity", "tail", "async", "decoder"]

QUESTIONS: dict[StudyName, str] = {
    "amortization": "What does decoding cost once, and what for each shot?",
    "first-launch": "Is a process's first launch slower, and has it a period? Needs a GPU.",
    "intensity": "When does arithmetic start to cost, and can more be quicker? Needs a GPU.",
    "tail": "What does a part-filled last wave of blocks cost? Needs a GPU.",
    "async": "What does a timing without synchronisation miss? Needs a GPU.",
    "decoder": "How fast and how accurate is each decoder, in batches and shot by shot?",
}


def built_in_study(name: StudyName) -> "Study":
    module = {"async": "asynchrony", "first-launch": "first_launch"}.get(name, name)
    study: Study = import_module(f"{__name__}.{module}").STUDY
    return study
