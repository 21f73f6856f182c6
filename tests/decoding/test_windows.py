from itertools import pairwise

import numpy as np
import pytest
import stim
from pydantic import ValidationError
from scipy import sparse

from shotmill import (
    Cascade,
    Decoder,
    Ensemble,
    Lookup,
    Matching,
    MinSum,
    Model,
    Relay,
    ShotmillError,
    Sinter,
    Sweep,
    Table,
    Window,
    collect,
    css_circuit,
    default_decoder,
    memory_circuit,
    replay,
)
from shotmill.decoding.nesting import windows_of
from shotmill.decoding.views import Views
from shotmill.decoding.windows import Windows
from support import built_in, significantly_worse, stim_shots, syndromes_of

OSD = MinSum(max_iterations=10, scale=0.8, osd_order=5)
BASIS_OSD = OSD.model_copy(update={"detectors": "basis"})
LONG = built_in("surface", 0.006, distance=3, rounds=14)
ANY_WAY = pytest.mark.parametrize(
    "way",
    [{"width": 6, "step": 3}, {"width": 6, "step": 3, "parallel": True}],
    ids=["sliding", "parallel"],
)


def failures(model, settings, backend, shots=2000):
    events, truth = stim_shots(model, shots)
    found = Decoder(model, settings, backend=backend, threads=1).decode(events)
    return (found.observables != truth).any(axis=1)


@pytest.mark.parametrize(
    ("code", "options"),
    [("surface", {"distance": 7}), ("repetition", {"distance": 5}), ("bb72", {})],
)
def test_the_layers_of_a_memory_are_its_rounds(code, options):
    model = built_in(code, 0.001, rounds=6, **options)
    sizes = np.diff(Views(Model(model.checks, model.observables, model.priors)).layers)
    each_round = {"surface": 48, "repetition": 4, "bb72": 72}[code]
    at_ends = each_round if code == "repetition" else each_round // 2
    assert sizes.tolist() == [at_ends, *[each_round] * 5, at_ends]


def test_detectors_that_never_fire_make_no_layers_of_their_own():
    model = built_in("surface", 0.001, distance=3, rounds=60)
    padded = sparse.vstack([sparse.csc_array((500, model.num_faults)), model.checks])
    views = Views(Model.from_matrices(padded, model.priors, model.observables))
    assert np.diff(views.layers).tolist() == [504, *[8] * 59, 4]
    assert views.distance == 3


class PlainLoop:
    """Windows of a repetition code, one at a time on dense matrices. The priors differ, so that no
    two solutions weigh the same."""

    def __init__(self):
        whole = built_in("repetition", 0.04, distance=5, rounds=11)
        priors = whole.priors * np.random.default_rng(0).uniform(0.5, 1, whole.num_faults)
        self.model = Model(whole.checks, whole.observables, priors)
        self.events = stim_shots(whole, 300)[0]
        self.effects = sparse.vstack([whole.checks, whole.observables]).toarray()
        self.begins = self.effects.argmax(axis=0) // 4
        self.ends = 11 - self.effects[-2::-1].argmax(axis=0) // 4
        self.state = np.pad(self.events, ((0, 0), (0, 1)))

    def committed(self, first, end, is_decoded, is_kept):
        """What the kept faults of a window's answer do."""
        rows, effects = slice(4 * first, 4 * min(12, end)), self.effects[:, is_decoded]
        outcomes = sparse.csc_array(np.vstack([effects[rows], effects * is_kept[is_decoded]]))
        window = Model.merged(outcomes, self.model.priors[is_decoded], rows.stop - rows.start)
        return Decoder(window, Matching(), threads=1).decode(self.state[:, rows]).observables

    def check(self, backend, **way):
        assert not self.state[:, :-1].any()
        decoder = Decoder(self.model, Window(**way, decoder=Matching()), backend=backend, threads=1)
        np.testing.assert_array_equal(decoder.decode(self.events).observables, self.state[:, -1:])


