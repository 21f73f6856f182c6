"""One `shotmill serve`, used through its API as the UI uses it."""

import base64
import json
import os
import re
import signal
import time
import tomllib
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import pairwise
from uuid import UUID

import httpx
import psutil
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from commands import Command, Lab, behind_tls, refusing_proxy, shots_in, wait_until
from databases import DATABASES, database
from shotmill import ShotmillError, Sweep, load, memory_circuit
from shotmill.nightly.records import read_night, record_files
from shotmill_flows.service.folders import Folders
from shotmill_flows.service.forms import with_overrides
from support import counts_of, small_sweep

NIGHTLY = """
cron = "* * * * * */2"  # the sixth field is seconds
timezone = "Asia/Kolkata"
hours = 0.001
sweeps = "deep.toml"
"""
USERS_FILES = ["results/notes/thesis.pdf.partial", "results/nightly/plan.partial"]
SCHEDULER = {  # It plans a few runs often, and not an hour's worth once a minute.
    "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
    "PREFECT_SERVER_SERVICES_SCHEDULER_MAX_RUNS": "3",
}
ENDLESS = small_sweep({"max_shots": 1e12}).model_dump()
BLANK = {"stop": {"max_errors": None, "max_shots": None, "max_seconds": None}}
DEEP = '[[problems]]\ncode = "repetition"\ndistance = 3\np = 0.1\n[[decoders]]\nkind = "min_sum"'


@pytest.fixture(scope="module", params=DATABASES)
def lab(request, tmp_path_factory, prefect_home):
    folder = tmp_path_factory.mktemp("lab")
    (folder / "inputs").mkdir()
    memory_circuit("surface", 0.01, distance=3).to_file(folder / "inputs" / "d3.stim")
    (folder / "nightly.toml").write_text(NIGHTLY)
    (folder / "deep.toml").write_text(DEEP)
    for name in USERS_FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
    options = "--backend", "cpu", "--workers", "1", "--nightly", "nightly.toml"
    with (
        database(request.param) as env,
        refusing_proxy() as (proxies, received),
        Lab(folder, *options, env=env | proxies | SCHEDULER) as lab,
    ):
        lab.proxied = received
        lab.request("POST", f"/deployments/{lab.deployment('nightly')['id']}/pause_deployment")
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
    assert run["state"]["message"] in lab.logs(run["id"])  # The UI reads no more after this.
    assert run["name"] == f"d3.stim with {label}, into first.zarr"
    stored, artifacts = load(lab.folder / "results/team/first.zarr"), lab.artifacts(run["id"])
    (row,) = json.loads(artifacts["table"]["data"])
    assert (row["decoder"], row["shots"], row["errors"]) == (
        label,
        "2,000",
        f"{stored.errors[0]:d}",
    )
    assert (row["ended by"], "rate per shot" in row) == ("max_shots", True)
    figure = re.fullmatch(r"!\[.*]\(data:image/png;base64,(.*)\)", artifacts["markdown"]["data"])
    assert base64.b64decode(figure[1]).startswith(b"\x89PNG")
    assert artifacts["progress"]["data"] == 100
    assert all("](/results/team/first.zarr)" in each["description"] for each in artifacts.values())
    address = wait_until(lambda: re.search(r"Results: (\S+)", lab.logs(run["id"])))[1]
    assert counts_of(load(address)) == counts_of(stored)

    assert run["state"]["message"] == "1 point reached max_shots."
    lab.retry(run["id"])
    assert lab.ended(run["id"])["state"]["message"].startswith("Nothing was added, since 1 point")
    assert lab.artifacts(run["id"])["table"]["id"] != artifacts["table"]["id"]
    latest = [each["latest_id"] for each in lab.request("POST", "/artifacts/latest/filter", {})]
    assert lab.artifacts(run["id"])["table"]["id"] in latest


