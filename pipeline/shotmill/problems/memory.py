"""How much more memory this process may take, so that work too large for it is refused at once."""

import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from shotmill.errors import ShotmillError

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # in cgroups v2 and v1


def check_free_memory(needed: float, what: str) -> None:
    """Refuse `what` if it needs more bytes than are free."""
    if needed > (free := free_memory()):
        raise ShotmillError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and this process may take only "
            f"{free / 1e9:,.1f} GB more. Use fewer rounds, or allow it more memory."
        )


def free_memory() -> int:
    """The least that is left by the machine, by `ulimit -v`, and by a container or a batch job."""
    used = psutil.Process().memory_info()
    left = [psutil.virtual_memory().available, *(most - used.rss for most in _cgroup_limits())]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        left.append(address_space - used.vms)
    return max(0, int(min(left)))


def _cgroup_limits() -> Iterator[int]:
    """The limits of this process's control group and of each group that contains it."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for each in (group, *group.parents) if controller in _LIMIT_FILES else ():
            with suppress(OSError, ValueError):  # no such file, or "max", means no limit
                yield int((_CGROUP_ROOT / controller / each / _LIMIT_FILES[controller]).read_text())
