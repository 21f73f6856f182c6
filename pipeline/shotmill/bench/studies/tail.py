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
_SHARED_SHARE = 0.4  # Each block takes this share of an SM's shared memory, so two fit on it.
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
    by_streams = {streams: _rates(cases) for streams, cases in groups(dataset, "streams")}
    peak = by_streams.get(1, _rates(dataset)).max()
    for streams, cases in groups(dataset, "streams"):
        tooth = describe_cycle(find_sawtooth(cases.blocks, _rates(cases)), "sawtooth", "blocks")
        shares, predicted = _rates(cases) / peak, _predicted(cases)
        findings.append(
            f"On {'one stream' if streams == 1 else 'two streams'}, {tooth}. The rate averages "
            f"{shares.mean():.0%} of a full wave's, and is {shares.min():.0%} at worst"
            + f", against a predicted {predicted.mean():.0%} and {predicted.min():.0%}"
            * (streams == 1)
            + "."
        )
    if len(by_streams) == 2 and (lost := peak - by_streams[1].mean()) > 0:
        recovered = (by_streams[2].mean() - by_streams[1].mean()) / lost
        share = "all" if recovered >= 1 else f"{recovered:.0%}"
        findings.append(f"The second stream recovers {share} of what the tails lose.")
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
