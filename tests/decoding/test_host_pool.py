import multiprocessing
import os
import subprocess
import sys
import time

import loky
import numpy as np
import psutil
import pytest

from shotmill import ShotmillError
from shotmill.decoding import host_pool
from shotmill.decoding.host_pool import HostDecoder

pytestmark = pytest.mark.skipif(loky.cpu_count() < 2, reason="needs two cores")

SCRIPT = """
import os, sys, time
import numpy as np
import shotmill

print("started", flush=True)

class Slow:
    def compile_decoder_for_dem(self, dem):
        return self

    def decode_shots_bit_packed(self, bit_packed_detection_event_data):
        time.sleep(0.01 * len(bit_packed_detection_event_data))
        return bit_packed_detection_event_data & 1

def decoders():
    return {"slow": Slow()}

model = shotmill.Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1, [[1, 0, 0]])
settings = shotmill.Sinter(decoder="slow", module_function="__main__:decoders")
events = np.random.default_rng(0).integers(2, size=(200, 2))
result = shotmill.Decoder(model, settings, backend="cpu", threads=2).decode(events)
print(np.array_equal(result.observables, events[:, :1]), flush=True)
time.sleep(600)
"""


def slow_decoder(trouble=None):
    """It answers each shot with its number and the process that decoded it."""
    parent = os.getpid()

    def decode(shots):
        time.sleep(0.005 * len(shots))
        if trouble and os.getpid() != parent:
            trouble()
        return shots, np.full(len(shots), os.getpid())

    return lambda: decode


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(host_pool, "_START_SECONDS", 0)
    monkeypatch.setattr(host_pool, "_MOST_TASK_SECONDS", 0.02)


@pytest.mark.parametrize(("cores", "shots"), [(2, 10), (2, 0), (1, 60)])
def test_a_small_batch_or_one_core_starts_no_process(cores, shots):
    found, processes = HostDecoder(slow_decoder(), "slow", cores)(np.arange(shots))
    assert found.tolist() == list(range(shots))
    assert set(processes) <= {os.getpid()}


def test_a_daemon_such_as_a_dask_worker_spreads_a_large_batch(impatient, monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    decoder, seen = HostDecoder(slow_decoder(), "slow", 2), set()
    while len(seen - {os.getpid()}) < 2:  # One process may start well before the other.
        found, processes = decoder(np.arange(60))
        assert found.tolist() == list(range(60))
        seen |= set(processes)


def test_a_decoder_that_raises_or_dies_is_named_and_the_next_one_works(impatient):
    with pytest.raises(ShotmillError, match="mine raised ZeroDivisionError: division by zero"):
        HostDecoder(slow_decoder(lambda: 1 / 0), "mine", 2)(np.arange(60))
    with pytest.raises(ShotmillError, match="a process died while mine was decoding"):
        HostDecoder(slow_decoder(lambda: os._exit(3)), "mine", 2)(np.arange(60))
    assert HostDecoder(slow_decoder(), "mine", 2)(np.arange(60))[1][-1] != os.getpid()


@pytest.mark.slow
def test_a_script_needs_no_guard_and_leaves_no_process_when_it_is_killed(tmp_path):
    (path := tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, path], stdout=subprocess.PIPE, text=True) as script:
        try:
            assert [script.stdout.readline() for _ in range(2)] == ["started\n", "True\n"]
            children = psutil.Process(script.pid).children(recursive=True)
        finally:
            script.kill()
        assert len(children) >= 2
        assert script.stdout.read() == ""  # The pipe closes when the last child has ended.
