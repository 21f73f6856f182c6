"""The kernels that draw and count shots, which `cpu.py` and `gpu.py` each provide."""

from importlib import import_module
from types import ModuleType

import numpy as np

from shotmill.decoding.backend import Backend


def kernels_for(backend: Backend) -> ModuleType:
    """The module is imported only now, so that a process that draws no shots loads no compiler."""
    return import_module("shotmill.sampling." + ("cpu" if backend.xp is np else "gpu"))
