"""Whether a decoder can decode a model, found without building the decoder."""

from shotmill.decoding.nesting import bp_of, steps_of, windows_of
from shotmill.decoding.recipe import Recipe
from shotmill.decoding.settings import Matching, Pairing, Parts, Settings, Table
from shotmill.decoding.stages.matching import check_matchable
from shotmill.decoding.stages.pairing import checked_planar_graphs
from shotmill.decoding.stages.table import small_parts
from shotmill.decoding.views import Views
from shotmill.problems.model import Model


def check_decodable(settings: Settings, model: Model) -> None:
    """Raise, with the reason, if these settings cannot decode this model."""
    if isinstance(settings, Parts):
        return
    if any(bp.detectors != "all" for bp in bp_of(settings)):
        model.other_basis  # noqa: B018
    steps = steps_of(settings)
    if any(isinstance(stage, Table) for stage in steps):
        small_parts(Views(model).model)
    if any(isinstance(stage, Matching) for stage in steps):
        check_matchable(Views(model.without_source))
    if any(isinstance(stage, Pairing) for stage in steps):
        checked_planar_graphs(Views(model.without_source))
    for window in Recipe.of(model, settings).inner if windows_of(settings) else ():
        check_decodable(window.settings, window.model)
