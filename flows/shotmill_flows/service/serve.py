"""Starting the service's parts side by side, keeping them going, and stopping them."""

import socket
import tempfile
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.settings import get_current_settings, temporary_settings
from rich.console import Console

from shotmill.cluster.certificates import make_certificates, read_certificates
from shotmill.cluster.hosting import local_backend, local_cluster
from shotmill.cluster.pool import WorkerPool
from shotmill.cluster.worker import warm_up
from shotmill.decoding.devices import BackendChoice
from shotmill.decoding.precision import BackendName
from shotmill.errors import ShotmillError
from shotmill.store.paths import is_loopback
from shotmill.store.storage import locked
from shotmill_flows.links import Links
from shotmill_flows.service.deployments import deploy, find_deployments
from shotmill_flows.service.executor import Executor
from shotmill_flows.service.folders import Folders
from shotmill_flows.service.schedule import describe_schedules, read_schedule, reconcile_schedule
from shotmill_flows.service.server import Server, configured_server
from shotmill_flows.service.server_process import Site

_POLL_SECONDS = 0.5
_UI_PORT = 4200


@dataclass(frozen=True)
class Service:
    """The options of `shotmill serve`."""

    inputs: Path
    results: Path
    nightly: Path | None
    name: str
    host: str
    port: int | None
    backend: BackendChoice
    workers: int | None
    scheduler: str | None
    scheduler_port: int
    certs: Path | None


def serve(service: Service, log: Console) -> None:
    """Start the service, and keep it going until `KeyboardInterrupt` is raised."""
    joined, settings = configured_server(), get_current_settings()
    secret = settings.server.api.auth_string or (settings.api.auth_string if joined else None)
    password = secret.get_secret_value() if secret else None
    _check(service, needs_password=not joined and not password)
    nightly = read_schedule(service.nightly) if service.nightly else None
    folders = Folders(service.inputs.resolve(), service.results.resolve(), service.nightly)
    folders.results.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # Runs of built-in codes need no inputs.
        folders.inputs.mkdir(parents=True, exist_ok=True)

    with ExitStack() as stack:
        stack.enter_context(locked(folders.results, folders.results / ".serve.lock"))
        log.print("Starting...", style="dim")
        site = _site(service, folders, joined=bool(joined), has_password=bool(password))
        server = stack.enter_context(Server(password, site))
        scheduler, certs, backend = _cluster(service, stack)
        stack.enter_context(server.kept_up() if joined else server.in_use())
        origin = server.origin
        if site.host in ("0.0.0.0", "::"):
            origin = str(httpx.URL(origin).copy_with(host=socket.gethostname()))
        links = Links(origin, folders.results, beside_ui=not joined)
        client = stack.enter_context(get_client(sync_client=True))
        deploy(client, service.name, nightly, None if joined else links.href())
        schedule = "none; see --nightly"
        if service.nightly:
            read = partial(client.read_deployment_by_name, f"nightly/{service.name}")
            if verdict := reconcile_schedule(client, read(), service.nightly):
                log.out(verdict)
            schedule = describe_schedules(read())
        new_pool = partial(WorkerPool, backend, None, scheduler, certs)
        deployments = partial(find_deployments, client, service.name)
        executor = Executor(client, deployments, folders, links, new_pool)
        stack.callback(executor.stop)

        api = str(client.api_url).rstrip("/") if joined else f"{origin}/api"
        log.out(
            f"UI         {api.removesuffix('/api')}\nAPI        {api}\nPage       {links.url()}"
        )
        log.out(f"Scheduler  {scheduler}\nNightly    {schedule}")
        log.out(f"Inputs     {folders.inputs}\nResults    {folders.results}")
        if joined and _takes_any_page(api):
            log.out(
                "Warning: that server lets any web page in its users' browsers start runs. Start "
                "it with PREFECT_SERVER_API_AUTH_STRING set, or let shotmill start its own."
            )
        log.out("Serving. Ctrl-C stops it.")

        answering = True
        while True:
            try:
                executor.poll()
                answering = True
            except httpx.HTTPError as error:
                if answering:
                    log.out(f"Prefect's server does not answer ({error!r}). Waiting for it.")
                answering = False
            time.sleep(_POLL_SECONDS)


def _check(service: Service, *, needs_password: bool) -> None:
    if service.certs:
        read_certificates(service.certs)
    if service.scheduler and service.workers is not None:
        raise ShotmillError("--workers is for a cluster that shotmill starts. Drop it.")
    lacking = []
    if needs_password:
        lacking.append("a password: set PREFECT_SERVER_API_AUTH_STRING=user:password")
    if not service.certs:
        lacking.append("TLS: run `shotmill certs FOLDER`, and pass --certs FOLDER")
    if lacking and not is_loopback(service.host):
        raise ShotmillError(f"listening on {service.host} needs {'; and '.join(lacking)}")


def _site(service: Service, folders: Folders, *, joined: bool, has_password: bool) -> Site:
    """A joined server may well have the usual port on this host, and may have no password."""
    host = service.host if has_password or is_loopback(service.host) else "127.0.0.1"
    port = (0 if joined else _UI_PORT) if service.port is None else service.port
    nightly = str(service.nightly) if service.nightly else None
    inputs, results = str(folders.inputs), str(folders.results)
    return Site(host, port, service.name, inputs, results, nightly, joined)


def _cluster(service: Service, stack: ExitStack) -> tuple[str, Path | None, BackendChoice]:
    """The scheduler's address and certificates, and the backend that runs should ask for."""
    certs, backend, workers = service.certs, service.backend, service.workers
    if service.scheduler:
        with WorkerPool(backend, None, service.scheduler, certs) as pool:
            pool.client  # noqa: B018 - a wrong address is found now, and not by the first run
        return service.scheduler, certs, backend
    if workers != 0:
        backend = local_backend(backend, workers)
    if not certs:
        make_certificates(certs := Path(stack.enter_context(tempfile.TemporaryDirectory())))
    port = service.scheduler_port if service.certs else 0  # Without the key, no host can join.
    kind: BackendName = "gpu" if backend == "gpu" else "cpu"
    cluster = stack.enter_context(
        local_cluster(kind, workers, host=service.host, port=port, certs=certs)
    )
    if workers != 0:
        pool = stack.enter_context(WorkerPool(backend, None, cluster.scheduler_address, certs))
        warming = [
            pool.submit(warm_up, kind, workers=[worker]) for worker in pool.wait_for_workers()
        ]
        stack.callback(warming.clear)
    return cluster.scheduler_address, certs, backend


def _takes_any_page(api: str) -> bool:
    """Whether a request from another origin, with no password, is answered."""
    headers = {"Origin": "http://elsewhere.invalid"}
    with (
        temporary_settings({"client.csrf_support_enabled": False, "client.custom_headers": {}}),
        SyncPrefectClient(api, httpx_settings={"headers": headers}) as client,
        suppress(httpx.HTTPError),
    ):
        return client.request("POST", "/flows/count").is_success
    return False
