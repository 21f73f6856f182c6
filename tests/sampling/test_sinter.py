import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import sinter

from shotmill import MinSum, ShotmillError, SinterDecoder, SinterSampler, memory_circuit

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
