"""Asking NVML questions that some GPUs refuse, such as a GB10 or one that is split by MIG."""

from collections.abc import Callable
from typing import Any

import pynvml


def query(function: Callable[..., Any], *arguments: Any, default: Any = None) -> Any:
    """The answer of an NVML function, or `default` if this GPU has none to give."""
    try:
        return function(*arguments)
    except (
        pynvml.NVMLError_NotSupported,
        pynvml.NVMLError_NoPermission,
        pynvml.NVMLError_NotFound,
    ):
        return default