def test_a_typed_name_is_kept_and_a_form_that_is_sent_twice_runs_once(lab):
    path = f"/deployments/{lab.deployment('sweep')['id']}/create_flow_run"
    body = {"name": "my-run", "parameters": {"sweep": ENDLESS, "out": "twice"}}
    first, second = (lab.request("POST", path, body)["id"] for _ in range(2))
    assert lab.ended(second)["state_name"] == "Duplicate"
    wait_until(lambda: shots_in(lab.folder / "results/twice.zarr"))

    until = datetime.now(UTC) + timedelta(seconds=2)
    details = {"pause_timeout": until.isoformat(), "pause_reschedule": True}
    pause = {"type": "PAUSED", "name": "Suspended", "state_details": details}
    lab.request("POST", f"/flow_runs/{first}/set_state", {"state": pause, "force": True})
    wait_until(lambda: first in [run["id"] for run in lab.runs("sweep", "RUNNING")], pause=0.3)
    assert datetime.now(UTC) > until
    paused = shots_in(lab.folder / "results/twice.zarr")
    wait_until(lambda: shots_in(lab.folder / "results/twice.zarr") > paused)
    lab.cancel(first)
    run, shots = lab.ended(first), shots_in(lab.folder / "results/twice.zarr")
    assert (run["name"], f"has {shots:,} shots" in run["state"]["message"]) == ("my-run", True)


def test_cancelling_keeps_the_counts_and_two_runs_never_share_a_store(lab):
    sweep, store = ENDLESS, lab.folder / "results/long.zarr"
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


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"outt": "x"}, "unknown key 'outt'. Did you mean 'out'?"),
        ({"scheduler": "tls://127.0.0.1:1"}, "unknown key 'scheduler'"),
        ({"sweep": ENDLESS | {"stop": {}}}, "sweep.stop: needs a limit."),
        ({"sweep": ENDLESS | {"problems": {"files": "\x1b[2J"}}}, r"\u001b[2J"),
    ],
    ids=["misspelt", "a cluster", "no limit", "ESC"],
)
def test_a_bad_form_fails_with_our_own_message(lab, parameters, message):
    run = lab.ended(lab.start("sweep", **parameters))
    assert (run["state_type"], message in run["state"]["message"]) == ("FAILED", True), run["state"]
    lab.expect(re.escape(message))
    assert message in lab.logs(run["id"])

    path = f"{lab.url}/api/deployments/{lab.deployment('sweep')['id']}/create_flow_run"
    options = {"json": {"parameters": parameters}, "trust_env": False}
    from_browser = httpx.post(path, headers={"Origin": lab.url}, **options)
    assert (from_browser.status_code, message in from_browser.json()["detail"]) == (422, True)


def test_no_form_names_a_cluster(lab):
    fields = {
        flow: set(lab.deployment(flow)["parameter_openapi_schema"]["properties"])
        for flow in ("sweep", "study", "tune", "nightly")
    }
    assert fields == {
        "sweep": {"sweep", "out"},
        "study": {"study", "out"},
        "tune": {"sweep", "seconds"},
        "nightly": set(),
    }


def test_every_schedule_runs_beside_a_sweep_and_one_waits_for_its_store(lab):
    running = lab.start("sweep", sweep=ENDLESS, out="busy")
    wait_until(lambda: shots_in(lab.folder / "results/busy.zarr"))
    path, short = f"/deployments/{lab.deployment('sweep')['id']}", small_sweep({"max_shots": 500})
    every = {"cron": "* * * * * */6"}
    schedules = [
        {"schedule": every, "parameters": {"sweep": short.model_dump(), "out": out}}
        for out in ("busy", "one")
    ]
    # This is what the dialog sends if only `out` is typed.
    schedules.append({"schedule": every, "parameters": {"sweep": BLANK, "out": "two"}})
    usual = lab.request("GET", path)["parameters"]
    lab.request("PATCH", path, {"parameters": usual | {"sweep": short.model_dump()}})
    lab.request("POST", f"{path}/schedules", schedules)

    def stores(state):
        runs = lab.runs("sweep", state)
        return {run["parameters"]["out"] for run in runs if run["auto_scheduled"]}

    try:
        wait_until(lambda: stores("COMPLETED") == {"one", "two"}, pause=0.5)
        lab.cancel(running)
        wait_until(lambda: "busy" in stores("COMPLETED"), pause=0.5)
    finally:
        lab.cancel(running)
        lab.request("POST", f"{path}/pause_deployment")
    assert stores("CANCELLED") == stores("FAILED") == set()
    assert [shots_in(lab.folder / f"results/{out}.zarr") for out in ("one", "two")] == [500, 500]


