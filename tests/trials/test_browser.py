"""A lab with a password, in Chromium. Screenshots are left in pytest's temporary folder."""

import csv
import re
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx
import pytest

from commands import Lab, shots_in, wait_until
from databases import DATABASES, database
from shotmill import load, memory_circuit
from support import counts_of, small_sweep

pytestmark = pytest.mark.slow

USER, PASSWORD = "lab", "open sesame"
LABEL = "<i>$x$ *a* [b](c)"
ENDLESS = small_sweep({"max_shots": 1e12}).model_dump()
NIGHTLY = 'cron = "0 3 1 1 *"\ntimezone = "UTC"\nhours = {}\n{}'
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture(scope="module", params=DATABASES)
def lab(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(f"lab-{request.param}")
    (folder / "nightly.toml").write_text(NIGHTLY.format(1, 'studies = "decoder"'))
    own = {"PREFECT_SERVER_API_AUTH_STRING": f"{USER}:{PASSWORD}", "PREFECT_HOME": f"{folder}/home"}
    options = "--backend", "cpu", "--workers", "1", "--nightly", "nightly.toml"
    with (
        database(request.param) as env,
        Lab(folder, *options, env=env | own, auth=(USER, PASSWORD)) as lab,
    ):
        yield lab
        assert "Traceback" not in lab.log.read_text()


@pytest.fixture
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)


@pytest.fixture
def page(browser, lab):
    """It is logged in. It may call only this machine, and must try nothing else."""
    login = {"username": USER, "password": PASSWORD}
    page = browser.new_page(viewport={"width": 1280, "height": 900}, http_credentials=login)
    outside = []
    page.route(
        lambda url: "//127.0.0.1:" not in url,
        lambda route: (outside.append(route.request.url), route.abort()),
    )
    page.goto(lab.url)
    page.locator("input[type=password]").fill(f"{USER}:{PASSWORD}")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Deployments").first.wait_for()
    yield page
    assert outside == []


def photograph(page, lab, name, **options):
    page.wait_for_timeout(700)  # for animations
    page.screenshot(path=lab.folder / f"{name}.png", **options)


def open_deployment(page, lab, rest="", flow="sweep"):
    page.goto(f"{lab.url}/v2/deployments/deployment/{lab.deployment(flow)['id']}{rest}")


def open_form(page, lab, out):
    open_deployment(page, lab, "/run")
    page.get_by_text("sweep.zarr").fill(out)


def submit(page):
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    return created.value.json().get("id")


def use_menu(page, lab, run, item, button):
    page.goto(f"{lab.url}/v2/runs/flow-run/{run}")
    page.get_by_role("button", name=re.compile("open menu", re.I)).first.click()
    page.get_by_role("menuitem", name=item).click()
    if item == "Pause":
        page.get_by_label("Timeout").fill("8")
    with page.expect_response(re.compile("set_state|resume")):
        page.get_by_role("button", name=re.compile(button, re.I)).last.click()


