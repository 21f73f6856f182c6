"""What decoding costs once and what it costs a shot, each total from a new process."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from shotmill.bench.diagnoses import Line, break_even, fit_line
from shotmill.bench.figures import finish
from shotmill.bench.reading import NOT_SEEN, describe_line, groups, seconds
from shotmill.bench.study import Curve, Study, cases_of
from shotmill.decoding import bits
from shotmill.decoding.devices import open_backend
from shotmill.decoding.precision import BackendName, with_precision
from shotmill.decoding.recipe import Recipe
from shotmill.decoding.settings import MinSum
from shotmill.problems.codes import memory_circuit
from shotmill.problems.model import Model
from shotmill.timing.clocks import HostClock
from shotmill.timing.timer import Case, Timing

_PHASES = ("context", "compilation", "allocation", "copies", "kernel")
_SINGLY = (1, 30, 300, 1000, 3000, 10_000)
_BATCHED = {"gpu": (1, 1000, 30_000, 300_000, 1_000_000), "cpu": (1, 100, 1000, 10_000, 100_000)}
_ONCE = Timing(min_samples=0, max_samples=0, clock="host")


def _setup(recipe: Recipe, pool: Any, backend: BackendName, mode: str, shots: int) -> Case:
    events, facts = np.resize(pool, (shots, pool.shape[1])), dict[str, float]()
    if backend == "gpu":
        import cupy

    def phase(name: str, step: Callable[[], Any]) -> Any:
        def finished() -> Any:
            result = step()
            if backend == "gpu":
                cupy.cuda.runtime.deviceSynchronize()
            return result

        sample, result = HostClock().first(finished)
        facts[name] = facts.get(name, 0) + sample.wall
        return result

    def run() -> int:
        device = phase("context", lambda: open_backend(backend))
        if backend == "gpu" and mode == "allocate each":
            cupy.cuda.set_allocator(None)  # every array is then a cudaMalloc and a cudaFree
        chain = phase("compilation", lambda: recipe.build(device))
        phase("compilation", lambda: chain.decode(device.xp.asarray(events[:0])))

        phase("allocation", lambda: device.xp.empty(device.workspace_bytes, np.uint8))
        first = phase("copies", lambda: device.xp.asarray(events[:1]))
        answers = phase("kernel", lambda: chain.decode(first))
        iterations = phase("copies", lambda: device.to_host(answers.iterations)).sum()

        for rows in [events[1:]] if mode == "batched" else events[1:, None]:
            answers = chain.decode(device.xp.asarray(rows))
            iterations += device.to_host(answers.iterations).sum()
        return int(iterations)

    return Case(run, lambda iterations: iterations == 10 * shots, facts)


def _curves(backend: BackendName) -> list[Curve]:
    circuit = memory_circuit("bb144" if backend == "gpu" else "bb72", 0.003)
    settings = MinSum(max_iterations=10, early_exit=False, detectors="basis")
    recipe = Recipe.of(Model.from_circuit(circuit), with_precision(settings, backend))
    pool = bits.pack(circuit.compile_detector_sampler(seed=0).sample(1000))
    setup = partial(_setup, recipe, pool, backend)
    modes = {
        "first ever": (1,),
        "allocate each": _SINGLY,
        "pooled": _SINGLY,
        "batched": _BATCHED[backend],
    }
    if backend == "cpu":
        del modes["pooled"]  # On a CPU, malloc is already a pool.
    # "First ever" fills the disk cache of compiled kernels, so that all the rest find it full.
    cases = [
        case for mode, shots in modes.items() for case in cases_of({"mode": mode, "shots": shots})
    ]
    return [Curve("totals", setup, cases, _ONCE, fresh=True)]


def _repeated(dataset: xr.Dataset) -> xr.Dataset:
    return dataset.isel(case=dataset["mode"].values != "first ever")


def _lines(dataset: xr.Dataset) -> dict[str, Line]:
    fits = {
        mode: fit_line(cases.shots, cases.first_wall_seconds)
        for mode, cases in groups(_repeated(dataset), "mode")
    }
    return {mode: line for mode, line in fits.items() if line}


def _explain(dataset: xr.Dataset) -> list[str]:
    lines, findings = _lines(dataset), []
    for mode, line in lines.items():
        finding = f"{mode.capitalize()}: {describe_line(line, 'a shot')}."
        if line.marginal.low > 0:
            count = line.fixed.value / line.marginal.value
            finding += f" The two break even at {count:,.0f} shots."
        if mode != "allocate each" and "allocate each" in lines:
            ahead = break_even(line, lines["allocate each"])
            gain = f"shows from shot {ahead:,.0f} on" if ahead else f"is {NOT_SEEN}"
            finding += f" A gain over allocating for each shot {gain}."
        findings.append(finding)
    split = (f"{name} {seconds(np.median(_repeated(dataset)[name]))}" for name in _PHASES)
    findings.append(f"The fixed cost, with compiled kernels cached on disk, is {', '.join(split)}.")
    for mode, case in groups(dataset, "mode"):
        if mode == "first ever":
            findings.append(
                f"The study's first process compiled for {seconds(case.compilation.item())}."
            )
    return findings


def _draw(dataset: xr.Dataset, figure: Figure) -> None:
    left, right = figure.subplots(1, 2, width_ratios=[3, 2])
    lines = _lines(dataset)
    for mode, cases in groups(_repeated(dataset), "mode"):
        (dots,) = left.plot(cases.shots, cases.first_wall_seconds / cases.shots, "o", label=mode)
        if line := lines.get(mode):
            shots = np.geomspace(1, cases.shots.values.max())
            left.plot(shots, line.fixed.value / shots + line.marginal.value, color=dots.get_color())
    finish(left, "shots", "total time, a shot", log="xy")
    bars = right.barh(_PHASES, [np.median(_repeated(dataset)[name]) for name in _PHASES])
    right.bar_label(bars, fmt=seconds, padding=3)
    right.set(xlabel="fixed cost, in seconds", xmargin=0.3)
    right.invert_yaxis()


STUDY = Study("amortization", _curves, _explain, _draw)
