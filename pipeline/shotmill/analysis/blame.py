"""Saying where a failed shot's faults lie in the circuit, and whether the decoder is to blame."""

from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from shotmill.bit_matrices import parity
from shotmill.decoding.bit_map import placing
from shotmill.decoding.decoder import Decoder
from shotmill.decoding.devices import choose_backend
from shotmill.decoding.nesting import with_bp
from shotmill.decoding.precision import PRECISIONS
from shotmill.decoding.settings import Bp, Settings
from shotmill.decoding.views import Views
from shotmill.distance.explanation import explain_faults
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model

Blame = Literal["code", "decoder", "neither", "unknown"]
_TIE, _HEAVIEST = 1e-6, 1e3


class Failure(NamedTuple):
    """One shot, as `Replay.explain` gives it.

    Attributes:
        faults: The model's columns.
        gates: For each fault, what it flips, and a gate that can cause it if there is a circuit.
        weight, answer_weight: Of the true faults, and of the decoder's. The second is infinite if
            its answer explains nothing, and NaN if it tells no faults, as sinter's decoders do not.
        blame: "code" if the wrong answer is at least as likely as the truth, and "decoder" if it
            is less likely. "neither" if the shot is decoded rightly here, which a change of
            precision can cause. "unknown" if the answer has no weight.
    """

    faults: NDArray[np.int64]
    gates: list[str]
    weight: float
    answer_weight: float
    blame: Blame


def explain_failures(model: Model, settings: Settings, faults: NDArray[np.bool_]) -> list[Failure]:
    """`faults` has a row for each shot. Weights are on the graph that the decoder answers on."""
    events, truth = (parity(matrix, faults.T).T for matrix in (model.checks, model.observables))
    decoder = Decoder(model, with_bp(settings, _in_a_precision_at_hand))
    weights, answers = faults @ _weights(model.priors), np.full(len(faults), np.nan)
    is_right = (decoder.decode(events).observables == truth).all(axis=1)
    with suppress(ShotmillError):  # Some decoders have no corrections.
        found, graph = np.asarray(decoder.decode(events, corrections=True).corrections), model
        if found.shape[1] != model.num_faults:
            graph, events, views = model.basis_model, events[:, model.basis_detectors], Views(model)
            seen = views.graph("basis")
            parts = parity(placing(views.variables("basis"), seen.num_variables), faults.T).T
            weights = parts @ _weights(seen.probabilities)
        is_solved = (events == parity(graph.checks, found.T).T).all(axis=1)
        answers = np.where(is_solved, found @ _weights(graph.priors), np.inf)
    cases = [is_right, np.isnan(answers), answers > weights + _TIE]
    blames = np.select(cases, ["neither", "unknown", "decoder"], "code").tolist()
    used, columns = np.flatnonzero(faults.any(axis=0)), list(map(np.flatnonzero, faults))
    lines = dict(zip(used, explain_faults(model, used), strict=True))
    gates = [[lines[fault] for fault in own] for own in columns]
    return list(map(Failure, columns, gates, weights.tolist(), answers.tolist(), blames))


def _weights(priors: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.clip(-logit(priors), -_HEAVIEST, _HEAVIEST))


def _in_a_precision_at_hand(bp: Bp) -> Bp:
    is_usable = bp.precision in PRECISIONS[choose_backend("auto")]
    return bp if is_usable else bp.model_copy(update={"precision": "float32"})