@pytest.mark.parametrize("how", ["Cancel", "SIGTERM"])
def test_a_command_joins_a_server_with_a_private_ca_and_is_cancelled_there(lab, tmp_path, how):
    (tmp_path / "sweep.toml").write_text(f"stop.max_shots = 1e12\n{DEEP}")
    arguments = "run", "sweep.toml", "--out", "a.zarr", "--backend", "cpu", "--workers", "1"
    with behind_tls(lab.url, tmp_path) as (api, ca):
        env = {"PREFECT_API_URL": api, "PREFECT_API_SSL_CERT_FILE": str(ca)}
        with Command(tmp_path, *arguments, env=env) as command:
            (run,) = wait_until(
                lambda: [run for run in lab.runs("sweep", "RUNNING") if not run["deployment_id"]],
                pause=0.3,
            )
            wait_until(lambda: shots_in(tmp_path / "a.zarr"))
            if how == "Cancel":
                lab.cancel(run["id"])
            else:
                command.process.send_signal(signal.SIGTERM)
            code, output = command.wait()
    assert (code, "Stopped." in output, "Traceback" in output) == (130, True, False), output
    assert lab.ended(run["id"])["state_type"] == "CANCELLED"


def test_each_task_run_lasts_as_long_as_its_own_point(lab, client, tmp_path):
    """The flow is called as a script calls it. The second point overtakes the first."""
    from shotmill_flows.sweep import sweep_flow

    slow = {"kind": "min_sum", "name": "slow", "max_iterations": 30_000, "scale": 0.05}
    sweep = small_sweep({"max_shots": 256}, p=0.05, decoders=[slow, {"kind": "min_sum"}])
    state = sweep_flow(sweep, str(tmp_path / "a.zarr"), "cpu", 2, return_state=True)
    query = {
        "flow_runs": {"id": {"any_": [str(state.state_details.flow_run_id)]}},
        "task_runs": {"state": {"type": {"any_": ["COMPLETED"]}}},
    }
    wait_until(lambda: lab.request("POST", "/task_runs/count", query) == 2, pause=0.3)
    tasks = {t["name"].split()[-1]: t for t in lab.request("POST", "/task_runs/filter", query)}
    assert tasks["min_sum"]["end_time"] < tasks["slow"]["end_time"]
    assert tasks["slow"]["total_run_time"] > load(state.result()).seconds.max() - 0.5


class Restarts:
    """What `serve` does to the deployments as it starts, under a name that it does not serve."""

    def __init__(self, lab, client, file):
        self.lab, self.client, self.file, self.name = lab, client, file, file.parent.name
        (file.parent / "deep.toml").write_text(DEEP)
        self.edit_file("0 22 * * *")

    def edit_file(self, cron):
        self.file.write_text(NIGHTLY.replace("* * * * * */2", cron))
        os.utime(self.file, (time.time(),) * 2)  # The file system's own clock can lag.

    def edit_ui(self, **changes):
        nightly = self.lab.deployment("nightly", self.name)
        path = f"/deployments/{nightly['id']}/schedules/{nightly['schedules'][0]['id']}"
        self.lab.request("PATCH" if changes else "DELETE", path, changes or None)

    def start(self):
        """Returns the nightly times, each with whether it is active, and what `serve` says."""
        from shotmill_flows.service.deployments import deploy
        from shotmill_flows.service.schedule import read_schedule, reconcile_schedule

        deploy(self.client, self.name, read_schedule(self.file))
        read = partial(self.client.read_deployment_by_name, f"nightly/{self.name}")
        said = reconcile_schedule(self.client, read(), self.file)
        times = sorted((each.schedule.cron, each.active) for each in read().schedules)
        return times, said and said.rpartition(". ")[2]

    def start_release_0_2_1(self):
        from prefect.client.schemas.actions import DeploymentScheduleCreate

        schedule = {"cron": "0 22 * * *", "timezone": "Asia/Kolkata"}
        self.client.create_deployment(
            self.client.create_flow_from_name("nightly"),
            self.name,
            version="0.2.1",
            schedules=[DeploymentScheduleCreate(schedule=schedule)],
            paused=False,
        )


@pytest.fixture
def client(lab):
    from prefect import get_client
    from prefect.settings import temporary_settings

    from shotmill_flows.prefect_internals import send_events_and_logs

    with temporary_settings({"api.url": f"{lab.url}/api"}), get_client(sync_client=True) as client:
        yield client
        send_events_and_logs(10)


