"""A folder under a plain file stands for a read-only one, since not even root can make it."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import shotmill
from shotmill import caches

VARIABLES = "NUMBA_CACHE_DIR", "CUPY_CACHE_DIR", "MPLCONFIGDIR"
COMPILE = """
import os, numba.extending, shotmill.caches
shotmill.caches.redirect_unwritable_caches()
from shotmill.decoding.cpu import simd
function = next(f for f in vars(simd).values() if numba.extending.is_jitted(f))
print(function.stats.cache_path, os.environ["CUPY_CACHE_DIR"])
"""


@pytest.fixture
def homeless(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file" / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", *VARIABLES):
        monkeypatch.delenv(name, raising=False)
    caches._private_folder.cache_clear()
    yield tmp_path / f"shotmill-cache-{os.getuid()}"
    caches._private_folder.cache_clear()


def test_a_writable_cache_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "new"))
    assert caches.cache_folder() == tmp_path / "new" / "shotmill"
    assert caches.cache_folder().is_dir()


def test_kernels_are_cached_with_a_read_only_install_and_home(homeless, tmp_path):
    install = tmp_path / "install" / "shotmill"
    shutil.copytree(shotmill.__path__[0], install, ignore=shutil.ignore_patterns("__pycache__"))
    (install / "decoding" / "cpu" / "__pycache__").touch()
    environment = os.environ | {"PYTHONPATH": str(install.parent)}
    printed = subprocess.check_output([sys.executable, "-c", COMPILE], env=environment, text=True)
    numba, cupy = map(Path, printed.split())
    assert (numba.parent, cupy) == (homeless / "numba", homeless / "cupy")
    assert homeless.stat().st_mode & 0o777 == 0o700


def test_matplotlib_does_not_warn_of_a_read_only_home(homeless):
    code = "import shotmill, matplotlib; print(matplotlib.get_cachedir())"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert (Path(done.stdout.strip()), done.stderr) == ((homeless / "matplotlib").resolve(), "")


@pytest.mark.parametrize("planted", ["open folder", "link"])
def test_a_fallback_that_others_could_write_to_is_not_used(planted, homeless, tmp_path):
    if planted == "link":
        homeless.symlink_to(tmp_path)
    else:
        homeless.mkdir()
        homeless.chmod(0o777)
    folder = caches.cache_folder()
    assert folder.resolve() not in (homeless, tmp_path)
    assert folder.stat().st_mode & 0o777 == 0o700
