import numpy as np
import pytest
import sinter
import stim
from scipy.stats import fisher_exact

from shotmill import Cascade, Decoder, MinSum, Model, ShotmillError, Sinter, memory_circuit
from shotmill.decoding import bits
from shotmill.decoding.cpu.backend import CpuBackend
from shotmill.decoding.devices import open_backend
from shotmill.sampling.experiment import Experiment, Job
from shotmill.sampling.for_sinter import SinterSampler
from shotmill.sampling.shots import split_row
from support import built_in, dem_model, stim_shots

MIN_SUM = MinSum(precision="float32", max_iterations=10)
CHOSEN = [0, 31, 32, 70, 119]  # in several words


def surface():
    return built_in("surface", 0.008, distance=5).postselect(CHOSEN)


@pytest.mark.parametrize("settings", [MIN_SUM, Cascade(stages=[MIN_SUM, MIN_SUM])])
@pytest.mark.parametrize("workspace_bytes", [1 << 12, 1 << 24])
def test_each_block_counts_only_its_kept_shots(backend, settings, workspace_bytes):
    model, device = surface(), open_backend(backend)
    job, bounds = Job.of(model, settings, seed=3), np.array([1000, 1001, 1016, 1500, 1500, 1800])
    device.workspace_bytes = workspace_bytes
    found = Experiment(job, device).run(bounds)

    events, truth = split_row(job.source.sampler(CpuBackend())(1000, 800), model.num_detectors)
    events, truth = bits.unpack(events, model.num_detectors), bits.unpack(truth, 1)
    result = Decoder(model, settings, backend="cpu").decode(events)
    kept = ~events[:, CHOSEN].any(axis=1)
    failed = kept & (result.observables != truth).any(axis=1)
    assert 0 < failed.sum() < kept.sum() < 700
    assert found.failed_shots.tolist() == (1000 + np.flatnonzero(failed)).tolist()
    for row, block in enumerate(np.split(np.arange(800), bounds[1:-1] - 1000)):
        assert found.counts["discards"][row] == (~kept[block]).sum()
        assert found.counts["errors"][row] == failed[block].sum()
        assert found.counts["iterations"][row] == (result.iterations * kept)[block].sum()


def test_rates_are_those_of_stims_shots():
    pymatching = pytest.importorskip("pymatching")
    model, shots = surface(), 20_000
    job = Job.of(model, Sinter(decoder="pymatching"), seed=0)
    counts = Experiment(job, CpuBackend()).run(np.array([0, shots])).counts

    events, truth = stim_shots(model, shots)
    kept = ~events[:, CHOSEN].any(axis=1)
    dem = model.circuit.detector_error_model(decompose_errors=True)
    errors = (pymatching.Matching(dem).decode_batch(events[kept]) != truth[kept]).sum()
    for ours, theirs in (
        (counts["discards"][0], (~kept).sum()),
        (counts["errors"][0], errors),
    ):
        assert theirs > 200
        assert fisher_exact([[ours, shots - ours], [theirs, shots - theirs]]).pvalue > 0.001


def test_a_sinter_sampler_discards_by_the_tasks_mask(backend):
    def discards(mask):
        circuit = stim.Circuit("M(1) 0\nM 1\nDETECTOR rec[-1]\nDETECTOR rec[-2]")
        task = sinter.Task(circuit=circuit, postselection_mask=np.array([mask], np.uint8))
        return SinterSampler(MIN_SUM, backend).compiled_sampler_for_task(task).sample(50).discards

    assert (discards(0b01), discards(0b10)) == (0, 50)


def test_every_shot_may_be_discarded(backend):
    job = Job.of(dem_model("error(1) D0;error(0.3) L0").postselect([0]), MIN_SUM, seed=0)
    found = Experiment(job, open_backend(backend)).run(np.array([0, 16, 100]))
    totals = {name: each.sum() for name, each in found.counts.items() if each.any()}
    assert totals == {"shots": 100, "discards": 100}


def test_the_fourth_coordinate_marks_what_it_does_for_sinter():
    circuit = stim.Circuit(
        """M(0.1) 0
        DETECTOR(0, 0, 0, 1) rec[-1]
        DETECTOR(1, 1, 1) rec[-1]
        REPEAT 3 {
            DETECTOR(1, 1, 1, -1, 5) rec[-1]
            SHIFT_COORDS(0, 0, 0, 1)
        }"""
    )
    dem = circuit.detector_error_model()
    mask = np.unpackbits(sinter.post_selection_mask_from_4th_coord(dem), bitorder="little")
    for model in (Model.from_circuit(circuit), Model.from_dem(dem)):
        found = model.postselect("fourth_coordinate").postselected
        assert found.tolist() == np.flatnonzero(mask).tolist() == [0, 2, 4]


def test_only_a_different_set_of_detectors_makes_a_different_model():
    model = Model.from_circuit(memory_circuit("repetition", 0.01, distance=3))
    choices = [], [1], [2], [1, 2], [2, 1, 1]
    none, *others, reordered = (model.postselect(each).fingerprint for each in choices)
    assert none == model.fingerprint
    assert len({none, *others}) == 4
    assert reordered == others[-1]
    for nonsense in ([-1], [True, False], "all"):
        with pytest.raises(ShotmillError, match="postselect"):
            model.postselect(nonsense)
