"""Thresholds, pseudo-thresholds and suppression factors, with bootstrap intervals.

Each function gives a dataset with a row for each `curve`, with its labels and the variables
`estimate`, `estimate_low` and `estimate_high`. Where the data allow no estimate they are NaN, and
`refusal` says why. If that is so of every row, the function raises a `ShotmillError`.
Superseded points are left out, and `attrs["notes"]` says so.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby, pairwise, product
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from shotmill.analysis.curves import Rates, curve_names
from shotmill.analysis.labels import (
    count_of,
    group_numbers,
    other_labels,
    telling_labels,
    with_labels,
)
from shotmill.analysis.rates import ESTIMATE_NAMES, Floats, Per
from shotmill.analysis.scaling import fit_scaling
from shotmill.errors import ShotmillError

_RESAMPLES = 4000
_MOST_REFUSALS = 5  # in one message


class _Curve(NamedTuple):
    """The points that have errors. `log_rates` has what was seen, then a row for each resample."""

    p: Floats
    log_rates: Floats

    def at(self, p: Floats) -> Floats:
        """The log rates at `p`, interpolated in straight lines on logarithmic axes."""
        weights = [np.interp(np.log(p), np.log(self.p), unit) for unit in np.eye(len(self.p))]
        return self.log_rates @ np.reshape(weights, (len(self.p), len(p)))


def pseudo_thresholds(
    dataset: xr.Dataset, *, combine_bases: bool = True, confidence: float = 0.95, seed: int = 0
) -> xr.Dataset:
    """For each curve, the p at which its rate per round is k·p, that of k unencoded qubits.

    Args:
        dataset: A sweep's results. Seeds are pooled.
        combine_bases: Count a failure in either of the X and Z memories. One basis alone fails
            about half as often, and so gives a higher figure.
        confidence: The level of the intervals, and of the test that points lie on both sides.
        seed: The seed of the bootstrap.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> round(shotmill.pseudo_thresholds(ds.sel(distance=5)).estimate.item(), 4)
        0.0045
    """
    curves = _Curves(Rates(dataset, "round", combine_bases=combine_bases), confidence, seed)

    def estimate(index: int) -> Floats:
        (curve,) = curves.resampled(index)
        gaps = curve.log_rates - np.log(curves.labels["num_observables"][index] * curve.p)
        return curves.crossing(curve.p, gaps, "k·p")

    estimates = [partial(estimate, index) for index in range(len(curves.labels))]
    return curves.summary("pseudo-threshold", curves.labels, estimates)


def thresholds(
    dataset: xr.Dataset,
    *,
    per: Per = "shot",
    combine_bases: bool = False,
    confidence: float = 0.95,
    seed: int = 0,
) -> xr.Dataset:
    """For each code and the next smaller of its family, the p at which their curves cross.

    A row has the larger code's labels, and `smaller_code` and `smaller_distance`. `per` is as for
    `error_rates`, and the other options as for `pseudo_thresholds`.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> shotmill.thresholds(ds).estimate.round(4).values.tolist()  # in the X and Z bases
        [0.0064, 0.0063]
    """
    curves = _Curves(Rates(dataset, per, combine_bases=combine_bases), confidence, seed)

    def estimate(pair: tuple[int, int]) -> Floats:
        smaller, larger = curves.resampled(*pair)
        p = np.union1d(smaller.p, larger.p)
        for curve in (smaller, larger):
            p = p[(p >= curve.p.min(initial=np.inf)) & (p <= curve.p.max(initial=0))]
        return curves.crossing(p, larger.at(p) - smaller.at(p), "the smaller code's")

    pairs = curves.pairs()
    estimates = [partial(estimate, pair) for pair in pairs]
    return curves.summary("threshold", curves.pair_labels(pairs), estimates)


def scaling_thresholds(
    dataset: xr.Dataset,
    *,
    per: Per = "shot",
    combine_bases: bool = False,
    confidence: float = 0.95,
    seed: int = 0,
) -> xr.Dataset:
    """For each family of codes, the threshold from a finite-size scaling fit to all its distances.

    A row has the largest code's labels. It also has the fit's `exponent` ν, and how many `points`
    were near enough to be used. The options are those of `thresholds`.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> shotmill.scaling_thresholds(ds.sel(basis="Z")).estimate.round(3).item()
        0.006
    """
    curves = _Curves(Rates(dataset, per, combine_bases=combine_bases), confidence, seed)
    families = curves.families()
    exponents, points = np.full(len(families), np.nan), np.zeros(len(families), np.int64)

    def estimate(row: int) -> Floats:
        members = list(curves.resampled(*families[row]))
        distances = curves.labels["distance"][families[row]].to_numpy(float)
        thresholds, exponents[row], points[row] = fit_scaling(
            np.concatenate([curve.p for curve in members]),
            distances.repeat([len(curve.p) for curve in members]),
            np.exp(np.hstack([curve.log_rates for curve in members])),
        )
        return thresholds

    labels = curves.labels.iloc[[family[-1] for family in families]]
    found = curves.summary("threshold", labels, [partial(estimate, i) for i in range(len(labels))])
    return found.assign(exponent=("curve", exponents), points=("curve", points))


def suppression_factors(
    dataset: xr.Dataset,
    *,
    per: Per = "round",
    combine_bases: bool = False,
    confidence: float = 0.95,
    seed: int = 0,
) -> xr.Dataset:
    """Λ, the factor by which the rate falls for every 2 of distance, at each p.

    Codes are paired and labelled as by `thresholds`, whose options these are.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> round(shotmill.suppression_factors(ds.sel(p=0.002, basis="Z")).estimate.item(), 1)
        5.1
    """
    curves = _Curves(Rates(dataset, per, combine_bases=combine_bases), confidence, seed)

    def estimate(pair: tuple[int, int], p: float) -> Floats:
        smaller, larger = curves.resampled(*pair, only=p)
        if not (len(smaller.p) and len(larger.p)):
            raise ShotmillError("one of the codes has no errors or few roots. Take more shots.")
        steps = np.diff(curves.labels["distance"][list(pair)]) / 2
        return np.asarray(np.exp((smaller.log_rates - larger.log_rates)[:, 0] / steps))

    places = [(pair, p) for pair in curves.pairs() for p in curves.shared_p(*pair)]
    if not places:
        raise ShotmillError("no suppression factor: no two distances share a p. Run them at one.")
    labels = curves.pair_labels([pair for pair, _ in places]).assign(p=[p for _, p in places])
    return curves.summary("suppression factor", labels, [partial(estimate, *at) for at in places])


class _Curves:
    """A sweep's curves against p, and the bootstrap of them."""

    def __init__(self, rates: Rates, confidence: float, seed: int) -> None:
        if not 0 < confidence < 1:
            raise ShotmillError(f"confidence is {confidence}, but must be between 0 and 1")
        if seed < 0:
            raise ShotmillError(f"seed is {seed}, but must be 0 or more")
        self._rates, self._confidence, self._seed = rates, confidence, seed
        self._p = rates.labels["p"].to_numpy(float)
        self.labels, self._rows = rates.curves("p")
        if not self._rows:
            raise ShotmillError(
                "no point has both shots and the label p. Name files as in p=0.001.stim."
            )

    def resampled(self, *indices: int, only: float | None = None) -> Iterator[_Curve]:
        """Resample curves, from a fresh seed so that other curves do not affect an estimate."""
        rng, (best, low, _) = np.random.default_rng(self._seed), self._rates.interval
        for rows in (self._rows[index] for index in indices):
            wanted = self._p[rows] > 0 if only is None else self._p[rows] == only
            rows = rows[wanted & (best[rows] > 0) & ~np.isnan(low[rows])]
            draws = self._rates.resampled(rows, _RESAMPLES, rng)
            yield _Curve(self._p[rows], np.log(np.vstack([best[rows], draws])))

    def shared_p(self, first: int, second: int) -> Floats:
        return np.intersect1d(self._p[self._rows[first]], self._p[self._rows[second]])

    def families(self) -> list[list[int]]:
        """The curves of each family that has several distances, from the smallest code up."""
        sized = self.labels[self.labels["distance"].notna()]
        families = [
            family.sort_values("distance", kind="stable").index.tolist()
            for _, family in sized.groupby(_families(sized))
            if family["distance"].nunique() > 1
        ]
        if not families:
            raise ShotmillError(
                "no two curves differ only in their code's distance. Run a second distance with "
                "the same noise, basis and decoder, or name files as in d=5,p=0.01.stim."
            )
        return families

    def pairs(self) -> list[tuple[int, int]]:
        """Pairs of curves in one family: one of some distance, and one of the next larger."""
        pairs: list[tuple[int, int]] = []
        for family in self.families():
            by_distance = (list(each) for _, each in groupby(family, self.labels["distance"].get))
            pairs += [pair for step in pairwise(by_distance) for pair in product(*step)]
        return pairs

    def pair_labels(self, pairs: Sequence[tuple[int, int]]) -> pd.DataFrame:
        smaller, larger = (self.labels.iloc[list(each)] for each in zip(*pairs, strict=True))
        return larger.assign(
            smaller_code=smaller["code"].to_numpy(), smaller_distance=smaller["distance"].to_numpy()
        )

    def crossing(self, p: Floats, gaps: Floats, other: str) -> Floats:
        """Where each row of `gaps` rises through zero, between points surely on either side."""
        if len(p) < 2:
            raise ShotmillError(
                f"fewer than two values of p have errors to compare with {other}. Add p, or shots."
            )
        low, high = self._interval(gaps)
        below, above = high < 0, low > 0
        if not len(ends := np.flatnonzero(above & np.logical_or.accumulate(below))):
            found, cure = f"is nowhere surely below {other}", "smaller"
            if below.any():
                found, cure = f"never rises surely above {other}", "larger"
            raise ShotmillError(
                f"from p = {p[0]:g} to {p[-1]:g}, its rate {found}. Add {cure} p, or shots."
            )
        window = slice(np.flatnonzero(below[: ends[0]])[-1], ends[0] + 1)
        log_p, left, right = np.log(p[window]), gaps[:, window][:, :-1], gaps[:, window][:, 1:]
        # Adding up the stretches below zero gives the crossing, or the middle of several.
        depth = np.maximum(-left, 0) + np.maximum(-right, 0)
        share_below = depth / np.maximum(abs(left) + abs(right), np.finfo(float).tiny)
        return np.asarray(np.exp(log_p[0] + share_below @ np.diff(log_p)))

    def summary(
        self, what: str, labels: pd.DataFrame, estimates: Sequence[Callable[[], Floats]]
    ) -> xr.Dataset:
        found, refusals = np.full((3, len(labels)), np.nan), np.full(len(labels), "", object)
        for row, estimate in enumerate(estimates):
            try:
                values = estimate()
                found[:, row] = values[0], *self._interval(values)
            except ShotmillError as refusal:
                refusals[row] = str(refusal)
        if all(refusals):
            lines = [f"{n}: {why}" for n, why in zip(curve_names(labels), refusals, strict=True)]
            lines = [f"the data hold no {what}", *lines[:_MOST_REFUSALS], *self._rates.notes]
            raise ShotmillError("\n  ".join(lines))
        columns = zip(ESTIMATE_NAMES, (*found, refusals), strict=True)
        variables = {name: ("curve", values) for name, values in columns}
        attrs = {"quantity": what, "per": self._rates.per, "confidence": self._confidence}
        attrs["notes"] = notes = list(self._rates.notes)
        if estimated := int(self._rates.is_estimated.sum()):
            notes.append(f"This rests on {count_of(estimated, 'estimated rate')}.")
        return with_labels(xr.Dataset(variables, attrs=attrs), labels, "curve")

    def _interval(self, values: Floats) -> Floats:
        tails = (1 + np.array([-1, 1]) * self._confidence) / 2
        return np.asarray(np.quantile(values[1:], tails, axis=0))


def _families(labels: pd.DataFrame) -> NDArray[np.int64]:
    """bb72 and bb144 are a family, as are surface codes whose rounds grow with their distance.

    So numbers in names do not count, nor do labels that only follow the code and its distance.
    """
    sizes = ["rounds", "num_observables", *other_labels(labels)]
    fixed = [name for name in labels.columns if name not in sizes]
    kept = labels[fixed + telling_labels(labels, sizes, given=fixed)].drop(columns="distance")
    for name in ("code", "problem"):
        kept[name] = kept[name].astype("str").str.replace(r"\d+", "", regex=True)
    return group_numbers(kept)