def test_from_the_form_to_the_artifacts_the_page_and_the_files(page, lab):
    open_form(page, lab, "mine.zarr")
    page.locator("input[name=name]").fill("My first run")
    page.locator("input[value='100']").fill("5")
    photograph(page, lab, "form", full_page=True)
    order = r"(?s)Max Errors.*Max Shots.*The codes\..*The strengths.*Postselect.*Decoders"
    assert re.search(order, page.locator("body").inner_text())
    run = lab.ended(submit(page))
    assert (run["name"], run["state"]["message"]) == (
        "My first run",
        "3 points reached max_errors.",
    )
    stored = load(lab.folder / "results/mine.zarr")
    assert set(stored.kind.values) == {"auto"}

    page.goto(f"{lab.url}/v2/runs/flow-run/{run['id']}?tab=Artifacts")
    page.get_by_text("100% done").wait_for()
    page.wait_for_timeout(2000)  # for the timeline
    photograph(page, lab, "run")
    page.get_by_text("mine-figure").click()
    page.locator("img[src^=data]").wait_for()
    assert not page.get_by_text("base64").first.is_visible()
    photograph(page, lab, "figure")
    page.goto(f"{lab.url}/v2/artifacts")
    page.get_by_text("mine-table").wait_for()
    page.goto(f"{lab.url}/v2/artifacts/artifact/{lab.artifacts(run['id'])['table']['id']}")
    page.get_by_role("columnheader", name="rate per round").wait_for()
    photograph(page, lab, "table")

    page.get_by_role("link", name="mine.zarr").click()
    page.get_by_label("unit").select_option("shot")
    page.locator("select[name='where.p']").select_option(["0.004", "0.005"])
    page.get_by_role("button", name="Show").click()
    page.get_by_role("columnheader", name="rate per shot").wait_for()
    files = {}
    for name in ("CSV", "PDF", "mine.zarr.zip"):
        with page.expect_download() as download:
            page.get_by_role("link", name=name, exact=True).click()
        download.value.save_as(file := lab.folder / download.value.suggested_filename)
        files[file.name] = file
    rates = [
        float(row["rate"]) for row in csv.DictReader(files["mine.csv"].read_text().split("\n"))
    ]
    assert rates == pytest.approx((stored.errors / stored.shots).values[1:])
    assert files["mine.pdf"].read_bytes().startswith(b"%PDF")
    address = str(httpx.URL(page.url).copy_with(username=USER, password=PASSWORD))
    assert counts_of(load(files["mine.zarr.zip"])) == counts_of(load(address)) == counts_of(stored)
    assert httpx.get(page.url, trust_env=False).status_code == httpx.codes.UNAUTHORIZED

    page.get_by_role("link", name="Start a run").click()
    page.get_by_role("link", name="lab").first.wait_for()
    open_deployment(page, lab, "?tab=Description")
    page.get_by_role("link", name="Open the results").click()
    page.get_by_role("link", name="mine.zarr").wait_for()


def field(page, description):
    return page.get_by_text(description).first.locator("xpath=following::fieldset[1]")


def fill_list(box, values):
    box.get_by_role("tab", name="list").click()
    for value in values:
        box.get_by_role("button", name="Add item").click()
        box.get_by_role("spinbutton").last.fill(value)


def test_the_form_takes_a_noise_table_a_grid_of_decoders_and_the_rare_estimator(page, lab):
    open_form(page, lab, "grid.zarr")
    page.locator("input[value='100']").fill("30")
    page.locator("input[value='0.003']").fill("0.0001")
    page.get_by_role("button", name="Remove bb72 tag").click()
    page.get_by_role("button", name="Select Code").click()
    page.get_by_role("option", name="repetition").click()
    page.keyboard.press("Escape")
    fill_list(field(page, "The distances, for"), ["5"])
    page.get_by_role("tab", name="NoiseTable").click()
    field(page, "A flip after a reset").get_by_role("tab", name="float").click()
    field(page, "A flip after a reset").get_by_role("spinbutton").fill("0")
    field(page, "0.5 is no bias").get_by_role("spinbutton").fill("10")
    page.get_by_role("button", name="Select Estimator").click()
    page.get_by_role("option", name="rare").click()
    page.get_by_role("tab", name="MinSum").click()
    fill_list(field(page, "Multiplies each check's messages"), ["0.75", "1"])
    assert not page.get_by_role("tab", name="Custom").count()
    photograph(page, lab, "grid", full_page=True)

    assert lab.ended(submit(page))["state"]["message"].startswith("6 points reached max_errors.")
    stored = load(lab.folder / "results/grid.zarr")
    assert stored.scale.values.tolist() == [0.75, 1] * 3
    assert set(stored.noise.values) == {"uniform_depolarizing(reset:0,bias:10)"}
    assert (set(stored.estimator.values), stored.root_shots.any()) == ({"rare"}, True)


