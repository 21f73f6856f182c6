"""The sets of a model's faults in which light logical errors are looked for.

A logical error among some of the faults is one of the whole model. A search is many times quicker,
and finds lighter errors, on one basis and a few rounds than on everything.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from shotmill.decoding.stages.propagation import MOST_OSD_CHECKS
from shotmill.errors import ShotmillError
from shotmill.problems.keys import ABSENT, column_keys, find_all, key_table
from shotmill.problems.layers import layer_bounds
from shotmill.problems.model import Model
from shotmill.problems.parts import without_empty_rows

Indices = NDArray[np.int64]

_WINDOWS = 2, 4  # layers of detectors
_QUICK_DETECTORS = 4000  # Only a basis's smallest region may have more, since OSD is then slow.


def regions_of(model: Model) -> list[Indices]:
    """Each region's faults, smallest first. All of the regions flip some observable."""
    regions, too_large = [], []
    for faults in _bases(model):
        nested = [each for each in (*_windows(model, faults), faults) if _can_flip(model, each)]
        for place, region in enumerate(nested):
            detectors = len(np.unique(model.checks[:, region].indices))
            if detectors <= (_QUICK_DETECTORS if place else MOST_OSD_CHECKS):
                regions.append(region)
            else:
                too_large.append(detectors)
    if too_large and not regions:
        raise ShotmillError(
            f"the search for a distance would decode {min(too_large):,} detectors at once, and its "
            f"limit is {MOST_OSD_CHECKS:,}. With seconds = 0, it looks only for one or two faults."
        )
    return sorted(regions, key=len)


def _can_flip(model: Model, faults: Indices) -> bool:
    return bool(model.observables[:, faults].nnz)


def _bases(model: Model) -> Iterator[Indices]:
    """The faults that lie in one basis, for each; and then all faults, if the rest could help.

    The rest cannot help if each is the sum of one fault from each basis. A logical error then
    splits into two that are no heavier, and one of those flips an observable.
    """
    possible = np.flatnonzero(model.priors > 0)
    other = replace(model, circuit=None).other_basis
    halves = [column_keys(model.checks[other == side])[possible] for side in (False, True)]
    flips = column_keys(model.observables)[possible]
    is_mixed = (halves[0] != 0) & (halves[1] != 0)
    is_sum, rest = True, flips[is_mixed]
    for keys in halves:
        pure = np.flatnonzero((keys != 0) & ~is_mixed)
        yield possible[pure]
        alike = find_all(key_table(keys, pure), keys[is_mixed])
        is_sum, rest = is_sum and ABSENT not in alike, rest ^ flips[alike]
    if not is_sum or rest.any():
        yield possible


def _windows(model: Model, faults: Indices) -> Iterator[Indices]:
    """The faults that lie wholly within a few layers, in the middle."""
    checks = without_empty_rows(model.checks[:, faults])[0]
    bounds = layer_bounds(checks)
    for width in _WINDOWS:
        if (first := (len(bounds) - 1 - width) // 2) > 0:
            inside = checks[bounds[first] : bounds[first + width]]
            yield faults[np.diff(inside.indptr) == np.diff(checks.indptr)]
