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
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import stim
from numpy.typing import NDArray
from scipy import sparse, special

from shotmill.bit_matrices import BitMatrix, parity, product
from shotmill.decoding import bits
from shotmill.decoding.backend import Backend, upload
from shotmill.decoding.bit_map import BitMap, placing
from shotmill.problems.heralds import NO_HERALD, Heralds, find_heralds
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
        symptoms = row_bits(model)
        blank = parity(symptoms, model.likely)

        uncertain = np.flatnonzero(model.folded_priors)
        symptoms, rates = symptoms[:, uncertain], np.cumsum(hit_rates(model)[uncertain])
        mean = rates[-1] if len(rates) else 0.0
        fewest_hits, hit_thresholds = poisson_table(mean)

        fault_thresholds = _thresholds(rates / mean if mean else np.ones(1))
        shift = 64 - max(1, len(rates).bit_length())
        tops = np.arange(1 << 64 - shift, dtype=np.uint64) << np.uint64(shift)
        guide = np.append(np.searchsorted(fault_thresholds, tops), len(fault_thresholds) - 1)
        return cls(
            hit_thresholds,
            fault_thresholds,
            guide.astype(np.uint32),
            symptoms.indptr.astype(np.uint32),
            symptoms.indices.astype(np.uint32),
            bits.pack(blank[None])[0],
            np.uint64(_hash(seed, model.fingerprint)),
            np.uint32(fewest_hits),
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

    @classmethod
    def of(cls, model: Model, seed: int) -> CircuitSource:
        return cls(str(model.sampled_circuit), _hash(seed, model.fingerprint))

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


@dataclass(frozen=True)
class HeraldSource:
    """Shots of a circuit with heralded noise, whose outcomes exclude each other.

    Every outcome is drawn as an independent *trial*, with its probability given that no likelier
    outcome of its herald happens. The first trial of a herald that succeeds is its outcome.

    Attributes:
        trials: The model that is drawn from, with the same columns. Its detectors are the bits of
            a shot's row, which trials leave alone. Its observables tell which trials succeeded:
            a *plane* of words for the likeliest outcomes, with a bit a herald, then for the next.
        tables: Those of `trials`.
        planes: How many planes there are.
        outcomes: The bits of a shot's row that each bit of the planes stands for.
    """

    trials: Model
    tables: FaultTables
    planes: int
    outcomes: BitMatrix

    @classmethod
    def of(cls, model: Model, heralds: Heralds, seed: int) -> HeraldSource:
        outcomes = np.flatnonzero(heralds.detectors != NO_HERALD)
        detectors, owners = np.unique(heralds.detectors[outcomes], return_inverse=True)
        ranks, plane_bits = heralds.ranks[outcomes], 32 * bits.word_count(len(detectors))
        chances = np.zeros((ranks.max() + 1, plane_bits))
        chances[ranks, owners] = model.priors[outcomes]
        left = (1 - chances.cumsum(axis=0) + chances)[ranks, owners]
        priors, places = model.priors.copy(), np.full(model.num_faults, -1)
        priors[outcomes] /= np.maximum(left, priors[outcomes])
        places[outcomes] = ranks * plane_bits + owners

        symptoms, to_planes = row_bits(model), placing(places, chances.size)
        others = placing(np.where(places < 0, np.arange(len(places)), -1), len(places))
        trials = Model(product(symptoms, others), to_planes, priors)
        tables = FaultTables.of(trials, _hash(seed, shots_fingerprint(model)))
        return cls(trials, tables, len(chances), product(symptoms, to_planes.T))

    def sampler(self, backend: Backend) -> Sampler:
        draw, apply = self.tables.sampler(backend), BitMap(self.outcomes, backend)

        def sample(start: int, count: int) -> bits.Array:
            rows, successes = split_row(draw(start, count), self.trials.num_detectors)
            return rows ^ apply(self.first_of(successes))

        return sample

    def first_of(self, successes: bits.Array) -> bits.Array:
        """The planes, with only each herald's first success left in them."""
        xp = bits.module_of(successes)
        firsts, taken = [], xp.zeros((), np.uint32)
        for plane in xp.split(successes, self.planes, axis=1):
            firsts.append(plane & ~taken)
            taken = taken | plane
        return xp.hstack(firsts)


ShotSource = FaultTables | HeraldSource | CircuitSource


def hit_rates(model: Model) -> NDArray[np.float64]:
    """The mean number of hits of each fault."""
    return np.asarray(-np.log1p(np.maximum(-2 * model.folded_priors, _LEAST_BIAS - 1)) / 2)


def poisson_table(mean: float) -> tuple[int, NDArray[np.uint64]]:
    """The fewest hits that a shot can have, and the threshold of each number from there on."""
    spread = 10 * np.sqrt(mean) + 20 if mean else 0  # leaves out less than 2^-64
    hits = np.arange(int(max(0, mean - spread)), int(mean + spread) + 1)
    return int(hits[0]), _thresholds(special.pdtr(hits, mean))


def shots_fingerprint(model: Model) -> str:
    """A hash of all that decides which shots are drawn, and what they mean.

    Stim once drew the shots of heralded circuits, and such points have the model's own fingerprint.
    """
    if (heralds := find_heralds(model)) is None:
        return model.fingerprint
    faults = replace(model, sampled_circuit=None).fingerprint
    return hashlib.sha256(faults.encode() + heralds.detectors.astype("<i8").tobytes()).hexdigest()


def shot_source(model: Model, seed: int) -> ShotSource:
    if model.sampled_circuit is None:
        return FaultTables.of(model, seed)
    if heralds := find_heralds(model):
        return HeraldSource.of(model, heralds, seed)
    return CircuitSource.of(model, seed)


def row_words(detectors: int, observables: int) -> int:
    return bits.word_count(detectors) + bits.word_count(observables)


def split_row(rows: bits.Array, detectors: int) -> tuple[bits.Array, bits.Array]:
    """Views of a sampler's rows: the detection events, and the observables."""
    words = bits.word_count(detectors)
    return rows[:, :words], rows[:, words:]


def row_bits(model: Model) -> BitMatrix:
    """The bits of a sampler's row that each fault flips."""
    blocks = [matrix.copy() for matrix in (model.checks, model.observables)]
    for block in blocks:
        block.resize(32 * bits.word_count(block.shape[0]), model.num_faults)
    return sparse.vstack(blocks, "csc")


def _hash(*parts: object) -> int:
    return int.from_bytes(hashlib.sha256(" ".join(map(str, parts)).encode()).digest()[:8])


def _thresholds(cumulative: NDArray[np.float64]) -> NDArray[np.uint64]:
    thresholds = (np.minimum(cumulative, 1 - 2.0**-53) * 2.0**64).astype(np.uint64)
    thresholds[-1] = np.iinfo(np.uint64).max
    return thresholds