def test_a_mistake_is_shown_beside_the_form_or_else_in_the_failed_runs_log(page, lab):
    open_form(page, lab, "bad.zarr")
    page.locator("input[value='0.003']").fill("")
    assert submit(page) is None
    page.get_by_text("p[0]: is blank").wait_for()
    photograph(page, lab, "refused")

    open_form(page, lab, "bad.zarr")
    for limit in ("100", "60"):
        page.locator(f"input[value='{limit}']").fill("")
    assert submit(page) is None
    page.get_by_text("needs a limit").or_(page.get_by_text("stop: is missing")).wait_for()

    open_form(page, lab, "bad.zarr")
    page.get_by_role("tab", name="Files").click()
    page.get_by_role("button", name="Add item").first.click()
    page.get_by_text("Paths or patterns").locator("xpath=following::textarea").first.fill("x.stim")
    assert submit(page) is None
    page.get_by_text("no file matches").wait_for()
    (lab.folder / "inputs/x.stim").write_text("NO SUCH GATE")
    page.get_by_text("no file matches").wait_for(state="detached")
    run = submit(page)
    state = lab.ended(run)["state"]
    assert (state["type"], state["message"] in lab.logs(run)) == ("FAILED", True)
    page.goto(f"{lab.url}/v2/runs/flow-run/{run}")
    page.get_by_role("log").get_by_text(state["message"]).first.wait_for()
    photograph(page, lab, "failed")

    memory_circuit("color", 0.01, distance=3).detector_error_model().to_file(
        lab.folder / "inputs/x.dem"
    )
    sweep = lab.deployment("sweep")["parameters"]["sweep"] | {"problems": [{"files": "x.dem"}]}
    assert lab.ended(lab.start("sweep", sweep=sweep, out="dem"))["state_type"] == "COMPLETED"


def test_a_run_is_watched_paused_cancelled_and_compared(page, lab):
    open_form(page, lab, "long.zarr")
    page.get_by_role("tab", name="MinSum").click()
    name = page.get_by_text("A label for the results").locator("xpath=following::*")
    name.get_by_role("tab", name="str", exact=True).first.click()
    name.locator("textarea").first.fill(LABEL)
    page.locator("input[value='100']").first.fill("100000000")
    page.get_by_role("button", name="Submit").dblclick()
    wait_until(lambda: shots_in(store := lab.folder / "results/long.zarr") and store)
    (run,) = (each["id"] for each in lab.runs("sweep", "RUNNING"))
    assert not [each for each in lab.runs("sweep", "FAILED") if "long" in each["parameters"]["out"]]

    page.goto(f"{lab.url}/v2/runs/flow-run/{run}")
    page.get_by_role("log").get_by_text(re.compile(r"[1-9]\d?% done")).first.wait_for()
    photograph(page, lab, "running")
    page.goto(page.get_by_role("log").get_by_role("link").first.get_attribute("href"))
    figure = page.locator("img").get_attribute("src")
    page.locator(f"img:not([src='{figure}'])").wait_for()
    page.get_by_role("cell", name=LABEL, exact=True).first.wait_for()

    use_menu(page, lab, run, "Pause", "pause")
    wait_until(lambda: "It resumes at" in str(lab.request("GET", f"/flow_runs/{run}")["state"]))
    wait_until(lambda: lab.runs("sweep", "RUNNING"), pause=0.3)
    use_menu(page, lab, run, "Pause", "pause")
    use_menu(page, lab, run, "Resume", "resume")
    wait_until(lambda: lab.runs("sweep", "RUNNING"), pause=0.3)
    use_menu(page, lab, run, "Cancel", "cancel.* run")
    assert lab.ended(run)["state_type"] == "CANCELLED"
    page.goto(f"{lab.url}/v2/artifacts/artifact/{lab.artifacts(run)['table']['id']}")
    page.get_by_role("cell", name=LABEL, exact=True).first.wait_for()

    sweep = lab.deployment("sweep")["parameters"]["sweep"] | {"stop": {"max_seconds": 1}}
    sweep["decoders"] = [{"kind": "relay", "detectors": "basis"}]
    lab.ended(lab.start("sweep", sweep=sweep, out="relay"))
    page.goto(f"{lab.url}/results/")
    for store in ("long.zarr", "relay.zarr"):
        page.get_by_role("checkbox", name=store).check()
    photograph(page, lab, "stores")
    page.get_by_role("button", name="Compare").click()
    page.get_by_role("cell", name="relay (detectors=basis)").first.wait_for()
    assert page.get_by_role("cell", name="max_seconds").count() == 3
    page.wait_for_load_state()
    photograph(page, lab, "compared", full_page=True)


