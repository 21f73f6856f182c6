"""Counts that must never change unless `ALGORITHM_REVISION` is raised with them.

Each is (errors, unconverged, iterations, the sum of the first failed shots' indices). Those of BP,
OSD and cascades were drawn by release 0.2.1, and in float16 on an H100.
"""

import numpy as np
import pytest

from shotmill import Auto, Cascade, Ensemble, Lookup, MinSum, Pairing, Relay, SumProduct, Window
from shotmill.decoding.default import for_model
from shotmill.decoding.devices import open_backend
from shotmill.decoding.nesting import with_bp
from shotmill.sampling.experiment import Experiment, Job
from support import built_in

SHORT = {"first_iterations": 20, "legs": 6, "leg_iterations": 15}
DECODERS = {
    "min-sum": MinSum(max_iterations=30, scale=0.8),
    "adaptive": MinSum(max_iterations=30, scale="adaptive", detectors="basis"),
    "sum-product": SumProduct(max_iterations=20, detectors="basis"),
    "relay": Relay(detectors="basis", solutions=3, **SHORT),
    "correlated": Relay(detectors="correlated", solutions=3, min_solutions=2, **SHORT),
    "osd-0": MinSum(max_iterations=5, detectors="basis", osd_order=0),
    "osd-sweep": MinSum(max_iterations=5, detectors="basis", osd_order=10, osd_ranking="lowest"),
    "cascade": Cascade(
        stages=[
            MinSum(max_iterations=4, detectors="basis"),
            Relay(detectors="correlated", osd_order=3, **SHORT),
        ]
    ),
}
FROZEN = {
    ("adaptive", "float16"): (166, 169, 8326, 16536),
    ("adaptive", "float32"): (166, 173, 8423, 16447),
    ("adaptive", "float64"): (164, 174, 8422, 16751),
    ("cascade", "float16"): (55, 0, 22730, 14738),
    ("cascade", "float32"): (55, 0, 23479, 14605),
    ("cascade", "float64"): (58, 0, 23646, 15890),
    ("correlated", "float16"): (60, 65, 34442, 16210),
    ("correlated", "float32"): (63, 67, 34778, 18169),
    ("correlated", "float64"): (64, 74, 34822, 17667),
    ("min-sum", "float16"): (497, 558, 17197, 5884),
    ("min-sum", "float32"): (493, 554, 17155, 5772),
    ("min-sum", "float64"): (491, 554, 17155, 5772),
    ("osd-0", "float16"): (208, 0, 2810, 14820),
    ("osd-0", "float32"): (207, 0, 2810, 15175),
    ("osd-0", "float64"): (207, 0, 2810, 15175),
    ("osd-sweep", "float16"): (94, 0, 2810, 26654),
    ("osd-sweep", "float32"): (94, 0, 2810, 26654),
    ("osd-sweep", "float64"): (94, 0, 2810, 26654),
    ("relay", "float16"): (70, 28, 25279, 19112),
    ("relay", "float32"): (69, 34, 25658, 18321),
    ("relay", "float64"): (72, 32, 25624, 19649),
    ("sum-product", "float32"): (164, 168, 5757, 17581),
    ("sum-product", "float64"): (164, 168, 5757, 17581),
}
BACKENDS = {"float16": ["gpu"], "float32": ["cpu", "gpu"], "float64": ["cpu"]}


def in_precision(settings, precision):
    return with_bp(settings, lambda bp: bp.model_copy(update={"precision": precision}))


def counts_of(model, settings, backend):
    found = Experiment(Job.of(model, settings, seed=7), open_backend(backend)).run(
        np.array([0, 600])
    )
    counts = [found.counts[each].item() for each in ("errors", "unconverged", "iterations")]
    return *counts, found.failed_shots[:100].sum().item()


@pytest.mark.parametrize(
    ("name", "precision", "backend"),
    [
        pytest.param(*key, backend, marks=[pytest.mark.gpu] * (backend == "gpu"))
        for key in FROZEN
        for backend in BACKENDS[key[1]]
    ],
)
def test_counts_are_as_they_were(name, precision, backend):
    settings = in_precision(DECODERS[name], precision)
    found = counts_of(built_in("bb72", 0.007, rounds=2), settings, backend)
    assert found == FROZEN[name, precision]


BASIS = MinSum(max_iterations=8, detectors="basis", osd_order=2)
LATER_STAGES = {  # each with the distance and the rounds of a surface code, and its counts
    "lookup": (Lookup(), 3, 3, (27, 46, 0, 8206)),
    "pairing": (Pairing(), 5, 3, (30, 0, 0, 10201)),
    "ensemble": (Ensemble(members=3, steps=4), 5, 2, (11, 0, 25392, 2956)),
    "sliding": (Window(width=4, step=2, decoder=BASIS), 3, 9, (61, 0, 3795, 21871)),
    "parallel": (
        Window(width=4, step=4, parallel=True, decoder=BASIS),
        3,
        11,
        (66, 0, 4922, 22002),
    ),
    "default": (Auto(), 5, 2, (11, 0, 31670, 2956)),
    "high": (Auto(effort="high"), 3, 3, (19, 0, 185799, 5089)),
}


@pytest.mark.parametrize("name", LATER_STAGES)
def test_later_stages_count_as_they_did(name, backend):
    settings, distance, rounds, frozen = LATER_STAGES[name]
    model = built_in("surface", 0.008, distance=distance, rounds=rounds)
    assert counts_of(model, in_precision(for_model(settings, model), "float32"), backend) == frozen
