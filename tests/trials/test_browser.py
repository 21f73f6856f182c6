"""The UI in Chromium. Screenshots are left in pytest's temporary folder."""

import re
import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from commands import Lab, shots_in, wait_until
from shotmill import load

pytestmark = pytest.mark.slow

LOGIN = "lab:open sesame"
LABEL = "<i>$x$ *a* [b](c)"
_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]


@pytest.fixture
def page():
    """It may call only this machine, and must try nothing else."""
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET)
        page, outside = browser.new_page(viewport={"width": 1280, "height": 1000}), []
        page.route(
            lambda url: "//127.0.0.1:" not in url,
            lambda route: (outside.append(route.request.url), route.abort()),
        )
        yield page
        assert outside == []


def open_form(page, lab):
    deployment = lab.request("GET", "/deployments/name/sweep/lab")["id"]
    page.goto(f"{lab.url}/v2/deployments/deployment/{deployment}/run")


def submit(page, lab):
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    return created.value.json()["id"]


def test_from_the_form_to_a_table_a_plot_and_a_store(page, tmp_path):
    password = {"env": {"PREFECT_SERVER_API_AUTH_STRING": LOGIN}, "auth": tuple(LOGIN.split(":"))}
    with Lab(tmp_path, "--backend", "cpu", **password) as lab:
        page.goto(lab.url)
        page.locator("input[type=password]").fill(LOGIN)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Deployments").first.wait_for()

        open_form(page, lab)
        page.get_by_text("sweep.zarr").fill("mine.zarr")
        page.locator("input[value='100']").fill("200")
        page.screenshot(path=tmp_path / "form.png", full_page=True)
        run = submit(page, lab)
        assert lab.ended(run)["state_type"] == "COMPLETED"
        page.goto(f"{lab.url}/v2/runs/flow-run/{run}?tab=Artifacts")
        page.wait_for_timeout(3000)
        page.screenshot(path=tmp_path / "run.png")
        assert (load(tmp_path / "results/mine.zarr").errors >= 200).values.tolist() == [True] * 3
        for kind, shown in (("table", "text=bb72 r=6 Z p=0.003"), ("image", "img[src^=data]")):
            page.goto(f"{lab.url}/v2/artifacts/artifact/{lab.artifacts(run)[kind]['id']}")
            page.locator(shown).first.wait_for()
            page.screenshot(path=tmp_path / f"{kind}.png")

        open_form(page, lab)
        page.get_by_role("tab", name="MinSum").click()
        name = page.get_by_text("A label for the results").locator("xpath=following::*")
        name.get_by_role("tab", name="str", exact=True).first.click()
        name.locator("textarea").first.fill(LABEL)
        page.locator("input[value='100']").first.fill("100000000")
        run = submit(page, lab)
        wait_until(lambda: shots_in(tmp_path / "results/sweep.zarr"))
        page.goto(f"{lab.url}/v2/runs/flow-run/{run}")
        page.get_by_role("button", name=re.compile("open menu", re.I)).first.click()
        page.get_by_role("menuitem", name="Cancel").click()
        page.get_by_role("button", name=re.compile("cancel.* run", re.I)).click()
        assert lab.ended(run)["state_type"] == "CANCELLED"
        page.goto(f"{lab.url}/v2/artifacts/artifact/{lab.artifacts(run)['table']['id']}")
        page.get_by_role("cell", name=LABEL, exact=True).first.wait_for()
        assert set(load(tmp_path / "results/sweep.zarr").kind.values) == {"min_sum"}


def test_a_page_from_another_origin_starts_no_run(page, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        Lab(tmp_path, "--workers", "0") as lab,
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as site,
    ):
        Thread(target=site.serve_forever, daemon=True).start()
        deployment = lab.request("GET", "/deployments/name/study/lab")["id"]
        post = "url => fetch(url, {method: 'POST', mode: 'no-cors', body: new Blob(['{}'])}).then()"
        counts = []
        for origin in (f"http://127.0.0.1:{site.server_port}", lab.url):
            page.goto(origin)
            page.evaluate(post, f"{lab.url}/api/deployments/{deployment}/create_flow_run")
            query = {"deployments": {"id": {"any_": [deployment]}}}
            counts.append(lab.request("POST", "/flow_runs/count", query))
        site.shutdown()
    assert counts == [0, 1]
