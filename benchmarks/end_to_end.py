"""The speed and memory of `shotmill run`, seen from outside: a clock, the store, and the system."""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pynvml

from shotmill import ShotmillError, discard_curve, load
from shotmill.decoding.cards import visible_gpus
from shotmill.store.sweeps import Contents

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("circuits", nargs="+", type=Path)
parser.add_argument("--shots", type=int, default=300_000_000, help="the most of one circuit")
parser.add_argument("--errors", type=int, default=100, help="likewise")
parser.add_argument("--seed", type=int, default=20270102)
parser.add_argument("--decoder", default='{kind = "auto"}')
arguments = parser.parse_args()


def device_bytes():
    if not visible_gpus():
        return 0
    return pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used


def memory(process):
    """GiB: that of the largest worker, and how much more the first GPU holds than before."""
    workers = [child for child in process.children() if "spawn_main" in str(child.cmdline())]
    host, device = max(child.memory_info().rss for child in workers), device_bytes() - used_before
    return f"{host / 2**30:.2f} GiB host and {device / 2**30:.2f} GiB device"


with tempfile.TemporaryDirectory() as folder:
    spec, store = Path(folder, "sweep.toml"), Path(folder, "a.zarr")
    spec.write_text(
        f"seed = {arguments.seed}\ndecoders = [{arguments.decoder}]\n"
        f"stop = {{max_shots = {arguments.shots}, max_errors = {arguments.errors}}}\n"
        f"problems = [{{files = {[str(path.resolve()) for path in arguments.circuits]}}}]"
    )
    began, seen, used_before = time.monotonic(), {}, device_bytes()
    run = psutil.Popen(
        [sys.executable, "-m", "shotmill_flows", "run", spec, "--out", store],
        stderr=subprocess.DEVNULL,
    )
    while run.poll() is None:
        with suppress(ShotmillError, ValueError, psutil.Error):
            contents, now = Contents(store), time.monotonic() - began
            for identity, name in zip(contents.rows, contents.labels["problem"], strict=True):
                shots, history = contents.counts_of(identity)["shots"], seen.setdefault(name, [])
                if shots > (history[-1][1] if history else 0):
                    history.append((now, shots, memory(run)))
        time.sleep(0.1)
    print(f"exit code {run.returncode} after {time.monotonic() - began:.0f} s")
    dataset = load(store).load()

for name, history in seen.items():
    point = dataset.sel(problem=name)
    # A point may start early, in a gap. Its own stretch is its last seconds.
    stretch = [each for each in history if each[0] >= history[-1][0] - point.seconds.item()]
    first, early, last = stretch[0], stretch[len(stretch) // 5], stretch[-1]
    seconds = last[0] - first[0] or math.nan  # A brief point may be seen only once.
    print(
        f"{name}: {point.errors.item():,} errors in {point.shots.item():,} shots, decoded in "
        f"{point.seconds.item():.1f} s; first stored after {history[0][0]:.0f} s; "
        f"{(last[1] - first[1]) / seconds:,.0f} shots/s over {seconds:.1f} s; "
        f"{early[2]} at {early[1]:,} shots, {last[2]} at {last[1]:,}"
    )
    curve = discard_curve(point)
    for share in (0.001, 0.01, 0.1):
        kept = curve.kept_errors.where(curve.discarded_share <= share).min().item()
        print(f"  Discarding up to {share:.1%} of the shots leaves {kept:.0f} errors.")
