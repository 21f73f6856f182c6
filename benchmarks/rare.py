"""The rare estimator beside counted errors, at rates where both can be afforded.

A sweep would just count most of these, so each ladder is made to start at a given scale. The two
estimators draw different shots. The P is Fisher's, with an estimate as the errors that it is worth.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.stats import fisher_exact
from turns import experiment_of, timed

from shotmill import Auto, Model, Relay
from shotmill.sampling.rare.ladder import SQUARES, SUMS, rate_of, worth_of
from shotmill.sampling.rare.pilot import ladder_from

CASES = {  # the circuit, the decoder, the first scale, the root shots and the counted shots
    "gross": ("relay_bb144_Z_p0.002", Auto(), 1.5, 12_000_000, 120_000_000),
    "relay": ("relay_bb144_Z_p0.001", Relay(detectors="basis"), 2.5, 4_000_000, 120_000_000),
    "surface": ("surface_d11_Z_p0.001", Auto(), 2, 4_000_000, 60_000_000),
    "colour": ("color_d9_Z_p0.001", Auto(), 2, 200_000, 2_000_000),
}


def compare(name, arguments):
    file, settings, scale, *sizes = CASES[name]
    root_shots, shots = (int(each * arguments.scale) for each in sizes)
    model = Model.from_circuit(arguments.folder / f"{file}.stim")
    experiment = experiment_of(model, settings, arguments.seed)
    ladder, _ = ladder_from(experiment.hits, scale)
    counts = experiment.estimate(np.array([0, root_shots]), ladder).counts
    sums, squares = (counts[each.name][0, ladder.levels - 1] for each in (SUMS, SQUARES))
    rate, worth = (
        rate_of(ladder.log_units[-1], sums, root_shots),
        round(worth_of(sums, squares)[()]),
    )
    errors = int(timed(experiment, 0, shots)[0]["errors"])
    chance = fisher_exact([[errors, shots], [worth, round(worth / rate) if worth else 1]]).pvalue
    print(
        f"{name}: {rate:.2g}, worth {worth}, down {ladder.levels} levels from "
        f"{counts[SUMS.name][0, 0]:.0f} roots; counted, {errors / shots:.2g} from {errors} errors; "
        f"P = {chance:.2g}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the circuits")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of shots")
    parser.add_argument("--seed", type=int, default=20270102)
    arguments = parser.parse_args()
    for case in arguments.cases:
        compare(case, arguments)
