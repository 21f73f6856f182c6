import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sinter
import stim
from sinter._decoding._stim_then_decode_sampler import classify_discards_and_errors

from shotmill import (
    MinSum,
    Model,
    ShotmillError,
    Sinter,
    SinterDecoder,
    SinterSampler,
    memory_circuit,
    sinter_decoders,
)
from shotmill.decoding import bits
from shotmill.decoding.cpu.backend import CpuBackend
from shotmill.decoding.devices import open_backend
from shotmill.decoding.heralded import HeraldedRecipe
from shotmill.sampling.experiment import Experiment, Job
from shotmill.sampling.shots import split_row
from wary_decoder import Wary

CIRCUIT = memory_circuit("surface", 0.01, distance=3)


def test_sinters_command_line_runs_our_decoders(tmp_path):
    CIRCUIT.to_file(tmp_path / "d=3.stim")
    ours = ["shotmill-bp-osd", "shotmill-bp-osd-sampler", "shotmill-relay-basis-sampler"]
    command = "collect --circuits d=3.stim --max_shots 20000 --processes 2 --quiet"
    subprocess.run(
        [
            *(Path(sys.executable).with_name("sinter"), *command.split()),
            *("--custom_decoders_module_function", "shotmill:sinter_decoders"),
            *("--save_resume_filepath", "out.csv", "--decoders", "pymatching", *ours),
        ],
        cwd=tmp_path,
        check=True,
    )
    stats = {each.decoder: each for each in sinter.read_stats_from_csv_files(tmp_path / "out.csv")}
    for name in ours:
        assert stats[name].shots == 20_000
        assert stats[name].errors == pytest.approx(stats["pymatching"].errors, rel=0.25)


def sampled(backend, batches=10):
    compiled = SinterSampler(MinSum(), backend).compiled_sampler_for_task(
        sinter.Task(circuit=CIRCUIT)
    )
    assert compiled.handles_throttling()
    return [compiled.sample(10**9) for _ in range(batches)]


def test_samplers_outgrow_sinters_batches_and_never_share_shots(backend):
    first, second = sampled(backend), sampled(backend)
    assert first[-1].shots > 1024
    assert [each.errors for each in first[:8]] != [each.errors for each in second[:8]]


def test_a_sampler_refuses_to_postselect_observables():
    task = sinter.Task(circuit=CIRCUIT, postselected_observables_mask=np.ones(1, np.uint8))
    with pytest.raises(ShotmillError, match="postselect"):
        SinterSampler(MinSum()).compiled_sampler_for_task(task)


def test_a_decoder_takes_no_shots(backend):
    dem = CIRCUIT.detector_error_model(decompose_errors=True)
    compiled = SinterDecoder(MinSum(), backend).compile_decoder_for_dem(dem=dem)
    flips = compiled.decode_shots_bit_packed(bit_packed_detection_event_data=np.zeros((0, 3), "u1"))
    assert (flips.shape, flips.dtype) == ((0, 1), np.uint8)


@pytest.mark.parametrize("name", ["auto", "auto-high", "bp-osd-basis"])
def test_a_dem_alone_is_enough_to_match_pymatching(name):
    dem = CIRCUIT.detector_error_model(decompose_errors=True)
    sampler = CIRCUIT.compile_detector_sampler(seed=0)
    events, truth = sampler.sample(3000, separate_observables=True, bit_packed=True)

    def errors(decoder):
        compiled = decoder.compile_decoder_for_dem(dem=dem)
        flips = compiled.decode_shots_bit_packed(bit_packed_detection_event_data=events)
        return (flips != truth).sum()

    theirs = errors(sinter.BUILT_IN_DECODERS["pymatching"])
    assert 0 < errors(sinter_decoders()[f"shotmill-{name}"]) < 1.15 * theirs


def test_a_decoders_discard_byte_counts_as_it_does_in_sinter(backend):
    settings = Sinter(decoder="wary", module_function="wary_decoder:decoders")
    model = Model.from_circuit(CIRCUIT)
    job = Job.of(model, settings, seed=0)
    counts = Experiment(job, open_backend(backend)).run(np.array([0, 2000])).counts

    events, truth = split_row(job.source.sampler(CpuBackend())(0, 2000), model.num_detectors)
    events, truth = bits.to_bytes(events, model.num_detectors), bits.to_bytes(truth, 1)
    for decoder in (Wary(), SinterDecoder(settings, backend)):
        compiled = decoder.compile_decoder_for_dem(dem=CIRCUIT.detector_error_model())
        discards, errors = classify_discards_and_errors(
            actual_obs=truth,
            predictions=compiled.decode_shots_bit_packed(bit_packed_detection_event_data=events),
            postselected_observables_mask=None,
            out_count_observable_error_combos=None,
            num_obs=1,
        )
        assert min(discards, errors) > 50
        assert (counts["discards"].item(), counts["errors"].item()) == (discards, errors)
    assert (counts["confidence_shots"].sum(), counts["unconverged"].item()) == (2000 - discards, 0)


def test_a_sampler_uses_heralds_only_with_the_circuits_own_dem():
    erasure = stim.Circuit("HERALDED_ERASE(0.1) 1\nDETECTOR rec[-1]")
    circuit = CIRCUIT.flattened()
    circuit.insert([each.name for each in circuit].index("TICK"), erasure)

    def uses_heralds(source):
        dem = source.detector_error_model(decompose_errors=True, approximate_disjoint_errors=True)
        task = sinter.Task(circuit=circuit, detector_error_model=dem)
        compiled = SinterSampler(MinSum(), "cpu").compiled_sampler_for_task(task)
        return isinstance(compiled._experiment._recipe, HeraldedRecipe)

    assert uses_heralds(circuit)
    assert not uses_heralds(stim.Circuit(str(circuit).replace("ERASE(0.1)", "ERASE(0.11)")))
