"""The default decoder's error rates and speeds, beside Tesseract's published counts.

Circuits are prepared side by side, and then decoded one at a time. Each gets a number of shots that
is fixed before they are drawn: enough for `--errors` of Tesseract's, or what a pilot on other shots
says will fit in `--seconds`, rounded down to a power of two.
"""

import argparse
import csv
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import fisher_exact, gmean

from shotmill import Auto, Model
from shotmill.decoding.default import for_model
from shotmill.decoding.devices import choose_backend, open_backend
from shotmill.decoding.precision import with_precision
from shotmill.sampling.experiment import Experiment, Job

ENOUGH_ERRORS = 50
PILOT_START = 1 << 50


def timed(experiment, start, shots):
    began = time.perf_counter()
    errors = experiment.run(np.array([start, start + shots])).counts["errors"].sum()
    return int(errors), time.perf_counter() - began


def measure(arguments, device, row):
    model, backend = (
        Model.from_circuit(arguments.table.parent / row["file"]),
        choose_backend("auto"),
    )
    theirs, their_shots, runs = int(row["errors"]), int(row["shots"]), {}
    for effort in arguments.effort:
        settings = with_precision(for_model(Auto(effort=effort), model), backend)
        experiment = Experiment(Job.of(model, settings, arguments.seed), open_backend(backend))
        timed(experiment, PILOT_START, 2000)
        with device:
            pilot = 4000
            while (seconds := timed(experiment, PILOT_START, pilot)[1]) < 0.08:
                pilot *= 4
            affordable = 2 ** int(np.log2(pilot * arguments.seconds / seconds))
            shots = min(affordable, max(pilot, round(arguments.errors * their_shots / theirs)))
            errors, seconds = timed(experiment, 0, shots)
        expected = shots * theirs / their_shots
        table = [[errors, shots - errors], [theirs, their_shots - theirs]]
        chance = fisher_exact(table, alternative="greater").pvalue
        runs[effort] = expected, errors / expected, shots / seconds, chance
        print(
            f"{row['file']:26} {effort:6} {errors:6,} in {shots:11,}; {errors / expected:.2f} of "
            f"Tesseract's {expected:,.0f} (P = {chance:.2g}); {shots / seconds:,.0f} shots/s",
            flush=True,
        )
    return runs


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a CSV of file, errors and shots, by the circuits")
    parser.add_argument("--effort", nargs="+", default=["normal", "high"])
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--errors", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=20270102)
    arguments = parser.parse_args()

    context, rows = multiprocessing.get_context("spawn"), csv.DictReader(arguments.table.open())
    with context.Manager() as manager, ProcessPoolExecutor(mp_context=context) as pool:
        found = list(pool.map(partial(measure, arguments, manager.Lock()), rows))
    for effort in arguments.effort:
        expected, ratios, speeds, chances = np.transpose([runs[effort] for runs in found])
        kept = expected >= ENOUGH_ERRORS
        print(
            f"{effort}, on the {kept.sum()} circuits with {ENOUGH_ERRORS} errors expected: "
            f"{gmean(ratios[kept]):.2f} of Tesseract's errors, at most {ratios[kept].max():.2f}, "
            f"least P {chances[kept].min():.2g}; {gmean(speeds[kept]):,.0f} shots/s. "
            f"On all: {gmean(speeds):,.0f} shots/s, at least {speeds.min():,.0f}."
        )
