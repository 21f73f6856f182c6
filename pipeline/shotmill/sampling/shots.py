"""Drawing shots, so that shot i depends on the seed, the model and i alone.

A fault of probability p is given a Poisson number of hits with mean −ln(1 − 2p) / 2, whose parity
is exactly Bernoulli(p). So a shot draws its total number of hits, and then a fault for each: a
few dozen draws, however many faults there are. A draw is a 64-bit number from Philox-4×32-10,
with (shot, draw // 2) as the counter, looked up in an integer table. No floating point is
involved, so every backend makes the same shots.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import stim
from numpy.typing import NDArray
from scipy import sparse, special

from shotmill.bit_matrices import BitMatrix, parity
from shotmill.decoding import bits
from shotmill.decoding.backend import Backend, upload
from shotmill.problems.model import Model
from shotmill.sampling.kernels import kernels_for

# (first shot, count) to a row of words a shot: the detectors' words, then the observables'.
Sampler = Callable[[int, int], bits.Array]

_LEAST_BIAS = 2.0**-53  # 1 − 2p for a fair coin: as fair as a float64 can tell
_PAGE_SHOTS = 1024


class FaultTables(NamedTuple):
    """A draw `u` picks the first entry of a threshold table that is at least `u`."""

    hit_thresholds: NDArray[np.uint64]  # entry k stands for fewest_hits + k hits
    fault_thresholds: NDArray[np.uint64]  # an entry for each fault that is in any doubt
    guide: NDArray[np.uint32]  # draws with top bits b pick from guide[b] to guide[b + 1]
    target_starts: NDArray[np.uint32]
    targets: NDArray[np.uint32]  # the bits of a shot's row that each fault flips
    blank: NDArray[np.uint32]  # the row of a shot with no hits
    key: np.uint64
    fewest_hits: np.uint32
    guide_shift: np.uint32

    @classmethod
    def of(cls, model: Model, seed: int) -> FaultTables:
        gap = 32 * bits.word_count(model.num_detectors) - model.num_detectors
        symptoms = sparse.vstack(
            [model.checks, BitMatrix((gap, model.num_faults), dtype=np.uint8), model.observables],
            "csc",
        )
        blank = np.zeros(32 * row_words(model.num_detectors, model.num_observables), np.bool_)
        blank[: symptoms.shape[0]] = parity(symptoms, model.likely)

        uncertain = np.flatnonzero(model.doubt)
        symptoms, doubt = symptoms[:, uncertain], model.doubt[uncertain]
        rates = np.cumsum(-np.log1p(np.maximum(-2 * doubt, _LEAST_BIAS - 1)) / 2)
        mean = rates[-1] if len(rates) else 0.0
        spread = 10 * np.sqrt(mean) + 20 if mean else 0  # leaves out less than 2^-64
        hits = np.arange(int(max(0, mean - spread)), int(mean + spread) + 1)

        fault_thresholds = _thresholds(rates / mean if mean else np.ones(1))
        shift = 64 - max(1, len(rates).bit_length())
        tops = np.arange(1 << 64 - shift, dtype=np.uint64) << np.uint64(shift)
        guide = np.append(np.searchsorted(fault_thresholds, tops), len(fault_thresholds) - 1)
        return cls(
            _thresholds(special.pdtr(hits, mean)),
            fault_thresholds,
            guide.astype(np.uint32),
            symptoms.indptr.astype(np.uint32),
            symptoms.indices.astype(np.uint32),
            bits.pack(blank[None])[0],
            np.uint64(_hash(seed, model.fingerprint)),
            np.uint32(hits[0]),
            np.uint32(shift),
        )

    def sampler(self, backend: Backend) -> Sampler:
        sample: Sampler = kernels_for(backend).sampler(upload(self, backend))
        return sample


@dataclass(frozen=True)
class CircuitSource:
    """Shots that Stim draws on the host, for a circuit that no model describes exactly.

    Stim's shots depend on how many are asked for, so they are drawn in fixed pages.
    """

    circuit: str
    key: int

    def sampler(self, backend: Backend) -> Sampler:
        circuit = stim.Circuit(self.circuit)

        @lru_cache(maxsize=2)
        def page(index: int) -> NDArray[np.uint32]:
            sampler = circuit.compile_detector_sampler(seed=_hash(self.key, index))
            parts = sampler.sample(_PAGE_SHOTS, separate_observables=True, bit_packed=True)
            return np.hstack([bits.from_bytes(part) for part in parts])

        def sample(start: int, count: int) -> bits.Array:
            first, skip = divmod(start, _PAGE_SHOTS)
            pages = range(first, (start + count) // _PAGE_SHOTS + 1)
            return backend.xp.asarray(np.vstack([page(i) for i in pages])[skip : skip + count])

        return sample


ShotSource = FaultTables | CircuitSource


def shot_source(model: Model, seed: int) -> ShotSource:
    if model.sampled_circuit is None:
        return FaultTables.of(model, seed)
    return CircuitSource(model.sampled_circuit, _hash(seed, model.fingerprint))


def row_words(detectors: int, observables: int) -> int:
    return bits.word_count(detectors) + bits.word_count(observables)


def split_row(rows: bits.Array, detectors: int) -> tuple[bits.Array, bits.Array]:
    """Views of a sampler's rows: the detection events, and the observables."""
    words = bits.word_count(detectors)
    return rows[:, :words], rows[:, words:]


def _hash(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(" ".join(map(str, parts)).encode()).digest()[:8])


def _thresholds(cumulative: NDArray[np.float64]) -> NDArray[np.uint64]:
    thresholds = (np.minimum(cumulative, 1 - 2.0**-53) * 2.0**64).astype(np.uint64)
    thresholds[-1] = np.iinfo(np.uint64).max
    return thresholds
