"""From counts to rates per shot, per round or per logical qubit, with likelihood intervals."""

from typing import Literal, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from shotmill.analysis.estimates import is_estimated
from shotmill.errors import ShotmillError
from shotmill.sampling.rare.ladder import least_worth

LIKELIHOOD_FACTOR = 1000  # as in `sinter plot`
_NEWTON_STEPS = 8  # 6 reach rounding error, from 2 shots to 1e15

Floats = NDArray[np.float64]
Per = Literal["shot", "round", "qubit", "qubit-round"]

UNITS: dict[Per, str] = {
    "shot": "per shot",
    "round": "per round",
    "qubit": "per logical qubit",
    "qubit-round": "per logical qubit per round",
}
NEEDED_LABELS: dict[Per, tuple[str, ...]] = {
    "shot": (),
    "round": ("rounds", "num_observables"),
    "qubit": ("num_observables",),
    "qubit-round": ("rounds", "num_observables"),
}
RATE_NAMES = ("rate", "rate_low", "rate_high")
ESTIMATE_NAMES = ("estimate", "estimate_low", "estimate_high", "refusal")


class Rate(NamedTuple):
    """Errors per shot. With no errors there is no estimate, only the bound `high`."""

    best: float
    low: float
    high: float


def error_rate(errors: float, shots: float) -> Rate:
    """The rate, and the rates at most 1000 times less likely to give these counts."""
    best, low, high = likelihood_interval(errors, shots).tolist()
    return Rate(best or np.nan, low, high)


def error_rates(dataset: xr.Dataset, *, per: Per = "shot") -> xr.Dataset:
    """Add `rate`, `rate_low` and `rate_high`, with sinter's likelihood interval.

    Rates are over the shots that postselection kept. Where no error was seen, `rate` is NaN and
    `rate_high` is the upper bound. Every point gets a rate, and keeps its `superseded` label.
    An estimate has the interval of as many errors as it is worth, or none if it has too few roots.

    Args:
        dataset: A sweep's results, or any selection or grid of them.
        per: "shot", "round", "qubit" (a logical qubit, over the whole shot) or "qubit-round".

    Example:
        >>> import importlib.resources, shotmill
        >>> ds = shotmill.load(importlib.resources.files("shotmill") / "examples/surface.csv")
        >>> rates = shotmill.error_rates(ds, per="round")
        >>> print(f"{rates.sel(distance=5, basis='Z', p=0.002).rate.item():.1e}")
        2.0e-04
    """
    rates = convert(shot_rates(dataset), per, *rounds_and_qubits(dataset, per))
    return dataset.assign(rate_variables(rates, dataset.shots.dims, per))


def shot_rates(dataset: xr.Dataset) -> Floats:
    """Each point's (best, low, high) per shot. An estimate of too little worth has only a best."""
    errors, shots = evidence(dataset)
    rates = likelihood_interval(errors, shots)
    is_weak = errors < least_worth(dataset.get("roots", 0))
    rates[1:] = np.where(is_estimated(dataset) & is_weak, np.nan, rates[1:])
    return rates


def evidence(dataset: xr.Dataset) -> tuple[Floats, Floats]:
    """Each point's errors and kept shots. For an estimate they are the counts that would give the
    same rate as precisely, which are only for working out intervals."""
    errors, shots = np.asarray(dataset.errors.values, float), kept_shots(dataset)
    if not (estimated := is_estimated(dataset)).any():
        return errors, shots
    worth, rate = dataset.worth.values, dataset.estimated_rate.values
    alike = np.divide(worth, np.minimum(rate, 1), out=np.zeros_like(shots), where=rate > 0)
    return np.where(estimated, worth, errors), np.where(estimated, alike, shots)


def rate_variables(rates: Floats, dims: object, per: Per) -> dict[str, xr.Variable]:
    best, low, high = rates
    values = np.where(best > 0, best, np.nan), low, high
    return {
        name: xr.Variable(dims, each, {"units": UNITS[per]})
        for name, each in zip(RATE_NAMES, values, strict=True)
    }


