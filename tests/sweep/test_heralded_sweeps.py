"""Sweeps of circuits with heralded noise."""

import numpy as np

from shotmill import Decoder, Sweep, collect, replay
from shotmill.decoding import bits
from shotmill.decoding.devices import open_backend
from shotmill.sampling.shots import CircuitSource
from support import syndromes_of

# A repetition code fails half of the time that all three of its bits are erased, and never else.
CIRCUIT = """
HERALDED_ERASE(0.6) 0 1 2
DETECTOR rec[-1]
DETECTOR rec[-2]
DETECTOR rec[-3]
M 0 1 2
DETECTOR rec[-1] rec[-2]
DETECTOR rec[-2] rec[-3]
OBSERVABLE_INCLUDE(0) rec[-1]
"""


def test_a_sweep_uses_heralds_and_its_shots_replay(cluster, tmp_path):
    (file := tmp_path / "erased.stim").write_text(CIRCUIT)
    sweep = Sweep(stop={"max_shots": 4000}, problems=[{"files": str(file)}])
    ds = collect(sweep, tmp_path / "a.zarr", backend="cpu", scheduler=cluster.scheduler_address)
    shots = replay(point := ds.isel(point=0), range(4000))
    failed = (
        Decoder(shots.model, shots.settings).decode(shots.events).observables != shots.observables
    )[:, 0]
    assert point.errors == failed.sum()
    assert abs(failed.mean() - 0.6**3 / 2) < 0.015
    assert shots.events[failed, :3].all()
    assert np.array_equal(syndromes_of(shots.model.checks, shots.faults), shots.events)
    assert np.array_equal(shots.faults.sum(axis=1), shots.events[:, :3].sum(axis=1))

    # A point whose shots Stim drew has the model's own fingerprint.
    assert point.model != shots.model.fingerprint
    old = replay(point.assign_coords(model=shots.model.fingerprint), range(50))
    rows = CircuitSource.of(shots.model, 0).sampler(open_backend("cpu"))(0, 50)
    assert old.faults is None
    assert np.array_equal(old.events, bits.unpack(rows[:, :1], 5))
