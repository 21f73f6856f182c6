"""Stores in a real S3 server on loopback: SeaweedFS, whose program is `weed`."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import boto3
import pytest
import xarray as xr
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from commands import Command, shots_in, wait_until
from growing import grow, shots_of_whole
from shotmill import ShotmillError, collect, export, load, repair, replay
from shotmill.store.s3_objects import Objects
from shotmill.store.sweeps import Contents, writing
from support import counts_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not shutil.which("weed"), reason="needs SeaweedFS"),
]

SPEC = """
stop.max_shots = {shots}
problems = [{{code = "surface", distance = 3, p = {p}}}]
decoders = [{{kind = "min_sum"}}]
"""
KEYS = {"accessKey": "test", "secretKey": "test-secret"}


def free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """A client of a new server. Nothing in the environment can lead to any other."""

    def takes_writes():
        with suppress(BotoCoreError, ClientError):
            if not client.list_buckets()["Buckets"]:
                client.create_bucket(Bucket="lab")
            return client.put_object(Bucket="lab", Key="ready", Body=b"x")

    folder = tmp_path_factory.mktemp("seaweedfs")
    identity = {"name": "test", "credentials": [KEYS], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{x}" for part in ("s3", "master", "volume", "filer") for x in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    options = "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.config=s3.json -s3.port.iceberg=0"
    options += " -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=20"
    options += " -filer.localSocket=filer.sock -s3.localSocket=s3.sock"
    command = ["weed", "server", *options.split(), *(f"-{k}={v}" for k, v in ports.items())]
    with pytest.MonkeyPatch.context() as patch, (folder / "log").open("w") as log:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
            "AWS_ACCESS_KEY_ID": KEYS["accessKey"],
            "AWS_SECRET_ACCESS_KEY": KEYS["secretKey"],
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        client = boto3.Session().client("s3", config=Config(retries={"total_max_attempts": 1}))
        with subprocess.Popen(
            command, cwd=folder, stdout=log, stderr=log, env={"PATH": os.environ["PATH"]}
        ) as server:
            try:
                wait_until(takes_writes, 90, pause=0.3)
                yield client
            finally:
                server.kill()


@pytest.fixture
def url(s3):
    return f"s3://lab/é {uuid.uuid4().hex}/a.zarr"


def key_of(url, name):
    return {"Bucket": "lab", "Key": f"{url.removeprefix('s3://lab/')}/{name}"}


def test_the_commands_write_read_export_and_drop(url, tmp_path):
    def shotmill(*arguments):
        code, output = Command(tmp_path, *arguments).wait()
        assert code == 0, output
        return output

    (spec := tmp_path / "sweep.toml").write_text(SPEC.format(shots=5000, p=[0.01, 0.02]))
    assert f"Stored in {url}" in shotmill("run", spec, "--out", url, "--backend", "cpu")
    expected = collect(spec, tmp_path / "local.zarr", backend="cpu", workers=1)
    assert counts_of(load(url)) == counts_of(expected)
    assert replay(load(url).sel(p=0.01)).shots.tolist() == expected.failed_shots[0].values.tolist()
    assert "Removed 1 point" in shotmill("drop", url, "--where", "p=0.01", "--yes")
    shotmill("export", url, "--out", "a.zip")
    shutil.unpack_archive(tmp_path / "a.zip", tmp_path / "a.zarr")
    assert xr.open_zarr(tmp_path / "a.zarr").p.values.tolist() == [0.02]
    assert counts_of(collect(spec, url, backend="cpu", workers=1)) == counts_of(expected)
    assert [path.name for path in tmp_path.glob("s3*")] == []


def test_of_many_that_begin_at_once_one_writes(url):
    def write(_):
        together.wait()
        try:
            with writing(url):
                time.sleep(4)
        except ShotmillError as error:
            return "is being written by another run" in str(error) or error

    together = threading.Barrier(6)
    with ThreadPoolExecutor(6) as threads:
        assert sorted(threads.map(write, range(6)), key=bool) == [None, *[True] * 5]
    grow(url, 2)
    assert shots_of_whole(Contents(url)) == [2, 2]


def test_a_store_is_whole_whichever_write_is_the_last(url, monkeypatch):
    """The server stops hearing the writer, as a store is made and as its counters are widened."""

    def put(self, key, *rest, put=Objects.put):
        if key != "counts/.lock" and next(allowed, None) is None:
            raise ShotmillError("cut off")
        return put(self, key, *rest)

    states = set()
    for writes in range(0, 300, 9):
        store, allowed = f"{url}{writes}", iter(range(writes))
        with monkeypatch.context() as patch, suppress(ShotmillError):
            patch.setattr(Objects, "put", put)
            grow(store, 2)
            grow(store, 20, 1100)
        states.add(tuple(shots_of_whole(Contents(store))))
        grow(store, 21, 1200)
        assert shots_of_whole(Contents(store)) == [21] * 21
        if (20,) * 20 in states:
            break
    assert {(), (2, 2), (20,) * 20} <= states


def test_a_reader_raises_no_false_alarm_while_the_store_grows(url, tmp_path):
    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(lambda: [grow(url, 3 + 8 * i, 300 * 3**i) for i in range(4)])
        while not done.done():
            shots_of_whole(Contents(url))
    done.result()
    export(url, tmp_path / "a.zip")
    assert load(tmp_path / "a.zip").observable_errors.shape == (27, 8100)


def test_a_write_whose_answer_is_lost_counts_once(url):
    objects = Objects(url)
    first = objects.put("a", b"1", None)
    assert objects.put("a", b"1", None) == first
    assert objects.put("a", b"2", None) is None
    assert objects.put("a", b"2", first) == objects.put("a", b"2", first) != first
    assert objects.put("a", b"3", first) is None


def test_a_server_that_ignores_conditions_is_refused(url, monkeypatch):
    def put(self, key, content, _, put=Objects.put):
        return put(self, key, content, (found := self.get(key)) and found.etag)

    monkeypatch.setattr(Objects, "put", put)
    with pytest.raises(ShotmillError, match="ignores If-Match"):
        grow(url, 1)


def test_damage_and_strangers_are_named_and_left_alone(s3, url, tmp_path, monkeypatch):
    s3.put_object(**key_of(f"{url}-thesis", "thesis.tex"), Body=b"years of work")
    with pytest.raises(ShotmillError, match="is not a shotmill store"):
        grow(f"{url}-thesis", 1)
    assert list(Objects(f"{url}-thesis").list_keys()) == ["thesis.tex"]
    with pytest.raises(ShotmillError, match="does not exist"):
        load(url)
    grow(url, 20)
    s3.delete_object(**key_of(url, "counts/c.1.0"))
    for use in (load, lambda url: grow(url, 21)):
        with pytest.raises(ShotmillError, match=f"{url}/counts/c.1.0 is missing"):
            use(url)
    s3.delete_object(**key_of(url, "zarr.json"))
    with pytest.raises(ShotmillError, match=f"{url}/zarr.json is missing"):
        grow(url, 21)
    assert repair(url, tmp_path / "new.zarr").kept == 16
    with pytest.raises(ShotmillError, match="NoSuchBucket"):
        grow("s3://absent/a.zarr", 1)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(ShotmillError, match="SignatureDoesNotMatch"):
        load(url)


def run_into(url, folder):
    options = "--backend", "cpu", "--workers", "1", "--no-prefect"
    return Command(folder, "run", "sweep.toml", "--out", url, *options)


def test_kills_change_no_count(url, tmp_path):
    moments = random.Random(0)
    for kill in range(3):
        (spec := tmp_path / "sweep.toml").write_text(
            SPEC.format(shots=1_500_000, p=[0.01, 0.011, 0.012][: kill + 1])
        )
        before = shots_in(url)
        with run_into(url, tmp_path) as run:
            wait_until(lambda: shots_in(url) > before, 120, pause=0.5)  # noqa: B023
            time.sleep(moments.uniform(0, 0.5))
            run.process.kill()
            assert ("seems dead" in run.wait()[1]) == (kill > 0)
    assert "" in load(url).ended_by
    assert run_into(url, tmp_path).wait()[0] == 0
    expected = collect(spec, tmp_path / "local.zarr", backend="cpu", workers=1)
    assert counts_of(load(url)) == counts_of(expected)


def test_a_run_that_wakes_after_its_lock_was_taken_writes_nothing(url, tmp_path):
    (tmp_path / "sweep.toml").write_text(SPEC.format(shots=10**9, p=0.01))
    with run_into(url, tmp_path) as run:
        wait_until(lambda: shots_in(url), pause=0.5)
        with pytest.raises(ShotmillError, match=f"another run \\(process {run.process.pid} on"):
            grow(url, 1)
        run.process.send_signal(signal.SIGSTOP)
        with writing(url) as store:
            run.process.send_signal(signal.SIGCONT)
            code, output = run.wait()
            assert Contents(url).counts.tolist() == store.counts.tolist()
    assert (code, "has begun to write" in output, "Traceback" in output) == (1, True, False), output
