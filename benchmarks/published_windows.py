"""Reproduce Gong et al.'s counts for sliding windows on the gross code (arXiv:2403.18901).

Their circuit is the built-in one with fewer idle faults. Each window decodes the Z detectors, with
200 iterations of unscaled min-sum and then OSD-CS of order 10.

A window's end cuts some faults short. `Window` merges those that have become alike. Their program
instead has one fault for each detector of the last layer, with the sum of the probabilities of the
cut faults that fire it. `--ends theirs` does that, in a plain loop around `Decoder`.

A count is reproduced if Fisher's exact test finds no difference at 1%, divided by 3.
"""

import argparse
from itertools import product

import numpy as np
import stim
from scipy import sparse
from scipy.stats import fisher_exact

from shotmill import Decoder, MinSum, Model, Window, memory_circuit
from shotmill.bit_matrices import first_rows, last_rows

P, ROUNDS, QUBITS, LAYER = 0.003, 12, 144, 72
PUBLISHED, PUBLISHED_SHOTS = {3: 351, 4: 159, 5: 119}, 100_000  # errors by width, at a step of 1
BP_OSD = MinSum(max_iterations=200, osd_order=10, precision="float32")
SHOTS_AT_ONCE = 20_000


def their_circuit():
    """The data qubits do not idle while the X checks are measured, nor after their last gates."""
    whole = list(memory_circuit("bb144", P, rounds=ROUNDS).flattened())
    idles = [index for index, each in enumerate(whole) if each.name == "DEPOLARIZE1"]
    dropped = {i for i in idles if len(whole[i].targets_copy()) == QUBITS} | {idles[-2]}
    return stim.Circuit("\n".join(str(each) for i, each in enumerate(whole) if i not in dropped))


CIRCUITS = {"theirs": their_circuit, "built-in": lambda: memory_circuit("bb144", P, rounds=ROUNDS)}


def with_our_ends(model, width, backend):
    decoder = Decoder(model, Window(width=width, step=1, decoder=BP_OSD), backend=backend)
    return lambda events: decoder.decode(events).observables


def with_their_ends(model, width, backend):
    begins, ends = first_rows(model.checks) // LAYER, last_rows(model.checks) // LAYER
    effects, windows = sparse.vstack([model.checks, model.observables], "csc"), []
    for first in range(ROUNDS + 2 - width):
        end = first + width
        rows, is_whole = slice(first * LAYER, end * LAYER), (begins >= first) & (ends < end)
        checks, priors = model.checks[rows][:, is_whole], model.priors[is_whole]
        committed = effects[:, is_whole & ((begins == first) | (end > ROUNDS))]
        if end <= ROUNDS:
            cut = model.checks[rows][-LAYER:] @ (model.priors * (ends >= end))
            lone = sparse.eye_array(width * LAYER, LAYER, k=(1 - width) * LAYER)
            checks, priors = sparse.hstack([checks, lone]), np.append(priors, cut)
        decoder = Decoder(Model.from_matrices(checks, priors), BP_OSD, backend=backend)
        windows.append((rows, decoder, committed))

    def predict(events):
        state = np.pad(events, [(0, 0), (0, model.num_observables)])
        for rows, decoder, committed in windows:
            found = decoder.decode(state[:, rows], corrections=True).corrections
            found = sparse.csr_array(found[:, : committed.shape[1]], dtype=np.uint8)
            state ^= (found @ committed.T).toarray() % 2 == 1
        return state[:, model.num_detectors :]

    return predict


ENDS = {"ours": with_our_ends, "theirs": with_their_ends}


def reproduce(circuit_name, ends, width, options):
    circuit, shots, errors = CIRCUITS[circuit_name](), options.shots, 0
    model = Model.from_circuit(circuit)
    predict = ENDS[ends](model.basis_model, width, options.backend)
    sampler = circuit.compile_detector_sampler(seed=options.seed)
    for first in range(0, shots, SHOTS_AT_ONCE):
        events, truth = sampler.sample(min(SHOTS_AT_ONCE, shots - first), separate_observables=True)
        errors += int((predict(events[:, model.basis_detectors]) != truth).any(axis=1).sum())
    theirs = PUBLISHED[width]
    chance = fisher_exact([[errors, shots - errors], [theirs, PUBLISHED_SHOTS - theirs]]).pvalue
    print(
        f"({width}, 1), circuit {circuit_name}, ends {ends}: {errors} in {shots:,}; published "
        f"{theirs} in {PUBLISHED_SHOTS:,}; P={chance:.2g}, "
        f"{'reproduced' if chance > 0.01 / len(PUBLISHED) else 'DIFFERS'}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--circuits", nargs="+", choices=CIRCUITS, default=["theirs"])
    parser.add_argument("--ends", nargs="+", choices=ENDS, default=list(ENDS))
    parser.add_argument("--widths", nargs="+", type=int, choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--shots", type=int, default=PUBLISHED_SHOTS)
    parser.add_argument("--seed", type=int, default=20270102)
    parser.add_argument("--backend", choices=["auto", "cpu", "gpu"], default="auto")
    arguments = parser.parse_args()
    for case in product(arguments.circuits, arguments.ends, arguments.widths):
        reproduce(*case, arguments)
