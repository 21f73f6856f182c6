"""The two databases that Prefect's server can use. PostgreSQL is Debian's, on a private socket."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

DATABASES = ["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)]


@contextmanager
def database(kind):
    """Gives the environment in which `serve` uses it. SQLite's is the one that all tests share."""
    if kind == "sqlite":
        yield {}
        return
    if not (programs := sorted(Path("/usr/lib/postgresql").glob("*/bin"))):
        pytest.skip("needs Debian's postgresql")
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def control(*arguments):
            command = [programs[-1] / "pg_ctl", "--silent", "-D", "data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder)

        control("initdb", "-o", "--username prefect --auth trust --encoding UTF8 --no-sync")
        control("start", "--log", "log", "-o", f"-h '' -k {folder}")
        try:
            url = f"postgresql+asyncpg://prefect@/postgres?host={folder}"
            yield {"PREFECT_SERVER_DATABASE_CONNECTION_URL": url}
        finally:
            control("stop", "--mode", "immediate")
