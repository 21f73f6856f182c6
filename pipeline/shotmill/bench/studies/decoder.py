"""Throughput and single-shot latency of `Decoder.decode`, host to host, beside the error rate."""

from functools import cache, partial
from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from shotmill.analysis.rates import error_rate
from shotmill.bench.figures import finish
from shotmill.bench.reading import groups, samples_of, seconds
from shotmill.bench.study import Curve, Grid, Study, cases_of
from shotmill.decoding.decoder import Decoder
from shotmill.decoding.precision import PRECISIONS, BackendName
from shotmill.decoding.settings import Bp, MinSum, Relay
from shotmill.problems.codes import memory_circuit
from shotmill.problems.model import Model
from shotmill.timing.timer import Case, Timing

_P = 0.003
_MODELS: dict[str, tuple[dict[str, Any], str]] = {
    "surface-5": ({"code": "surface", "distance": 5}, "all"),
    "bb72": ({"code": "bb72"}, "basis"),
    "bb144": ({"code": "bb144"}, "basis"),
}
_DECODERS: dict[str, Bp] = {"relay": Relay(), "bp-osd": MinSum(max_iterations=80, osd_order=10)}
_BATCHES = {"gpu": (256, 4096, 65_536, 262_144), "cpu": (16, 128, 1024)}


@cache
def _problem(model: str, shots: int) -> tuple[Model, Any, Any]:
    circuit = memory_circuit(p=_P, **_MODELS[model][0])
    sampler = circuit.compile_detector_sampler(seed=0)
    events, truth = sampler.sample(shots, separate_observables=True, bit_packed=True)
    return Model.from_circuit(circuit), events, truth


@cache
def _prepared(backend: BackendName, model: str, decoder: str, precision: str) -> tuple[Any, ...]:
    """A decoder, shots for it, and how many of them it gets wrong."""
    built, events, truth = _problem(model, _BATCHES[backend][-1])
    changes = {"detectors": _MODELS[model][1], "precision": precision}
    ready = Decoder(
        built, _DECODERS[decoder].model_copy(update=changes), backend=backend, threads=1
    )
    errors = (ready.decode(events, bit_packed=True).observables != truth).any(axis=1).sum()
    return ready, events, errors


def _setup(backend: BackendName, batch: int, **which: str) -> Case:
    """Each call takes the next shots, so the spread of its times is that of real shots."""
    decoder, events, errors = _prepared(backend, **which)
    starts = cycle(range(0, len(events), batch))

    def run() -> None:
        decoder.decode(events[(start := next(starts)) : start + batch], bit_packed=True)

    return Case(run, facts={"errors": errors, "shots": len(events)})


def _curves(backend: BackendName) -> list[Curve]:
    grid: Grid = {"model": _MODELS, "decoder": _DECODERS, "precision": PRECISIONS[backend]}
    setup = partial(_setup, backend)
    singly = Timing(min_samples=500, max_samples=500, clock="host")
    in_batches = Timing(min_samples=6, max_seconds=0.2, noise=0.02, clock="host")
    return [
        Curve("latency", setup, cases_of({**grid, "batch": [1]}), singly),
        Curve("throughput", setup, cases_of({**grid, "batch": _BATCHES[backend]}), in_batches),
    ]


def _throughput(cases: xr.Dataset) -> Any:
    """From the mean time, since a median would leave out the batches with hard shots."""
    return cases.batch.values / np.array([times.mean() for times in samples_of(cases)])


def _explain(dataset: xr.Dataset) -> list[str]:
    findings = []
    for key, cases in groups(dataset, "model", "decoder", "precision"):
        speeds, errors, shots = _throughput(cases), int(cases.errors[0]), int(cases.shots[0])
        rate = error_rate(errors, shots)
        text = f"{', '.join(key)}: {speeds.max():,.0f} shots/s in batches of "
        text += f"{cases.batch.values[speeds.argmax()]:,}; "
        for times in samples_of(cases.isel(case=cases.batch.values == 1)):
            text += "one shot takes {} (p99 {}); ".format(
                *map(seconds, np.percentile(times, [50, 99]))
            )
        shown = f"{rate.best:.1e}" if errors else f"below {rate.high:.1e}"
        findings.append(f"{text}error rate {shown} ({errors} in {shots:,}).")
    return findings


def _draw(dataset: xr.Dataset, figure: Figure) -> None:
    panels = figure.subplots(1, len(_MODELS), sharey=True, squeeze=False)[0]
    for axes, (model, of_model) in zip(panels, groups(dataset, "model"), strict=False):
        for key, cases in groups(of_model, "decoder", "precision"):
            label = f"{', '.join(key)}: {int(cases.errors[0])} errors"
            axes.plot(cases.batch, _throughput(cases), ".-", label=label)
        axes.set_title(f"{model}, {int(of_model.shots[0]):,} shots at p = {_P}", fontsize="medium")
        finish(axes, "shots a batch", "shots a second" * (axes is panels[0]), log="xy", unit="")


STUDY = Study("decoder", _curves, _explain, _draw)
