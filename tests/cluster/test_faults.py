"""Whatever happens to the workers, the counts are those of an undisturbed run."""

import os
import signal
import sys
from importlib.metadata import version

import pytest
from distributed import Client, WorkerPlugin

from commands import wait_until
from shotmill import ShotmillError, collect, load
from shotmill.cluster import dispatch
from shotmill.cluster import pool as pool_module
from shotmill.cluster.certificates import make_certificates
from shotmill.cluster.hosting import local_cluster
from shotmill.cluster.pool import WorkerPool
from shotmill.cluster.worker import plugin_name, warm_up
from shotmill.sweep.run import open_run
from support import counts_of, open_cluster, small_sweep

SWEEP = small_sweep({"max_shots": 400_000})


@pytest.fixture(scope="module")
def undisturbed(cluster, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    return counts_of(collect(SWEEP, out, backend="cpu", scheduler=cluster.scheduler_address))


@pytest.fixture
def pool(cluster):
    cluster.wait_for_workers(2)
    with WorkerPool("cpu", scheduler=cluster.scheduler_address) as pool:
        pool.notices = []
        pool.notify = pool.notices.append
        yield pool


def disturbed(pool, out, disturb):
    """The counts of a run in which `disturb` is called, with batches out on every worker."""
    with open_run(SWEEP, out, pool) as run:
        pool.wait_for_workers()
        run.spend(run.plan.points[0], 0.05)
        run.begin()
        disturb()
        run.finish_all()
    return counts_of(load(out))


def test_a_worker_is_killed(pool, undisturbed, tmp_path):
    victim = min(pool.client.run(os.getpid).values())
    assert disturbed(pool, tmp_path, lambda: os.kill(victim, signal.SIGKILL)) == undisturbed
    assert "is gone" in pool.notices[0]


def test_a_worker_is_frozen(pool, undisturbed, tmp_path, monkeypatch):
    monkeypatch.setattr(dispatch, "_LEAST_PATIENCE_SECONDS", 1)
    victim = min(pool.client.run(os.getpid).values())
    try:
        assert disturbed(pool, tmp_path, lambda: os.kill(victim, signal.SIGSTOP)) == undisturbed
    finally:
        os.kill(victim, signal.SIGCONT)


def test_every_worker_leaves_and_others_join(pool, cluster, undisturbed, tmp_path):
    def replace():
        cluster.scale(0)
        wait_until(lambda: not cluster.workers)
        cluster.scale(2)

    assert disturbed(pool, tmp_path, replace) == undisturbed


def test_a_worker_short_of_memory_takes_fewer_shots_at_a_time(pool, undisturbed, tmp_path):
    def ration(dask_worker, name=plugin_name("cpu")):  # noqa: B008
        plugin = dask_worker.plugins[name]
        for experiment in plugin._experiments.values():

            def sample(start, count, sample=experiment._sample):
                if plugin._backend.workspace_bytes > 1 << 21:
                    raise MemoryError
                return sample(start, count)

            experiment._sample = sample

    assert disturbed(pool, tmp_path, lambda: pool.client.run(ration)) == undisturbed
    assert not pool.notices


def test_a_worker_that_fails_every_batch_is_set_aside(pool, undisturbed, tmp_path):
    def spoil(dask_worker, name=plugin_name("cpu")):  # noqa: B008
        dask_worker.plugins[name].decode = lambda *_: 1 / 0

    def mend(dask_worker, name=plugin_name("cpu")):  # noqa: B008
        del dask_worker.plugins[name].decode

    broken = pool.wait_for_workers()[0]
    pool.submit(warm_up, "cpu", workers=[broken]).result()
    pool.client.run(spoil, workers=[broken])
    try:
        assert disturbed(pool, tmp_path, lambda: None) == undisturbed
    finally:
        pool.client.run(mend, workers=[broken])
    assert sum(f"{broken} is set aside" in text for text in pool.notices) == 1


@pytest.mark.slow
def test_a_worker_that_its_nanny_restarts_in_a_loop_is_set_aside(tmp_path):
    class Dying(WorkerPlugin):
        def setup(self, worker):
            if worker.name == 0:
                worker.plugins["shotmill-cpu"] = self

        def decode(self, *arguments):
            os._exit(1)

    notices, sweep = [], small_sweep({"max_shots": 10**12})
    with (
        open_cluster(2) as cluster,
        WorkerPool("cpu", scheduler=cluster.scheduler_address) as pool,
        open_run(sweep, tmp_path, pool) as run,
    ):
        pool.notify = notices.append
        pool.client.register_plugin(Dying())
        while not any("set aside" in text for text in notices):
            run.step()
        status = run.status(run.plan.points[0])
    assert (status.failure, status.started, status.shots > 0) == (None, True, True)
    assert ["is gone" in text for text in notices].count(True) == 1


FUSSY = """
class Fussy:
    def compile_decoder_for_dem(self, dem):
        return self

    def decode_shots_bit_packed(self, bit_packed_detection_event_data):
        if len(bit_packed_detection_event_data):
            raise ArithmeticError("no luck")
        return bit_packed_detection_event_data[:, :1]

def decoders():
    return {"fussy": Fussy()}
"""


def test_a_point_that_always_fails_is_marked_and_the_others_finish(pool, tmp_path, monkeypatch):
    (code := tmp_path / "code").mkdir()
    (code / "fussy.py").write_text(FUSSY)
    monkeypatch.syspath_prepend(code)
    pool.client.run(lambda: sys.path.append(str(code)))
    fussy = {"kind": "sinter", "decoder": "fussy", "module_function": "fussy:decoders"}
    sweep = small_sweep({"max_shots": 5000}, decoders=[fussy, {"kind": "min_sum"}])
    with pytest.raises(ShotmillError, match=r"1 of 2 points failed.*ArithmeticError: no luck"):
        collect(sweep, tmp_path / "a", backend="cpu", scheduler=pool.client.scheduler.address)
    dataset = load(tmp_path / "a")
    assert dataset.shots.values.tolist() == [0, 5000]
    assert dataset.failed.isnull().values.tolist() == [False, True]


def test_workers_of_another_version_are_refused(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(pool_module, "_our_versions", lambda: {"shotmill": "0.0.1"})
    monkeypatch.setattr(pool_module, "_REFUSED_SECONDS", 0)
    message = f"it has shotmill {version('shotmill')}, and the run has 0.0.1"
    with pytest.raises(ShotmillError, match=message):
        collect(SWEEP, tmp_path / "a.zarr", scheduler=cluster.scheduler_address)
    assert not (tmp_path / "a.zarr").exists()


def test_workers_without_a_gpu_are_refused_when_one_is_asked_for(
    cluster, pool, tmp_path, monkeypatch
):
    monkeypatch.setattr(pool_module, "_REFUSED_SECONDS", 0)
    pool.client.run(lambda: os.environ.update(CUDA_VISIBLE_DEVICES=""))
    with pytest.raises(ShotmillError, match="no NVIDIA GPU is visible"):
        collect(SWEEP, tmp_path, backend="gpu", scheduler=cluster.scheduler_address)


def test_only_holders_of_the_certificate_may_join(tmp_path, monkeypatch):
    monkeypatch.setattr(pool_module, "_JOIN_SECONDS", 1)
    for name in ("ours", "theirs"):
        make_certificates(tmp_path / name)
    assert (tmp_path / "ours" / "cluster.key").stat().st_mode & 0o077 == 0
    with local_cluster("cpu", 0, certs=tmp_path / "ours") as cluster:
        address = cluster.scheduler_address
        with WorkerPool(scheduler=address, certs=tmp_path / "ours") as pool:
            assert isinstance(pool.client, Client)
        for certs in (None, tmp_path / "theirs"):
            with pytest.raises(ShotmillError, match="can be joined"):
                collect(SWEEP, tmp_path / "a.zarr", scheduler=address, certs=certs)
