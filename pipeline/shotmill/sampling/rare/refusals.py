"""The problems and decoders that the rare estimator cannot treat rightly."""

import numpy as np

from shotmill.decoding.stages.baseline import BaselineRecipe
from shotmill.errors import ShotmillError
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
    (symptoms, priors), detectors = read_faults(baseline.dem), baseline.dem.num_detectors
    if not priors.any():
        return
    random, most = np.random.default_rng(0), min(detectors // 8 + 3, _MOST_TRIAL_FAULTS)
    events = np.zeros((_TRIAL_SHOTS, detectors), np.uint8)
    for row, count in zip(events, np.geomspace(1, most, _TRIAL_SHOTS), strict=True):
        faults = random.choice(len(priors), round(count), p=priors / priors.sum())
        row[:] = symptoms[:, faults].sum(axis=1)[:detectors] % 2
    packed, decode = np.packbits(events, axis=1, bitorder="little"), baseline.compile()
    (first, discarded), (second, _) = decode(packed), decode(packed[::-1].copy())
    if not np.array_equal(first, second[::-1]):
        raise ShotmillError(
            f"{baseline.settings.decoder} gives different answers to the same shot, so it draws "
            f"random numbers of its own, and the rare estimator needs a fixed answer. {_CURE}"
        )
    if discarded.any():
        raise ShotmillError(f"{baseline.settings.decoder} discards shots. {_CURE}")