@pytest.fixture
def restarts(lab, client, tmp_path):
    return Restarts(lab, client, tmp_path / "nightly.toml")


def moved(cron):
    return {"cron": cron, "timezone": "Asia/Kolkata"}


def test_what_is_set_in_the_ui_survives_a_restart_and_an_upgrade(lab, restarts):
    restarts.start()
    path = f"/deployments/{lab.deployment('sweep', restarts.name)['id']}"
    edits = {"tags": ["ours"], "description": "Ask first", "concurrency_limit": 2, "paused": True}
    lab.request("PATCH", path, edits | {"parameters": {"out": "ours"}})
    schedule = {"schedule": moved("0 5 1 1 *"), "slug": "yearly", "parameters": {"out": "x"}}
    lab.request("POST", f"{path}/schedules", [schedule])
    before = lab.request("GET", path)
    restarts.start()
    assert lab.request("GET", path) == before

    lab.request("PATCH", path, {"version": "0.2.1", "parameter_openapi_schema": {"properties": {}}})
    restarts.start()
    assert lab.request("GET", path) | {"updated": 0} == before | {"updated": 0}


def test_a_duplicate_belongs_to_the_lab_that_it_was_copied_from(lab, restarts):
    from shotmill_flows.service.deployments import find_deployments

    restarts.start()
    original = lab.deployment("study", restarts.name)
    copied = {key: original[key] for key in ("flow_id", "parameters", "parameter_openapi_schema")}
    copy = UUID(lab.request("POST", "/deployments/", copied | {"name": "copy"})["id"])
    assert copy not in find_deployments(restarts.client, "lab")
    assert find_deployments(restarts.client, restarts.name)[copy].flow.name == "study"
    assert lab.deployment("study", "copy")["entrypoint"] == original["entrypoint"]


def test_the_later_of_the_file_and_the_ui_sets_the_nightly_time(restarts):
    assert restarts.start() == ([("0 22 * * *", True)], None)
    restarts.edit_ui(schedule=moved("0 1 * * *"), active=False)
    restarts.edit_file("0 22 * * *")  # It is saved again, with the time that it had.
    assert restarts.start() == restarts.start() == ([("0 1 * * *", False)], "The UI stands.")

    restarts.edit_file("0 2 * * *")
    assert restarts.start() == ([("0 2 * * *", False)], "The file stands.")
    assert restarts.start() == ([("0 2 * * *", False)], None)

    restarts.edit_file("0 3 * * *")
    restarts.edit_ui(active=True)  # This is later, but says nothing of the time.
    assert restarts.start() == ([("0 3 * * *", True)], "The file stands.")

    restarts.edit_file("0 4 * * *")
    restarts.edit_ui(schedule=moved("0 5 * * *"))
    assert restarts.start() == restarts.start() == ([("0 5 * * *", True)], "The UI stands.")

    restarts.edit_ui()
    assert restarts.start() == ([], "The UI stands.")
    restarts.edit_file("0 6 * * *")
    assert restarts.start() == ([("0 6 * * *", True)], "The file stands.")


@pytest.mark.parametrize("later", ["UI", "file"])
def test_a_nightly_that_release_0_2_1_deployed_is_taken_over(restarts, later):
    restarts.start_release_0_2_1()
    restarts.edit_ui(schedule=moved("0 1 * * *"), active=False)
    if later == "file":
        restarts.edit_file("0 2 * * *")
    cron = "0 1 * * *" if later == "UI" else "0 2 * * *"
    assert restarts.start() == ([(cron, False)], f"The {later} stands.")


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
    for method, path in (("POST", "/api/flows/count"), ("GET", "/results/")):
        send = partial(httpx.request, method, lab.url + path, trust_env=False)
        own, foreign = send(headers={"Origin": lab.url}), send(headers=headers)
        assert (own.status_code, foreign.status_code) == (200, 403)


def test_another_origins_websocket_is_refused(lab):
    address = f"{lab.url.replace('http', 'ws')}/api/events/in"
    with pytest.raises(InvalidStatus, match="403"):
        connect(address, origin="http://elsewhere.test", subprotocols=["prefect"], proxy=None)


