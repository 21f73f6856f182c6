"""Garbage collection for processes that import much, and hold no arrays on a device."""

import atexit
import gc

_ALLOCATIONS_PER_COLLECTION = 50_000


def collect_less_often() -> None:
    """At Python's usual rate, the collector takes a tenth of the time of importing Prefect and
    Dask. Its last pass, as the process exits, frees nothing that exiting would not."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)