def kept_shots(dataset: xr.Dataset) -> Floats:
    return np.asarray(dataset.shots.values - np.asarray(dataset.get("discards", 0)), float)


def likelihood_interval(errors: ArrayLike, shots: ArrayLike) -> Floats:
    """(best, low, high) along a new first axis, and NaN where there are no shots.

    This is `sinter.fit_binomial` for whole arrays, without its rounding to 0.01 of an error.
    """
    hits, total = np.broadcast_arrays(np.asarray(errors, float), np.asarray(shots, float))
    misses, drop = total - hits, np.log(LIKELIHOOD_FACTOR)

    def log_likelihood(logit: Floats) -> Floats:
        return np.asarray(-hits * np.logaddexp(0, -logit) - misses * np.logaddexp(0, logit))

    with np.errstate(all="ignore"):  # no hits or no misses, which have closed forms
        # It is concave in the logit, so Newton's method cannot leave the side that it starts on.
        peak = np.log(hits / misses)
        target = log_likelihood(peak) - drop
        ends = peak + np.multiply.outer([-1, 1], np.sqrt(2 * drop * total / (hits * misses)))
        for _ in range(_NEWTON_STEPS):
            ends -= (log_likelihood(ends) - target) / (hits - total / (1 + np.exp(-ends)))
        low, high = 1 / (1 + np.exp(-ends))
        bound = -np.expm1(-drop / total)
        low = np.select([hits == 0, misses == 0], [0, 1 - bound], low)
        high = np.select([hits == 0, misses == 0], [bound, 1], high)
        return np.where(total > 0, [hits / total, low, high], np.nan)


def rounds_and_qubits(dataset: xr.Dataset, per: Per) -> tuple[Floats, Floats]:
    """Each point's rounds and logical qubits. It is an error if `per` needs one that is missing."""
    if per not in UNITS:
        raise ShotmillError(f"per is {per!r}, but must be one of {list(UNITS)}")
    shots, has_rate, found = dataset.shots.variable, evidence(dataset)[1] > 0, []
    for name in ("rounds", "num_observables"):
        values = np.full(shots.shape, np.nan)
        if name in dataset.coords:
            values = (xr.zeros_like(shots) + dataset[name].variable).values.astype(float)
        if name in NEEDED_LABELS[per] and (lacking := has_rate & ~(values > 0)).any():
            raise ShotmillError(
                f"a rate {UNITS[per]} needs the label {name}, which {lacking.sum()} of the "
                f"{lacking.size} points lack. Give it with --fill {name}=N, or with "
                f"shotmill.fill_labels(ds, {name}=N)."
            )
        found.append(np.where(values > 0, values, np.nan))
    return found[0], found[1]


def convert(rates: Floats, per: Per, rounds: Floats, qubits: Floats) -> Floats:
    """Convert rates per shot to `per`, as if each logical qubit flips independently each round.

    For "round" this is `sinter.shot_error_rate_to_piece_error_rate` with `values=qubits`.
    """
    if per == "shot":
        return rates
    each = any_of(rates, 1 / qubits)
    if per != "qubit":
        each = odd_of(each, 1 / rounds)
    return any_of(each, qubits) if per == "round" else each


def any_of(chance: Floats, count: Floats) -> Floats:
    """The chance of at least one of `count` independent events. 1 / `count` undoes it."""
    with np.errstate(divide="ignore"):
        return np.asarray(-np.expm1(count * np.log1p(-chance)))


def odd_of(chance: Floats, count: Floats) -> Floats:
    """The chance of an odd number of such events. Above 1/2 it is mirrored, as in sinter."""
    odd = any_of(2 * np.minimum(chance, 1 - chance), count) / 2
    return np.where(chance > 0.5, 1 - odd, odd)
