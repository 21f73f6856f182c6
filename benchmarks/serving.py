"""How soon a run that is started through the API decodes on `shotmill serve`, and stops."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pynvml

from shotmill.decoding.cards import visible_gpus
from shotmill.store.sweeps import Contents

RUNS = [("bb144", 0.001), ("bb144", 0.001), ("bb144", 0.003), ("bb72", 0.002)]


def seconds_until(condition):
    began = time.perf_counter()
    while not condition():
        time.sleep(0.05)
    return time.perf_counter() - began


def gpu_is_idle():
    if not visible_gpus():
        return True
    return pynvml.nvmlDeviceGetUtilizationRates(pynvml.nvmlDeviceGetHandleByIndex(0)).gpu == 0


def measure(api, store, code, p):
    deployment = api.get("/deployments/name/sweep/lab").json()["id"]
    sweep = {"stop": {"max_seconds": 600}, "problems": [{"code": code, "p": p}]}
    body = {"parameters": {"sweep": sweep, "out": store.name}}
    began = time.perf_counter()
    run = api.post(f"/deployments/{deployment}/create_flow_run", json=body).json()["id"]
    seconds_until(lambda: Contents(store).counts.any())
    started = time.perf_counter() - began
    time.sleep(2)
    api.post(f"/flow_runs/{run}/set_state", json={"state": {"type": "CANCELLING"}})
    stopped = seconds_until(
        lambda: api.get(f"/flow_runs/{run}").json()["state_type"] == "CANCELLED" and gpu_is_idle()
    )
    print(f"{code}, p = {p}: first stored after {started:.1f} s; stopped in {stopped:.1f} s")


with tempfile.TemporaryDirectory() as folder:
    with (log := Path(folder, "log")).open("w") as file:
        serve = subprocess.Popen(
            [sys.executable, "-m", "shotmill_flows", "serve", "--port", "0"],
            cwd=folder,
            env={**os.environ, "PREFECT_HOME": folder},
            stderr=file,
        )
    try:
        ready = seconds_until(lambda: "Serving" in log.read_text() or serve.poll() is not None)
        print(f"Serving after {ready:.0f} s, on {[gpu.name for gpu in visible_gpus()] or 'CPUs'}")
        with httpx.Client(base_url=re.search(r"API +(\S+)", log.read_text())[1]) as api:
            for index, problem in enumerate(RUNS):
                measure(api, Path(folder, "results", f"{index}.zarr"), *problem)
    finally:
        serve.send_signal(signal.SIGINT)
        serve.wait()
