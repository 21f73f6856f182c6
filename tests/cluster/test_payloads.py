"""What is sent to a worker comes back as it was, and a long model's job is small."""

import pickle

import numpy as np

from shotmill import Model, memory_circuit
from shotmill.cluster.payloads import pack, unpack


def test_arrays_of_every_kind_come_back_to_the_bit():
    noise = np.random.default_rng(0).integers(256, size=2_400_000, dtype=np.uint8)
    arrays = [noise.view(dtype) for dtype in ("u1", "i4", ">i4", "f8", "c16", "S3")]
    arrays += [noise > 9, noise.reshape(2, -1).T, noise[::2], noise[:0], noise[:9]]
    for found, array in zip(unpack(pack(arrays)), arrays, strict=True):
        assert (found.dtype, found.shape) == (array.dtype, array.shape)
        assert found.tobytes() == array.tobytes()
        assert found.flags.writeable


def test_a_long_model_is_sent_in_a_small_share_of_its_size():
    model = Model.from_circuit(memory_circuit("bb72", 0.001, rounds=120)).without_source
    payload = pack(model)
    assert len(payload) < len(pickle.dumps(model)) / 10
    assert unpack(payload).fingerprint == model.fingerprint
