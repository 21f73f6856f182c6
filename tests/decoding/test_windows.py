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


@pytest.mark.parametrize(("width", "step"), [(3, 1), (4, 4), (5, 2)])
def test_it_answers_as_a_plain_loop_over_windows_does(width, step, backend):
    """The loop follows Gong et al. The priors differ, so that no two solutions weigh the same."""
    whole = built_in("repetition", 0.04, distance=5, rounds=11)
    priors = whole.priors * np.random.default_rng(0).uniform(0.5, 1, whole.num_faults)
    model, (events, _) = Model(whole.checks, whole.observables, priors), stim_shots(whole, 300)
    effects = sparse.vstack([model.checks, model.observables]).toarray()
    begins, state = effects.argmax(axis=0) // 4, np.pad(events, ((0, 0), (0, 1)))
    for first in range(0, 12 - width + step, step):
        rows, end = slice(4 * first, 4 * min(12, first + width)), first + width
        columns = np.flatnonzero((begins >= first) & (begins < end))
        is_kept = begins[columns] < (end if end >= 12 else first + step)
        outcomes = np.vstack([effects[rows][:, columns], effects[:, columns] * is_kept])
        window = Model.merged(sparse.csc_array(outcomes), priors[columns], rows.stop - rows.start)
        state ^= Decoder(window, Matching(), threads=1).decode(state[:, rows]).observables
    assert not state[:, :-1].any()

    settings = Window(width=width, step=step, decoder=Matching())
    found = Decoder(model, settings, backend=backend, threads=1).decode(events)
    np.testing.assert_array_equal(found.observables, state[:, -1:])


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
def test_any_decoder_is_about_as_good_in_windows_as_on_the_whole(decoder, backend):
    windowed = failures(LONG, Window(width=6, step=3, decoder=decoder), backend)
    assert windowed.sum() > 50
    assert not significantly_worse(windowed, failures(LONG, decoder, backend))


@pytest.mark.parametrize("decoder", [OSD, Ensemble(members=2), Matching()], ids=lambda d: d.kind)
def test_corrections_explain_the_whole_shot_and_change_no_answer(decoder, backend):
    events = stim_shots(LONG, 200)[0]
    windowed = Decoder(LONG, Window(width=4, step=2, decoder=decoder), backend=backend, threads=1)
    found = windowed.decode(events, corrections=True)
    np.testing.assert_array_equal(found.observables, windowed.decode(events).observables)
    np.testing.assert_array_equal(syndromes_of(LONG.checks, found.corrections), events)
    flips = syndromes_of(LONG.observables, found.corrections)
    np.testing.assert_array_equal(flips, found.observables)


def test_observables_in_both_bases_are_both_committed(backend):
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
        for settings in (BASIS_OSD, Window(width=6, step=3, decoder=BASIS_OSD))
    )
    assert not any(map(significantly_worse, windowed.T, whole.T))


def test_a_shots_own_priors_reach_each_window(backend):
    rng = np.random.default_rng(0)
    is_erased = rng.random((200, LONG.num_faults)) < 0.01
    faults = is_erased & (rng.random(is_erased.shape) < 0.5)
    decoder = Decoder(LONG, Window(width=5, step=2, decoder=OSD), backend=backend)
    events, truth = (syndromes_of(matrix, faults) for matrix in (LONG.checks, LONG.observables))
    told = decoder.decode(events, priors=np.where(is_erased, 0.5, 1e-9))
    assert (told.observables != truth).sum() < 4
    assert (decoder.decode(events).observables != truth).sum() > 20


def test_windows_that_are_alike_share_one_decoder():
    views = Views(built_in("surface", 0.001, distance=3, rounds=200))
    windows = Windows.of(views, Window(width=6, step=3, decoder=BASIS_OSD))
    assert len(windows.places) == 66
    assert len(windows.kinds) <= 5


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


def test_the_default_uses_windows_only_along_time():
    assert windows_of(default_decoder(LONG))
    assert not windows_of(default_decoder(built_in("surface", 0.006, distance=3)))
    line = np.eye(100, 101) + np.eye(100, 101, 1)
    assert not windows_of(default_decoder(Model.from_matrices(line, 0.1, np.ones((1, 101)))))


def test_the_default_corrects_every_lone_fault_of_a_long_dem(backend):
    dem = memory_circuit("surface", 0.001, distance=3, rounds=14).detector_error_model()
    model = Model.from_dem(stim.DetectorErrorModel(str(dem.flattened())))
    found = Decoder(model, windows_of(default_decoder(model))[0], backend=backend)
    predicted = found.decode(model.checks.T.toarray()).observables
    np.testing.assert_array_equal(predicted, model.observables.T.toarray())
