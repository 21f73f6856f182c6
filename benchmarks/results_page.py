"""How soon the results page opens in Chromium, with 100 stores of which one has 10,000 points.

It needs `playwright`, and Chromium on the PATH. The counts are made up, on the labels and the
counters of a real point.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import shotmill
from shotmill.store.snapshot import MODELS
from shotmill.store.sweeps import SAVED_MODEL, Contents, writing

STORES, PASSWORD = 100, "lab:secret"
DISTANCES, ROUNDS, DECODERS = range(3, 23, 2), range(1, 6), range(4)
STRENGTHS = np.geomspace(1e-3, 1e-2, 50).round(6).tolist()


def plant(folder):
    """The small stores are copies of a real sweep. The large one has 200 curves of 50 points,
    and 2,500 saved models."""
    sweep = shotmill.Sweep(
        stop={"max_shots": 1000},
        problems={"code": "surface", "distance": 3, "p": STRENGTHS[::4]},
        decoders={"kind": "min_sum"},
    )
    shotmill.collect(sweep, first := folder / "small-0.zarr", backend="cpu", workers=1)
    for index in range(1, STORES - 1):
        shutil.copytree(first, folder / f"small-{index}.zarr")
    real, points, counts = Contents(first), [], {}
    labels = {name: values[0] for name, values in real.labels.items() if name != "model_file"}
    model = (first / MODELS / real.labels["model_file"][0]).read_bytes()
    for index, (d, r, p, k) in enumerate(product(DISTANCES, ROUNDS, STRENGTHS, DECODERS)):
        identity, name = f"{index:032x}", f"surface d={d} r={r * d} Z p={p}"
        decoder = {"max_iterations": 10 << k, "settings": json.dumps(k), "point_version": identity}
        problem = {"problem": name, "distance": d, "rounds": r * d, "p": p, "model": name}
        points.append(
            labels | problem | decoder | {"id": identity, SAVED_MODEL: model + name.encode()}
        )
        errors = round(1e9 * 0.01 * r / (1 + k) * (p / 0.012) ** ((d + 1) / 2))
        counts[identity] = real.counts_of(labels["id"]) | {"shots": 10**9, "errors": errors}
    with writing(folder / "large.zarr") as store:
        store.declare(points, real.counters)
        store.commit(counts)


def measure(page, url):
    began = time.perf_counter()
    assert page.goto(url, wait_until="domcontentloaded").ok
    opened = time.perf_counter() - began
    page.wait_for_load_state("load")
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth)")
    return f"{opened:.2f} s, and {time.perf_counter() - began:.2f} s with any figure"


def main(folder):
    plant(results := folder / "results")
    with (log := folder / "log").open("w") as file:
        serve = subprocess.Popen(
            [sys.executable, "-m", "shotmill_flows", "serve", "--port", "0", "--workers", "0"],
            cwd=folder,
            env={**os.environ, "PREFECT_HOME": folder, "PREFECT_SERVER_API_AUTH_STRING": PASSWORD},
            stderr=file,
        )
    try:
        while "Serving" not in log.read_text():
            assert serve.poll() is None, log.read_text()
            time.sleep(0.2)
        url = re.search(r"Page +(\S+)", log.read_text())[1]
        with sync_playwright() as driver:
            browser = driver.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
            )
            login = dict(zip(("username", "password"), PASSWORD.split(":"), strict=True))
            page = browser.new_page(http_credentials=login)
            print("The list of stores:", measure(page, url))
            print("A small store:", measure(page, f"{url}small-1.zarr"))
            for _ in range(3):
                (results / "large.zarr/zarr.json").touch()  # so that nothing of it is cached
                print("10,000 points:", measure(page, f"{url}large.zarr"))
            print("1,000 of them, by a filter:", measure(page, f"{url}large.zarr?where.distance=5"))
    finally:
        serve.send_signal(signal.SIGINT)
        serve.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
