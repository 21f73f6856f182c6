"""A decoder to start your own from: min-sum with messages of a few bits, as hardware would have.

It is array code, so it runs on NumPy and on CuPy, and gives the same answers on both.
"""

from typing import Any

import numpy as np

from shotmill import Model


class FixedPoint:
    def __init__(self, model: Model, xp: Any, bits: int = 6, iterations: int = 30) -> None:
        self.xp, self.iterations, self.top = xp, iterations, 2 ** (bits - 1) - 1
        p = np.clip(model.priors, 1e-12, 1 - 1e-12)
        weights = np.rint(np.log((1 - p) / p) * self.top / 12)

        # Each check has a row of slots. Spare ones go to an extra fault, which is never present.
        checks, faults = model.checks.nonzero()
        slots = padded(checks, faults, model.num_detectors, model.num_faults)
        used = np.flatnonzero(slots < model.num_faults)
        own = padded(slots.ravel()[used], used, model.num_faults, slots.size)
        self.fault_of_slot, self.slots_of_fault = xp.asarray(slots), xp.asarray(own)
        self.priors = xp.asarray(np.append(weights, 2**14).astype(np.int16))

    def decode(self, events: Any) -> dict[str, Any]:
        xp, shots = self.xp, self.xp.arange(len(events))
        corrections = xp.zeros((len(events), len(self.priors) - 1), bool)
        beliefs = xp.tile(self.priors, (len(events), 1))
        replies = xp.zeros((len(events), *self.fault_of_slot.shape), np.int16)
        for _ in range(self.iterations):
            replies = self.replies(beliefs[:, self.fault_of_slot] - replies, events)
            flat = xp.pad(replies.reshape(len(shots), -1), ((0, 0), (0, 1)))
            beliefs[:, :-1] = self.priors[:-1] + flat[:, self.slots_of_fault].sum(axis=2)
            present = beliefs < 0
            corrections[shots] = present[:, :-1]
            going = (present[:, self.fault_of_slot].sum(axis=2) % 2 != events).any(axis=1)
            shots, events, beliefs, replies = (a[going] for a in (shots, events, beliefs, replies))
            if not len(shots):
                break
        return {"corrections": corrections}

    def replies(self, messages: Any, events: Any) -> Any:
        """Each check tells each fault the least of the other messages, and the sign that fits."""
        xp, is_negative = self.xp, messages < 0
        sizes = xp.minimum(xp.abs(messages), self.top)
        least = sizes.min(axis=2, keepdims=True)
        is_only = (sizes == least) & ((sizes == least).sum(axis=2, keepdims=True) == 1)
        second = xp.where(is_only, self.top, sizes).min(axis=2, keepdims=True)
        sizes = xp.where(is_only, second, least)
        is_odd = (is_negative.sum(axis=2) + events) % 2 == 1
        return xp.where(is_negative ^ is_odd[:, :, None], -sizes, sizes)


def padded(rows: Any, values: Any, height: int, filler: int) -> Any:
    """A table that has each value in its row, and the filler in the places that are left."""
    order = np.argsort(rows, kind="stable")
    places = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    table = np.full((height, places.max() + 1), filler)
    table[rows[order], places] = values[order]
    return table
