"""Parts of a real deployment are killed, or run out of room, in mid-sweep."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import xarray as xr

from commands import Command, Lab, behind_tls, shots_in, wait_until
from databases import DATABASES, database
from shotmill import Sweep, collect, load
from shotmill.cluster.certificates import make_certificates
from slurm import slurm
from support import ROOT, counts_of

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

SPEC = """
stop.max_shots = {shots}
problems = [{{code = "surface", distance = 3, p = {p}}}]
decoders = [{{kind = "min_sum"}}]
"""
RUN = "run", "sweep.toml", "--out", "a.zarr", "--backend", "cpu"


@pytest.fixture(params=DATABASES)
def either_database(request, monkeypatch):
    with database(request.param) as env:
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        yield


def write_spec(folder, shots=3_000_000, p=0.01):
    (folder / "sweep.toml").write_text(SPEC.format(shots=shots, p=p))


def assert_as_undisturbed(folder, store="a.zarr"):
    undisturbed = collect(folder / "sweep.toml", folder / "undisturbed.zarr", backend="cpu")
    assert counts_of(load(folder / store)) == counts_of(undisturbed)


def start_scheduler(folder, port=0):
    command = Command(folder, "scheduler", "--certs", "certs", "--port", port)
    command.address = command.expect(r"tls://\S+")[0]
    return command


def start_workers(folder, address, count=2, **options):
    where = "--certs", "certs", "--backend", "cpu", "--workers", count
    return Command(folder, "worker", address, *where, **options)


def test_the_scheduler_is_killed_and_its_workers_rejoin_the_next(tmp_path):
    write_spec(tmp_path)
    make_certificates(tmp_path / "certs")
    with start_scheduler(tmp_path) as first, start_workers(tmp_path, first.address):
        joined = *RUN, "--no-prefect", "--scheduler", first.address, "--certs", "certs"
        with Command(tmp_path, *joined) as run:
            wait_until(lambda: shots_in(tmp_path / "a.zarr"))
            first.process.kill()
            code, output = run.wait()
        assert (code, "is gone" in output, "Traceback" in output) == (1, True, False), output
        with start_scheduler(tmp_path, first.address.rpartition(":")[2]):
            assert Command(tmp_path, *joined).wait()[0] == 0
    assert_as_undisturbed(tmp_path)


def test_prefects_server_is_killed_under_a_command(tmp_path, either_database):
    write_spec(tmp_path, 15_000_000)
    with Command(tmp_path, *RUN) as run:
        wait_until(lambda: shots_in(tmp_path / "a.zarr"))
        (server,) = run.descendants("server_process")
        wait_until(lambda: any(each.status == "ESTABLISHED" for each in server.net_connections()))
        time.sleep(3)  # for the flow to get under way
        server.kill()
        code, output = run.wait()
    assert (code, "started again" in output) == (0, True), output
    assert_as_undisturbed(tmp_path)


def test_serve_outlives_its_server_and_its_schedule_outlives_serve(tmp_path, either_database):
    write_spec(tmp_path, 6_000_000)
    (tmp_path / "nightly.toml").write_text(
        'cron = "0 3 * * *"\ntimezone = "America/Lima"\nhours = 1\nsweeps = "sweep.toml"'
    )
    options, store = ("--backend", "cpu", "--nightly", "nightly.toml"), tmp_path / "results/a.zarr"
    sweep = Sweep.from_file(tmp_path / "sweep.toml").model_dump()
    with Lab(tmp_path, *options) as lab:
        run = lab.start("sweep", sweep=sweep, out="a")
        wait_until(lambda: shots_in(store))
        lab.descendants("server_process")[0].kill()
        lab.expect("started again")
        assert lab.ended(run)["state_type"] == "COMPLETED"
        orphan = lab.start("sweep", sweep=sweep | {"seed": 1}, out="b")
        wait_until(lambda: shots_in(tmp_path / "results/b.zarr"))
        lab.process.kill()
        wait_until(lambda: not lab.descendants(), 30)
    with Lab(tmp_path, *options) as lab:
        assert lab.ended(orphan)["state_type"] == "CRASHED"
        nights = wait_until(lambda: lab.runs("nightly", "SCHEDULED"), pause=1)
        assert {night["expected_start_time"][11:16] for night in nights} == {"08:00"}
    assert_as_undisturbed(tmp_path, store)


def test_serve_joins_a_server_with_a_private_ca_and_keeps_the_uis_edits(tmp_path, either_database):
    write_spec(tmp_path, 1000)
    (tmp_path / "nightly.toml").write_text(
        'cron = "0 3 * * *"\ntimezone = "UTC"\nhours = 1\nsweeps = "sweep.toml"'
    )
    sweep = Sweep.from_file(tmp_path / "sweep.toml").model_dump()
    options = "--name", "joined", "--results", "joined", "--nightly", "nightly.toml"
    options += "--backend", "cpu", "--workers", "1"
    with Lab(tmp_path, "--workers", "0") as lab, behind_tls(lab.url, tmp_path) as (api, ca):
        code, output = Command(tmp_path, "serve", *options, env={"PREFECT_API_URL": api}).wait()
        assert (code, "SSL_CERT_FILE" in output, "Traceback" in output) == (1, True, False), output

        env = {"PREFECT_API_URL": api, "PREFECT_API_SSL_CERT_FILE": str(ca)}
        with Command(tmp_path, "serve", *options, env=env) as joined:
            joined.expect("Serving")
            nightly = lab.deployment("nightly", "joined")
            path = f"/deployments/{nightly['id']}/schedules/{nightly['schedules'][0]['id']}"
            lab.request("PATCH", path, {"schedule": {"cron": "0 4 * * *"}, "active": False})
            path = f"/deployments/{lab.deployment('sweep', 'joined')['id']}"
            lab.request("PATCH", path, {"parameters": {"sweep": sweep}, "concurrency_limit": 1})
            code, output = joined.interrupt(signal.SIGTERM)
            assert (code, "Warning" in output, "Traceback" in output) == (0, False, False), output
        with Command(tmp_path, "serve", *options, env=env) as joined:
            joined.expect(r"(?s)The UI stands.*Nightly +0 4 \* \* \* \(UTC, paused\).*Serving")
            runs = [
                lab.request("POST", f"{path}/create_flow_run", {"parameters": {"out": out}})["id"]
                for out in "ab"
            ]
            first, second = sorted(map(lab.ended, runs), key=lambda run: run["start_time"])
            page = joined.expect(r"Page +(\S+)")[1]
            assert f"]({page}a.zarr)" in lab.artifacts(runs[0])["table"]["description"]
            assert load(f"{page}a.zarr").shots.item() == 1000
    assert first["end_time"] < second["start_time"]
    assert [shots_in(tmp_path / f"joined/{out}.zarr") for out in "ab"] == [1000, 1000]


def test_a_command_runs_under_a_read_only_home(tmp_path, monkeypatch):
    write_spec(tmp_path, 1000)
    (tmp_path / "home").touch()  # Not even root can make a folder in a file.
    monkeypatch.delenv("PREFECT_HOME")
    env = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path), "XDG_CACHE_HOME": ""}
    code, output = Command(tmp_path, *RUN, env=env).wait()
    assert (code, "Warning" in output, shots_in(tmp_path / "a.zarr")) == (0, False, 1000), output


@as_root
def test_the_disk_fills(tmp_path):
    write_spec(tmp_path)
    (disk := tmp_path / "disk").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], check=True)
    try:
        arguments = *RUN[:3], "disk/a.zarr", *RUN[4:], "--no-prefect"
        with Command(tmp_path, *arguments) as run:
            wait_until(lambda: shots_in(disk / "a.zarr"))
            while run.process.poll() is None:  # each commit frees as much as it takes
                with pytest.raises(OSError, match="No space"), (disk / "filler").open("ab") as file:
                    file.write(bytes(1 << 22))
            code, output = run.wait()
        assert (code, "No space left" in output, "Traceback" in output) == (1, True, False), output
        assert shots_in(disk / "a.zarr")
        (disk / "filler").unlink()
        assert Command(tmp_path, *arguments).wait()[0] == 0
        assert_as_undisturbed(tmp_path, "disk/a.zarr")
    finally:
        subprocess.run(["umount", disk], check=True)


def test_fifty_kills_some_while_points_are_added(tmp_path):
    """Every other run is killed within 0.04 s of its first write to a label."""
    make_certificates(tmp_path / "certs")
    moments, store, torn = random.Random(0), tmp_path / "a.zarr", 0
    with start_scheduler(tmp_path) as scheduler, start_workers(tmp_path, scheduler.address):
        joined = *RUN, "--no-prefect", "--scheduler", scheduler.address, "--certs", "certs"
        for kill in range(50):
            write_spec(tmp_path, 150_000, [round(0.01 + 1e-4 * i, 4) for i in range(kill + 2)])
            before, began = shots_in(store), time.time()
            with Command(tmp_path, *joined):
                label = store / "problem" / "c.0"
                wait_until(lambda: label.exists() and label.stat().st_mtime > began, pause=0.002)  # noqa: B023
                time.sleep(moments.uniform(0, 0.04 if kill % 2 else 1.5))
            assert shots_in(store) >= before
            torn += xr.open_zarr(store).sizes["point"] < kill + 2
        assert torn >= 5
        assert Command(tmp_path, *joined).wait()[0] == 0
    assert_as_undisturbed(tmp_path)


@pytest.fixture
def hosts():
    """Prefixes that run a command on one of three hosts. The first is at 10.77.0.1."""
    hub, *others = names = [f"shotmill-{os.getpid()}-{index}" for index in range(3)]
    steps = [f"netns add {name}" for name in names] + [f"-n {n} link set lo up" for n in names]
    steps += [f"-n {hub} link add lan type bridge", f"-n {hub} addr add 10.77.0.1/24 dev lan"]
    steps += [f"-n {hub} link set lan up"]
    for index, name in enumerate(others, 2):
        steps += [
            f"-n {hub} link add port{index} type veth peer name lan netns {name}",
            f"-n {hub} link set port{index} master lan up",
            f"-n {name} addr add 10.77.0.{index}/24 dev lan",
            f"-n {name} link set lan up",
        ]
    try:
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield [["ip", "netns", "exec", name] for name in names]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@as_root
def test_three_hosts_over_tls_count_as_one_process_does(tmp_path, hosts):
    """The second worker joins in mid-sweep, and the first then leaves."""
    write_spec(tmp_path, 4_000_000)
    assert Command(tmp_path, "certs", "certs").wait()[0] == 0
    address, hub = "tls://10.77.0.1:8786", {"prefix": hosts[0]}
    joined = *RUN, "--no-prefect", "--scheduler", address
    with (
        Command(tmp_path, "scheduler", "--host", "10.77.0.1", "--certs", "certs", **hub),
        start_workers(tmp_path, address, 1, prefix=hosts[1]) as first,
    ):
        first.expect("joined")
        make_certificates(tmp_path / "other")
        for certs in ([], ["--certs", "other"]):
            code, output = Command(tmp_path, *joined, *certs, prefix=hosts[2]).wait()
            assert (code, "can be joined" in output) == (1, True), output
        with Command(tmp_path, *joined, "--certs", "certs", **hub) as run:
            wait_until(lambda: shots_in(tmp_path / "a.zarr"))
            with start_workers(tmp_path, address, 1, prefix=hosts[2]) as second:
                second.expect("joined")
                time.sleep(3)
                first.process.send_signal(signal.SIGTERM)
                code, output = run.wait()
        assert (code, "10.77.0.2" in output, first.wait()[0]) == (0, True, 0), output
    assert_as_undisturbed(tmp_path)


@as_root
@pytest.mark.skipif(not shutil.which("slurmd"), reason="needs slurmctld, slurmd and munge")
def test_slurm_jobs_join_a_sweep_and_one_is_cancelled(tmp_path, hosts, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    write_spec(tmp_path, 4_000_000)
    make_certificates(tmp_path / "certs")
    address, hub = "tls://127.0.0.1:8786", {"prefix": hosts[0]}
    script = ROOT / "deploy/workers.sbatch", address, "certs", "--backend", "cpu", "--workers", "1"
    with Command(tmp_path, "scheduler", "--certs", "certs", **hub), slurm(hosts[0]) as call:
        job = call("sbatch", "--parsable", "--array=1-2", *script, cwd=tmp_path)
        wait_until(lambda: sum("joined" in f.read_text() for f in tmp_path.glob("*.out")) == 2)
        joined = *RUN, "--no-prefect", "--scheduler", address, "--certs", "certs"
        with Command(tmp_path, *joined, **hub) as run:
            wait_until(lambda: shots_in(tmp_path / "a.zarr"))
            call("scancel", f"{job}_1")
            code, output = run.wait()
        assert (code, call("squeue", "--noheader", "--format=%i")) == (0, f"{job}_2"), output
    assert "Traceback" not in (tmp_path / f"slurm-{job}_1.out").read_text()
    assert_as_undisturbed(tmp_path)
