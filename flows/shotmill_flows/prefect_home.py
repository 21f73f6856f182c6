"""Prefect's own folder, for a user whose home is read-only. Call these before importing Prefect."""

import os
from contextlib import suppress
from pathlib import Path

from shotmill.caches import cache_folder
from shotmill.errors import ShotmillError


def redirect_unwritable_home() -> None:
    """Keep a command's record of its run among the caches, if Prefect's folder is read-only."""
    if not _is_writable(home := _home()):
        os.environ.setdefault("PREFECT_PROFILES_PATH", str(home / "profiles.toml"))
        os.environ["PREFECT_HOME"] = str(cache_folder() / "prefect")


def check_home() -> None:
    """A lab's schedules and history must last, so they never go among the caches."""
    if not _is_writable(home := _home()):
        raise ShotmillError(
            f"Prefect keeps its schedules and history in {home}, which cannot be written. Set "
            "PREFECT_HOME to a folder that can be."
        )


def _home() -> Path:
    return Path(os.path.expanduser(os.environ.get("PREFECT_HOME", "~/.prefect")))  # noqa: PTH111


def _is_writable(home: Path) -> bool:
    with suppress(OSError):
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
    return home.is_dir() and os.access(home, os.W_OK | os.X_OK)