@pytest.mark.parametrize(("width", "step"), [(3, 1), (4, 4), (5, 2)])
def test_sliding_windows_answer_as_gong_et_als_loop_does(width, step, backend):
    loop = PlainLoop()
    for first in range(0, 12 - width + step, step):
        end = first + width
        is_kept = loop.begins < (end if end >= 12 else first + step)
        loop.state ^= loop.committed(
            first, end, (loop.begins >= first) & (loop.begins < end), is_kept
        )
    loop.check(backend, width=width, step=step)


@pytest.mark.parametrize(
    ("half", "step", "cuts"), [(1, 1, range(1, 10)), (2, 3, [3, 6]), (3, 2, [2, 4, 6])]
)
def test_parallel_windows_answer_as_a_plain_loop_does(half, step, cuts, backend):
    loop, crossings = PlainLoop(), False
    for cut in cuts:
        first, end = max(0, cut - half), cut + half
        is_near = (loop.ends >= first) & (loop.begins < end)
        crossings ^= loop.committed(first, end, is_near, (loop.begins < cut) & (loop.ends >= cut))
    loop.state ^= crossings
    for first, end in pairwise([0, *cuts, 12]):
        is_inside = (loop.begins >= first) & (loop.ends < end)
        loop.state ^= loop.committed(first, end, is_inside, is_inside)
    loop.check(backend, width=2 * half, step=step, parallel=True)


@pytest.mark.parametrize(
    "decoder",
    [
        OSD,
        Relay(detectors="correlated", legs=3, osd_order=0),
        Ensemble(members=2),
        Matching(),
        Sinter(decoder="pymatching-correlated"),
        Cascade(stages=[Lookup(), BASIS_OSD]),
    ],
    ids=lambda each: each.kind,
)
@ANY_WAY
def test_any_decoder_is_about_as_good_in_windows_as_on_the_whole(decoder, way, backend):
    windowed = failures(LONG, Window(**way, decoder=decoder), backend)
    assert windowed.sum() > 50
    assert not significantly_worse(windowed, failures(LONG, decoder, backend))


@pytest.mark.parametrize("decoder", [OSD, Ensemble(members=2), Matching()], ids=lambda d: d.kind)
@ANY_WAY
def test_corrections_explain_the_whole_shot_and_change_no_answer(decoder, way, backend):
    events = stim_shots(LONG, 200)[0]
    windowed = Decoder(LONG, Window(**way, decoder=decoder), backend=backend, threads=1)
    found = windowed.decode(events, corrections=True)
    np.testing.assert_array_equal(found.observables, windowed.decode(events).observables)
    np.testing.assert_array_equal(syndromes_of(LONG.checks, found.corrections), events)
    flips = syndromes_of(LONG.observables, found.corrections)
    np.testing.assert_array_equal(flips, found.observables)


@ANY_WAY
def test_observables_in_both_bases_are_both_committed(way, backend):
    z, x = (built_in("surface", 0.006, distance=3, rounds=12, basis=basis) for basis in "ZX")
    order = np.argsort(np.tile(np.arange(z.num_detectors), 2), kind="stable")
    checks = sparse.block_diag([z.checks, x.checks], "csr")[order]
    model = Model.from_matrices(
        checks, np.append(z.priors, x.priors), sparse.block_diag([z.observables, x.observables])
    )
    in_basis = np.append(~z.other_basis, x.other_basis)[order]
    model = model.with_basis(np.flatnonzero(in_basis))
    events, truth = map(np.hstack, zip(stim_shots(z, 1500), stim_shots(x, 1500), strict=True))
    whole, windowed = (
        Decoder(model, settings, backend=backend).decode(events[:, order]).observables != truth
        for settings in (BASIS_OSD, Window(**way, decoder=BASIS_OSD))
    )
    assert not any(map(significantly_worse, windowed.T, whole.T))


@ANY_WAY
def test_a_shots_own_priors_reach_each_window(way, backend):
    rng = np.random.default_rng(0)
    is_erased = rng.random((200, LONG.num_faults)) < 0.01
    faults = is_erased & (rng.random(is_erased.shape) < 0.5)
    decoder = Decoder(LONG, Window(**way, decoder=OSD), backend=backend)
    events, truth = (syndromes_of(matrix, faults) for matrix in (LONG.checks, LONG.observables))
    told = decoder.decode(events, priors=np.where(is_erased, 0.5, 1e-9))
    assert (told.observables != truth).sum() < 4
    assert (decoder.decode(events).observables != truth).sum() > 20


