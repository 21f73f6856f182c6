from itertools import islice, pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotmill import Cascade, MinSum, Sinter, Stop
from shotmill.cluster.worker import SharedClock
from shotmill.sampling.blocks import block_edges, round_up
from shotmill.sampling.counters import ITERATION_HISTOGRAM
from shotmill.sampling.experiment import Batch, BlockCounts
from shotmill.sweep.batch_sizes import BatchSizer
from shotmill.sweep.totals import PointTotals

BINS = len(ITERATION_HISTOGRAM.labels(MinSum(), 1))


def batch(start, stop, every=97, cost=1e-6):
    """Shots whose index is a multiple of `every` fail."""
    edges = block_edges(start, stop)
    shots = np.diff(edges)
    counts = {"shots": shots, "errors": np.diff(-(-edges // every)), "iterations": shots}
    counts["iteration_histogram"] = np.zeros((len(shots), BINS), np.int64)
    counts["iteration_histogram"][:, 1] = shots
    failed = np.array(range(start + -start % every, stop, every)[:100_000], np.int64)
    return Batch(start, stop, BlockCounts(counts, failed), (stop - start) * cost, "test")


def ledger(stored=(), **limits):
    return PointTotals(Stop(**limits), MinSum(), 1, dict(stored))


@given(st.integers(0, 2**26), st.integers(1, 2**22), st.integers(1, 2**22))
def test_blocks_depend_on_the_shot_index_alone(start, first, second):
    middle, stop = round_up(start + first), round_up(start + first) + second
    joined = [*block_edges(start, middle), *block_edges(middle, stop)[1:]]
    assert joined == block_edges(start, stop).tolist()
    assert all(round_up(int(edge)) == edge for edge in joined[1:-1])


@given(st.sets(st.integers(1, 30_000), max_size=8), st.randoms(), st.integers(1, 300))
def test_a_point_ends_with_the_block_that_reaches_max_errors(cuts, random, max_errors):
    batches = [batch(*span) for span in pairwise(sorted({0, 40_000, *map(round_up, cuts)}))]
    random.shuffle(batches)
    book = ledger(max_errors=max_errors)
    for each in batches:
        book.add(each)
    assert book.finished
    assert book.shots == round_up(97 * (max_errors - 1) + 1)
    assert book.errors == len(range(0, book.shots, 97))
    kept = [index for name, index in book.counts().items() if name.startswith("failed")]
    assert kept == list(range(0, book.shots, 97))[:100]


def test_discards_are_counted_up_to_the_last_block_kept():
    halved = batch(0, 4096)
    halved.blocks.counts["discards"] = halved.blocks.counts["shots"] // 2
    book = ledger(max_errors=2)
    book.add(halved)
    assert (book.shots, book.counts()["discards"]) == (112, 56)
    resumed = ledger(book.counts(), max_shots=512)
    resumed.add(batch(112, 512))
    assert (resumed.shots, resumed.counts()["discards"]) == (512, 56)


def test_a_point_cut_short_inside_its_last_block_finishes_that_block():
    cut = ledger(max_errors=2, max_shots=100)
    cut.add(batch(0, 100))
    resumed = ledger(cut.counts(), max_errors=2)
    assert cut.finished
    assert not resumed.finished
    resumed.add(batch(100, 512))
    assert (resumed.shots, resumed.errors, resumed.finished) == (112, 2, True)


@pytest.mark.parametrize("cost", [1e-8, 1e-5, 1e-2])
def test_batches_come_to_a_steady_length_whatever_a_shot_costs(cost):
    book = ledger(max_seconds=20)
    pace, lengths = BatchSizer(book, "cpu"), []
    while not book.finished:
        done = batch(*pace.take(workers=1), cost=cost)
        pace.observe(done)
        book.add(done)
        lengths.append(done.seconds)
    assert 0.2 < np.median(lengths) < 1
    assert 20 <= book.seconds < 20.5


def run_baseline(backend, cost, workers=1, **limits):
    """Each worker holds three batches. Returns the totals, and the seconds of each batch sent."""
    cascade = Cascade(stages=[MinSum(), Sinter(decoder="slow")])
    book = PointTotals(Stop(**limits), cascade, 1, {})
    sizer, out, sent = BatchSizer(book, backend), [], []
    while not book.finished:
        while len(out) < 3 * workers and (shots := sizer.take(workers)):
            out.append(batch(*shots, cost=cost))
            sent.append(out[-1].seconds)
        sizer.observe(out[0])
        book.add(out.pop(0))
    return book, sent


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("cost", [1e-6, 0.025, 1.5])
def test_a_baseline_of_any_speed_keeps_to_max_seconds(backend, workers, cost):
    _, sent = run_baseline(backend, cost, workers, max_seconds=8)
    assert 8 <= sum(sent) + 1e-9 < 8.01 + cost
    assert len(sent) < 150


@pytest.mark.parametrize("cost", [1e-6, 1e-3, 1.5])
def test_a_baseline_ends_with_the_block_that_reaches_max_errors(cost):
    book, sent = run_baseline("cpu", cost, max_errors=100)
    assert book.shots == round_up(99 * 97 + 1)
    assert len(sent) < 50 + 4 * book.seconds


def test_a_gpus_batches_outgrow_a_large_fixed_cost():
    book = ledger(max_seconds=200)
    sizer = BatchSizer(book, "gpu")
    while not book.finished:
        done = batch(*sizer.take(workers=1), cost=1e-5)
        sizer.observe(done := done._replace(seconds=done.seconds + 2))
        book.add(done)
    assert book.shots * 1e-5 > 0.6 * book.seconds


def test_no_time_is_promised_before_an_error_is_seen():
    book = ledger({"shots": 4096}, max_errors=100)
    assert BatchSizer(book, "cpu").shots_left() == np.inf


def test_one_point_is_spread_over_every_worker():
    book = ledger(max_shots=100_000)
    pace, first = BatchSizer(book, "cpu"), batch(0, 50_000)
    pace.observe(first)
    assert len(list(iter(lambda: pace.take(workers=8), None))) == 8


def test_a_thousand_workers_are_not_sent_brief_batches():
    sizer = BatchSizer(ledger(max_shots=10**11), "cpu", work=1e4)
    rounds = []
    while not rounds or len(rounds[-1]) < 1000:
        rounds.append(list(islice(iter(lambda: sizer.take(workers=1000), None), 1000)))
        for shots in rounds[-1][:20]:
            sizer.observe(batch(*shots, cost=1e-6))
    assert list(map(len, rounds)) == [16, 16, 1000]
    assert min(stop - start for start, stop in rounds[-1]) * 1e-6 > 5


def test_overlapping_batches_share_their_time(monkeypatch):
    monkeypatch.setattr("time.perf_counter", iter([0, 1, 5, 7]).__next__)
    clock = SharedClock()
    with clock.measure() as outer, clock.measure() as inner:
        pass
    assert (outer, inner) == ([5], [2])


def test_a_batchs_counts_stay_small_with_very_many_observables():
    sizer = BatchSizer(PointTotals(Stop(max_shots=10**9), MinSum(), 100_000, {}), "gpu", work=1)
    sizer.observe(batch(0, 10**6))
    for _ in range(20):
        assert len(block_edges(*sizer.take(workers=1))) * 100_000 * 8 < 40e6
