"""The default decoder's error rates and speeds, beside Tesseract's published counts.

Circuits are prepared side by side, and then decoded one at a time. Each gets a number of shots that
is fixed before they are drawn: enough for `--errors` of Tesseract's, or what a pilot on other shots
says will fit in `--seconds`, rounded down to a power of two.
"""

import argparse
import csv
from functools import partial
from pathlib import Path

import numpy as np
from scipy.stats import fisher_exact, gmean
from turns import PILOT_START, experiment_of, take_turns, timed

from shotmill import Auto, Model

ENOUGH_ERRORS = 50


def prepare(arguments, row):
    model = Model.from_circuit(arguments.table.parent / row["file"])
    experiments = {
        e: experiment_of(model, Auto(effort=e), arguments.seed) for e in arguments.effort
    }
    return partial(measure, arguments, row, experiments)


def measure(arguments, row, experiments):
    theirs, their_shots, runs = int(row["errors"]), int(row["shots"]), {}
    for effort, experiment in experiments.items():
        pilot = 4000  # A brief pilot would time only the fixed cost of a batch.
        while (seconds := timed(experiment, PILOT_START, pilot)[1]) < 0.12:
            pilot *= 4 if seconds > 0.07 else 8
        affordable = 2 ** int(np.log2(pilot * arguments.seconds / seconds))
        shots = min(affordable, max(pilot, round(arguments.errors * their_shots / theirs)))
        counts, seconds = timed(experiment, 0, shots)
        errors = int(counts["errors"])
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
    parser.add_argument("--seconds", type=float, default=2.5)
    parser.add_argument("--errors", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=20270102)
    arguments = parser.parse_args()

    found = take_turns(partial(prepare, arguments), list(csv.DictReader(arguments.table.open())))
    for effort in arguments.effort:
        expected, ratios, speeds, chances = np.transpose([runs[effort] for runs in found])
        if not (kept := expected >= ENOUGH_ERRORS).any():
            continue
        print(
            f"{effort}, on the {kept.sum()} circuits with {ENOUGH_ERRORS} errors expected: "
            f"{gmean(ratios[kept]):.2f} of Tesseract's errors, at most {ratios[kept].max():.2f}, "
            f"least P {chances[kept].min():.2g}; {gmean(speeds[kept]):,.0f} shots/s. "
            f"On all: {gmean(speeds):,.0f} shots/s, at least {speeds.min():,.0f}."
        )
