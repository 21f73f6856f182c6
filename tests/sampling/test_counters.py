import numpy as np
import pytest

from shotmill import Cascade, MinSum
from shotmill.decoding import bits
from shotmill.decoding.answers import DISCARD, Answers
from shotmill.decoding.devices import open_backend
from shotmill.sampling.counters import ITERATION_BINS, Outcomes
from shotmill.sampling.tally import Tally

SETTINGS = Cascade(stages=[MinSum(max_iterations=62_500_000)] * 16)


@pytest.mark.parametrize(("shots", "observables"), [(150_000, 1), (900, 1500), (50, 0)])
def test_every_counter_matches_a_plain_count(backend, shots, observables):
    random, device = np.random.default_rng(0), open_backend(backend)
    answers = Answers.blank(np, shots, observables)
    edges = np.clip([ITERATION_BINS - 1, ITERATION_BINS], 0, 10**9).ravel()
    answers.iterations[:] = random.choice(edges, shots)  # Their sum passes 2^32 many times.
    answers.converged[:] = random.random(shots) < 0.7
    answers.stage[:] = random.integers(16, size=shots)
    answers.confidence[:] = random.choice([DISCARD, 0, 0.49, 0.5, 17.3, 39.99, 40], shots)
    wrong = random.random((shots, observables)) < 0.5 / max(1, observables)

    bounds = np.array([0, 1, 17, 17, 40, shots])
    tally, on_device = Tally(bounds, SETTINGS, observables, device), device.xp.asarray
    outcomes = Outcomes.of(Answers(*map(on_device, answers)), on_device(bits.pack(wrong)))
    tally.add(outcomes, on_device(bounds))
    counts = tally.counts()

    for block, rows in enumerate(np.split(np.arange(shots), bounds[1:-1])):
        kept = rows[answers.confidence[rows] != DISCARD]
        seen, failed = answers.take(kept), wrong[kept].any(axis=1)
        bins = [*ITERATION_BINS[ITERATION_BINS <= 10**9], np.inf]
        expected = {
            "shots": len(rows),
            "discards": len(rows) - len(kept),
            "errors": failed.sum(),
            "unconverged": (~seen.converged).sum(),
            "iterations": seen.iterations.sum(dtype=np.int64),
            "stage_shots": (seen.stage[:, None] >= np.arange(16)).sum(axis=0),
            "iteration_histogram": np.histogram(seen.iterations, bins)[0],
            "window_iteration_histogram": [0],
            "observable_errors": wrong[kept].sum(axis=0),
            "confidence_shots": np.histogram(seen.confidence, np.arange(82) / 2)[0],
            "confidence_errors": np.histogram(seen.confidence[failed], np.arange(82) / 2)[0],
        }
        np.testing.assert_equal({name: each[block] for name, each in counts.items()}, expected)
