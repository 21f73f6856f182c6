"""Each decoder beside one of them, on the shots that both decoded."""

from collections.abc import Mapping
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from scipy.special import betainc

from shotmill.analysis.estimates import is_estimated
from shotmill.analysis.failures import known_failures
from shotmill.analysis.labels import (
    BOOKKEEPING,
    DECODER_LABELS,
    count_of,
    current_points,
    describe,
    first_rows,
    group_numbers,
    matching_points,
    option_labels,
    split_labels,
    telling_labels,
    with_indexed_labels,
    with_labels,
)
from shotmill.analysis.merging import seed_pools
from shotmill.analysis.paired_errors import PairedErrors
from shotmill.errors import ShotmillError

RATIO_NAMES = ("ratio", "ratio_low", "ratio_high")
_MEANINGS = {
    "shared_shots": "shots of which both decoders' outcomes are known, discards included",
    "shared_errors": "this decoder's errors among them",
    "against_errors": "the other decoder's errors among them",
    "both_errors": "shots that are errors of both",
    "ratio": "shared_errors over against_errors",
    "ratio_low": "the lower end of the ratio's interval",
    "ratio_high": "the upper end of the ratio's interval",
    "p_value": "McNemar's exact test, on both sides",
}
_SAME_SHOTS = ["model", "seed"]
_SETTINGS = [name for name in DECODER_LABELS if name != "estimator"]
_UNLIKELY = 1e-9


def compare_decoders(
    dataset: xr.Dataset, against: str | Mapping[str, Any], *, confidence: float = 0.95
) -> xr.Dataset:
    """Compare each decoder with one of them, on the shots that both decoded.

    Points with one model and seed have the same shots, as far as the shorter goes. A store knows
    which of them failed up to a point's 100,000th error. Seeds are paired one by one, and added up.

    Args:
        dataset: A sweep's results, or any selection of them.
        against: The other decoder's name, or labels that pick it out of a grid, such as
            `{"decoder": "min_sum", "scale": 0.8}`.
        confidence: The level of the interval.

    Returns:
        A dataset along `point`, with `shared_shots`; the errors among them, as `shared_errors`,
        `against_errors` and `both_errors`; `ratio`, which is below 1 where the point's decoder is
        the better, between `ratio_low` and `ratio_high`; and McNemar's two-sided `p_value`.
        `attrs["notes"]` says which points could not be paired.

    Example:
        >>> import shotmill
        >>> sweep = shotmill.Sweep(
        ...     stop={"max_shots": 2000},
        ...     problems={"code": "surface", "distance": 3, "p": 0.01},
        ...     decoders={"kind": "min_sum", "max_iterations": [1, 30]},
        ... )
        >>> ds = shotmill.collect(sweep, "paired.zarr", backend="cpu", workers=1)
        >>> longer = shotmill.compare_decoders(ds, {"max_iterations": 1})
        >>> longer.shared_shots.item(), longer.ratio_high.item() < 1
        (2000, True)
    """
    if not 0 < confidence < 1:
        raise ShotmillError(f"confidence is {confidence}, but must lie between 0 and 1")
    current, notes = current_points(with_indexed_labels(dataset))
    bare, labels = split_labels(current)
    wanted = {"decoder": against} if isinstance(against, str) else dict(against)
    if not wanted:
        raise ShotmillError("against is empty. Give a decoder's name, or its labels.")
    name = describe(pd.DataFrame([wanted]))[0]
    is_other = matching_points(labels, ((key, str(value)) for key, value in wanted.items()))
    partners, left_out = _partners(bare, labels, is_other, name)
    if not len(partners):
        reasons = " ".join(left_out) or "These results have no other decoder."
        raise ShotmillError(f"nothing can be compared with {name}. {reasons}")

    ours, theirs = partners.index.to_numpy(), partners.to_numpy()
    counts = np.array([_shared_counts(bare, *pair) for pair in zip(ours, theirs, strict=True)])
    notes += left_out + _cautions(bare, ours, theirs, counts[:, 0])
    pools = seed_pools(labels.iloc[ours].reset_index(drop=True))
    shots, *cells = pd.DataFrame(counts).groupby(pools).sum().to_numpy().T
    errors = PairedErrors(*cells)
    values = shots, errors.ours, errors.theirs, errors.both, *errors.ratio(confidence)
    variables = {
        key: ("point", each, {"long_name": meaning})
        for (key, meaning), each in zip(_MEANINGS.items(), (*values, errors.p_value), strict=True)
    }
    rows = labels.iloc[ours[first_rows(pools)]].reset_index(drop=True)
    rows["seed"] = rows["seed"].astype(object).mask(np.bincount(pools) > 1)
    attrs = {"against": name, "confidence": confidence, "notes": notes}
    return with_labels(xr.Dataset(variables, attrs=attrs), rows)


