"""The versions of the packages that can affect a result."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

_PACKAGES = (
    *("shotmill", "stim", "numpy", "numba", "cupy-cuda12x", "cupy-cuda13x"),
    *("dask", "dask-cuda", "prefect", "zarr", "xarray"),
)


def installed_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
