"""Stores as zips, files and URLs."""

import base64
import csv
import itertools
import shutil
import sys
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import sinter
import xarray as xr
import zarr

from growing import at_every_step, files_of, grow, shots_of_whole
from planted import memory, planted
from shotmill import ShotmillError, export, load, merge, repair, replay, table
from shotmill.sampling.saved_model import encode_model
from shotmill.sampling.shots import shots_fingerprint
from shotmill.store import zips
from shotmill.store.sweeps import SAVED_MODEL, Contents, writing
from support import ROOT, dem_model

NAMES = ["=cmd|' /C calc'!A0", 'a,"b"\nc', "é\x1b[2J", "@SUM(1)"]
MODEL = dem_model("error(0.5) D0 L0")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    metadata = '{"=key": "+1", "a b/c": 2, "strong_id": "x"}'
    points = [
        memory("bb", 6, 0.001 * i, i, 10**10, decoder=name, ended_by=i, metadata=metadata)
        for i, name in enumerate(NAMES)
    ]
    planted(path := tmp_path_factory.mktemp("stores") / "a.zarr", points)
    with writing(path) as writer:
        saved = {"model": shots_fingerprint(MODEL), SAVED_MODEL: encode_model(MODEL)}
        labels = {"problem": "gone", "source": "{}", "settings": '{"kind": "min_sum"}'}
        writer.declare([{"id": "saved", "decoder": "ms", **labels, **saved}], ["failed_shots[0]"])
    return path


def assert_same(found, store):
    xr.testing.assert_identical(found.drop_vars("model_file"), load(store).drop_vars("model_file"))
    assert replay(found.sel(problem="gone"), [0]).model.fingerprint == MODEL.fingerprint


@pytest.mark.parametrize("name", ["a.zip", "new folder/a.NC"])
def test_an_exported_store_reads_back(store, tmp_path, name):
    export(store, tmp_path / name)
    assert_same(load(tmp_path / name), store)


def test_other_programs_zips_are_read_and_they_read_ours(store, tmp_path):
    assert_same(load(shutil.make_archive(tmp_path / "b", "zip", store.parent, store.name)), store)
    export(store, tmp_path / "a.zip")
    with zarr.storage.ZipStore(tmp_path / "a.zip") as zipped:
        assert xr.open_zarr(zipped).counts.sel(counter="errors").values.tolist() == [0, 1, 2, 3, 0]


def test_a_csv_keeps_text_as_text_and_reads_back(store, tmp_path):
    export(store, file := tmp_path / "a.csv")
    header, *rows = csv.reader(file.read_text().splitlines())
    assert not any(
        cell[:1] in (*"=+-@",) or "\x1b" in cell for cell in itertools.chain(header, *rows)
    )
    assert [float(row[header.index("rate")]) for row in rows[1:3]] == [1e-10, 2e-10]
    assert [each.errors for each in sinter.read_stats_from_csv_files(file)] == [0, 1, 2, 3, 0]
    assert table(load(file)).equals(table(load(store)))


def test_stores_of_format_1_and_studies_travel(tmp_path):
    for folder in ("store", "bench"):
        shutil.unpack_archive(ROOT / "tests" / folder / "released-0.2.1.zip", tmp_path / folder)
    for old in tmp_path.glob("*/*.zarr"):
        for suffix in (".zip", ".csv", ".nc"):
            export(old, tmp_path / f"a{suffix}")
        xr.testing.assert_identical(load(tmp_path / "a.zip"), dataset := load(old))
        rows = len(table(dataset))
        assert len((tmp_path / "a.csv").read_text().splitlines()) == 1 + rows
        if "case" in dataset.dims:
            assert rows == dataset["median"].size
            with pytest.raises(ShotmillError, match="Open it with xarray"):
                load(tmp_path / "a.nc")
        else:
            assert set(load(tmp_path / "a.nc").ended_by.values) == {""}


def test_a_zip_is_whole_whenever_it_is_made(tmp_path, monkeypatch):
    store, zipped, steps, states = tmp_path / "a.zarr", tmp_path / "a.zip", itertools.count(), set()
    grow(store, 2)

    def look():
        if next(steps) % 9 == 0:
            export(store, zipped)
            states.add(len(shots_of_whole(Contents(zipped))))

    at_every_step(monkeypatch, lambda: grow(store, 20, 1100), look)
    assert states == {2, 20}


def test_a_zip_is_begun_again_if_the_store_is_rearranged_meanwhile(tmp_path, monkeypatch):
    def widen_first(file, read=Path.read_bytes):
        if file.name == "c.0.0":
            monkeypatch.undo()
            grow(tmp_path / "a.zarr", 3, 2000)
        return read(file)

    grow(tmp_path / "a.zarr", 2)
    monkeypatch.setattr(Path, "read_bytes", widen_first)
    export(tmp_path / "a.zarr", tmp_path / "a.zip")
    assert shots_of_whole(Contents(tmp_path / "a.zip")) == [3, 3, 3]


def test_export_takes_only_a_sound_store_and_alters_none(store, tmp_path):
    copy = shutil.copytree(store, tmp_path / "a.zarr")
    (copy / "notes.txt").write_text("private")
    export(copy, zipped := tmp_path / "a.zip")
    assert set(zipfile.ZipFile(zipped).namelist()) == set(files_of(store)) - {"counts/.lock"}
    (copy / "p" / "c.0").unlink()
    before = files_of(tmp_path)
    for source, out, cause in [
        (copy, zipped, r"p/c\.0 is missing"),
        (copy, copy / "a.zip", "would alter"),
        (zipped, zipped, "would alter"),
        (zipped, tmp_path / "a.xlsx", r"must end in one of \.zip"),
        (load(store), zipped, "only a whole store"),
    ]:
        with pytest.raises(ShotmillError, match=cause):
            export(source, out)
    with pytest.raises(ShotmillError, match="can only be read"):
        grow(zipped, 1)
    assert files_of(tmp_path) == before
    (copy / "p" / "c.0").symlink_to(store / "p" / "c.0")
    with pytest.raises(ShotmillError, match="is a link"):
        export(copy, zipped)


