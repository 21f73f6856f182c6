"""The default decoder against PyMatching that is given the heralds, on the same shots.

PyMatching gets a new graph for each shot, in which the erased edges weigh nothing. The bicycle code
has no such graph, so there the rival is min-sum with OSD-CS10, given the same heralds.
"""

import argparse
import time

import numpy as np
import pymatching
import stim
from scipy import sparse

from shotmill import Decoder, MinSum, Model, memory_circuit
from shotmill.analysis.paired_errors import PairedErrors
from shotmill.problems.circuit_text import circuit_of, exact_line, gate

ERASURE = 1  # the fourth coordinate of a herald


def with_erasure(circuit, erasure, after):
    """The circuit, with the qubits of each instruction named `after` erased that often."""
    lines, places, total = [], [], 0  # Each old measurement has a new place in the record.
    for line in circuit.flattened():
        targets = [each.value for each in line.targets_copy()]
        if line.name in ("DETECTOR", "OBSERVABLE_INCLUDE"):
            name = str(line).partition(" rec")[0]
            lines.append(gate(name, (f"rec[{places[each] - total}]" for each in targets)))
        else:
            lines.append(exact_line(line))
        places += range(total, total := total + line.num_measurements)
        if line.name == after:
            lines.append(gate(f"HERALDED_ERASE({erasure})", targets))
            lines += [f"DETECTOR(0, 0, 0, {ERASURE}) rec[{i}]" for i in range(-len(targets), 0)]
            total += len(targets)
    return circuit_of(*lines)


def code_capacity(distance, erasure, p):
    """Two perfect rounds measure both bases, and all the noise comes between them."""
    options = {"distance": distance, "rounds": 2, "before_round_data_depolarization": p}
    circuit = stim.Circuit.generated("surface_code:unrotated_memory_z", **options).flattened()
    first = [line.name for line in circuit].index("DEPOLARIZE1")
    return with_erasure(circuit[:first] + circuit[first + 1 :], erasure, "DEPOLARIZE1")


def circuit_level(code, erasure, p, **options):
    return with_erasure(memory_circuit(code, p, **options), erasure, "DEPOLARIZE2")


def matching(model, events):
    """An edge is all the faults that look alike in the observables' basis."""
    heralds, basis = model.postselect("fourth_coordinate").postselected, model.basis_detectors
    symptoms = sparse.vstack([model.checks[basis], model.observables]).toarray()
    packed = np.packbits(symptoms, axis=0)
    _, examples, edges = np.unique(packed, axis=1, return_index=True, return_inverse=True)
    to_edges = sparse.csc_array((np.ones(len(edges)), (np.arange(len(edges)), edges)))
    is_seen = symptoms[: len(basis), examples].any(axis=0)
    to_edges, columns = to_edges[:, is_seen], symptoms[:, examples[is_seen]]
    checks, flips = map(sparse.csc_matrix, np.split(columns, [len(basis)]))

    unheralded = model.priors * (model.checks[heralds].sum(axis=0) == 0)
    chances = -np.expm1(np.log1p(-2 * unheralded) @ to_edges) / 2
    erased = events[:, heralds] @ (model.checks[heralds] @ to_edges) > 0
    weights = np.where(erased, 0, np.log((1 - chances) / chances))
    build = pymatching.Matching.from_check_matrix
    pairs = zip(weights, events[:, basis], strict=True)
    return np.array([build(checks, own, faults_matrix=flips).decode(shot) for own, shot in pairs])


def bp_osd(model, events):
    settings = MinSum(detectors="basis", max_iterations=30, scale=0.8, osd_order=10)
    return Decoder(model, settings, backend=arguments.backend).decode(events).observables


CASES = [  # what makes the circuit, its arguments, the rival, and the shots
    (code_capacity, {"distance": 9, "erasure": 0.38, "p": 1e-6}, matching, 2000),
    (code_capacity, {"distance": 13, "erasure": 0.38, "p": 1e-6}, matching, 2000),
    (code_capacity, {"distance": 13, "erasure": 0.25, "p": 0.03}, matching, 2000),
    (
        circuit_level,
        {"code": "surface", "distance": 5, "erasure": 0.02, "p": 0.003},
        matching,
        2000,
    ),
    (circuit_level, {"code": "bb72", "rounds": 3, "erasure": 0.02, "p": 0.002}, bp_osd, 500),
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", default="auto")
parser.add_argument("--scale", type=float, default=1, help="multiplies the number of shots")
parser.add_argument("--seed", type=int, default=2027)
arguments = parser.parse_args()

for make, options, rival, shots in CASES:
    model = Model.from_circuit(make(**options))
    sampler = model.circuit.compile_detector_sampler(seed=arguments.seed)
    events, truth = sampler.sample(int(shots * arguments.scale), separate_observables=True)
    decoder = Decoder(model, backend=arguments.backend)
    decoder.decode(events[:0])
    began = time.perf_counter()
    predictions = decoder.decode(events).observables
    rate = len(events) / (time.perf_counter() - began)
    ours, theirs = ((each != truth).any(axis=1) for each in (predictions, rival(model, events)))
    chance = PairedErrors.of(ours, theirs).p_worse
    print(
        f"{make.__name__} {options}, at {rate:,.0f} shots/s, against {rival.__name__}: "
        f"{ours.sum()} and {theirs.sum()} errors in {len(ours):,}; "
        f"P={chance:.2g}, {'no worse' if chance > 0.01 else 'WORSE'}",
        flush=True,
    )
