"""`shotmill run` as a user runs it: its own process, Prefect server, cluster and store."""

import io
import json
import os
import random
import re
import signal
import sqlite3
import time
from contextlib import closing, suppress
from socketserver import BaseRequestHandler

import httpx
import psutil
import pytest
import xarray as xr
from matplotlib.figure import Figure
from typer.testing import CliRunner

from commands import Command, listening, refusing_proxy, shots_in, wait_until
from shotmill import collect, load
from shotmill.bench.studies import built_in_study
from shotmill.store.studies import writing_study
from shotmill.timing.clocks import Sample
from shotmill.timing.timer import Measurement
from shotmill_flows.cli.figures import write_beside
from shotmill_flows.cli.main import app
from shotmill_flows.terminal import PlainConsole
from support import ROOT, counts_of

SPEC = """
[stop]
{}
[[problems]]
code = "surface"
distance = 3
p = [0.004, 0.01]
[[decoders]]
kind = "min_sum"
"""


def start(folder, stop, *options, **more):
    (folder / "sweep.toml").write_text(SPEC.format(stop))
    return Command(
        folder, "run", "sweep.toml", "--out", "a.zarr", "--backend", "cpu", *options, **more
    )


def stored_shots(folder):
    return shots_in(folder / "a.zarr")


def latest_runs(home):
    with (
        suppress(sqlite3.Error, TypeError),
        closing(sqlite3.connect(home / "prefect.db")) as database,
    ):
        query = "select id, state_type, parameters from flow_run order by created desc"
        flow, state, parameters = database.execute(query).fetchone()
        query = "select name, state_type from task_run where flow_run_id = ? order by name"
        return state, json.loads(parameters), database.execute(query, [flow]).fetchall()
    return [None]  # the server has yet to record a run


def test_a_sweep_is_a_flow_run_with_a_task_run_for_each_point(tmp_path, prefect_home):
    with refusing_proxy() as (proxies, received):
        command = start(tmp_path, "max_shots = 12_345", env=proxies)
        code, output = command.wait()
    assert received == []
    assert (code, output.count("min_sum  12,345")) == (0, 2), output
    progress = re.compile(" errors in | is slow or frozen")  # These depend on the machine's load.
    assert len([line for line in output.splitlines() if not progress.search(line)]) == 6, output
    state, parameters, tasks = latest_runs(prefect_home)
    assert (state, parameters["sweep"]["stop"]["max_shots"]) == ("COMPLETED", 12_345)
    assert tasks == [(f"surface d=3 r=3 Z p={p}, min_sum", "COMPLETED") for p in (0.004, 0.01)]
    wait_until(lambda: not command.descendants(), 2)

    assert Command(tmp_path, "show", "a.zarr").wait()[1] in output
    assert Command(tmp_path, "show", "a.zarr", "--csv").wait()[1].count("12345,") == 2


def test_a_run_is_private_and_ctrl_c_stops_it_cleanly(tmp_path, prefect_home, request):
    command = start(tmp_path, "max_shots = 1e12")
    request.addfinalizer(command.process.kill)  # it would run for days
    wait_until(lambda: stored_shots(tmp_path) > 100_000)
    wait_until(lambda: latest_runs(prefect_home)[0] == "RUNNING", pause=0.3)
    listening = {
        socket.laddr: process
        for process in command.descendants()
        for socket in process.net_connections()
        if socket.status == psutil.CONN_LISTEN
    }
    (port,) = (
        a.port
        for a, p in listening.items()
        if "shotmill_flows.service.server_process" in p.cmdline()
    )
    stranger = httpx.post(f"http://127.0.0.1:{port}/api/flow_runs/filter", trust_env=False)
    os.killpg(command.process.pid, signal.SIGINT)
    code, output = command.wait()

    assert {address.ip for address in listening} == {"127.0.0.1"}
    assert stranger.status_code == httpx.codes.UNAUTHORIZED
    assert (code, "Traceback" in output) == (130, False), output
    state, _, tasks = latest_runs(prefect_home)
    assert (state, {state for _, state in tasks}) == ("CANCELLED", {"CANCELLED"})
    wait_until(lambda: not command.descendants(), 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda each: each.name)
@pytest.mark.parametrize("moment", ["importing", "starting the workers"])
def test_an_early_signal_stops_it_quietly(tmp_path, number, moment):
    with start(tmp_path, "max_shots = 1e12", "--workers", "1") as command:
        if moment == "importing":
            maps = psutil.Process(command.process.pid).memory_maps
            wait_until(lambda: any("numpy" in each.path for each in maps()))
        else:
            wait_until(lambda: command.descendants("spawn_main"))
        code, output = command.interrupt(number)
        assert (code, output.removeprefix("Starting...\n").count("\n")) == (130, 1), output
        wait_until(lambda: not command.descendants(), 10)