def test_a_bad_zip_is_named_and_can_be_repaired(store, tmp_path, monkeypatch):
    def zipped(name, files):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for key, content in files.items():
                archive.writestr(key, content)
        return tmp_path / name

    windows = {f"a/{key}".replace("/", "\\"): content for key, content in files_of(store).items()}
    assert load(zipped("windows.zip", windows)).sizes["point"] == 5
    damaged = zipped("a.zip", files_of(store) | {"p/c.0": b"x", "../escaped/zarr.json": b"{}"})
    (tmp_path / "cut.zip").write_bytes(damaged.read_bytes()[:-30])
    for file, cause in [
        (damaged, r"a\.zip/p/c\.0 does not match"),
        (tmp_path / "cut.zip", "cannot be read as a zip"),
        (zipped("b.xlsx", {"sheet.xml": b""}), "holds no shotmill store"),
        (zipped("c.zip", {"a/zarr.json": b"", "b/zarr.json": b""}), "more than one store"),
    ]:
        with pytest.raises(ShotmillError, match=cause):
            load(file)
    assert repair(damaged, tmp_path / "new.zarr").kept == 5
    monkeypatch.setattr(zips, "MAX_BYTES", 1000)
    with pytest.raises(ShotmillError, match="the limit for a zip"):
        load(damaged)


@contextmanager
def web_server(answer):
    """`answer(path, password)` gives a status, headers and a body. Yields the URL and requests."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            password = base64.b64decode(self.headers.get("Authorization", "")[6:]).decode()
            requests.append((self.path, password))
            status, headers, body = answer(self.path, password)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    requests = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


@pytest.fixture
def page(store, tmp_path, monkeypatch):
    def answer(path, password):
        if password != "me:s3cret/@":
            return 401, {}, b""
        return (200, {}, content) if path == "/results/a%20b.zarr.zip" else (404, {}, b"")

    monkeypatch.delenv("PREFECT_API_AUTH_STRING", raising=False)
    export(store, tmp_path / "a.zip")
    content = (tmp_path / "a.zip").read_bytes()
    with web_server(answer) as (url, _):
        yield url


def test_a_store_is_fetched_from_its_page(store, page, monkeypatch):
    with_password = page.replace("//", "//me:s3cret%2F%40@")
    dataset = load(f"{with_password}/results/a b.zarr/?per=round#top")
    assert dataset.errors.values.tolist() == [0, 1, 2, 3, 0]
    assert "s3cret" not in repr(dataset.model_file.values)
    monkeypatch.setenv("PREFECT_API_URL", f"{page}/api")
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", "me:s3cret/@")
    assert_same(load(f"{page}/results/a%20b.zarr.zip"), store)


def test_a_password_that_names_no_user_is_sent(monkeypatch):
    with web_server(lambda *_: (404, {}, b"")) as (url, sent):
        monkeypatch.setenv("PREFECT_API_URL", f"{url}/api")
        monkeypatch.setenv("PREFECT_API_AUTH_STRING", "s3cret")
        with pytest.raises(ShotmillError, match="HTTP 404"):
            load(f"{url}/results/a.zarr")
    assert sent == [("/results/a.zarr.zip", ":s3cret")]


def test_no_message_holds_a_password(page):
    for url, cause in [
        (f"{page}/results/a.zarr", "needs a password"),
        (page.replace("//", "//me:s3cret@") + "/results/a.zarr", "refused the password"),
        (page.replace("//", "//me:s3cret%2F%40@") + "/results/a.zarr", "HTTP 404"),
        (page.replace("//", "//me:s3cret/@") + "/results/a.zarr", "write / as %2F"),
        (page.replace("http://", "ftp://me:s3cret@") + "/a.zarr", "only http://"),
    ]:
        with pytest.raises(ShotmillError, match=cause) as raised:
            merge(url)
        assert "s3cret" not in str(raised.value)


def test_a_password_reaches_no_other_server(monkeypatch):
    with (
        web_server(lambda *_: (200, {}, b"<html>")) as (other, seen),
        web_server(lambda *_: (302, {"Location": f"{other}/b.zip"}, b"")) as (ours, sent),
    ):
        monkeypatch.setenv("PREFECT_API_URL", f"{ours}/api")
        monkeypatch.setenv("PREFECT_API_AUTH_STRING", "me:s3cret")
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, other)
        monkeypatch.setenv("no_proxy", "")
        for url in (other, ours):
            with pytest.raises(ShotmillError, match="cannot be read as a zip"):
                load(f"{url}/a.zarr")
    assert (sent, seen) == ([("/a.zarr.zip", "me:s3cret")], [("/a.zarr.zip", ""), ("/b.zip", "")])


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("s3://key:s3cret@bucket/a.zarr", "holds only a bucket and a path"),
        ("s3://bucket/", "must name a store"),
        ("s3://bucket/../a.zarr", "must name a store"),
    ],
)
def test_a_bad_s3_url_is_refused_before_any_request(url, cause, monkeypatch):
    monkeypatch.setattr("boto3.Session", None)
    with pytest.raises(ShotmillError, match=cause) as raised:
        grow(url, 1)
    assert "s3cret" not in str(raised.value)
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ShotmillError, match=r"^s3://bucket/.* needs boto3"):
        load(url)