def _partners(
    bare: xr.Dataset, labels: pd.DataFrame, is_other: NDArray[np.bool_], name: str
) -> tuple["pd.Series[int]", list[str]]:
    """For each row that can be paired, its partner's row. And notes on those that cannot."""
    draws, estimated = group_numbers(labels[_SAME_SHOTS]), is_estimated(bare)
    has_first = (bare.failed_shots.values >= 0).any(axis=1) | (bare.errors.values == 0)
    is_listed = has_first & labels[_SAME_SHOTS].notna().all(axis=1).to_numpy()
    usable = is_listed & (bare.shots.values > 0)
    _check_one_decoder(labels[is_other & usable], name)
    by_length = np.argsort(bare.shots.values, kind="stable")
    longest = {draws[row]: row for row in by_length[(is_other & usable)[by_length]]}
    partners = pd.Series(draws).map(longest)[usable & ~is_other].dropna().astype(np.intp)

    def either(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return flags | np.isin(draws, draws[flags & is_other])

    reasons: dict[str, Any] = {
        "where a rate is estimated: an estimate has no paired test": either(estimated),
        "with no record of which shots failed, as from a CSV or pool_seeds": either(~is_listed),
        f"with no shots in common with {name}, which needs the same model and seed": True,
    }
    notes, unpaired = [], ~is_other & ~labels.index.isin(partners.index)
    for reason, applies in reasons.items():
        if count := int((unpaired & applies).sum()):
            notes.append(f"Left out {count_of(count, 'point')} {reason}.")
        unpaired &= np.logical_not(applies)
    return partners, notes


def _check_one_decoder(others: pd.DataFrame, name: str) -> None:
    names = telling_labels(
        others, [*_SETTINGS, *option_labels(others), "settings"], given=_SAME_SHOTS
    )
    if not names:
        return
    if names[0] in BOOKKEEPING:
        raise ShotmillError(
            f"{name} is several decoders, whose labels are all alike. Give them names in the spec, "
            "and run it again."
        )
    names = [each for each in names if each not in BOOKKEEPING]
    example = others[names[0]].dropna().iloc[0]
    raise ShotmillError(
        f"{name} is several decoders, which differ in {' and '.join(names)}. Add the labels of "
        f"one, such as {names[0]}={example}."
    )


def _shared_counts(bare: xr.Dataset, row: int, other: int) -> NDArray[np.int64]:
    """The shots whose outcomes are known for both rows, and then the `PairedErrors` among them."""
    counts = np.zeros(4, np.int64)
    for ours, theirs in product(known_failures(bare, row), known_failures(bare, other)):
        ours, theirs = ours.within(theirs.start, theirs.stop), theirs.within(ours.start, ours.stop)
        both = len(np.intersect1d(ours.shots, theirs.shots, assume_unique=True))
        counts += ours.stop - ours.start, both, len(ours.shots) - both, len(theirs.shots) - both
    return counts


def _cautions(bare: xr.Dataset, ours: Any, theirs: Any, shared: NDArray[np.int64]) -> list[str]:
    pairs = np.array([ours, theirs])
    pairs = np.take_along_axis(pairs, bare.shots.values[pairs].argsort(axis=0), axis=0)
    (shorter, longer), (early, total) = bare.shots.values[pairs], bare.discards.values[pairs]
    notes = []
    if partial := int((shared < shorter).sum()):
        notes.append(
            f"For {count_of(partial, 'point')}, only some of the shots in common are compared. A "
            "store knows a point's first 100,000 errors, or 100 of those from store format 1."
        )
    # Postselection discards the same shots for both, so the shorter has its share of the longer's.
    share, late = shorter / longer, total - early
    tails = betainc(early, late + 1, share), betainc(late, early + 1, 1 - share)
    is_odd = (late < 0) | (early > 0) & (tails[0] < _UNLIKELY) | (late > 0) & (tails[1] < _UNLIKELY)
    if unequal := int(is_odd.sum()):
        notes.append(
            f"For {count_of(unequal, 'point')}, the two decoders discard different shots. A "
            "discard is no error, so the ratio favours the one that discards more."
        )
    return notes
