"""The `shotmill` command in processes of its own, as a user runs it."""

import os
import re
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress

import httpx
import psutil

from shotmill import ShotmillError, load


class Command:
    """Whatever is left of it is killed when its block ends."""

    def __init__(self, folder, *arguments, env=(), prefix=()):
        self.folder, self.mark = folder, uuid.uuid4().hex
        self.log = folder / f"{arguments[0]}-{self.mark}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "shotmill_flows", *map(str, arguments)],
                cwd=folder,
                env={**os.environ, **dict(env), "TEST_MARK": self.mark},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.descendants():
            with suppress(psutil.Error):
                process.kill()
        self.process.wait()

    def wait(self):
        return self.process.wait(), self.log.read_text()

    def interrupt(self):
        os.killpg(self.process.pid, signal.SIGINT)
        return self.wait()

    def expect(self, pattern):
        """Wait until it has printed this."""

        def printed():
            running, text = self.process.poll() is None, self.log.read_text()
            assert re.search(pattern, text) or running, text
            return re.search(pattern, text)

        return wait_until(printed)

    def descendants(self, holding=None):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.environ().get("TEST_MARK") == self.mark
                found += [process] * (ours and (holding or "") in " ".join(process.cmdline()))
        return found


class Lab(Command):
    """`shotmill serve`, and its API."""

    def __init__(self, folder, *options, auth=None, **more):
        super().__init__(folder, "serve", "--port", "0", *options, **more)
        self.url = self.expect(r"(?s)UI +(\S+).*Serving")[1]
        self._auth = auth

    def request(self, method, path, body=None):
        url = f"{self.url}/api{path}"
        options = {"json": body, "auth": self._auth, "trust_env": False, "timeout": 60}
        while (response := httpx.request(method, url, **options)).status_code == 503:
            time.sleep(0.5)  # SQLite is busy. Prefect's own clients try again too
        return response.raise_for_status().json()

    def start(self, flow, **parameters):
        deployment = self.request("GET", f"/deployments/name/{flow}/lab")["id"]
        path = f"/deployments/{deployment}/create_flow_run"
        return self.request("POST", path, {"parameters": parameters})["id"]

    def cancel(self, run):
        self.request("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})

    def ended(self, run):
        def final():
            record = self.request("GET", f"/flow_runs/{run}")
            return (
                record["state_type"] in ("COMPLETED", "FAILED", "CANCELLED", "CRASHED") and record
            )

        return wait_until(final, pause=0.3)

    def runs(self, flow, state):
        query = {
            "flows": {"name": {"any_": [flow]}},
            "flow_runs": {"state": {"type": {"any_": [state]}}},
        }
        return self.request("POST", "/flow_runs/filter", query)

    def artifacts(self, run):
        query = {"flow_runs": {"id": {"any_": [run]}}}
        return {each["type"]: each for each in self.request("POST", "/artifacts/filter", query)}


def wait_until(condition, seconds=120, pause=0.05):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(pause)
    return found


def shots_in(store):
    with suppress(ShotmillError):
        return int(load(store).shots.sum())
    return 0
