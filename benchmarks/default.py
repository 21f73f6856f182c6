"""The default decoder on the gross code in several forms, and on long and large circuits.

The shots of each case are fixed here. They are drawn and decoded as by a sweep's worker.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import stim
from turns import experiment_of, take_turns, timed

from shotmill import Auto, Model, memory_circuit
from shotmill.bit_matrices import row_supports
from shotmill.problems.circuit_text import circuit_of, detector, gate, observable
from shotmill.problems.codes import BICYCLE_CODES
from shotmill.problems.css_code import logical_operators

DISCARDED = 0.001


def circuit_file(name, folder):
    return Model.from_circuit(folder / f"{name}.stim")


def public(name, folder):
    return circuit_file(f"relay_{name}", folder)


def as_dem(name, folder):
    return Model.from_dem(public(name, folder).circuit.detector_error_model())


def built_in(code, p, rounds, folder, distance=None):
    return Model.from_circuit(memory_circuit(code, p, rounds=rounds, distance=distance))


def both_bases(p, folder):
    """The gross code is entangled with 12 perfect qubits, so all 24 logicals can be observed."""
    code, spare = BICYCLE_CODES["bb144"].code, 288
    hz, hx = code.check_matrix("Z"), code.check_matrix("X")
    z, x = logical_operators(hz, hx), logical_operators(hx, hz)
    meets = [[j for j, other in enumerate(z) if np.isin(own, other).sum() % 2] for own in x]
    logicals = [("Z", [*qubits, spare + j]) for j, qubits in enumerate(z)]
    logicals += [("X", [*own, *np.add(spare, js)]) for own, js in zip(x, meets, strict=True)]
    checks = [(pauli, row) for pauli, h in (("Z", hz), ("X", hx)) for row in row_supports(h)]
    observe, measure = (
        gate("MPP", ["*".join(f"{pauli}{q}" for q in qubits) for pauli, qubits in products])
        for products in (logicals, checks)
    )
    memory = code.memory("Z", 3, p)
    cycle = next(each for each in memory if isinstance(each, stim.CircuitRepeatBlock)).body_copy()
    included = [observable(index, [index - 24]) for index in range(24)]
    changes = [detector([result, result - 144]) for result in range(-144, 0)]
    circuit = circuit_of(observe, *included, measure) + cycle * 12
    return Model.from_circuit(circuit + circuit_of(measure, *changes, observe, *included))


CASES = {  # what makes the model, the effort, and the shots
    "gross-0.001": (partial(public, "bb144_Z_p0.001"), "normal", 40_000_000),
    "gross-0.003": (partial(public, "bb144_Z_p0.003"), "normal", 3_000_000),
    "dem-0.001": (partial(as_dem, "bb144_Z_p0.001"), "normal", 40_000_000),
    "dem-0.003": (partial(as_dem, "bb144_Z_p0.003"), "normal", 3_000_000),
    "high-0.003": (partial(public, "bb144_Z_p0.003"), "high", 1_000_000),
    "high-0.004": (partial(public, "bb144_Z_p0.004"), "high", 100_000),
    "both-bases": (partial(both_bases, 0.003), "normal", 1_000_000),
    "gross-120": (partial(built_in, "bb144", 0.002, 120), "normal", 300_000),
    "gross-1200": (partial(built_in, "bb144", 0.002, 1200), "normal", 30_000),
    "surface-500": (partial(built_in, "surface", 0.003, 500, distance=5), "normal", 60_000),
    "bb288-0.001": (partial(built_in, "bb288", 0.001, 18), "normal", 3_000_000),
    "bb288-0.003": (partial(built_in, "bb288", 0.003, 18), "normal", 200_000),
    "bb756": (partial(circuit_file, "tess_bb756_Z_si1000_p0.001"), "normal", 50_000),
}


def prepare(arguments, name):
    make, effort, shots = CASES[name]
    experiment = experiment_of(make(arguments.folder), Auto(effort=effort), arguments.seed)
    return partial(measure, name, experiment, int(shots * arguments.scale))


def measure(name, experiment, shots):
    counts, seconds = timed(experiment, 0, shots)
    dropped = counts["confidence_shots"].cumsum() <= DISCARDED * shots
    print(
        f"{name}: {counts['errors']:,} errors in {shots:,}, {counts['errors'] / shots:.2g} a shot; "
        f"{shots / seconds:,.0f} shots/s. The least confident "
        f"{counts['confidence_shots'][dropped].sum() / shots:.3%} hold "
        f"{counts['confidence_errors'][dropped].sum():,} of the errors.",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds relay_bb144_Z_p0.001.stim, and the like")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of shots")
    parser.add_argument("--seed", type=int, default=20270102)
    arguments = parser.parse_args()
    take_turns(partial(prepare, arguments), arguments.cases)
