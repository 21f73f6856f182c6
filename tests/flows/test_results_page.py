"""The results page, on stores whose counts are made up. test_serve.py has it on a real server."""

import asyncio
import csv
import io
import json
import os
import re
import shutil
from html.parser import HTMLParser
from urllib.parse import quote

import httpx
import pytest
import sinter
from starlette.responses import PlainTextResponse

from planted import memory, planted
from shotmill import load
from shotmill.nightly.records import Gain, Night, Part, SweepGain
from shotmill.store.studies import adding_to_history, runs_in_history, writing_study
from shotmill.store.sweeps import writing
from shotmill.timing.clocks import Sample
from shotmill.timing.timer import Measurement
from shotmill_flows.service.page.app import with_results_page

AWKWARD = '=<b id="x">$a_{$ & [b](c) é'
ODD_NAME = "team/#1 ?&%41 <i>é.zarr"


class Html(HTMLParser):
    """A page's tags, and the text of each table's rows."""

    def __init__(self, response, status=200):
        super().__init__()
        assert response.status_code == status, response.text
        self.tags, self.tables, self.text, self._cell = [], [], "", False
        self.feed(response.text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))
        if tag == "table":
            self.tables.append([])
        elif tag == "tr":
            self.tables[-1].append([])
        elif tag in ("td", "th"):
            self.tables[-1][-1].append("")
            self._cell = True

    def handle_endtag(self, tag):
        self._cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._cell:
            self.tables[-1][-1][-1] += data.strip()

    def values(self, tag, name):
        return [attrs[name] for each, attrs in self.tags if each == tag and name in attrs]

    def column(self, header):
        headers, *rows = self.tables[0]
        return [row[headers.index(header)] for row in rows]


class Site:
    def __init__(self, folder, password=None):
        others = PlainTextResponse("Prefect")
        self.app = with_results_page(others, folder.resolve(), password, has_ui=True)

    def get(self, url, method="GET", **options):
        client = httpx.AsyncClient(transport=httpx.ASGITransport(self.app), base_url="http://lab")
        return asyncio.run(client.request(method, url, follow_redirects=True, **options))


def sweep(errors, **labels):
    return [
        memory("surface", d, p, errors * d, 1000, problem=f"surface d={d} p={p}", **labels)
        for d in (3, 5)
        for p in (0.001, 0.002)
    ]


def add_night(history, times):
    with adding_to_history(history, "naps") as draft, writing_study(draft, "naps") as store:
        store.attrs["device"] = {"name": "made up"}
        samples = [[Sample(*[time * (1 + i / 1000)] * 3) for i in range(12)] for time in times]
        cases = [{"nap": nap} for nap in range(len(times))]
        store.add("all", "key", cases, [Measurement(each[0], each) for each in samples], "")
        store.finish(["A finding."])


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    planted(folder / "a.zarr", sweep(10, ended_by=2))
    planted(folder / ODD_NAME, sweep(20, decoder=AWKWARD, metadata=json.dumps({AWKWARD: AWKWARD})))
    for times in ([0.002, 0.001], [0.002, 0.003]):
        add_night(folder / "nightly/naps.zarr", times)
    return folder


@pytest.fixture(scope="module")
def site(results):
    return Site(results)


def test_the_list_leads_to_every_store_and_all_of_its_links_work(site):
    page = Html(site.get("/results/"))
    assert dict(zip(page.column("store"), page.column("holds"), strict=True)) == {
        "a.zarr": "4 points",
        ODD_NAME: "4 points",
        "nightly/naps.zarr": "The study naps, on 2 nights",
    }
    odd = Html(
        site.get(next(link for link in page.values("a", "href") if link.endswith("A9.zarr")))
    )
    assert set(odd.column("decoder")) == {AWKWARD}
    assert not {"i", "x"} & {each for tag, attrs in odd.tags for each in (tag, attrs.get("id"))}
    starts = {"csv": b"problem,", "nc": b"\x89HDF", "png": b"\x89PNG", "svg": b"<?xml"}
    starts |= {"pdf": b"%PDF", "zip": b"PK"}
    for link in odd.values("a", "href") + odd.values("img", "src"):
        if found := re.search(r"\.zarr\.(\w+)", link):
            assert site.get(link).content.startswith(starts[found[1]]), link
    assert site.get("/resultsx").text == "Prefect"


def test_a_unit_and_filters_choose_the_table_and_the_csv(site):
    query = "?per=round&where.distance=5&where.p=0.001&where.p=0.002"
    page = Html(site.get(f"/results/a.zarr{query}"))
    rate = sinter.shot_error_rate_to_piece_error_rate(0.05, pieces=5)
    assert page.column("rate per round") == [f"{rate:.2e}"] * 2
    assert page.column("ended by") == ["max_shots"] * 2
    (link,) = (link for link in page.values("a", "href") if ".csv" in link)
    rows = list(csv.DictReader(io.StringIO(site.get(link).text)))
    assert [float(row["rate"]) for row in rows] == pytest.approx([rate] * 2)
    assert Html(site.get("/results/a.zarr?per=shot")).column("rate per shot")[0] == "3.00e-02"


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("per=year", "per is 'year', but must be one of shot"),
        ("where.p=7", "no point has p=7"),
        ("combine=on", "no X memory has a Z memory"),
        ("with=nightly/naps.zarr", "a history and a sweep cannot be shown together"),
    ],
)
def test_a_bad_choice_is_explained(site, query, message):
    assert message in Html(site.get(f"/results/a.zarr?{query}"), 400).text


