"""The default's stages for a model that matching can decode, such as a surface code's."""

from shotmill.decoding.edges import is_matchable
from shotmill.decoding.settings import Effort, Pairing
from shotmill.decoding.stages.pairing import expected_fired, planar_graphs
from shotmill.decoding.views import Views

# Pairing's time grows as the square of the detectors that fire. With more, matching is as quick.
_MOST_PAIRED = 250
# An answer that wins by a weight of g is wrong about once in e^g shots.
_SAFE_GAP: dict[Effort, float] = {"normal": 12, "high": 18}
# BP must get a whole shot right at once, so its time grows far faster than matching's.
_MOST_BP_FAULTS: dict[Effort, float] = {"normal": 45, "high": 70}
_MOST_BP_CHECKS = 1000  # in one basis


def suits_matching(views: Views, effort: Effort, layers: int | None = None) -> bool:
    """Whether matching can decode the model, and it is too large or too noisy for BP. With
    `layers`, the second is asked of a window that has so many."""
    if not _can_match(views):
        return False
    share = min(1, layers / (len(views.layers) - 1)) if layers else 1
    checks = max(views.graph(view).num_checks for view in views.answering) * share
    faults = float(views.model.priors.sum()) * share
    return checks > _MOST_BP_CHECKS or faults > _MOST_BP_FAULTS[effort]


def pairing_stage(views: Views, effort: Effort) -> Pairing | None:
    """The stage that settles the easy shots, if the model allows it and it would save time."""
    if not _can_match(views):
        return None
    fired = max(expected_fired(views, view) for view in views.answering)
    if fired > _MOST_PAIRED or not planar_graphs(views):
        return None
    return Pairing(min_confidence=_SAFE_GAP[effort])


def _can_match(views: Views) -> bool:
    """A long model's sample comes first, since it is quick to rule out."""
    return all(
        is_matchable(each) and (each.bases_are_whole or not each.graph("other").num_edges)
        for each in (views.sample, views)
    )
