"""A rate that no decoder can beat, which exposes an estimate whose roots have missed something.

Split a logical error into two sets of faults. They fire the same detectors, so any decoder gets one
of them wrong: at best, the less likely.
"""

import numpy as np

from shotmill.decoding.distance import lightest_logical
from shotmill.decoding.views import Views


def lower_bound(views: Views) -> float:
    """From every split of one small logical error, with no other fault; or 0 if none is found."""
    sample, bound = views.sample, 0.0
    for view in sample.deciding:
        if len(variables := lightest_logical(sample.graph(view))):
            priors = sample.model.priors[sample.faults(view)[variables]]
            is_in = np.arange(2 ** len(priors))[:, None] >> np.arange(len(priors)) & 1
            odds = np.where(is_in, priors / (1 - priors), 1).prod(axis=1)
            bound = max(bound, np.minimum(odds, odds[::-1]).sum() / 2)
    return float(bound * np.exp(np.log1p(-views.model.priors).sum()))
