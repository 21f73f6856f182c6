"""Compiling the studies' kernels."""

from functools import cache
from importlib.resources import files
from typing import Any


def kernel_source(pairs: int = 0, barrier_first: bool = False) -> str:
    text = (files(__package__) / "kernels.cu").read_text()
    return f"constexpr int PAIRS = {pairs}, BARRIER_FIRST = {int(barrier_first)};\n{text}"


@cache
def kernel(name: str, pairs: int = 0, barrier_first: bool = False) -> Any:
    import cupy

    return cupy.RawKernel(kernel_source(pairs, barrier_first), name)