@pytest.mark.parametrize(("parallel", "count", "turns"), [(False, 66, 66), (True, 131, 2)])
def test_windows_that_are_alike_share_one_decoder(parallel, count, turns):
    views = Views(built_in("surface", 0.001, distance=3, rounds=200))
    windows = Windows.of(views, Window(width=6, step=3, parallel=parallel, decoder=BASIS_OSD))
    assert len(windows.places) == count
    assert len({place.turn for place in windows.places}) == turns
    assert len(windows.kinds) <= 8


def test_iterations_are_counted_by_window(backend):
    fixed = MinSum(max_iterations=7, early_exit=False)
    settings = Cascade(stages=[Lookup(), Window(width=7, step=4, decoder=fixed)])
    found = Decoder(LONG, settings, backend=backend).decode(stim_shots(LONG, 100)[0])
    assert set(found.stage) == {0, 1}
    expected = np.where(found.stage[:, None] == 1, [7, 7, 7], -1)
    np.testing.assert_array_equal(found.window_iterations, expected)
    np.testing.assert_array_equal(found.iterations, 21 * found.stage)


def test_a_sweep_labels_counts_and_replays_windows(cluster, tmp_path):
    inner = {"kind": "min_sum", "max_iterations": 5, "early_exit": False}
    sweep = Sweep(
        stop={"max_shots": 500},
        problems={"code": "surface", "distance": 3, "rounds": 9, "p": 0.01},
        decoders=[
            {"kind": "window", "width": 4, "step": 2, "decoder": inner},
            {"kind": "window", "width": 6, "step": 2},
        ],
    )
    dataset = collect(sweep, tmp_path / "a.zarr", scheduler=cluster.scheduler_address)
    narrow, wide = (dataset.sel(window_width=width) for width in (4, 6))
    assert narrow.window_iteration_histogram.sel(window_iteration_bin=5) == 4 * 500
    assert narrow.iteration_histogram.sel(iteration_bin=20) == 500
    assert wide.window_iteration_histogram.sum() == 3 * 500
    assert 0 < wide.errors.item() < narrow.errors.item()
    failed = replay(wide)
    again = Decoder(failed.model, failed.settings).decode(failed.events)
    assert (again.observables != failed.observables).all()


def test_a_model_with_no_time_axis_and_a_gap_between_windows_are_refused():
    checks = (np.arange(1, 8) >> np.arange(3)[:, None]) & 1
    steane = Model.from_circuit(css_circuit(checks, checks, 0.01))
    with pytest.raises(ShotmillError, match="no time axis"):
        Decoder(steane, Window(width=2, step=1, decoder=Table()), backend="cpu")
    with pytest.raises(ValidationError, match=r"step \(3\) is more than width \(2\)"):
        Window(width=2, step=3)
    with pytest.raises(ValidationError, match="both sides of a parallel cut"):
        Window(width=1, step=3, parallel=True)


def test_the_default_uses_windows_only_along_time():
    assert windows_of(default_decoder(built_in("surface", 0.006, distance=3, rounds=60)))
    assert not windows_of(default_decoder(built_in("surface", 0.006, distance=3)))
    line = np.eye(100, 101) + np.eye(100, 101, 1)
    assert not windows_of(default_decoder(Model.from_matrices(line, 0.1, np.ones((1, 101)))))


def test_the_default_corrects_every_lone_fault_of_a_long_dem(backend):
    dem = memory_circuit("surface", 0.001, distance=3, rounds=50).detector_error_model()
    model = Model.from_dem(stim.DetectorErrorModel(str(dem.flattened())))
    found = Decoder(model, windows_of(default_decoder(model))[0], backend=backend)
    predicted = found.decode(model.checks.T.toarray()).observables
    np.testing.assert_array_equal(predicted, model.observables.T.toarray())
