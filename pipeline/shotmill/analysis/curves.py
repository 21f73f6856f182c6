"""A sweep's points as a paper uses them: seeds pooled, bases combined, and sorted into curves."""

import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from shotmill.analysis.code_sizes import SIZE_LABELS
from shotmill.analysis.estimates import is_estimated
from shotmill.analysis.labels import (
    BOOKKEEPING,
    count_of,
    current_points,
    decoder_label_names,
    describe,
    first_rows,
    group_numbers,
    other_labels,
    split_labels,
    telling_labels,
    with_indexed_labels,
    with_labels,
)
from shotmill.analysis.merging import pool_seeds
from shotmill.analysis.rates import (
    Floats,
    Per,
    convert,
    evidence,
    rate_variables,
    rounds_and_qubits,
    shot_rates,
)
from shotmill.errors import ShotmillError

BOTH_BASES = "X+Z"
_MAIN_LABELS = ("code", "problem", "distance", "basis", "p", "decoder")
_KEY_VALUE_TERMS = r"[\s,]*\w+=\S*"
_BASIS_ENDING = r"_([XZxz])$"  # as in Stim's rotated_memory_x


def combine_bases(dataset: xr.Dataset, *, per: Per = "shot") -> xr.Dataset:
    """The rate of a failure in either basis, for each X memory that has a matching Z memory.

    Returns:
        `rate`, `rate_low` and `rate_high` as `error_rates` gives them, with `basis` "X+Z". Seeds
        are pooled first. Superseded points and those with no partner are left out, and
        `attrs["notes"]` says how many. If any rate rests on an estimate, `estimated` says which.

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> both = shotmill.combine_bases(ds.sel(distance=5, p=0.002))
        >>> both.basis.item(), round(both.rate.item(), 4)
        ('X+Z', 0.0022)
    """
    rates = Rates(dataset, per, combine_bases=True)
    variables = rate_variables(rates.interval, "point", per)
    if rates.is_estimated.any():
        variables["estimated"] = xr.Variable("point", rates.is_estimated)
    combined = xr.Dataset(variables, attrs={"notes": rates.notes})
    return with_labels(combined, rates.labels)


class Rates:
    """The rates of the points that have shots. A row is a point, or a pair of X and Z memories.

    Attributes:
        labels: The labels of each row. `problem` keeps only the words that no other label gives.
        per: The unit of the rates.
        interval: (best, low, high) × rows. `best` is 0 where no error was seen.
        is_estimated: For each row, whether it rests on an estimate and not only on counts.
        counts: The pooled points.
        members: (1 or 2) × rows: the points of `counts` that each row is made of.
        notes: Sentences that say which points were left out.
    """

    def __init__(self, dataset: xr.Dataset, per: Per, *, combine_bases: bool = False) -> None:
        current, self.notes = current_points(with_indexed_labels(dataset))
        pooled = pool_seeds(current)
        order = np.lexsort((pooled.p.values, pooled.distance.values))
        self.counts = pooled.isel(point=order[evidence(pooled)[1][order] > 0])
        self.per, self._sizes = per, rounds_and_qubits(self.counts, per)
        self._errors, self._shots = evidence(self.counts)

        labels = split_labels(self.counts)[1]
        unused = {"seed", "superseded", *BOOKKEEPING} - {"settings", "num_observables"}
        labels = labels.drop(columns=list(unused), errors="ignore")
        # The default decoder's settings vary with the model, but it is still one decoder.
        labels["settings"] = labels["settings"].mask(labels["kind"] == "auto")
        self.labels = labels.assign(problem=_name_remainders(labels))
        self.members = np.arange(len(labels))[None]
        if combine_bases:
            self.labels, self.members = _paired(self.labels)
            if alone := len(labels) - self.members.size:
                self.notes += [f"Left out {count_of(alone, 'point')} with no X or Z partner."]
        interval = convert(shot_rates(self.counts), per, *self._sizes)
        self.interval = _either_interval(interval[:, self.members])
        self.is_estimated = np.asarray(is_estimated(self.counts)[self.members].any(axis=0))
        if weak := int(np.isnan(self.interval[1]).sum()):
            self.notes += [f"Too few roots give no interval for {count_of(weak, 'estimate')}."]
        if lost := int((is_estimated(pooled) & ~(evidence(pooled)[1] > 0)).sum()):
            self.notes += [f"Left out {count_of(lost, 'point')} with no root that still fails."]

    def resampled(self, rows: NDArray[np.intp], count: int, rng: np.random.Generator) -> Floats:
        """`count` × rows draws of the Bayesian bootstrap, with Jeffreys' prior: none is zero."""
        points = self.members[:, rows]
        errors, shots = self._errors[points], self._shots[points]
        draws = rng.beta(errors + 0.5, shots - errors + 0.5, (count, *points.shape))
        rounds, qubits = self._sizes
        return _either(convert(draws, self.per, rounds[points], qubits[points]))

    def curves(self, x: str) -> tuple[pd.DataFrame, list[NDArray[np.intp]]]:
        """The labels of each curve along `x`, and its rows in the order of `x`.

        A curve's points agree in every label, except those that change along with `x`.
        """
        labels = self.labels[self.labels[x].notna()]
        shared = labels.drop(columns=[x, *_dependent_labels(labels, x)])
        numbers = _split_repeats(group_numbers(shared), labels[x])
        order = np.lexsort((pd.factorize(labels[x], sort=True)[0], numbers))
        rows = np.split(labels.index.to_numpy()[order], np.cumsum(np.bincount(numbers))[:-1])
        return shared.iloc[first_rows(numbers)].reset_index(drop=True), rows if len(labels) else []


