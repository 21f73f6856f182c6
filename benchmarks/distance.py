"""Distances that the search finds, and what the circuits that are made from matrices are worth.

    python benchmarks/distance.py published    the built-in bicycle circuits' bounds
    python benchmarks/distance.py stim         small circuits, beside Stim's search
    python benchmarks/distance.py generated    circuits from matrices: depth, distance and time
    python benchmarks/distance.py errors       bb72 from matrices, beside the built-in circuit

Each uses the GPU if there is one. Times include compiling.
"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import shotmill
from shotmill.problems.bicycle import BicycleCode
from shotmill.problems.codes import BICYCLE_CODES

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from css_codes import HAMMING, hypergraph_product, rotated_surface, shuffled

PUBLISHED = {"bb72": 6, "bb90": 8, "bb108": 8, "bb144": 10, "bb288": 16}  # arXiv:2611.08247


def timed(function, *values, **options):
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*values, **options)
    return result, f"{time.perf_counter() - wall:.1f} s ({time.process_time() - cpu:.1f} s of CPU)"


def bound(circuit, seconds, target=None):
    model = shotmill.Model.from_circuit(circuit)
    return shotmill.find_distance(model, seconds=seconds, target=target).weight


def matrices(code):
    return [matrix.toarray() for matrix in code.css_code().checks.values()]


def published(seconds):
    for code, distance in PUBLISHED.items():
        found, took = timed(bound, shotmill.memory_circuit(code, 0.001), seconds or 60, distance)
        print(f"{code}: at most {found} in {took}; published, {distance}", flush=True)


def stim(seconds):
    sizes = {"repetition": (5, 9), "surface": (3, 4, 5), "color": (3, 5)}
    for code, distance in ((name, each) for name in sizes for each in sizes[name]):
        circuit = shotmill.memory_circuit(code, 0.001, distance=distance, rounds=3)
        theirs = circuit.search_for_undetectable_logical_errors(
            dont_explore_detection_event_sets_with_size_above=4,
            dont_explore_edges_with_degree_above=4,
            dont_explore_edges_increasing_symptom_degree=False,
        )
        print(f"{code} d={distance}: ours {bound(circuit, seconds or 1)}, Stim's {len(theirs)}")


def generated(seconds):
    rng, classical = np.random.default_rng(0), np.zeros((20, 26), np.uint8)
    for column in classical.T:
        column[rng.choice(len(column), 3, replace=False)] = 1
    codes = {
        **{f"surface d={d}": rotated_surface(d) for d in (5, 12, 33)},
        "product of Hamming's": hypergraph_product(HAMMING),
        "product of a random code": hypergraph_product(classical),
        **{name: matrices(BICYCLE_CODES[name].code) for name in PUBLISHED},
        "bicycle 42 × 12": matrices(BicycleCode.parse(42, 12, "x^3+y+y^2", "y^3+x+x^2")),
    }
    for name, pair in codes.items():
        hx, hz = shuffled(pair)
        circuit = partial(shotmill.css_circuit, hx, hz, 0.001, noise="uniform", rounds=3)
        first, took = timed(circuit)
        depth = circuit(rounds=4).num_ticks - first.num_ticks
        of_code, of_circuit = (
            min(bound(circuit(basis=basis, **options), seconds or 2) for basis in "XZ")
            for options in ({"noise": "code_capacity", "rounds": 1}, {})
        )
        print(
            f"{name}, n={hx.shape[1]}: made in {took}, {depth} layers a round; distances at most "
            f"{of_code} for the code and {of_circuit} for the circuit",
            flush=True,
        )


def errors(_):
    def count(circuit):
        sampler = circuit.compile_detector_sampler(seed=1)
        events, truth = sampler.sample(arguments.shots, separate_observables=True)
        decoder = shotmill.Decoder(shotmill.Model.from_circuit(circuit))
        return (decoder.decode(events).observables != truth).any(axis=1).sum()

    pair = shuffled(matrices(BICYCLE_CODES["bb72"].code))
    for noise, p in (("uniform", 0.003), ("si1000", 0.002)):
        for basis in "XZ":
            options = {"noise": noise, "basis": basis, "rounds": 6}
            theirs = count(shotmill.memory_circuit("bb72", p, **options))
            ours = count(shotmill.css_circuit(*pair, p, **options))
            print(
                f"{noise} p={p} {basis}: {ours} errors from matrices and {theirs} built in, in "
                f"{arguments.shots:,} shots; ratio {ours / theirs:.2f}",
                flush=True,
            )


PARTS = {part.__name__: part for part in (published, stim, generated, errors)}
parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("part", choices=PARTS)
parser.add_argument("--seconds", type=float, help="the limit of each search")
parser.add_argument("--shots", type=int, default=100_000)
arguments = parser.parse_args()
PARTS[arguments.part](arguments.seconds)
