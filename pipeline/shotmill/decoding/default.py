"""The cascade that a model gets when no decoder is named."""

from typing import Any

from shotmill.decoding.settings import Auto, Cascade, Relay, Settings, Sinter
from shotmill.errors import ShotmillError
from shotmill.problems.model import Model

# Up to this size, decoding every detector at once is affordable, and makes the fewest errors.
_SMALL_EDGES = 15_000
# A shot that one basis explains quickly has no large cluster of faults. It takes one of half the
# distance to mislead, so the answer is safe in a code of high distance. Those have many qubits.
_WIDE_QUBITS = 200
_MOST_OSD_CHECKS = 16_000  # its time grows as their cube
# Stronger memory solves shots that the usual range cannot, though less often in the likeliest way.
_STRONGER: dict[str, Any] = {"gamma_min": -0.16, "gamma_max": 0.82}


def default_decoder(model: Model, *, all_detectors: bool = False) -> Cascade:
    """A brief first stage, Relay that must find several solutions, longer Relay, and then OSD.

    With `all_detectors`, every stage decodes the whole model, so there are corrections for it.
    """
    split = not all_detectors and _has_two_bases(model)
    later: dict[str, Any] = {"detectors": "correlated" if split else "all"}
    checks = len(model.basis_detectors) if split else model.num_detectors
    osd_order = 10 if checks <= _MOST_OSD_CHECKS else None
    last = Relay(**later | _STRONGER, legs=200, solutions=10, osd_order=osd_order)
    if model.checks.nnz <= _SMALL_EDGES:
        stages = [Relay(first_iterations=3, legs=0), Relay(legs=100, solutions=10)]
    elif not split:
        stages = [Relay(first_iterations=10, legs=0), Relay(solutions=5)]
    elif model.circuit and model.circuit.num_qubits >= _WIDE_QUBITS:
        stages = [
            Relay(detectors="basis", first_iterations=12, legs=0),
            Relay(**later, legs=6, solutions=3, min_solutions=3),
            Relay(**later, solutions=10),
        ]
    else:
        stages = [
            Relay(**later, legs=20, solutions=10, min_solutions=10),
            Relay(**later, solutions=10),
        ]
    return Cascade(name="auto", stages=(*stages, last))


def for_model(settings: Settings | Auto | Sinter, model: Model, **options: bool) -> Any:
    """The settings themselves, unless they are `Auto`."""
    if not isinstance(settings, Auto):
        return settings
    chosen = default_decoder(model, **options)
    stages = tuple(s.model_copy(update={"precision": settings.precision}) for s in chosen.stages)
    return Cascade(name=settings.name or chosen.name, stages=stages)


def _has_two_bases(model: Model) -> bool:
    try:
        return 0 < len(model.basis_detectors) < model.num_detectors
    except ShotmillError:
        return False
