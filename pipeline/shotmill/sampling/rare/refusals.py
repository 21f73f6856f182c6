"""The problems and decoders that the rare estimator cannot treat rightly."""

import numpy as np
import stim
from numpy.typing import NDArray

from shotmill.decoding.stages.baseline import BaselineRecipe
from shotmill.errors import ShotmillError, located
from shotmill.problems.dem import read_faults
from shotmill.problems.model import Model

_CURE = 'Use estimator = "direct".'
_TRIAL_SHOTS = 48
_MOST_TRIAL_FAULTS = 100  # in the hardest shot, which a slow decoder must still finish


def check_model(model: Model, name: str) -> None:
    if model.sampled_circuit is not None:
        raise ShotmillError(
            f"{name} has faults that exclude each other, as heralded noise does, and the rare "
            f"estimator needs independent ones. {_CURE}"
        )
    if len(model.postselected):
        raise ShotmillError(
            f"{name} is postselected, and the rare estimator does not measure how many shots are "
            f"kept. {_CURE}"
        )


def check_repeatable(baseline: BaselineRecipe) -> None:
    """Have it decode some shots, from easy to hard, and then the same ones in the other order."""
    with located("the rare estimator first tries a decoder on this host, with NumPy"):
        decoders = baseline.compile()
    for share, decode in zip(baseline.shares, decoders, strict=True):
        if not len(packed := _trial_shots(share.dem)):
            continue
        first, second = decode(packed.copy()), decode(packed[::-1].copy())
        if not all(np.array_equal(a, b[::-1]) for a, b in zip(first, second, strict=True)):
            raise ShotmillError(
                f"{baseline.settings.decoder} gives different answers to the same shot, so it "
                "draws random numbers of its own or remembers other shots, and the rare estimator "
                f"needs a fixed answer. {_CURE}"
            )
        if first.discarded.any():
            raise ShotmillError(f"{baseline.settings.decoder} discards shots. {_CURE}")


def _trial_shots(dem: stim.DetectorErrorModel) -> NDArray[np.uint8]:
    (symptoms, priors), detectors = read_faults(dem), dem.num_detectors
    random, most = np.random.default_rng(0), min(detectors // 8 + 3, _MOST_TRIAL_FAULTS)
    events = np.zeros((_TRIAL_SHOTS if priors.any() else 0, detectors), np.uint8)
    for row, count in zip(events, np.geomspace(1, most, len(events)), strict=True):
        faults = random.choice(len(priors), round(count), p=priors / priors.sum())
        row[:] = symptoms[:, faults].sum(axis=1)[:detectors] % 2
    return np.packbits(events, axis=1, bitorder="little")