def test_counts_survive_kill_9_at_random_moments(tmp_path):
    stop = "max_errors = 20_000"
    moments = random.Random(stop)
    for attempt in range(3):
        before = stored_shots(tmp_path)
        command = start(
            tmp_path, stop, "--workers", str(1 + attempt % 2), *["--no-prefect"] * (attempt != 1)
        )
        if attempt:
            wait_until(lambda: stored_shots(tmp_path) > before)  # noqa: B023
        time.sleep(moments.uniform(0, 0.4 if attempt else 3))
        command.process.kill()
        assert command.wait()[0] == -signal.SIGKILL
        wait_until(lambda: not command.descendants(), 30)  # noqa: B023
        assert stored_shots(tmp_path) >= before
        if attempt:
            assert xr.open_zarr(tmp_path / "a.zarr").counts.sel(counter="shots").sum() > 0

    assert start(tmp_path, stop, "--no-prefect").wait()[0] == 0
    undisturbed = collect(tmp_path / "sweep.toml", tmp_path / "b.zarr", backend="cpu")
    assert counts_of(load(tmp_path / "a.zarr")) == counts_of(undisturbed)


def test_a_study_is_a_flow_run_that_resumes_explains_and_draws(tmp_path, prefect_home):
    (curve,) = built_in_study("amortization").curves("cpu")
    phases = dict.fromkeys(["context", "compilation", "allocation", "copies", "kernel"], 0.4)
    made_up = [Measurement(Sample(*[2 + 1e-3 * c["shots"]] * 3), facts=phases) for c in curve.cases]
    with writing_study(tmp_path / "a.zarr", "amortization") as store:
        store.attrs["device"] = {"name": "made up"}
        store.add(curve.name, curve.key, curve.cases, made_up, "")

    (tmp_path / "a.png").write_text("the user's own")
    command = Command(tmp_path, "bench", "amortization", "--out", "a.zarr", "--backend", "cpu")
    code, output = command.wait()
    assert (code, "break even at 2,000 shots" in output) == (0, True), output
    assert latest_runs(prefect_home)[::2] == ("COMPLETED", [("totals", "COMPLETED")])
    assert (tmp_path / "a.png").read_text() == "the user's own"
    assert (tmp_path / "a-2.png").read_bytes().startswith(b"\x89PNG")


def test_a_figure_beside_a_store_replaces_only_that_stores_earlier_one(tmp_path):
    stores = ["run.v1", "run.v2", "run.v1", "run.v2"]
    names = [write_beside(tmp_path / store, Figure()).name for store in stores]
    assert names == ["run.png", "run-2.png", "run.png", "run-2.png"]


def test_control_characters_stay_text(tmp_path):
    console = PlainConsole(file=(screen := io.StringIO()), force_terminal=True)
    console.out("a\x1b[2J\x9b\r[b]:smile:")
    assert screen.getvalue() == "a\\u001b[2J\\u009b\\u000d[b]:smile:\n"
    code, output = Command(tmp_path, "run", "\x1b]0;x\x07.toml", "--out", "a.zarr").wait()
    assert (code, output.rstrip("\n").isprintable()) == (1, True), output


def test_a_bad_spec_gets_one_line(tmp_path):
    command = start(tmp_path, "max_shoots = 5")
    code, output = command.wait()
    expected = "error: sweep.toml: stop: unknown key 'max_shoots'. Did you mean 'max_shots'?\n"
    assert (code, output) == (1, expected)
    assert not (tmp_path / "a.zarr").exists()
    assert not command.descendants()


def test_the_temporary_server_opens_nothing_if_a_profile_names_another(tmp_path):
    with listening(BaseRequestHandler) as port:  # It hangs up on every caller.
        (home := tmp_path / "home").mkdir()
        (home / "profiles.toml").write_text(
            f'active = "lab"\n[profiles.lab]\nPREFECT_API_URL = "http://127.0.0.1:{port}/api"'
        )
        env = {"PREFECT_HOME": str(home), "PREFECT_CLIENT_MAX_RETRIES": "0"}
        command = start(tmp_path, "max_shots = 5", env=env)
        code, output = command.wait()
    assert (code, f"{port}/api does not answer" in output) == (1, True), output
    assert not any([*home.glob("prefect.db*"), *tmp_path.glob("a.zarr"), *command.descendants()])


def test_a_read_only_home_is_named_by_serve(tmp_path):
    (tmp_path / "home").touch()  # Not even root can make a folder in a file.
    code, output = Command(tmp_path, "serve", env={"PREFECT_HOME": "home/.prefect"}).wait()
    assert (code, output.count("\n"), "Set PREFECT_HOME" in output) == (1, 1, True), output


def test_an_example_is_copied_but_never_over_a_file(tmp_path):
    arguments = ["example", "nightly", str(tmp_path)]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    copies = {file.relative_to(tmp_path): file.read_text() for file in tmp_path.rglob("*.toml")}
    assert len(copies) == 3
    assert copies == {name: (ROOT / "deploy" / name).read_text() for name in copies}
    assert "exists already" in str(CliRunner().invoke(app, arguments).exception)


def test_doctor_tries_the_backend(tmp_path):
    code, output = Command(tmp_path, "doctor").wait()
    assert (code, "CPU backend  decodes" in output) == (0, True), output
