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
_QUICK_DETECTORS = 4000  # Only the smallest region may have more, since its batches take so long.


def regions_of(model: Model) -> list[Indices]:
    """Each region's faults, smallest first. All of the regions flip some observable."""
    regions = [
        region
        for faults in _bases(model)
        for region in (*_windows(model, faults), faults)
        if model.observables[:, region].nnz
    ]
    regions.sort(key=len)
    sizes = [len(np.unique(model.checks[:, region].indices)) for region in regions]
    if sizes and sizes[0] > MOST_OSD_CHECKS:
        raise ShotmillError(
            f"the search for a distance would decode {sizes[0]:,} detectors at once, and its "
            f"limit is {MOST_OSD_CHECKS:,}"
        )
    most = max([_QUICK_DETECTORS, *sizes[:1]])
    return [region for region, size in zip(regions, sizes, strict=True) if size <= most]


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
