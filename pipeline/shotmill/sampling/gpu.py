"""Drawing and counting shots on the GPU. Each function gives the same bits as in `cpu.py`."""

from pathlib import Path
from typing import Any

import numpy as np

from shotmill.decoding import bits
from shotmill.decoding.bits import Array
from shotmill.decoding.gpu.layout import ceil_div
from shotmill.decoding.gpu.source import assemble
from shotmill.sampling.blocks import LARGEST
from shotmill.sampling.shots import FaultTables, Sampler

_SAMPLER_TEAM = 8  # threads a shot
_HISTOGRAM_SHOTS = 4096  # of a CUDA block


def source() -> str:
    return assemble(Path(__file__).with_name("gpu.cu"), {"SAMPLER_TEAM": _SAMPLER_TEAM})


def sampler(tables: FaultTables) -> Sampler:
    from shotmill.decoding.gpu.launch import BLOCK, generic_kernel, struct  # It needs CuPy.

    xp, kernel = bits.module_of(tables.blank), generic_kernel(source, "sample")
    sizes = np.uint32(len(tables.hit_thresholds)), np.uint32(len(tables.blank))

    def sample(start: int, count: int) -> Array:
        rows = xp.empty((count, len(tables.blank)), np.uint32)
        arguments = struct(*tables, *sizes), np.uint64(start), np.uint32(count), rows
        kernel((ceil_div(count * _SAMPLER_TEAM, BLOCK),), arguments, [rows])
        return rows

    return sample


def histogram(
    edges: Array,
    kept: Array,
    amounts: Array,
    bins: Array,
    bin_bits: Array,
    counts: Array,
    first: int,
    width: int,
) -> None:
    from shotmill.decoding.gpu.launch import BLOCK, generic_kernel

    # These shots may fill only a few of the blocks, so there are enough sharers for a full one.
    sharers = ceil_div(max(LARGEST, len(kept) // len(counts)), _HISTOGRAM_SHOTS)
    grid = len(counts), min(sharers, ceil_div(len(kept), BLOCK), 1024)
    given: list[Any] = [each if each.size else np.uint64(0) for each in (amounts, bins, bin_bits)]
    sizes = map(np.uint32, (bin_bits.shape[1], counts.shape[1], first, width))
    generic_kernel(source, "histogram")(grid, (edges, kept, *given, counts, *sizes), [counts])