def test_a_duplicate_runs_its_own_sweep_on_a_schedule_that_gives_only_out(page, lab):
    open_deployment(page, lab, "/duplicate")
    page.locator("input[value='100']").fill("2")
    page.locator("input[name=name]").fill("copy")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name="Schedule", exact=True).click()
    page.get_by_role("dialog").locator("textarea").last.fill("scheduled")
    with page.expect_response("**/schedules") as saved:
        page.get_by_role("button", name="Save").click()
    path = f"/deployments/{lab.deployment('sweep', 'copy')['id']}"
    soon = {"schedule": {"interval": 10}}
    lab.request("PATCH", f"{path}/schedules/{saved.value.json()[0]['id']}", soon)
    try:
        done = partial(lab.runs, "sweep", "COMPLETED")
        wait_until(lambda: any(run["auto_scheduled"] for run in done()), pause=1)
    finally:
        lab.request("POST", f"{path}/pause_deployment")
    stored = load(lab.folder / "results/scheduled.zarr")
    assert stored.attrs["runs"][0]["spec"]["stop"]["max_errors"] == 2


def test_a_night_that_is_cut_short_says_so(page, lab):
    (lab.folder / "deep.toml").write_text('problems = {code = "surface", distance = 3, p = 0.01}')
    (lab.folder / "nightly.toml").write_text(NIGHTLY.format(0.001, 'sweeps = "deep.toml"'))
    assert lab.ended(lab.start("nightly"))["state_type"] == "COMPLETED"
    (lab.folder / "nightly.toml").write_text(NIGHTLY.format(0.0005, 'studies = "decoder"'))
    message = lab.ended(lab.start("nightly"))["state"]["message"]
    assert message.startswith("study decoder: the night's time ran out. None of it was stored")
    page.goto(f"{lab.url}/results/nightly")
    page.get_by_text("study decoder stopped").wait_for()
    shots = shots_in(lab.folder / "results/nightly/deep.zarr")
    page.get_by_role("cell", name=f"+{shots:,}").wait_for()
    photograph(page, lab, "nightly", full_page=True)


def test_500_submissions_and_schedules_all_succeed_while_sweeps_run(lab):
    runs = [lab.start("sweep", sweep=ENDLESS, out=f"busy-{index}") for index in range(3)]
    wait_until(lambda: all(shots_in(lab.folder / f"results/busy-{i}.zarr") for i in range(3)))
    path = f"/api/deployments/{lab.deployment('tune')['id']}"
    later = {
        "state": {"type": "SCHEDULED", "state_details": {"scheduled_time": "2100-01-01T00:00Z"}}
    }
    requests = [
        (f"{path}/create_flow_run", later),
        (f"{path}/schedules", [{"schedule": {"cron": "0 0 1 1 *"}, "active": False}]),
    ]
    options = {"auth": lab.auth, "headers": {"Origin": lab.url}, "trust_env": False, "timeout": 60}
    with httpx.Client(base_url=lab.url, **options) as api, ThreadPoolExecutor(2) as threads:
        answers = threads.map(lambda each: api.post(each[0], json=each[1]), requests * 250)
        statuses = Counter(answer.status_code for answer in answers)
    for run in runs:
        lab.cancel(run)
    assert statuses == {201: 500}
    count = lab.request("POST", "/flow_runs/count", {"flows": {"name": {"any_": ["tune"]}}})
    assert (count, len(lab.deployment("tune")["schedules"])) == (250, 250)


def test_a_page_from_another_origin_starts_no_run_and_sees_no_result(browser, tmp_path):
    handler, page = partial(SimpleHTTPRequestHandler, directory=tmp_path), browser.new_page()
    with (
        Lab(tmp_path, "--workers", "0") as lab,
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as site,
    ):
        Thread(target=site.serve_forever, daemon=True).start()
        deployment = lab.request("GET", "/deployments/name/study/lab")["id"]
        post = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: new Blob(['{}'])}).then()"
        read = "url => fetch(url).then((response) => response.ok, () => false)"
        outcomes = []
        for origin in (f"http://127.0.0.1:{site.server_port}", lab.url):
            page.goto(origin)
            page.evaluate(post, f"{lab.url}/api/deployments/{deployment}/create_flow_run")
            query = {"deployments": {"id": {"any_": [deployment]}}}
            count = lab.request("POST", "/flow_runs/count", query)
            outcomes.append((count, page.evaluate(read, f"{lab.url}/results/")))
        site.shutdown()
    assert outcomes == [(0, False), (1, True)]
