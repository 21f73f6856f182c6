"""The model as an external decoder is given it: whole or a basis at a time, and with a DEM."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import stim
from numpy.typing import NDArray

from shotmill.decoding.edges import Edges, column_targets, dem_text, is_matchable
from shotmill.decoding.settings import External, Sinter
from shotmill.decoding.views import Views
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model

# These drop a fault with more than two detectors, and say nothing.
_MATCHERS = ("pymatching", "pymatching-correlated", "fusion_blossom")


class Share(NamedTuple):
    """What one instance of an external decoder decodes. The shares' predictions add up.

    Attributes:
        dem: It is split into edges where it can be, as sinter would hand it over.
        detectors: Those of the whole model that it has, or None if it is the whole model.
    """

    model: Model
    dem: stim.DetectorErrorModel
    detectors: NDArray[np.int64] | None = None


def shares_of(model: Model, settings: External) -> list[Share]:
    """The whole model or, with basis detectors, each basis that has observables."""
    matcher = isinstance(settings, Sinter) and settings.decoder in _MATCHERS
    dem = model.dem if model.circuit is None else _split_dem(model.circuit)
    if settings.detectors == "basis" and model.other_basis.any():
        others = (False, True) if model.other_observables.nnz else (False,)
        shares = [_basis_share(model, dem, other=other) for other in others]
    else:
        if dem is None or (matcher and not _is_graph(dem)):
            dem = _written_dem(model)
        bare = Model(model.checks, model.observables, model.priors, given_basis=model.given_basis)
        shares = [Share(bare, dem)]
    if matcher and not all(_is_graph(share.dem) for share in shares):
        raise ShotmillError(
            f"{settings.decoder} needs every fault split into parts of at most two "
            "detectors, and this model's are not. Compare with another decoder."
        )
    return shares


def _basis_share(model: Model, whole: stim.DetectorErrorModel | None, *, other: bool) -> Share:
    """Its detectors are numbered afresh, and keep their coordinates."""
    detectors = np.flatnonzero(model.other_basis == other)
    own = Model.merged(model.basis_symptoms(other=other), model.priors, len(detectors))
    own = own.with_basis(np.arange(len(detectors)))
    dem, places = (
        stim.DetectorErrorModel(),
        {} if whole is None else whole.get_detector_coordinates(),
    )
    for number, detector in enumerate(detectors.tolist()):
        if places.get(detector):
            dem.append("detector", places[detector], [stim.target_relative_detector_id(number)])
    return Share(own, dem + _written_dem(own), detectors)


def _written_dem(model: Model) -> stim.DetectorErrorModel:
    """The DEM of a model's faults, each split into edges if all can be."""
    if is_matchable(views := Views(model.without_source)):
        targets = Edges.of(views).fault_targets()
    else:
        parts = column_targets(model.checks, "D"), column_targets(model.observables, "L")
        targets = [fired + flipped for fired, flipped in zip(*parts, strict=True)]
    sizes = model.num_detectors, model.num_observables
    return stim.DetectorErrorModel(dem_text(targets, model.priors, *sizes))


def _split_dem(circuit: stim.Circuit) -> stim.DetectorErrorModel:
    try:
        return circuit.detector_error_model(decompose_errors=True, approximate_disjoint_errors=True)
    except ValueError:
        return circuit.detector_error_model(approximate_disjoint_errors=True)


def _is_graph(dem: stim.DetectorErrorModel) -> bool:
    lines = (line for line in str(dem.without_tags()).splitlines() if "error" in line)
    return all(part.count("D") <= 2 for line in lines for part in line.split("^"))
