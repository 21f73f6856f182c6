import numpy as np
import pytest

from shotmill import Case, Decoder, Relay, Timing, benchmark
from shotmill.cluster.payloads import pack
from support import assert_same_answers, built_in, stim_shots

pytestmark = pytest.mark.gpu


def test_a_cuda_fault_fails_only_its_own_case(tmp_path):
    def poke(offset):
        import cupy

        source = 'extern "C" __global__ void poke(int* x, long long at) { x[at] = 1; }'
        values = cupy.zeros(4, np.int32)
        kernel = cupy.RawKernel(source, "poke")
        return Case.of_kernel(
            kernel, 1, 1, values, np.int64(offset), check=lambda: values[offset] == 1
        )

    dataset = benchmark(poke, {"offset": [0, 2**42, 3]}, tmp_path, timing=Timing(flush_l2=True))
    assert ["illegal" in text.lower() for text in dataset.failure.values] == [False, True, False]
    assert (dataset.sm_mhz.sel(offset=3).dropna("sample") > 0).all()
    assert dataset.device["sms"] > 0


def test_tuning_is_kept_and_changes_no_answer(tmp_path, monkeypatch):
    from shotmill.decoding.gpu import shapes

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    model = built_in("surface", 0.01, distance=3)
    events, decoder = stim_shots(model, 500)[0], Decoder(model, Relay(), backend="gpu")
    expected = decoder.decode(events)
    decoder.tune()
    assert_same_answers(decoder.decode(events), expected)

    (kept,) = tmp_path.rglob("*.json")
    monkeypatch.delattr(shapes, "time_shapes")
    Decoder(built_in("surface", 0.02, distance=3), Relay(legs=5), backend="gpu").tune()
    for content in ("[256, 1, false, 2]", "{damaged"):
        kept.write_text(content)
        assert_same_answers(Decoder(model, Relay(), backend="gpu").decode(events), expected)


def test_a_shape_that_answers_wrongly_is_passed_over():
    import cupy

    from shotmill.decoding.gpu.shapes import time_shapes

    def build(shape):
        return lambda *_: [cupy.full(4, shape == "wrong")] * 3

    assert list(time_shapes(["first", "wrong", "right"], build, None)) == ["first", "right"]


def test_a_long_point_is_tuned_on_its_worker_and_counts_the_same(tmp_path, monkeypatch):
    from shotmill.cluster import worker
    from shotmill.decoding.recipe import Recipe
    from shotmill.sampling.experiment import Job
    from shotmill.sampling.shots import shot_source

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(worker, "secede", lambda: None)
    monkeypatch.setattr(worker, "is_abandoned", lambda: False)
    model, plugin = built_in("surface", 0.01, distance=3), worker.DevicePlugin("gpu")
    plugin.setup(None)
    job = Job(shot_source(model, 0), Recipe.of(model, Relay(precision="float16")))
    short = plugin.decode("point", pack(job), 0, 5000)
    assert not list(tmp_path.rglob("*.json"))
    plugin._time_shapes_when_due(plugin._experiments["point"], seconds=1000)
    assert list(tmp_path.rglob("*.json"))
    np.testing.assert_equal(
        plugin.decode("point", None, 0, 5000).blocks.counts, short.blocks.counts
    )
