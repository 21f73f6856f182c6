"""One `shotmill serve`, used through its API as the UI uses it."""

import base64
import json
import tomllib

import httpx
import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from commands import Command, Lab, shots_in, wait_until
from shotmill import ShotmillError, Sweep, load, memory_circuit
from shotmill_flows.service.folders import Folders
from support import small_sweep

NIGHTLY = """
cron = "* * * * * */5"  # the sixth field is seconds
timezone = "Asia/Kolkata"
hours = 0.001
sweeps = "deep.toml"
"""
DEEP = '[[problems]]\ncode = "repetition"\ndistance = 3\np = 0.1\n[[decoders]]\nkind = "min_sum"'


@pytest.fixture(scope="module")
def lab(tmp_path_factory, prefect_home):
    folder = tmp_path_factory.mktemp("lab")
    (folder / "inputs").mkdir()
    memory_circuit("surface", 0.01, distance=3).to_file(folder / "inputs" / "d3.stim")
    (folder / "nightly.toml").write_text(NIGHTLY)
    (folder / "deep.toml").write_text(DEEP)
    with Lab(folder, "--backend", "cpu", "--workers", "1", "--nightly", "nightly.toml") as lab:
        yield lab


def test_a_run_is_named_and_ends_with_a_table_and_a_plot(lab):
    label = "<b>$x$|[a](b)"
    sweep = {
        "stop": {"max_shots": 2000},
        "problems": [{"files": "*.stim"}],
        "decoders": [{"kind": "min_sum", "name": label}],
    }
    run = lab.ended(lab.start("sweep", sweep=sweep, out="team/first"))
    assert run["state_type"] == "COMPLETED", run["state"]["message"]
    assert run["name"] == f"*.stim with {label}, into first"
    stored, artifacts = load(lab.folder / "results/team/first.zarr"), lab.artifacts(run["id"])
    (row,) = json.loads(artifacts["table"]["data"])
    assert (row["decoder"], row["shots"], row["errors"]) == (
        label,
        "2,000",
        f"{stored.errors[0]:d}",
    )
    assert base64.b64decode(artifacts["image"]["data"].partition(",")[2]).startswith(b"\x89PNG")
    assert artifacts["progress"]["data"] == 100


def test_cancelling_keeps_the_counts_and_two_runs_never_share_a_store(lab):
    sweep, store = small_sweep({"max_shots": 1e12}).model_dump(), lab.folder / "results/long.zarr"
    first = lab.start("sweep", sweep=sweep, out="long")
    wait_until(lambda: shots_in(store))
    second = lab.ended(lab.start("sweep", sweep=sweep, out="long"))
    assert "is being written by another run" in second["state"]["message"]
    before = shots_in(store)
    lab.cancel(first)
    assert lab.ended(first)["state_type"] == "CANCELLED"
    assert shots_in(store) >= before
    assert "table" in lab.artifacts(first)


def test_tuning_ends_with_a_block_to_paste(lab):
    sweep = small_sweep({"max_shots": 1}, p=0.03).model_dump(exclude={"stop"})
    run = lab.ended(lab.start("tune", sweep=sweep, seconds=1))
    assert run["state_type"] == "COMPLETED", run["state"]["message"]
    assert (
        tomllib.loads(lab.artifacts(run["id"])["markdown"]["data"])["decoders"][0]["kind"]
        == "min_sum"
    )


def test_a_misspelt_parameter_is_named(lab):
    assert "outt" in lab.ended(lab.start("sweep", outt="x"))["state"]["message"]


def test_a_run_that_reaches_outside_fails(lab):
    run = lab.ended(lab.start("sweep", out="../outside"))
    assert (run["state_type"], "is not inside" in run["state"]["message"]) == ("FAILED", True)
    assert not list(lab.folder.glob("outside*"))


@pytest.mark.parametrize(
    "headers",
    [{"Origin": "http://elsewhere.test"}, {"Origin": "null"}, {"Host": "elsewhere.test"}],
    ids=str,
)
def test_another_origins_page_is_refused(lab, headers):
    def status(headers):
        return httpx.post(
            f"{lab.url}/api/flows/count", headers=headers, trust_env=False
        ).status_code

    assert (status({"Origin": lab.url}), status(headers)) == (200, 403)


def test_another_origins_websocket_is_refused(lab):
    address = f"{lab.url.replace('http', 'ws')}/api/events/in"
    with pytest.raises(InvalidStatus, match="403"):
        connect(address, origin="http://elsewhere.test", subprotocols=["prefect"], proxy=None)


def test_the_schedule_fires_by_itself_and_each_run_adds_to_the_last(lab):
    store = lab.folder / "results/nightly/deep.zarr"
    for _ in range(2):
        before, nights = shots_in(store), len(lab.runs("nightly", "COMPLETED"))
        wait_until(lambda: len(lab.runs("nightly", "COMPLETED")) > nights, pause=0.5)  # noqa: B023
        wait_until(lambda: shots_in(store) > before)  # noqa: B023
    assert all(run["auto_scheduled"] for run in lab.runs("nightly", "COMPLETED"))


def test_it_listens_on_loopback_and_ctrl_c_stops_all_of_it(lab):
    sockets = [each for process in lab.descendants() for each in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    code, output = lab.interrupt()
    assert (code, "Traceback" in output) == (0, False), output
    wait_until(lambda: not lab.descendants(), 5)


def test_listening_beyond_loopback_needs_a_password_and_tls(tmp_path):
    code, output = Command(tmp_path, "serve", "--host", "0.0.0.0").wait()
    assert (code, "needs a password" in output, "and TLS" in output) == (1, True, True)


@pytest.fixture
def folders(tmp_path):
    for name in ("inputs/deep", "results/a.zarr", "private"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("inputs/deep/own.stim", "private/other.stim", "results/a.zarr/zarr.json"):
        (tmp_path / name).touch()
    for name in ("inputs/link", "results/link"):
        (tmp_path / name).symlink_to(tmp_path / "private")
    return Folders(tmp_path / "inputs", tmp_path / "results")


@pytest.mark.parametrize(
    "name", ["../private/other.stim", "{}/private/*", "~/x", "link/other.stim", "*/o*r.stim", "\0"]
)
def test_inputs_stay_inside(folders, tmp_path, name):
    def files(pattern):
        sweep = Sweep(stop={"max_shots": 1}, problems={"files": pattern})
        return folders.sweep(sweep).problems[0].files

    assert files("*/own.stim") == (str(tmp_path / "inputs/deep/own.stim"),)
    with pytest.raises(ShotmillError, match="is not inside"):
        files(name.format(tmp_path))


@pytest.mark.parametrize("name", ["../x", "{}/x", "~/x", "link/x", "a.zarr/c/0", "nightly/x", " "])
def test_stores_stay_inside_and_out_of_each_other(folders, tmp_path, name):
    assert folders.store("new/b") == tmp_path / "results/new/b.zarr"
    with pytest.raises(ShotmillError, match=r"^out: "):
        folders.store(name.format(tmp_path))


def test_a_served_run_names_no_code(folders):
    decoder = {"kind": "sinter", "decoder": "x", "module_function": "this:s"}
    with pytest.raises(ShotmillError, match="names code to import"):
        folders.sweep(small_sweep({"max_shots": 1}, decoders=[decoder]))
