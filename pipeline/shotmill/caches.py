"""Where compiled kernels and other caches are kept, even if the user's home is read-only."""

import os
import stat
import sys
import tempfile
from functools import cache
from pathlib import Path


def cache_folder() -> Path:
    """A folder for shotmill's own cached files, which exists and can be written.

    It is `shotmill` in `$XDG_CACHE_HOME` or `~/.cache`. Where that cannot be written, it is a
    temporary folder that only this user can enter.
    """
    folder = _user_cache() / "shotmill"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return _private_folder()
    return folder if _can_write(folder) else _private_folder()


def redirect_unwritable_caches() -> None:
    """Point Numba, CuPy and Matplotlib at `cache_folder()` if they could not write to their usual
    folders.

    The first two compile nothing without a cache, and Matplotlib warns. The environment carries the
    choice to worker processes, and a choice that the user has made there is kept.
    """
    config = Path(os.environ.get("XDG_CONFIG_HOME") or _home() / ".config").absolute()
    for library, variable, folders in [
        ("numba", "NUMBA_CACHE_DIR", [_user_cache() / "numba"]),
        ("cupy", "CUPY_CACHE_DIR", [_home() / ".cupy" / "kernel_cache"]),
        ("matplotlib", "MPLCONFIGDIR", [_user_cache() / "matplotlib", config / "matplotlib"]),
    ]:
        if variable not in os.environ and not all(map(_can_write, folders)):
            os.environ[variable] = str(cache_folder() / library)
    if "numba" in sys.modules:  # It read the environment when it was imported.
        sys.modules["numba"].config.reload_config()


def _home() -> Path:
    """A user with no home gets a path that cannot be written, where `Path.home` would raise."""
    home = os.path.expanduser("~")  # noqa: PTH111
    return Path(os.devnull if home == "~" else home)


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or _home() / ".cache").absolute()


def _can_write(folder: Path) -> bool:
    """Whether the folder could be made and written to. Nothing is made."""
    nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
    return os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()


@cache
def _private_folder() -> Path:
    """Caches hold code that will be run, so a folder that others could write to is never used."""
    if sys.platform != "win32":
        folder = Path(tempfile.gettempdir(), f"shotmill-cache-{os.getuid()}")
        if not os.path.lexists(folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o77:
            return folder
    return Path(tempfile.mkdtemp(prefix="shotmill-cache-"))
