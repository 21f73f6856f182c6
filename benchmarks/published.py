"""Reproduce IBM's counts for the gross code, from the results in the trmue/relay repository.

A count is reproduced if Fisher's exact test finds no difference at 1%, divided by the number of
comparisons in its column. The seed and the numbers of shots are fixed here.
"""

import argparse
import tempfile

from dask_cuda import LocalCUDACluster
from scipy.stats import fisher_exact

from shotmill import Files, MinSum, Relay, Stop, Sweep, collect

RELAY = {"gamma0": 0.15, "gamma_min": -0.2263, "gamma_max": 0.6216, "solutions": 5}
OSD = {"max_iterations": 80, "osd_order": 10, "detectors": "basis"}
SHOTS = {0.001: 10**7, 0.002: 10**6, 0.003: 10**5, 0.004: 10**4, 0.005: 5000}
OSD_ERRORS = {0.003: 316, 0.004: 265, 0.005: 651}
# The decoder, how many times the published shots it is given, and the published errors.
COLUMNS = {
    "relay-basis": (
        Relay(detectors="basis", **RELAY),
        3,
        {0.001: 2, 0.002: 23, 0.003: 40, 0.004: 44, 0.005: 205},
    ),
    "osd-scale-1": (MinSum(**OSD), 10, OSD_ERRORS),
    "osd-adaptive": (MinSum(scale="adaptive", **OSD), 10, OSD_ERRORS),
    "relay-all": (Relay(**RELAY), 1, {0.003: 14, 0.004: 39, 0.005: 359}),
}


def reproduce(name, pattern, scheduler):
    decoder, multiple, published = COLUMNS[name]
    for p, their_errors in published.items():
        sweep = Sweep(
            seed=2027,
            stop=Stop(max_shots=multiple * SHOTS[p]),
            problems=[Files(files=pattern.format(p=p))],
            decoders=[decoder],
        )
        with tempfile.TemporaryDirectory() as folder:
            point = collect(sweep, f"{folder}/a.zarr", scheduler=scheduler).isel(point=0)
        errors, shots = int(point.errors), int(point.shots)
        table = [[errors, shots - errors], [their_errors, SHOTS[p] - their_errors]]
        chance = fisher_exact(table).pvalue
        print(
            f"{name}, p={p}: {errors} in {shots:,}; published {their_errors} in {SHOTS[p]:,}; "
            f"P={chance:.2g}, {'reproduced' if chance > 0.01 / len(published) else 'DIFFERS'}; "
            f"{int(point.iterations) / shots:.0f} iterations a shot, on {point.runs[0]['devices']}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", help="the circuits, such as bb144_p{p}.stim")
    parser.add_argument("--columns", nargs="+", choices=COLUMNS, default=COLUMNS)
    arguments = parser.parse_args()
    dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCUDACluster(
        host="127.0.0.1", dashboard_address=None, scheduler_kwargs=dashboard
    ) as cluster:
        for name in arguments.columns:
            reproduce(name, arguments.pattern, cluster.scheduler_address)
