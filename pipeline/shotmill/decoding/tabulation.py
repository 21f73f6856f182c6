"""Working out the likeliest answer to every syndrome of a small model.

The faults of one independent part reach only 2^r syndromes, where r is the rank of its detectors.
Each is given an r-bit *index* that is linear in the detectors. A *state* is an index, followed by
as many more bits as are needed to tell the observables. The probability of every state is then
built up one fault at a time.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import njit
from numba.extending import register_jitable
from numpy.typing import NDArray
from scipy import sparse

from shotmill.bit_matrices import BitMatrix, from_entries
from shotmill.decoding.moves import fault_weights
from shotmill.problems.keys import Keys, column_keys, row_keys
from shotmill.problems.model import Model
from shotmill.problems.parts import NO_PART, parts_of_columns

Indices = NDArray[np.int64]

ALWAYS_TABULATED_RANK = 16
_MOST_STATE_BITS = 22
_MOST_WORK = 300_000_000  # faults × states, for a part of higher rank
_TOO_MANY = _MOST_STATE_BITS + 1


class PartSizes(NamedTuple):
    """A model's independent parts, of which there is at least one, though it may be empty. Sizes
    are counted only as far as a table could go."""

    labels: Indices  # for each fault, its part or NO_PART
    ranks: Indices
    state_bits: Indices

    @classmethod
    def of(cls, model: Model) -> PartSizes:
        """Parts that flip the same observable are taken as one if they are small even so, because
        the likeliest class of the two together can differ from the sum of their own."""
        possible = np.flatnonzero(model.priors)
        checks, observables = model.checks, model.observables
        if len(possible) < model.num_faults:
            checks, observables = checks[:, possible], observables[:, possible]
        keys = column_keys(checks), column_keys(observables)
        narrow = parts_of_columns(checks)
        if len(possible) == model.num_faults and not narrow.any():  # It is all one part.
            return cls._measure(narrow, *keys)
        wide = parts_of_columns(sparse.vstack([checks, observables], "csc"))
        fits = np.append(cls._measure(wide, *keys).has_classes, False)[wide]
        labels = np.where(fits, wide, np.where(narrow == NO_PART, NO_PART, narrow + len(wide)))
        kept, numbered = labels != NO_PART, np.full(model.num_faults, NO_PART)
        labels[kept] = numbered[possible[kept]] = np.unique(labels[kept], return_inverse=True)[1]
        return cls._measure(labels, *keys)._replace(labels=numbered)

    @classmethod
    def _measure(cls, labels: Indices, syndromes: Keys, flips: Keys) -> PartSizes:
        members, starts = grouped(labels)
        return cls(labels, *_ranks(starts, syndromes[members], flips[members]))

    @property
    def has_classes(self) -> NDArray[np.bool_]:
        """Whether a table can hold the probability of each logical class."""
        work = np.bincount(self.labels[self.labels != NO_PART], minlength=1) << self.state_bits
        affordable = (self.ranks <= ALWAYS_TABULATED_RANK) | (work <= _MOST_WORK)
        return np.asarray((self.state_bits <= _MOST_STATE_BITS) & affordable)

    @property
    def is_small(self) -> NDArray[np.bool_]:
        return self.has_classes | (self.ranks <= ALWAYS_TABULATED_RANK)


class Tabulation(NamedTuple):
    """The tables of all parts, one after another. An *entry* is a part's offset plus an index.

    Attributes:
        indexing: (32 × (2 + parts), detectors). It maps a syndrome to two words that are zero if
            any faults explain it, and then to a word for each part that is its index.
        offsets: Each part's first entry.
        corrections: (faults, entries). The lightest faults of the likeliest class.
        log_odds: That the class is right; or NaN, if only the lightest faults were sought.
    """

    indexing: BitMatrix
    offsets: Indices
    corrections: BitMatrix
    log_odds: NDArray[np.float64]

    @classmethod
    def of(cls, model: Model, parts: PartSizes) -> Tabulation:
        members, starts = grouped(parts.labels)
        checks, offsets = model.checks[:, members], np.append(0, np.cumsum(1 << parts.ranks))
        detectors, firsts = np.unique(checks.indices, return_index=True)
        owners = parts.labels[members[np.searchsorted(checks.indptr, firsts, "right") - 1]]
        by_owner, owner_starts = grouped(owners, len(parts.ranks))
        detectors, owners = detectors[by_owner], owners[by_owner]

        weights, remainders = fault_weights(model.priors), row_keys(detectors)
        indices, log_odds = np.zeros(len(detectors), np.uint64), np.full(offsets[-1], np.nan)
        ends, faults = _tabulate(
            (starts, column_keys(checks), column_keys(model.observables[:, members])),
            (model.priors[members], weights[members], parts.has_classes),
            (owner_starts, remainders, indices),
            (offsets, log_odds),
        )
        entries = np.ones(len(faults), np.uint8), members[faults], ends
        corrections = BitMatrix(entries, shape=(model.num_faults, offsets[-1]))

        (places, bit), (index_places, index_bit) = _set_bits(remainders), _set_bits(indices)
        indexing = from_entries(
            np.append(bit, 32 * (2 + owners[index_places]) + index_bit),
            detectors[np.append(places, index_places)],
            (32 * (2 + len(parts.ranks)), model.num_detectors),
        )
        return cls(indexing, offsets[:-1], corrections, log_odds)


def _set_bits(keys: Keys) -> tuple[Indices, ...]:
    """The place of the key and of the bit, for each set bit."""
    return np.nonzero(np.unpackbits(keys[:, None].view(np.uint8), axis=1, bitorder="little"))


def grouped(labels: Indices, count: int = 1) -> tuple[Indices, Indices]:
    """The indices that have a label, in its order, and where each of at least `count` begins."""
    members = np.argsort(labels, kind="stable")[np.count_nonzero(labels == NO_PART) :]
    return members, np.append(0, np.cumsum(np.bincount(labels[members], minlength=count)))


@register_jitable
def _reduce(basis: Keys, count: int, key: np.uint64) -> tuple[np.uint64, int]:
    """What is left of a key once the first `count` of `basis` have cleared their lowest bits from
    it, and a bit for each of those that was used."""
    used = 0
    for place in range(count):
        if key & basis[place] & ~(basis[place] - np.uint64(1)):
            key, used = key ^ basis[place], used | 1 << place
    return key, used


@register_jitable
def _states(syndromes: Keys, flips: Keys, basis: Keys, states: Indices) -> tuple[int, int]:
    """Write each fault's state, and the `basis` of the syndromes. Returns the rank and the further
    bits of a state, each of which stops growing at _TOO_MANY."""
    basis_flips, classes = np.zeros(_TOO_MANY, np.uint64), np.zeros(_TOO_MANY, np.uint64)
    rank = further = 0
    for fault in range(len(states)):
        (left, index), flip = _reduce(basis, rank, syndromes[fault]), flips[fault]
        for place in range(rank):
            flip ^= basis_flips[place] * np.uint64(index >> place & 1)
        logical = 0
        if left:
            basis[rank], basis_flips[rank], index, rank = left, flip, index | 1 << rank, rank + 1
            if rank == _TOO_MANY:
                break
        else:
            flip, logical = _reduce(classes, further, flip)
            if flip and further < _TOO_MANY:
                classes[further], logical, further = flip, logical | 1 << further, further + 1
        states[fault] = index | logical << 32
    for fault in range(len(states)):
        states[fault] = states[fault] & 0xFFFFFFFF | states[fault] >> 32 << rank
    return rank, further


@njit(cache=True)
def _ranks(starts: Indices, syndromes: Keys, flips: Keys) -> tuple[Indices, Indices]:
    ranks, bits = np.empty(len(starts) - 1, np.int64), np.empty(len(starts) - 1, np.int64)
    basis, states = np.zeros(_TOO_MANY, np.uint64), np.zeros(len(flips), np.int64)
    for part in range(len(ranks)):
        own = slice(starts[part], starts[part + 1])
        ranks[part], further = _states(syndromes[own], flips[own], basis, states[own])
        bits[part] = ranks[part] + further
    return ranks, bits


@register_jitable
def _add_faults(
    states: Indices, priors: NDArray[np.float64], weights: Indices, size: int
) -> tuple[NDArray[np.float64], Indices, NDArray[np.int32]]:
    """For each state: its probability, its least weight, and the last fault on the way to that."""
    chances, least, last = np.zeros(size), np.full(size, 1 << 61), np.zeros(size, np.int32)
    chances[0], least[0], span = 1, 0, 1
    for fault, change in enumerate(states):
        p, weight = priors[fault], weights[fault]
        while span <= change:  # No fault so far reaches a state beyond this.
            span *= 2
        for one in range(span):
            other = one ^ change
            if other > one:
                a, b = chances[one], chances[other]
                chances[one], chances[other] = a * (1 - p) + b * p, b * (1 - p) + a * p
                if least[one] + weight < least[other]:
                    least[other], last[other] = least[one] + weight, fault
                elif least[other] + weight < least[one]:
                    least[one], last[one] = least[other] + weight, fault
    return chances, least, last


@njit(cache=True, nogil=True)
def _tabulate(
    faults: tuple[Indices, Keys, Keys],
    odds: tuple[NDArray[np.float64], Indices, NDArray[np.bool_]],
    detectors: tuple[Indices, Keys, Keys],
    entries: tuple[Indices, NDArray[np.float64]],
) -> tuple[Indices, Indices]:
    """Returns where each entry's faults end, and those faults. It also splits each detector's key
    into a remainder and an index, and writes each entry's log-odds."""
    (starts, syndromes, flips), (priors, weights, has_classes) = faults, odds
    (detector_starts, remainders, indices), (offsets, log_odds) = detectors, entries
    ends, found = np.zeros(offsets[-1] + 1, np.int64), [np.int64(0)][:0]
    basis = np.zeros(_TOO_MANY, np.uint64)
    for part in range(len(starts) - 1):
        own = slice(starts[part], starts[part + 1])
        states = np.zeros(starts[part + 1] - starts[part], np.int64)
        rank, further = _states(syndromes[own], flips[own], basis, states)
        for place in range(detector_starts[part], detector_starts[part + 1]):
            remainders[place], indices[place] = _reduce(basis, rank, remainders[place])
        size = 1 << rank + further * has_classes[part]
        states &= size - 1
        chances, least, last = _add_faults(states, priors[own], weights[own], size)

        for index in range(1 << rank):
            best, rest = index, 0.0
            for state in range(index + (1 << rank), size, 1 << rank):
                # The weight decides between classes whose chances are equal, or too small to hold.
                if (chances[state], -least[state]) > (chances[best], -least[best]):
                    best, state = state, best
                rest += chances[state]
            if has_classes[part] and chances[best]:
                log_odds[offsets[part] + index] = np.log(chances[best]) - np.log(max(rest, 1e-320))
            while best:
                found.append(starts[part] + last[best])
                best ^= states[last[best]]
            ends[offsets[part] + index + 1] = len(found)
    return ends, np.array(found)
