"""The default's stages for a model that matching can decode, such as a surface code's."""

from shotmill.decoding.distance import rough_distance
from shotmill.decoding.settings import Effort, Matching, Pairing, StageSettings
from shotmill.decoding.stages.pairing import expected_fired, planar_graphs
from shotmill.decoding.views import Views

# Pairing's time grows as the square of the detectors that fire. With more, matching is as quick.
_MOST_PAIRED = 250
# An answer that wins by a weight of g is wrong about once in e^g shots.
_SAFE_GAP: dict[Effort, float] = {"normal": 12, "high": 18}
# BP must get a whole shot right at once, so its time grows far faster than matching's.
_MOST_BP_FAULTS: dict[Effort, float] = {"normal": 45, "high": 70}
_MOST_BP_CHECKS = 1000  # in one basis
_LOW_DISTANCE = 3


def matchable_stages(
    views: Views, effort: Effort, ensembles: tuple[StageSettings, ...]
) -> tuple[StageSettings, ...]:
    """The stages that follow the lookup. `ensembles` are those that any other model would get.

    Pairing settles the easy shots, where it can be used. The rest go to the ensembles if the model
    is small and its shots have few faults, and otherwise to matching. At distance 3 only the first
    ensemble is worth its time.
    """
    graphs = [views.graph(view) for view in views.answering]
    is_small = max(graph.num_checks for graph in graphs) <= _MOST_BP_CHECKS
    suits_bp = is_small and views.model.priors.sum() <= _MOST_BP_FAULTS[effort]
    rest = ensembles if suits_bp else (Matching(),)
    fired = max(expected_fired(views, view) for view in views.answering)
    if fired > _MOST_PAIRED or not planar_graphs(views):
        return rest
    if suits_bp and effort == "normal":
        distance = min(rough_distance(graph, _LOW_DISTANCE + 1) for graph in graphs)
        if distance <= _LOW_DISTANCE:  # Its doubtful shots are near ties, which no effort decides.
            rest = (ensembles[0].model_copy(update={"min_confidence": 0}), Matching())
    return (Pairing(min_confidence=_SAFE_GAP[effort]), *rest)
