"""What the GPU studies say of made-up times in which the answer is known."""

import math

import numpy as np
import pytest

from shotmill.bench.figures import save_figure
from shotmill.bench.run import StudyRun
from shotmill.bench.studies import built_in_study
from shotmill.cluster.pool import WorkerPool
from shotmill.store.studies import writing_study
from shotmill.timing.clocks import Sample
from shotmill.timing.timer import Measurement


def first_launch(blocks):
    warm = 3e-6 + 4e-9 * blocks
    return 4e-5 + warm + 5e-6 * math.sin(blocks * math.tau / 256), warm, {}


def intensity(pairs=8192, barrier=None, ceiling=None):
    facts = {"bytes": 1.6e8, "flops": 4e7 * pairs * (ceiling != "memory")}
    seconds = max(facts["bytes"] / 2e12, facts["flops"] / 5e13)
    return seconds, seconds * (0.95 if (barrier, pairs) == ("after", 10) else 1), facts


def tail(waves, streams):
    facts = {"blocks": round(waves * 112), "sms": 14, "occupancy": 8, "flops": waves}
    return 1, math.ceil(waves) if streams == 1 else waves, facts


def asynchrony(where, dtype, step):
    return 1, {"map": 5e-3, "sum": 5e-5, "both": 5.4e-3}[step] * (1 + (dtype == "float64")), {}


@pytest.mark.parametrize(
    ("name", "model", "phrases"),
    [
        ("first-launch", first_launch, ["first launches, a period of 25", "a period is not seen"]),
        (
            "intensity",
            intensity,
            ["meet at 100", "a dip is not seen", "10 are really 5.0% quicker"],
        ),
        ("tail", tail, ["one stream, a sawtooth of 112", "two streams, a sawtooth is not seen"]),
        ("async", asynchrony, ["seem to take 33.0 µs and 33.0 µs", "2.0 times as long"]),
    ],
)
def test_a_study_explains_what_was_planted(name, model, phrases, tmp_path):
    study, rng = built_in_study(name), np.random.default_rng(0)

    def made_up(case):
        first, warm, facts = model(**case)
        times = np.r_[first, [warm] * 30] * rng.normal(1, 0.001, 31)
        samples = [Sample(seconds, 33e-6, seconds) for seconds in times]
        return Measurement(samples[0], samples[1:], facts)

    with writing_study(tmp_path / "a.zarr", name) as store:
        store.attrs["device"] = {"name": "made up"}
        for curve in study.curves("gpu"):
            store.add(curve.name, curve.key, curve.cases, [*map(made_up, curve.cases)], "")
        dataset = StudyRun(study, [], store, WorkerPool("cpu")).conclude()
    assert [phrase for phrase in phrases if phrase not in " ".join(dataset.findings)] == []
    save_figure(study.draw, dataset, tmp_path / "a.png")
