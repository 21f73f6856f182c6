import os

import numpy as np
import pytest

from commands import Command
from shotmill import Cascade, Decoder, MinSum, Relay, ShotmillError, Sweep, collect, load
from shotmill.cluster.certificates import make_certificates
from shotmill.cluster.hosting import local_cluster
from shotmill.cluster.pool import WorkerPool
from shotmill.sweep.run import open_run
from support import assert_same_answers, built_in, counts_of, small_sweep, stim_shots

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("bit_packed", [False, True])
@pytest.mark.parametrize("backend", ["gpu", "cpu"])
def test_cupy_events_get_cupy_answers(backend, bit_packed):
    import cupy

    model = built_in("surface", 0.01, distance=3)
    events = stim_shots(model, 100)[0]
    events = np.packbits(events, axis=1, bitorder="little") if bit_packed else events
    decoder = Decoder(model, MinSum(osd_order=0), backend=backend)
    options = {"bit_packed": bit_packed, "corrections": True, "posteriors": True}
    result = decoder.decode(cupy.asarray(events), **options)
    fields = {name: each for name, each in vars(result).items() if name != "window_iterations"}
    assert all(isinstance(field, cupy.ndarray) for field in fields.values())
    on_host = type(result)(**{name: field.get() for name, field in fields.items()})
    assert_same_answers(on_host, decoder.decode(events, **options))


def test_scarce_memory_shrinks_the_work_and_then_refuses(monkeypatch):
    from shotmill.decoding.gpu import backend, launch

    model = built_in("bb144", 0.002, rounds=4)
    events = stim_shots(model, 300)[0]

    def decode(free=None):
        for module in (backend, launch) if free else ():
            monkeypatch.setattr(module, "free_bytes", lambda: free)
        settings = MinSum(max_iterations=5, osd_order=0)
        return Decoder(model, settings, backend="gpu").decode(events)

    assert_same_answers(decode(), decode(16 << 20))
    with pytest.raises(ShotmillError, match="GiB of GPU memory"):
        decode(1 << 20)


def test_a_sweep_counts_the_same_on_both_backends(tmp_path):
    relay = {"kind": "relay", "precision": "float32", "legs": 3, "osd_order": 2}
    decoders = [relay, {"kind": "sum_product"}, {"kind": "sinter", "decoder": "vacuous"}]
    sweep = small_sweep({"max_errors": 700}, p=(0.005, 0.02), decoders=decoders)
    on_gpu = collect(sweep, tmp_path / "gpu.zarr", backend="gpu")
    on_cpu = collect(sweep, tmp_path / "cpu.zarr", backend="cpu", workers=2)
    assert counts_of(on_gpu) == counts_of(on_cpu)
    assert on_gpu.runs[0]["devices"] != on_cpu.runs[0]["devices"]


def test_a_warm_batch_allocates_and_compiles_nothing(tmp_path):
    def held():
        import cupy

        from shotmill.decoding.gpu.launch import _module

        return cupy.get_default_memory_pool().total_bytes(), _module.cache_info().misses

    stages = [
        MinSum(max_iterations=9, detectors="basis"),
        Relay(detectors="basis", legs=9, osd_order=0),
    ]
    sweep = Sweep(
        stop={"max_shots": 20_000_000},
        problems=[{"code": "bb72", "p": 0.002}],
        decoders=[Cascade(stages=stages)],
    )
    with WorkerPool("gpu") as pool, open_run(sweep, tmp_path / "a.zarr", pool) as run:
        (point,), client = run.plan.points, pool.client
        while not run.status(point).shots:
            run.spend(point, 0.1)
        warm = client.run(held)
        assert run.finish(point).shots == 20_000_000
        assert client.run(held) == warm


def sweep_on(pool, out, disturb):
    sweep = small_sweep({"max_shots": 30_000_000})
    with open_run(sweep, out, pool) as run:
        while not run.status(run.plan.points[0]).shots:
            run.spend(run.plan.points[0], 0.01)
        before = pool.client.run(disturb)
        run.finish_all()
        run.raise_failures()
    return counts_of(load(out)), before


def test_a_worker_outlasts_a_lack_of_memory_and_is_restarted_after_a_fault(tmp_path):
    def ration():
        import cupy

        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_memory_pool().set_limit(size=12 << 20)

    def workspace(dask_worker):
        return dask_worker.plugins["shotmill-gpu"]._backend.workspace_bytes

    def fault():
        import cupy

        source = 'extern "C" __global__ void stray(int* nowhere) { *nowhere = 1; }'
        cupy.RawKernel(source, "stray")((1,), (1,), (0,))
        return os.getpid()

    with WorkerPool("gpu", workers=1) as pool:
        expected, roomy = sweep_on(pool, tmp_path / "a", workspace)
        assert sweep_on(pool, tmp_path / "b", ration)[0] == expected
        assert max(pool.client.run(workspace).values()) < max(roomy.values())
        counts, pids = sweep_on(pool, tmp_path / "c", fault)
        assert counts == expected
        assert [*pool.client.run(os.getpid).values()] != [*pids.values()]


def test_a_gpu_that_joins_a_scheduler_is_used_and_a_cpu_beside_it_is_refused(tmp_path, capsys):
    make_certificates(certs := tmp_path / "certs")
    sweep = small_sweep({"max_shots": 100_000})
    with local_cluster("cpu", 0, certs=certs) as cluster:
        lend = tmp_path, "worker", cluster.scheduler_address, "--certs", certs, "--workers", 1
        with Command(*lend) as gpu, Command(*lend, "--backend", "cpu") as cpu:
            gpu.expect("1 GPU workers joined")
            cpu.expect("1 CPU workers joined")
            found = collect(sweep, tmp_path / "a", scheduler=cluster.scheduler_address, certs=certs)
    assert found.runs[0]["backend"] == "gpu"
    assert "is refused: it has no GPU" in capsys.readouterr().err
    assert counts_of(found) == counts_of(collect(sweep, tmp_path / "b", backend="cpu", workers=1))
