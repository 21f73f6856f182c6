"""The coordinates and variables of a sweep's results. `sampling/counters.py` has the counters."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from shotmill.sampling.counters import COUNTERS, DISCARDS, SHOTS, Variable

FORMAT = 2
FORMAT_KEY = "shotmill_format"
CHECKSUM_KEY = "shotmill_checksum"
STUDY_KEY = "shotmill_study"  # Only a study's store has this attribute.
HISTORY_KEY = "shotmill_history"  # Only the history of a study has this one.


@dataclass(frozen=True)
class Label:
    """A coordinate along `point`. `load` puts it in the index that `.sel` uses if `indexed`."""

    name: str
    kind: Literal["text", "number", "integer", "flag", "number or text", "seed"]
    meaning: str
    indexed: bool = True

    @property
    def dtype(self) -> Any:
        """Its type in the store. Integers and flags are floats, so that they can be missing."""
        return {"text": str, "number or text": str, "seed": np.int64}.get(self.kind, np.float64)

    def stored(self, value: Any) -> Any:
        if self.dtype is str:
            return "" if value is None else str(value)
        return self.dtype(np.nan if value is None and self.kind != "seed" else value or 0)


LABELS = (
    Label("problem", "text", "the problem's name: a built-in's settings, or a file's name"),
    Label("code", "text", "the built-in code"),
    Label("p", "number", "the strength of the noise"),
    Label("noise", "text", "the noise model"),
    Label("distance", "integer", "the code's distance"),
    Label("rounds", "integer", "rounds of syndrome measurement"),
    Label("basis", "text", "the memory's basis"),
    Label("seed", "seed", "with the model, decides which shots are drawn"),
    Label("superseded", "flag", "whether a later point has replaced it under the same labels"),
    Label("decoder", "text", "the decoder's name"),
    Label("kind", "text", "the decoder's kind"),
    Label("estimator", "text", '"rare" if the rate may be estimated. Otherwise it is "direct"'),
    Label("effort", "text", "how much the default decoder spends on doubtful shots"),
    Label("members", "integer", "how many members an ensemble has"),
    Label("window_width", "integer", "how many layers a window decodes"),
    Label("window_step", "integer", "how many it commits, or the layers between parallel cuts"),
    Label("window_parallel", "flag", "whether the windows are decoded side by side"),
    Label("detectors", "text", "which detectors are decoded"),
    Label("precision", "text", "the precision that BP ran in"),
    Label("early_exit", "flag", "whether BP stops once the syndrome is explained"),
    Label("osd_order", "integer", "the order of OSD"),
    Label("osd_ranking", "text", "the posterior that OSD sorts by"),
    Label("max_iterations", "integer", "min-sum's or sum-product's iteration limit"),
    Label("scale", "number or text", "the scale of min-sum's or Relay's messages"),
    Label("gamma0", "number", "Relay's memory strength in its first leg"),
    Label("gamma_min", "number", "Relay's least memory strength in later legs"),
    Label("gamma_max", "number", "Relay's greatest memory strength in later legs"),
    Label("first_iterations", "integer", "the length of Relay's first leg"),
    Label("legs", "integer", "how many legs may follow it"),
    Label("leg_iterations", "integer", "the length of each of those"),
    Label("solutions", "integer", "how many solutions Relay looks for"),
    Label("min_solutions", "integer", "how many it needs, to count as converged"),
    Label("sinter_decoder", "text", "sinter's name for a baseline"),
    Label("id", "text", "a hash of the model, the settings, the seed and the revision", False),
    Label("request", "text", 'the id from before a precision of "auto" was resolved', False),
    Label("model", "text", "a hash of the model", False),
    Label("settings", "text", "the decoder's settings in full, as JSON", False),
    Label("source", "text", "the problem, as JSON", False),
    Label("num_observables", "integer", "how many observables the model has", False),
    Label("metadata", "text", "the problem's other labels, as a JSON object", False),
    Label("options", "text", "an external decoder's options, as a JSON object", False),
    Label("point_version", "text", "a hash like id, but without the seed and the precision", False),
    Label("last_changed", "text", "when a run last asked for the point or superseded it", False),
    Label("model_file", "text", "the store's copy of the point's circuit or model", False),
    Label("decoder_packages", "text", "the versions of a baseline's packages, as JSON", False),
    Label("failed", "text", "why the last run could not decode the point, if it could not", False),
)


# These are kept beside the counters, though no shot adds to them.
MICROSECONDS = Variable("microseconds", "time spent on these shots, added up over the workers")
FAILED_SHOTS = Variable("failed_shots", "the indices of the first errors, then −1", "failure")
FIRST_FAILURES = 100  # the length of that dimension
ENDED_BY = Variable("ended_by", "the limit that ended the point, if one has")
# The store has a position in this.
LIMITS = ("", "max_errors", "max_shots", "max_seconds", "relative_error")

VARIABLES = (SHOTS, DISCARDS, MICROSECONDS, *COUNTERS, FAILED_SHOTS, ENDED_BY)
# This one has files of its own in the store, which `failure_lists.py` describes.
PACKED_FAILURES = Variable("packed_failures", "the indices of many more errors, packed as text")