def curve_names(labels: pd.DataFrame) -> list[str]:
    """A name for each row, from its main labels and any others that tell the rows apart."""
    main = [name for name in _MAIN_LABELS if name in labels]
    others = labels.columns.drop("settings", errors="ignore")
    return describe(labels[main + telling_labels(labels, others, given=main)])


def _name_remainders(labels: pd.DataFrame) -> Any:
    """What a problem's name adds to its labels: a file's stem, say, or "postselected"."""
    texts = labels[["problem", "code", "noise", "basis"]].fillna("").to_numpy().tolist()
    names = pd.Series([_without_labels(*row) or np.nan for row in texts], labels.index, object)
    # Files such as gross_003 and gross_004 are one curve, unless only their names differ.
    numbered = names.astype("str").str.contains(r"\d", na=False)
    at_one_p = labels["p"].groupby(names).transform("nunique") == 1
    twins = names.groupby(group_numbers(labels.drop(columns="problem"))).transform("nunique") > 1
    return names.mask(numbered & at_one_p & ~twins)


def _without_labels(name: str, *labels: str) -> str:
    words = f" {re.sub(_KEY_VALUE_TERMS, '', name)} "
    for label in labels:
        words = words.replace(f" {label} ", " ")
    return words.strip()


def _dependent_labels(labels: pd.DataFrame, x: str) -> list[str]:
    """Labels that change whenever `x` does, as rounds may with distance, or idle noise with p."""
    candidates = [*other_labels(labels), *(["rounds"] if x == "distance" else [])]
    steps, sizes = labels[x].nunique(), ("distance", *SIZE_LABELS)
    # The sizes of each code follow each other, though another code's need not be in step.
    followers = (*sizes, "num_observables", "rounds") if x in SIZE_LABELS else sizes * (x in sizes)
    of_code = [
        name
        for name in followers
        if name in labels and not telling_labels(labels, [name], given=["code", "problem", x])
    ]
    # A decoder's settings in full change with any one of them, and its name may.
    is_named_for_x = (labels.groupby("decoder", dropna=False)[x].nunique() == 1).all()
    of_decoder = ["settings", *["decoder"] * int(is_named_for_x)]
    of_decoder = of_decoder if x in decoder_label_names(labels) else []
    return [*of_decoder, *of_code] + [
        name
        for name in candidates
        if name != x
        and labels[name].dtype.kind in "iuf"
        and 1 < steps == labels[name].nunique() == len(labels[[x, name]].drop_duplicates())
    ]


def _split_repeats(numbers: NDArray[np.int64], values: Any) -> NDArray[np.int64]:
    """Split each group in which a value repeats, so that no curve has two points at one place."""
    table = pd.DataFrame({"group": numbers, "value": values.to_numpy()})
    table["value"] = table.groupby(group_numbers(table)).cumcount()
    return group_numbers(table)


def _paired(labels: pd.DataFrame) -> tuple[pd.DataFrame, NDArray[np.intp]]:
    """The labels that each pair of memories shares, and the rows of its X and its Z."""
    shared, basis = labels.copy(), labels["basis"].astype(object)
    for name in ("problem", "code", *other_labels(labels)):
        text = labels[name].astype("str").str
        if (ending := text.extract(_BASIS_ENDING, expand=False)).notna().any():
            shared[name] = text.replace(_BASIS_ENDING, "", regex=True).where(labels[name].notna())
            basis = basis.where(basis.notna(), ending)
    shared["basis"], basis = BOTH_BASES, basis.astype("str").str.upper()
    unmarked = shared["problem"].astype("str").str.replace("[XZxz]", "", regex=True)  # as in memX
    pairs = pd.Series(group_numbers(shared.assign(problem=unmarked)))
    xs, zs = (pd.Series(pairs.index, pairs)[(basis == each).to_numpy()] for each in "XZ")
    xs, zs = xs[xs.index.isin(zs.index)], zs[zs.index.isin(xs.index)]
    if rivals := [*xs[xs.index.duplicated()], *zs[zs.index.duplicated()]]:
        raise ShotmillError(
            f"several points of different models or runs are all ({curve_names(labels)[rivals[0]]})"
            ", so it is not clear which to combine with the other basis. Select one, as by its "
            "seed or id, or read one store at a time."
        )
    members = pd.concat([xs, zs], axis=1, join="inner").to_numpy().T
    if not members.size:
        raise ShotmillError(
            "no X memory has a Z memory with the same labels, so there are no bases to combine. "
            'Run both, with basis = ["X", "Z"], or take each basis alone, with '
            "--no-combine-bases or combine_bases=False."
        )
    return shared.iloc[members[0]].reset_index(drop=True), members


def _either(rates: Floats) -> Floats:
    """The chance that any of the independent experiments along the second axis fails."""
    with np.errstate(divide="ignore"):
        return np.asarray(-np.expm1(np.log1p(-rates).sum(axis=1)))


def _either_interval(intervals: Floats) -> Floats:
    """The MOVER interval: −ln(1 − rate) adds up, and its margins add in quadrature."""
    if intervals.shape[1] == 1:
        return intervals[:, 0]
    best, low, high = -np.log1p(-np.minimum(intervals, np.nextafter(1, 0)))
    total, below, above = best.sum(axis=0), np.hypot(*(best - low)), np.hypot(*(high - best))
    ends = -np.expm1(-np.array([total, total - below, total + above]))
    # That scale is infinite at a rate of 1, and either basis alone sets a floor.
    ends[1] = np.where(intervals[0].max(axis=0) < 1, ends[1], intervals[1].max(axis=0))
    return np.asarray(ends)
