"""A study under way: its curves go out to the workers, and their samples into the store."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from distributed import Future

from shotmill.bench.isolation import Order, Outcome, measure_curve
from shotmill.bench.reading import succeeded
from shotmill.bench.study import Curve, Study
from shotmill.cluster.pool import WorkerPool
from shotmill.cluster.worker import device_alone, is_abandoned
from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath
from shotmill.store.studies import RESERVED_NAMES, StudyStore, load_study, writing_study
from shotmill.sweep.versions import installed_versions

if TYPE_CHECKING:
    import xarray as xr

_POLL_SECONDS = 0.05


class StudyRun:
    """Get one from `open_study`. The first call of `finish` sends out every missing curve."""

    def __init__(
        self, study: Study, curves: list[Curve], store: StudyStore, pool: WorkerPool
    ) -> None:
        self.study, self.curves, self.path, self.pool = study, curves, store.path, pool
        self._store = store
        self._futures: dict[str, Future[Outcome]] | None = None

    def _submit(self) -> dict[str, Future[Outcome]]:
        gpu = self.pool.backend == "gpu"
        missing = [curve for curve in self.curves if curve.name not in self._store.keys]
        if not missing:
            return {}
        workers = self._workers()
        return {
            curve.name: self.pool.submit(
                _measure,
                Order.of(curve, gpu),
                workers=workers,
                allow_other_workers=True,  # if those are gone
                priority=len(missing) - index,  # ahead of any sweep's batches
            )
            for index, curve in enumerate(missing)
        }

    @property
    def share_done(self) -> float:
        return sum(curve.name in self._store.keys for curve in self.curves) / len(self.curves)

    def begin(self) -> None:
        """Start the workers, while the caller gets ready. Measuring waits until it is."""
        if self.share_done < 1:
            self._workers()

    def _workers(self) -> list[str]:
        """On a CPU only one works, because cores share their caches."""
        return self.pool.wait_for_workers(None if self.pool.backend == "gpu" else 1)

    def finish(self, curve: Curve) -> None:
        """Wait for a curve, and store it."""
        if self._futures is None:
            self._futures = self._submit()
        if (future := self._futures.pop(curve.name, None)) is None:
            return
        while not future.done():
            self.pool.workers()
            time.sleep(_POLL_SECONDS)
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
        return measure_curve(order, is_abandoned)


@contextmanager
def open_study(
    study: Study,
    out: FilePath,
    pool: WorkerPool,
    *,
    on_planned: Callable[[], object] = lambda: None,
) -> Iterator[StudyRun]:
    """As `open_run`, for a study."""
    if study.needs_gpu and pool.backend != "gpu":
        raise ShotmillError(f"the study {study.name} needs a GPU, and this would run on a CPU")
    curves = study.curves(pool.backend)
    on_planned()
    with writing_study(out, study.name) as store:
        if changed := [c.name for c in curves if store.keys.get(c.name, c.key) != c.key]:
            raise ShotmillError(
                f"{out} holds {changed[0]!r} with other code, cases or timing. Use a new store."
            )
        yield StudyRun(study, curves, store, pool)
