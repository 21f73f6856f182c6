"""Whether each case of a study got faster or slower."""

from typing import Literal, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.stats import mannwhitneyu

from shotmill.bench.reading import case_names, samples_of
from shotmill.errors import ShotmillError
from shotmill.store.schema import HISTORY_KEY, STUDY_KEY

Verdict = Literal["faster", "slower", "same", "unclear", "failed"]
REGRESSIONS: tuple[Verdict, ...] = ("slower", "failed")

_LEVEL = 0.002


class Change(NamedTuple):
    """`ratio` is the new median over the old."""

    case: str
    verdict: Verdict
    ratio: float


def compare(old: xr.Dataset, new: xr.Dataset, *, tolerance: float = 0.05) -> list[Change]:
    """A verdict for each case of either study, by Mann–Whitney tests at 0.2%.

    A case is slower or faster if it has clearly moved by more than `tolerance`, and the same if it
    clearly has not. One that has begun to fail is "failed".

    Example:
        >>> import shotmill
        >>> def summing(size):
        ...     return lambda: sum(range(size))
        >>> options = {"timing": shotmill.Timing(max_seconds=0.1), "backend": "cpu"}
        >>> old = shotmill.benchmark(summing, {"size": [1000]}, "old.zarr", **options)
        >>> new = old.copy(deep=True)
        >>> new.device_seconds.values *= 10  # as if it had slowed down
        >>> [(change.case, change.verdict) for change in shotmill.compare(old, new)]
        [('size=1000', 'slower')]
    """
    if not 0 < tolerance < 1:
        raise ShotmillError(f"tolerance is {tolerance}, but must be between 0 and 1")
    if HISTORY_KEY in old.attrs or HISTORY_KEY in new.attrs:
        raise ShotmillError("this is a history. Compare one of the run-* stores inside it.")
    studies = [each.attrs.get(STUDY_KEY, "a sweep") for each in (old, new)]
    if studies[0] != studies[1] or STUDY_KEY not in old.attrs:
        raise ShotmillError(f"these hold {' and '.join(studies)}, but must hold the same study")
    if len(set(devices := [each.attrs["device"]["name"] for each in (old, new)])) > 1:
        raise ShotmillError(f"these come from different devices: {' and '.join(devices)}")

    before, after, changes = _by_case(old), _by_case(new), []
    for name in before | after:
        was, now = before.get(name), after.get(name)
        if was is None or now is None or not len(was):
            changes.append(Change(name, "unclear", np.nan))
        elif not len(now):
            changes.append(Change(name, "failed", np.nan))
        else:
            ratio = np.median(now) / np.median(was) if np.median(was) else np.nan
            changes.append(Change(name, _verdict(was, now, 1 + tolerance), float(ratio)))
    return changes


def _verdict(old: NDArray[np.float64], new: NDArray[np.float64], factor: float) -> Verdict:
    def is_below(lower: NDArray[np.float64], upper: NDArray[np.float64]) -> bool:
        return bool(mannwhitneyu(lower, upper, alternative="less").pvalue < _LEVEL)

    if is_below(old * factor, new):
        return "slower"
    if is_below(new, old / factor):
        return "faster"
    return "same" if is_below(new, old * factor) and is_below(old / factor, new) else "unclear"


def _by_case(dataset: xr.Dataset) -> dict[str, NDArray[np.float64]]:
    """A case that has only a first call is judged by that. A failed one has no samples."""
    firsts = dataset.first_device_seconds.values[:, None]
    samples = (
        warm if len(warm) else first[~np.isnan(first)]
        for warm, first in zip(samples_of(dataset), firsts, strict=True)
    )
    return dict(zip(case_names(dataset), samples, strict=True))
