"""Heralded noise: channels such as `HERALDED_ERASE`, which report when they have acted.

A *herald* is a detector that holds one such report and nothing else. The faults of the model that
fire it are its *outcomes*. They exclude each other, which the model alone does not say.

When a herald fires, its likeliest outcome is taken as present. Each other outcome differs from that
one by a fault with no herald in it, such as an X on the erased qubit, and that fault becomes likely
in this shot. So a decoder needs only faults without heralds, and priors for each shot.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import stim
from numpy.typing import NDArray
from scipy import sparse

from shotmill.bit_matrices import BitMatrix, from_entries, product
from shotmill.problems.circuit_text import exact_line, rewrite
from shotmill.problems.dem import analyse_circuit
from shotmill.problems.model import Model

Indices = NDArray[np.int64]

NO_HERALD = -1

_CHANNELS = ("HERALDED_ERASE", "HERALDED_PAULI_CHANNEL_1")
_found: WeakKeyDictionary[Model, Heralds | None] = WeakKeyDictionary()


class Causes(NamedTuple):
    """The ways in which each fault without heralds can come about, from the likeliest down.

    Attributes:
        starts: Where each fault's causes begin.
        heralds: The detector that must fire for the cause to apply, or NO_HERALD.
        chances: The fault's probability from that cause, or its complement if that is less.
    """

    starts: NDArray[np.uint32]
    heralds: NDArray[np.int32]
    chances: NDArray[np.float64]


@dataclass(frozen=True)
class Heralds:
    """A model's heralds, and what is left to decode once they are known.

    Attributes:
        detectors: For each of the model's faults, the herald that it fires, or NO_HERALD.
        ranks: Each outcome's place among those of its herald, from the likeliest down.
        decoded: The faults without heralds, with their priors averaged over all shots. It has
            every detector of the model.
        causes: What decides their priors in one shot.
        cause_faults: (the model's faults, causes). The faults that add up to each cause.
    """

    detectors: Indices
    ranks: Indices
    decoded: Model
    causes: Causes
    cause_faults: BitMatrix

    @property
    def quartets(self) -> Indices:
        """A row of outcomes for each herald that has all four. Any three add up to the fourth."""
        return _quartets(self.detectors, self.ranks)

    @property
    def assumed(self) -> BitMatrix:
        """(the model's faults, detectors). The outcome that is taken as present if one fires."""
        faults = np.flatnonzero((self.detectors != NO_HERALD) & (self.ranks == 0))
        shape = len(self.ranks), self.decoded.num_detectors
        return from_entries(faults, self.detectors[faults], shape)


def find_heralds(model: Model) -> Heralds | None:
    """The model's heralds, if each heralded channel of its circuit has one, and no other faults
    exclude each other. Only then do they describe the circuit exactly."""
    if model not in _found:
        _found[model] = _find(model)
    return _found[model]


def _find(model: Model) -> Heralds | None:
    if "HERALDED" not in (text := model.sampled_circuit or ""):
        return None
    circuit = stim.Circuit(text)  # A pickled `model.circuit` has lost digits.
    if (found := _herald_detectors(circuit)) is None:
        return None
    heralds, totals = found
    rows = model.checks[heralds]
    # Stim gives each outcome its exact probability, so this fails only if the priors were changed.
    if not np.allclose(rows @ model.priors, totals, rtol=1e-9, atol=0) or not rows.nnz:
        return None
    if not analyse_circuit(stim.Circuit(rewrite(circuit, _without_heralds)))[1]:
        return None
    detectors, entries = np.full(model.num_faults, NO_HERALD), rows.tocoo()
    detectors[entries.col] = heralds[entries.row]
    return _split(model, detectors)


def _herald_detectors(circuit: stim.Circuit) -> tuple[Indices, list[float]] | None:
    """The herald of each heralded channel, and how often it fires. None if a channel has none."""
    totals: dict[int, float] = {}  # by measurement
    lone: dict[int, int] = {}  # the first detector that holds just this measurement
    measurements = detectors = 0
    for instruction in circuit.flattened():
        last = measurements + instruction.num_measurements
        if instruction.name in _CHANNELS and (total := sum(instruction.gate_args_copy())):
            totals |= dict.fromkeys(range(measurements, last), total)
        elif instruction.name == "DETECTOR":
            if len(targets := instruction.targets_copy()) == 1:
                lone.setdefault(measurements + targets[0].value, detectors)
            detectors += 1
        measurements = last
    if not totals.keys() <= lone.keys():
        return None
    return np.array([lone[each] for each in totals], np.int64), list(totals.values())


def _without_heralds(instruction: stim.CircuitInstruction) -> str:
    if instruction.name in _CHANNELS:
        return "MPAD" + " 0" * len(instruction.targets_copy())
    return exact_line(instruction)


def _split(model: Model, detectors: Indices) -> Heralds:
    from shotmill.problems.keys import column_keys, find_all, key_table  # imports Numba

    order = np.lexsort((-model.priors, detectors))
    firsts = np.searchsorted(detectors[order], detectors)
    ranks, assumed = np.argsort(order) - firsts, order[firsts]
    is_outcome = detectors != NO_HERALD

    # A cause is a fault with no herald, or the change from the assumed outcome to another.
    is_cause = ~is_outcome | (ranks > 0)
    is_cause[_redundant(model, _quartets(detectors, ranks))] = False
    faults = np.flatnonzero(is_cause)
    changes, own = np.flatnonzero(is_outcome[faults]), model.priors[faults]
    cause_faults = from_entries(
        np.append(faults, assumed[faults[changes]]),
        np.append(np.arange(len(faults)), changes),
        (model.num_faults, len(faults)),
    )
    chances = model.folded_priors[faults]
    chances[changes] = (own / (own + model.priors[assumed[faults]]))[changes]

    symptoms = product(sparse.vstack([model.checks, model.observables], "csc"), cause_faults)
    merged = Model.merged(symptoms, own, model.num_detectors)
    keys = column_keys(sparse.vstack([merged.checks, merged.observables], "csc"))
    effects = find_all(key_table(keys, np.arange(len(keys))), column_keys(symptoms))
    order = np.lexsort((-chances, effects))
    causes = Causes(
        np.searchsorted(effects[order], np.arange(len(keys) + 1)).astype(np.uint32),
        detectors[faults[order]].astype(np.int32),
        chances[order],
    )
    matrices = {"checks": merged.checks, "observables": merged.observables}
    decoded = replace(model, **matrices, priors=merged.priors, sampled_circuit=None)
    return Heralds(detectors, ranks, decoded, causes, cause_faults[:, order])


def _quartets(detectors: Indices, ranks: Indices) -> Indices:
    order = np.lexsort((ranks, detectors))
    lasts = np.flatnonzero((ranks[order] == 3) & (detectors[order] != NO_HERALD))
    return np.asarray(order[lasts[:, None] + np.arange(-3, 1)])


def _redundant(model: Model, quartets: Indices) -> Indices:
    """An outcome of each full erasure that needs no cause of its own.

    A random X and a random Z already make an erased qubit's four outcomes equally likely. A Y as
    well would add only short cycles, on which BP stalls. Y fires the most detectors.
    """
    quartets = quartets[model.priors[quartets[:, 0]] == model.priors[quartets[:, 3]]]
    first = model.checks[:, quartets[:, 0]]
    sizes = [
        np.diff((model.checks[:, others] != first).tocsc().indptr) for others in quartets.T[1:]
    ]
    return np.asarray(quartets[np.arange(len(quartets)), 1 + np.argmax(sizes, axis=0)])
