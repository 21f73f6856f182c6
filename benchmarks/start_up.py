"""How long a small `shotmill run` takes from start to end, once its kernels are on disk.

The first run of each kind fills the caches and Prefect's database, and is not counted. CPU time
is that of all the command's processes.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def time_run(spec, options):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "shotmill_flows", "run", spec, "--out", f"{folder}/a.zarr"]
        began, used = time.perf_counter(), cpu_seconds()
        subprocess.run([*command, *options], capture_output=True, check=True)
        return time.perf_counter() - began, cpu_seconds() - used


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("circuit", type=Path)
    parser.add_argument("--shots", type=int, default=1000)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ["PREFECT_HOME"] = home
        (spec := Path(home, "sweep.toml")).write_text(
            f'stop.max_shots = {arguments.shots}\ndecoders = [{{kind = "auto"}}]\n'
            f"problems = [{{files = {[str(arguments.circuit.resolve())]}}}]"
        )
        for kind in ("--prefect", "--no-prefect"):
            options = kind, "--backend", arguments.backend, "--workers", "1"
            _, *runs = (time_run(spec, options) for _ in range(1 + arguments.runs))
            wall, cpu = zip(*runs, strict=True)
            print(
                f"{kind}: {median(wall):.1f} s ({min(wall):.1f} to {max(wall):.1f}), and "
                f"{median(cpu):.1f} s of CPU time, at a load of {os.getloadavg()[0]:.1f}"
            )
