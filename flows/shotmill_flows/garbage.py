"""Garbage collection for processes that import much."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS_PER_COLLECTION = 50_000


def collect_less_often() -> None:
    """At Python's usual rate, the collector takes a tenth of the time of importing Prefect and
    Dask. Its last pass, as the process exits, frees nothing that exiting would not.

    This is only for processes that hold no arrays on a device.
    """
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    atexit.register(gc.freeze)


@contextmanager
def collection_put_off() -> Iterator[None]:
    """For a block of imports, after which the process may hold arrays on a device."""
    usual = gc.get_threshold()
    collect_less_often()
    try:
        yield
    finally:
        gc.set_threshold(*usual)