def test_stores_stand_side_by_side_or_are_merged(tmp_path):
    """The second is the first, with more shots of one point."""
    ids = planted(tmp_path / "old.zarr", sweep(10)[:2]).id.values
    shutil.copytree(tmp_path / "old.zarr", tmp_path / "new.zarr")
    with writing(tmp_path / "new.zarr") as store:
        store.commit({ids[0]: {"shots": 3000}})
    site = Site(tmp_path)
    page = Html(response := site.get("/results/?store=new.zarr&store=old.zarr"))
    assert page.column("store") == ["old.zarr", "new.zarr"] * 2
    assert page.column("shots") == ["1,000", "3,000", "1,000", "1,000"]
    assert Html(site.get(f"{response.url}&merge=on")).column("shots") == ["3,000", "1,000"]
    (tmp_path / "both.csv").write_text(site.get("/results/old.zarr.csv?with=new.zarr").text)
    assert load(tmp_path / "both.csv").sel(store="new.zarr").shots.values.tolist() == [3000, 1000]


def test_every_view_of_stores_with_superseded_points_downloads(tmp_path):
    points = [*sweep(10), {"problem": "an old file", "superseded": 1, "shots": 7}]
    for name in ("a.zarr", "b.zarr"):
        planted(tmp_path / name, points)
    site = Site(tmp_path)
    for query, shots in {"": 4000, "with=b.zarr": 8000, "where.superseded=True": 7}.items():
        for suffix in ("nc", "csv"):
            file = tmp_path / f"download.{suffix}"
            file.write_bytes(site.get(f"/results/a.zarr.{suffix}?{query}").content)
            assert load(file).shots.sum() == shots


def test_the_page_follows_a_writer_and_a_long_table_has_pages(tmp_path):
    ids = planted(tmp_path / "a.zarr", [{"problem": f"n{i}"} for i in range(201)]).id.values
    site, figures = Site(tmp_path), set()
    with writing(tmp_path / "a.zarr") as store:
        for shots in (1, 2):
            store.commit({ids[-1]: {"shots": shots}})
            page = Html(site.get("/results/a.zarr?from=200"))
            assert (page.column("problem"), page.column("shots")) == (["n200"], [str(shots)])
            figures.update(page.values("img", "src"))
    assert len(figures) == 2


def test_the_nights_and_every_regression_are_shown(site, results):
    cases = [f"(nap={nap}) takes 3.00 times as long" for nap in range(7)]
    gain = {"shots": 12_000, "errors": 34, "seconds": 5}
    night = Night(
        parts=[Part(name="study naps", outcome="failed", message="", regressions=cases)],
        sweeps=[SweepGain(name="deep.zarr", points=[Gain(name=AWKWARD, **gain)], **gain)],
    )
    night.save(results / "nightly")
    page = Html(site.get("/results/nightly"))
    assert page.tables[0][1][2:] == ["deep.zarr", "+12,000", "+34", "+5"]
    assert page.tables[1][0][2] == "".join(cases)
    assert site.get(page.values("img", "src")[0]).content.startswith(b"\x89PNG")
    points = Html(site.get(f"/results/nightly?night={night.name}")).tables[1]
    assert points[1] == [AWKWARD, "+12,000", "+34", "+5.0"]

    history = Html(site.get("/results/nightly/naps.zarr"))
    assert history.tables[0][1:] == [["nap=0", "2.0 ms", "2.0 ms"], ["nap=1", "1.0 ms", "3.0 ms"]]
    both = Html(site.get("/results/", params={"store": history.values("input", "value")}))
    assert both.tables[0][1:] == [["nap=0", "same", "1.000"], ["nap=1", "slower", "3.000"]]
    assert runs_in_history(results / "nightly/naps.zarr")[0].name in both.text


@pytest.mark.parametrize(
    ("password", "login", "status"),
    [
        ("lab:é", None, 401),
        ("lab:é", ("lab", "e"), 401),
        ("lab:é", ("other", "é"), 401),
        ("lab:é", ("lab", "é"), 200),
        ("secret", ("", "secret"), 200),
    ],
)
def test_the_password(results, password, login, status):
    for path in ("", "/", "/a.zarr", "/a.zarr.zip"):
        assert Site(results, password).get(f"/results{path}", auth=login).status_code == status


def test_nothing_outside_the_folder_is_read_and_a_damaged_store_is_named(tmp_path):
    planted(outside := tmp_path / "private.zarr", sweep(1))
    for name in ("linked", "damaged", os.fsdecode(b"\xff")):
        shutil.copytree(outside, tmp_path / f"results/{name}.zarr")
    (tmp_path / "results/link.zarr").symlink_to(outside)
    (tmp_path / "results/damaged.zarr/zarr.json").write_text("{")
    shutil.rmtree(counts := tmp_path / "results/linked.zarr/counts")
    counts.symlink_to(outside / "counts")
    site = Site(tmp_path / "results")
    for name in ("../private.zarr", str(outside), "link.zarr", "linked.zarr", "\0"):
        for path in (quote(name, safe=""), f"{quote(name, safe='')}.zip", f"?store={quote(name)}"):
            assert site.get(f"/results/{path}").status_code in (400, 404), path
    assert "is a link" in site.get("/results/linked.zarr").text
    page = Html(site.get("/results/"))
    assert sorted(page.column("store")) == ["\\udcff.zarr", "damaged.zarr", "linked.zarr"]
    assert "zarr.json is cut short" in page.text
    assert site.get("/results/%FF.zarr").status_code == 200
    assert site.get("/results/", "POST").status_code == 405
