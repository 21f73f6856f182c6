"""From each shot's own probabilities of the faults to the tables that kernels take.

Everything here is in float64 and in a fixed order, so that every device gets the same bits. Only
the logarithm may differ in its last digit, and it is rounded to a coarse grid.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shotmill.decoding import bits
from shotmill.decoding.answers import WEIGHT_UNIT
from shotmill.decoding.backend import Backend, upload
from shotmill.decoding.bits import Array
from shotmill.decoding.correlation import HEDGE, LIKELIEST, Links
from shotmill.decoding.moves import Moves
from shotmill.decoding.odds import SERIES
from shotmill.decoding.settings import Bp, SumProduct
from shotmill.decoding.views import OPPOSITE, View, Views

HEAVIEST = 400.0  # the weight of an impossible fault, which a float16 message can still outweigh
_LIGHTEST = 2.0**-8  # the weight of a fair coin, since kernels take every weight to be positive
_GRID = 2.0**12  # steps in a unit of weight
_LEAST_DIVISOR = 1e-300
BYTES_PER_FAULT = 96  # of one shot, while its tables are being made


def rows_of(priors: Array | None, rows: Array | slice) -> Array | None:
    return None if priors is None else priors[rows]


def log_odds(probabilities: Array, heaviest: float = HEAVIEST) -> Array:
    """ln(p / (1 − p)) for probabilities of at most a half. Each is below zero."""
    xp = bits.module_of(probabilities)
    odds = xp.maximum(probabilities / (1 - probabilities), _LEAST_DIVISOR)
    return xp.ascontiguousarray(
        xp.clip(xp.rint(xp.log(odds) * _GRID) / _GRID, -heaviest, -_LIGHTEST)
    )


def weighed(moves: Moves, priors: Array) -> Moves:
    """The same moves, with a row of weights for each row of `priors`."""
    return moves._replace(weights=(log_odds(priors) / -WEIGHT_UNIT).astype(np.int32))


class Groups(NamedTuple):
    """Lists of columns, one after another."""

    starts: NDArray[np.uint32]
    members: NDArray[np.uint32]


class Merger:
    """Gives the probability that an odd number of each group's faults are present.

    Args:
        labels: The group of each fault, or a negative number for none.
    """

    def __init__(self, labels: NDArray[np.int64], count: int, backend: Backend) -> None:
        order = np.argsort(labels, kind="stable")
        starts = np.searchsorted(labels[order], np.arange(count + 1))
        self._groups = upload(Groups(starts.astype(np.uint32), order.astype(np.uint32)), backend)
        self._backend, self._count = backend, count

    def __call__(self, priors: Array) -> Array:
        xp = self._backend.xp
        merged = xp.empty((len(priors), self._count), np.float64)
        given = self._groups, xp.ascontiguousarray(priors), merged
        self._backend.for_rows("merge_priors", len(priors), *given)
        return merged


class ViewPriors:
    """Makes one view's tables, with a row for each row of the faults' probabilities."""

    def __init__(self, view: View, views: Views, settings: Bp, backend: Backend) -> None:
        self._view, self._views, self._backend = view, views, backend
        self._merge, self._heaviest = _merger(view, views, backend), HEAVIEST
        if isinstance(settings, SumProduct):  # Its messages are weaker.
            self._heaviest = min(HEAVIEST, 0.9 * SERIES[settings.precision].most)

    def log_odds(self, priors: Array) -> Array:
        return log_odds(self._merge(priors), self._heaviest)

    def unlinked(self, priors: Array) -> Links:
        """As `Links.none`."""
        xp = self._backend.xp
        empty = xp.empty(0, np.uint32)
        return Links(self.log_odds(priors), xp.empty((1, 0)), empty, empty)

    def linked(self, priors: Array) -> Links:
        """As `Links.between`, but without its assumption that faults are rare. An erased qubit's
        X fault, for one, says nothing of its Z fault."""
        xp, tables = self._backend.xp, self._link_tables
        shares = tables.merge_shares(priors)
        joint = shares[:, : len(tables.targets)]
        source = tables.merge_sources(priors)[:, tables.sources]
        # This is the probability of the source's other faults. A fair coin hides it.
        bias = 1 - 2 * joint
        rest = xp.clip((source - joint) / xp.maximum(bias, _LEAST_DIVISOR), 0, 0.5)
        rest = xp.where(bias > 0, rest, 0.5)
        if_present = xp.minimum(joint * (1 - rest) / xp.maximum(source, _LEAST_DIVISOR), 1)
        joint *= (1 - HEDGE) * rest / (1 - source) + HEDGE  # This is if the source is absent.
        alone = tables.merge_targets(shares)
        raised = alone[:, tables.targets]
        raised = xp.minimum(raised + if_present * (1 - 2 * raised), LIKELIEST)
        both = (log_odds(each, self._heaviest) for each in (alone, raised))
        return Links(next(both), next(both), tables.starts, tables.targets)

    @cached_property
    def _link_tables(self) -> _LinkTables:
        return _LinkTables(self._view, self._views, self._backend)


class _LinkTables:
    """A target's faults fall into *shares*: one for each of its links, and one for the rest."""

    def __init__(self, view: View, views: Views, backend: Backend) -> None:
        sources, targets = views.variables(OPPOSITE[view]), views.variables(view)
        width, height = (views.graph(each).num_variables for each in (view, OPPOSITE[view]))
        is_linked = (sources >= 0) & (targets >= 0)
        pairs, links = np.unique((sources * width + targets)[is_linked], return_inverse=True)
        shares = np.where(targets >= 0, len(pairs) + targets, -1)
        shares[is_linked] = links
        sources, targets = np.divmod(pairs, max(1, width))
        self.merge_shares = Merger(shares, len(pairs) + width, backend)
        self.merge_targets = Merger(np.append(targets, np.arange(width)), width, backend)
        self.merge_sources = _merger(OPPOSITE[view], views, backend)
        starts = np.searchsorted(sources, np.arange(height + 1))
        self.starts, self.sources, self.targets = (
            backend.xp.asarray(each.astype(np.uint32)) for each in (starts, sources, targets)
        )


def _merger(view: View, views: Views, backend: Backend) -> Merger:
    return Merger(views.variables(view), views.graph(view).num_variables, backend)