def test_the_schedule_fires_by_itself_and_each_run_adds_to_the_last(lab):
    """A night lasts longer than the schedule's period, so some nights are overtaken."""
    store, path = (
        lab.folder / "results/nightly/deep.zarr",
        f"/deployments/{lab.deployment('nightly')['id']}",
    )
    lab.request("POST", f"{path}/resume_deployment")
    for _ in range(2):
        before, nights = shots_in(store), len(lab.runs("nightly", "COMPLETED"))
        wait_until(lambda: len(lab.runs("nightly", "COMPLETED")) > nights, pause=0.5)  # noqa: B023
        wait_until(lambda: shots_in(store) > before)  # noqa: B023
    missed = wait_until(lambda: lab.runs("nightly", "CANCELLED"), pause=0.5)
    lab.request("POST", f"{path}/pause_deployment")
    assert {run["state_name"] for run in missed} == {"Missed"}
    nights = sorted(lab.runs("nightly", "COMPLETED"), key=lambda run: run["start_time"])
    assert all(run["auto_scheduled"] for run in nights)
    assert all(first["end_time"] < second["start_time"] for first, second in pairwise(nights))
    wait_until(
        lambda: not lab.runs("nightly", "RUNNING") + lab.runs("nightly", "PENDING"), pause=0.3
    )
    records = map(read_night, record_files(store.parent))
    assert sum(sweep.shots for night in records for sweep in night.sweeps) == shots_in(store)


def test_it_listens_on_loopback_and_ctrl_c_stops_all_of_it(lab):
    sockets = [each for process in lab.descendants() for each in process.net_connections()]
    assert {s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
    code, output = lab.interrupt()
    assert (code, "Traceback" in output) == (0, False), output
    wait_until(lambda: not lab.descendants(), 5)
    assert "\x1b" not in output
    assert lab.proxied == []
    assert [(lab.folder / name).read_text() for name in USERS_FILES] == ["mine", "mine"]


def test_listening_beyond_loopback_needs_a_password_and_tls(tmp_path):
    code, output = Command(tmp_path, "serve", "--host", "0.0.0.0").wait()
    assert (code, "needs a password" in output, "and TLS" in output) == (1, True, True)


def test_a_schedules_sweep_is_whole_or_else_changes_the_deployments():
    usual = {"seed": 3, "stop": {"max_errors": 9}, "problems": ["a"], "decoders": ["b"]}
    limit, whole = {"stop": {"max_shots": 5}}, {"stop": {"max_shots": 5}, "problems": ["c"]}
    for given, expected in ((BLANK, usual), (limit, usual | limit), (whole, whole)):
        assert with_overrides({"sweep": usual}, {"sweep": given}) == {"sweep": expected}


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


@pytest.mark.parametrize(
    "name", ["../x", "{}/x", "~/x", "link/x", "a.zarr/c/0", "nightly/x", " ", "memory://b/x"]
)
def test_stores_stay_inside_and_out_of_each_other(folders, tmp_path, name):
    assert folders.store("new/b") == tmp_path / "results/new/b.zarr"
    with pytest.raises(ShotmillError, match=r"^out: "):
        folders.store(name.format(tmp_path))


@pytest.mark.parametrize("depth", range(4))
@pytest.mark.parametrize(
    "stage",
    [
        {"kind": "sinter", "decoder": "x", "module_function": "this:s"},
        {"kind": "sinter", "decoder": "pymatching", "options": {"a": 1}},
        {"kind": "custom", "decoder": "x", "file": "absent.py"},
    ],
)
def test_a_served_run_names_no_code(depth, stage, folders):
    cascade = {"kind": "cascade", "stages": [{"kind": "min_sum"}, stage]}
    window = {"kind": "window", "width": 2, "step": 1, "decoder": cascade}
    decoder = [stage, cascade, {"kind": "parts", "decoders": [cascade]}, window][depth]
    with pytest.raises(ShotmillError, match="names code to import"):
        folders.sweep(small_sweep({"max_shots": 1}, decoders=[decoder]))


def test_the_entry_that_names_code_keeps_its_number_after_a_grid(folders):
    decoders = [
        {"kind": "min_sum", "scale": [0.5, 1]},
        {"kind": "custom", "decoder": "x", "file": "a.py"},
    ]
    with pytest.raises(ShotmillError, match=r"decoders\[1\]: it names code"):
        folders.sweep(small_sweep({"max_shots": 1}, decoders=decoders))
