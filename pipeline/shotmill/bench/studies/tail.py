"""Grid sizes in fine steps, against the sawtooth that whole waves of blocks predict."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from shotmill.bench.diagnoses import find_sawtooth
from shotmill.bench.figures import finish
from shotmill.bench.reading import describe_cycle, groups
from shotmill.bench.studies.kernels import kernel
from shotmill.bench.study import Curve, Study, cases_of
from shotmill.timing.timer import Case, Timing

_THREADS, _PAIRS, _LAUNCHES = 128, 40_000, 8
_SHARED_SHARE = 0.4  # of an SM's shared memory, a block: that sets the occupancy
_WAVES = np.arange(17, 81) / 16  # the grid, in waves as predicted on the worker


def _setup(waves: float, streams: int) -> Case:
    import cupy

    chain, device = kernel("chain", _PAIRS), cupy.cuda.Device().attributes
    shared = int(_SHARED_SHARE * device["MaxSharedMemoryPerMultiprocessor"])
    chain.max_dynamic_shared_size_bytes = shared
    occupancy = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor(
        chain.kernel.ptr, _THREADS, shared
    )
    sms, half = device["MultiProcessorCount"], np.float32(0.5)
    blocks = round(waves * sms * occupancy)
    out = cupy.zeros((streams, blocks * _THREADS), np.float32)
    extra = [cupy.cuda.Stream(non_blocking=True) for _ in range(streams - 1)]

    def run() -> Any:
        own = cupy.cuda.get_current_stream()
        for stream in extra:
            stream.wait_event(own.record())
        for launch in range(_LAUNCHES):
            with [own, *extra][launch % streams]:
                chain(
                    (blocks,), (_THREADS,), (out[launch % streams], half, half), shared_mem=shared
                )
        for stream in extra:
            own.wait_event(stream.record())
        return out

    flops = 2 * _PAIRS * _THREADS * blocks * _LAUNCHES
    facts = {"blocks": blocks, "sms": sms, "occupancy": occupancy, "flops": flops}
    return Case(run, lambda found: np.allclose(found.get(), 1), facts)


def _curves(_: str) -> list[Curve]:
    cases = cases_of({"streams": [1, 2], "waves": _WAVES})
    return [Curve("chain", _setup, cases, Timing(max_seconds=0.1))]


def _rates(cases: xr.Dataset) -> Any:
    return (cases.flops / cases["median"]).values


def _predicted(cases: xr.Dataset) -> Any:
    """The share of the peak rate, if the last wave takes as long as a full one."""
    waves = (cases.blocks / (cases.sms * cases.occupancy)).values
    return waves / np.ceil(waves)


def _explain(dataset: xr.Dataset) -> list[str]:
    sms, occupancy = int(dataset.sms[0]), int(dataset.occupancy[0])
    findings = [
        f"{sms} SMs with {occupancy} blocks each predict a wave of {sms * occupancy} blocks."
    ]
    peak = _rates(dataset).max()
    for streams, cases in groups(dataset, "streams"):
        rates = _rates(cases)
        tooth = describe_cycle(find_sawtooth(cases.blocks, rates), "sawtooth", "blocks")
        findings.append(
            f"On {'one stream' if streams == 1 else 'two streams'}, {tooth}. The rate averages "
            f"{rates.mean() / peak:.0%} of the peak, and is {rates.min() / peak:.0%} at worst; "
            f"whole waves predict {_predicted(cases).mean():.0%} and {_predicted(cases).min():.0%}."
        )
    if len(means := [_rates(cases).mean() for _, cases in groups(dataset, "streams")]) == 2:
        recovered = (means[1] - means[0]) / (peak - means[0])
        findings.append(f"The second stream recovers {recovered:.0%} of what the tails lose.")
    return findings


def _draw(dataset: xr.Dataset, figure: Figure) -> None:
    axes = figure.subplots()
    for streams, cases in groups(dataset, "streams"):
        axes.plot(cases.blocks, _rates(cases), ".-", label=f"streams: {streams}")
        if streams == 1:
            axes.plot(
                cases.blocks, _rates(cases).max() * _predicted(cases), "k--", label="predicted"
            )
    finish(axes, f"blocks in each of {_LAUNCHES} launches", "rate", unit="flop/s")


STUDY = Study("tail", _curves, _explain, _draw, needs_gpu=True)
