"""A study under way: its curves go out to the workers, and their samples into the store."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from distributed import Client, Future

from shotmill.bench.isolation import Order, Outcome, measure_curve
from shotmill.bench.reading import succeeded
from shotmill.bench.study import Curve, Study
from shotmill.decoding.devices import BackendChoice, BackendName
from shotmill.engine.cluster import find_backend, local_cluster
from shotmill.engine.versions import installed_versions
from shotmill.engine.worker import device_alone
from shotmill.errors import ShotmillError
from shotmill.problems.files import FilePath
from shotmill.results.study_store import RESERVED_NAMES, StudyStore, load_study, writing_study

if TYPE_CHECKING:
    import xarray as xr


class StudyRun:
    """Get one from `open_study`. The first call of `finish` sends out every missing curve."""

    def __init__(
        self, study: Study, curves: list[Curve], store: StudyStore, client: Client | None, gpu: bool
    ) -> None:
        self.study, self.curves = study, curves
        self._store, self._client, self._gpu = store, client, gpu

    @cached_property
    def _futures(self) -> dict[str, Future[Outcome]]:
        return {
            curve.name: self._client.submit(
                _measure, Order.of(curve, self._gpu), pure=False, priority=-index
            )
            for index, curve in enumerate(self.curves)
            if self._client and curve.name not in self._store.keys
        }

    def finish(self, curve: Curve) -> None:
        """Wait for a curve, and store it."""
        if (future := self._futures.pop(curve.name, None)) is None:
            return
        outcome, attrs = future.result(), self._store.attrs
        if "device" not in attrs:
            attrs.update(device=outcome.device, versions=installed_versions())
        if (first := attrs["device"]["name"]) != outcome.device["name"]:
            raise ShotmillError(
                f"{self._store.path} was measured on {first}, and this worker has "
                f"{outcome.device['name']}. A study needs one kind of device: use a new store."
            )
        facts = {name for each in outcome.measurements for name in each.facts}
        if taken := facts & (RESERVED_NAMES | set(curve.cases[0])):
            raise ShotmillError(f"a fact is named {taken.pop()!r}, which is taken. Rename it.")
        self._store.add(curve.name, curve.key, curve.cases, outcome.measurements, outcome.gpu_uuid)

    def conclude(self) -> xr.Dataset:
        """Finish every curve. Returns the dataset, with the findings among its attributes."""
        for curve in self.curves:
            self.finish(curve)
        dataset = load_study(self._store.path)
        failures = [str(text) for text in dataset.failure.values if text]
        findings = []
        if len(failures) < dataset.sizes["case"]:
            findings = self.study.explain(succeeded(dataset))
        if failures:
            findings.append(f"Failed cases: {len(failures)}. The first: {failures[0]}")
        if throttled := int(dataset.throttled.sum()):
            findings.append(f"The GPU was throttled in {throttled} samples, which are flagged.")
        self._store.attrs["findings"] = findings
        return dataset.assign_attrs(findings=findings)


def _measure(order: Order) -> Outcome:
    with device_alone():
        return measure_curve(order)


@contextmanager
def open_study(
    study: Study,
    out: FilePath,
    *,
    backend: BackendChoice = "auto",
    workers: int | None = None,
    scheduler: str | None = None,
    on_planned: Callable[[], object] = lambda: None,
) -> Iterator[StudyRun]:
    """As `open_run`, for a study."""
    with ExitStack() as stack:
        client, name = stack.enter_context(find_backend(backend, workers, scheduler))
        if study.needs_gpu and name != "gpu":
            raise ShotmillError(f"the study {study.name} needs a GPU, and this would run on a CPU")
        curves = study.curves(name)
        on_planned()
        store = stack.enter_context(writing_study(out, study.name))
        if changed := [c.name for c in curves if store.keys.get(c.name, c.key) != c.key]:
            raise ShotmillError(
                f"{out} holds {changed[0]!r} with other code, cases or timing. Use a new store."
            )
        if client is None and any(curve.name not in store.keys for curve in curves):
            client = stack.enter_context(local_cluster(name, workers or _default_workers(name)))
        yield StudyRun(study, curves, store, client, name == "gpu")


def _default_workers(backend: BackendName) -> int | None:
    return None if backend == "gpu" else 1  # cores share their caches, and would disturb each other
