"""The `shotmill` command in processes of its own, as a user runs it."""

import os
import re
import select
import signal
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import httpx
import psutil
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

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

    def interrupt(self, number=signal.SIGINT):
        """Ctrl-C goes to every process of the terminal, and `kill` to one."""
        (os.killpg if number == signal.SIGINT else os.kill)(self.process.pid, number)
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
        self.url = self.expect(r"(?s)UI +(http\S+).*Serving")[1]
        self.auth = auth

    def request(self, method, path, body=None):
        url = f"{self.url}/api{path}"
        options = {"json": body, "auth": self.auth, "trust_env": False, "timeout": 60}
        response = httpx.request(method, url, **options)
        return response.raise_for_status().content and response.json()

    def deployment(self, flow, name="lab"):
        return self.request("GET", f"/deployments/name/{flow}/{name}")

    def start(self, flow, **parameters):
        path = f"/deployments/{self.deployment(flow)['id']}/create_flow_run"
        return self.request("POST", path, {"parameters": parameters})["id"]

    def cancel(self, run):
        self.request("POST", f"/flow_runs/{run}/set_state", {"state": {"type": "CANCELLING"}})

    def retry(self, run):
        state = {"type": "SCHEDULED", "name": "AwaitingRetry"}
        self.request("POST", f"/flow_runs/{run}/set_state", {"state": state, "force": True})

    def logs(self, run):
        query = {"logs": {"flow_run_id": {"any_": [run]}}}
        return "\n".join(line["message"] for line in self.request("POST", "/logs/filter", query))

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
        cards = self.request("POST", "/artifacts/filter", query)
        assert len({(each["type"], each["key"]) for each in cards}) == len(cards)
        return {each["type"]: each for each in cards}


@contextmanager
def behind_tls(url, folder):
    """A TLS proxy on loopback for the server at `url`. Gives its API's address, and the file of
    its certificate, which is its own CA."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), True)
        .sign(key, hashes.SHA256())
    )
    (folder / "ca.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    (folder / "key.pem").write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key.pem")

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError),
                context.wrap_socket(self.request, server_side=True) as outer,
                socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as inner,
            ):
                while True:
                    for ready in select.select([outer, inner], [], [])[0]:
                        if not (data := ready.recv(1 << 16)):
                            return
                        (inner if ready is outer else outer).sendall(data)

    with listening(Relay) as port:
        yield f"https://127.0.0.1:{port}/api", folder / "ca.pem"


@contextmanager
def refusing_proxy():
    """A proxy on loopback that passes nothing on. Gives the environment of a user behind it, and
    the list of what it is sent."""
    received = []

    class Refuse(socketserver.BaseRequestHandler):
        def handle(self):
            received.append(self.request.recv(200))

    with listening(Refuse) as port:
        proxies = dict.fromkeys(["http_proxy", "https_proxy"], f"http://127.0.0.1:{port}")
        others = {"all_proxy": f"socks5://127.0.0.1:{port}", "no_proxy": "", "NO_PROXY": ""}
        yield proxies | others, received


@contextmanager
def listening(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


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
