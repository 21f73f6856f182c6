"""A study under way: its curves go out to the workers, and their samples into the store."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from shotmill.bench.isolation import CurveRequest, Outcome, measure_curve
from shotmill.bench.reading import succeeded
from shotmill.bench.study import Curve, Study
from shotmill.cluster.dispatch import Dispatcher, Job, describe
from shotmill.cluster.pool import WorkerPool
from shotmill.cluster.worker import device_alone, is_abandoned
from shotmill.errors import ShotmillError
from shotmill.formats.text_files import FilePath
from shotmill.store.studies import StudyStore, load_study, writing_study
from shotmill.store.study_curves import RESERVED_NAMES
from shotmill.sweep.versions import installed_versions

if TYPE_CHECKING:
    import xarray as xr

_WAIT_SECONDS = 0.1
_RETURN_SECONDS = 60.0  # how long a run waits for its kind of device, while other kinds are idle


class StudyRun:
    """Get one from `open_study`. Curves are sent to workers during `finish` and `conclude`.

    All the curves of a run are measured on one kind of device: that of the store's latest run if
    a worker has it, or else `device`, or else the kind that most workers have.
    """

    def __init__(
        self,
        study: Study,
        curves: list[Curve],
        store: StudyStore,
        pool: WorkerPool,
        device: str | None = None,
    ) -> None:
        self.study, self.curves, self.path, self.pool = study, curves, store.path, pool
        self._store, self._device = store, store.last_device or device
        self._dispatcher: Dispatcher | None = None
        self._abandoned_devices: set[str | None] = set()

    @property
    def share_done(self) -> float:
        return 1 - len(self._missing()) / len(self.curves)

    def begin(self) -> None:
        """Start the workers and choose among them. Nothing is measured yet."""
        if self._missing() and not self._dispatcher:
            self.pool.wait_for_workers(None if self.pool.backend == "gpu" else 1)
            self._choose_device()

    def finish(self, curve: Curve) -> None:
        """Work until this curve is stored."""
        self.begin()
        while curve.name not in self._store.keys:
            self._step()

    def abandon(self) -> None:
        """Cancel the curves that are being measured, which frees the workers."""
        if self._dispatcher:
            self._dispatcher.recall()

    def conclude(self) -> xr.Dataset:
        """Finish every curve. Returns the dataset, with the findings among its attributes."""
        while missing := self._missing():
            self.finish(missing[-1])
        self._store.finish([])  # The run is complete even if explaining it fails.
        dataset = load_study(self.path)
        failures = [str(text) for text in dataset.failure.values if text]
        findings = []
        if len(failures) < dataset.sizes["case"]:
            findings = self.study.explain(succeeded(dataset))
        if failures:
            findings.append(f"Failed cases: {len(failures)}. The first: {failures[0]}")
        if throttled := int(dataset.throttled.sum()):
            findings.append(f"The GPU was throttled in {throttled} samples, which are flagged.")
        self._store.finish(findings)
        return dataset.assign_attrs(findings=findings)

    def _missing(self) -> list[Curve]:
        return [curve for curve in self.curves if curve.name not in self._store.keys]

    def _devices(self) -> Counter[str]:
        """How many workers have each kind of device that is still worth trying."""
        devices = sorted(info.device for info in self.pool.workers().values())
        return Counter(device for device in devices if device not in self._abandoned_devices)

    def _choose_device(self) -> None:
        if self._device not in (devices := self._devices()) and devices:
            self._device = devices.most_common(1)[0][0]
        if len(devices) > 1:
            self.pool.notify(f"The workers' devices differ. This study uses each {self._device}.")
        if self._store.keys and self._device != self._store.attrs["device"]["name"]:
            self.pool.notify(f"The unfinished run is kept, and a new one begins on {self._device}.")
            self._store.begin_new_run()
        gpu = self.pool.backend == "gpu"
        width = self.pool.requested_workers or (None if gpu else 1)  # Cores share their caches.
        self._dispatcher = Dispatcher(self.pool, depth=1, width=width, device=self._device)
        self._unsent = {
            curve.name: Job(curve.name, _measure, partial(CurveRequest.of, curve, gpu))
            for curve in self._missing()
        }
        self._outcomes: dict[str, Outcome] = {}  # They wait here for the curves before them.
        self._last_had_workers = time.monotonic()

    def _change_device(self, cause: str) -> None:
        """Start again on another kind of device, or raise if there is none."""
        self._abandoned_devices.add(self._device)
        if not self._devices():
            raise ShotmillError(cause)
        self.pool.notify(f"Each {self._device} is set aside: {cause}.")
        self.abandon()
        self._choose_device()

    def _step(self) -> None:
        def only_index(job: Job) -> tuple[()] | None:
            return () if self._unsent.pop(job.key, None) else None

        assert self._dispatcher
        self._dispatcher.send(list(self._unsent.values()), only_index)
        for name, _, outcome, error in self._dispatcher.collect(_WAIT_SECONDS):
            if isinstance(error, _EveryCaseFailedError):
                outcome = error.args[0]
            elif error:
                self._change_device(f"the curve {name!r} could not be measured: {describe(error)}")
                return
            self._outcomes[name] = outcome
        for curve in self._missing():
            if curve.name not in self._outcomes:
                break
            self._save(curve, self._outcomes.pop(curve.name))
        if self._dispatcher.worker_count or not self._devices():
            self._last_had_workers = time.monotonic()
        elif time.monotonic() > self._last_had_workers + _RETURN_SECONDS:
            self._change_device("the workers that have one are gone")

    def _save(self, curve: Curve, outcome: Outcome) -> None:
        facts = {name for each in outcome.measurements for name in each.facts}
        if taken := facts & (RESERVED_NAMES | set(curve.cases[0])):
            raise ShotmillError(f"a fact is named {taken.pop()!r}, which is taken. Rename it.")
        device = {"name": self._device, **outcome.device}
        self._store.attrs.update(device=device, versions=installed_versions())
        self._store.add(curve.name, curve.key, curve.cases, outcome.measurements, outcome.gpu_uuid)


class _EveryCaseFailedError(Exception):
    """Holds an `Outcome`, which is stored only if other workers do no better."""

    def __str__(self) -> str:
        return f"every case failed: {self.args[0].measurements[0].failure:.500}"


def _measure(name: str, request: CurveRequest | None) -> Outcome | None:
    if request is None:
        return None
    with device_alone():
        outcome = measure_curve(request, is_abandoned)
    if all(each.failure for each in outcome.measurements):
        raise _EveryCaseFailedError(outcome)
    return outcome


@contextmanager
def open_study(
    study: Study,
    out: FilePath,
    pool: WorkerPool,
    *,
    on_planned: Callable[[], object] = lambda: None,
    device: str | None = None,
) -> Iterator[StudyRun]:
    """Check a study, call `on_planned`, and lock the store.

    An unfinished run in the store is resumed, if the same is asked of it with the same versions.
    Otherwise a new run begins. `device` names the kind of device to prefer in a new store.
    """
    if study.needs_gpu and pool.backend != "gpu":
        raise ShotmillError(f"the study {study.name} needs a GPU, and this would run on a CPU")
    curves = study.curves(pool.backend)
    on_planned()
    with writing_study(out, study.name) as store:
        asked, versions = {curve.name: curve.key for curve in curves}, installed_versions()
        if store.keys.items() - asked.items() or store.attrs.get("versions", versions) != versions:
            store.begin_new_run()
        run = StudyRun(study, curves, store, pool, device)
        try:
            yield run
        finally:
            run.abandon()
