"""The search for a decoder's settings as a Prefect flow, with a task run for each of its steps."""

from contextlib import nullcontext
from textwrap import indent
from typing import Any

from prefect import flow
from prefect.runtime import flow_run

from shotmill.cluster.pool import WorkerPool
from shotmill.decoding.devices import BackendChoice
from shotmill.sweep.search import Search
from shotmill.sweep.spec import OpenSweep
from shotmill_flows.artifacts import publish
from shotmill_flows.logs import log
from shotmill_flows.names import describe
from shotmill_flows.session import Session, if_stopped, in_session


def _name_run() -> str:
    return f"tuning {describe(flow_run.parameters['sweep'])}"


@flow(name="tune", flow_run_name=_name_run, persist_result=False)
def tune_flow(
    sweep: OpenSweep,
    seconds: float = 300,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    certs: str | None = None,
    session: Session | None = None,
) -> Any:
    """Search a decoder's settings, and return the `[[decoders]]` block to paste into a spec.

    The other options are as for `sweep_flow`.

    Args:
        sweep: One problem, and one decoder to start from.
        seconds: The time budget.
    """

    def work(session: Session) -> str:
        with (
            session.open(_open_search, sweep, seconds) as search,
            if_stopped(lambda: "A search stores nothing, so a new run begins afresh."),
        ):
            log(session.call("step", "gauge", search.gauge))
            log(session.call("step", "explore", search.explore))
            log(text := session.call("step", "confirm", lambda: search.confirm().as_toml()))
        publish("markdown", indent(text, "    "), "The decoder to use", "tuned-decoder")
        return text

    return in_session(work, session, backend, workers, scheduler, certs)


def _open_search(sweep: OpenSweep, seconds: float, pool: WorkerPool) -> nullcontext[Search]:
    return nullcontext(Search(sweep, pool, seconds))
