"""The split into bases, on circuits whose bases are known from how they are built."""

from itertools import product

import numpy as np
import pytest
import stim
from scipy import sparse

from shotmill import Cascade, Decoder, Model, Relay, ShotmillError, Sweep
from shotmill.decoding.edges import is_matchable
from shotmill.decoding.settings import Matching, Pairing
from shotmill.decoding.views import Views
from shotmill.problems.problem import problem_from_json
from shotmill.sweep.problems import list_problems
from support import built_in, matrix_shots, syndromes_of

P = 0.006


class Experiment:
    """Rounds of noisy Pauli measurements. Each detector's coordinate says whether it is in X."""

    def __init__(self):
        self.lines, self.count, self.last = [], 0, {}

    def measure(self, basis, qubits, p=0):
        """Returns the result's index. `basis` is one letter, or one for each qubit."""
        letters = basis * len(qubits) if len(basis) == 1 else basis
        self.lines.append(f"MPP({p}) " + "*".join(map("{}{}".format, letters, qubits)))
        self.count += 1
        return self.count - 1

    def declare(self, instruction, results):
        self.lines.append(instruction + "".join(f" rec[{r - self.count}]" for r in results))

    def round(self, checks, p=P):
        """A check that was not measured in the last round has no detector in this one."""
        qubits = sorted({qubit for _, support in checks for qubit in support})
        self.lines.append(f"DEPOLARIZE1({P}) " + " ".join(map(str, qubits)))
        before, self.last = self.last, {check: [self.measure(*check, p)] for check in checks}
        for check in filter(before.__contains__, checks):
            self.declare(f"DETECTOR({int(check[0] == 'X')})", before[check] + self.last[check])

    def start(self, checks):
        self.last = {check: [self.measure(*check)] for check in checks}

    def model(self):
        return Model.from_circuit(stim.Circuit("\n".join(self.lines)))


def patch(height, width, first=0):
    """A rotated surface code's checks. Qubits count down columns; a column is the logical X."""
    checks = []
    for row, column in product(range(-1, height), range(-1, width)):
        corners = product((row, row + 1), (column, column + 1))
        inside = [(r, c) for r, c in corners if 0 <= r < height and 0 <= c < width]
        basis = "XZ"[(row + column) % 2]
        on_own_edge = row in (-1, height - 1) if basis == "X" else column in (-1, width - 1)
        if len(inside) == 4 or (len(inside) == 2 and on_own_edge):
            checks.append((basis, tuple(sorted(first + c * height + r for r, c in inside))))
    return checks


def logicals(d, first=0):
    return list(range(first, first + d)), list(range(first, first + d * d, d))


def memory(d, observables):
    """A patch that is entangled with a perfect qubit, so that any logical Pauli can be observed."""
    run, checks, (x, z) = Experiment(), patch(d, d), logicals(d)
    operators = {
        "X": ("X", [*x, 999]),
        "Z": ("Z", [*z, 999]),
        "Y": ("Y" + "X" * (d - 1) + "Z" * (d - 1) + "Y", [*x, *z[1:], 999]),
    }
    run.start(checks)
    before = [run.measure(*operators[name]) for name in observables]
    for p in (P, P, 0):
        run.round(checks, p)
    for index, name in enumerate(observables):
        run.declare(f"OBSERVABLE_INCLUDE({index})", [before[index], run.measure(*operators[name])])
    return run.model()


def transversal_cx(d):
    """It makes a logical Bell pair, whose XX and ZZ are the observables."""
    run, n = Experiment(), d * d
    control, target = patch(d, d), patch(d, d, n)
    run.lines.append("RX " + " ".join(map(str, range(n))))
    run.start(control + target)
    run.round(control + target)
    pairs = " ".join(f"{qubit} {qubit + n}" for qubit in range(n))
    run.lines += [f"CX {pairs}", f"DEPOLARIZE2({P}) {pairs}"]
    for one, other in zip(control, target, strict=True):
        run.last[one if one[0] == "X" else other] = run.last[one] + run.last[other]
    for p in (P, 0):
        run.round(control + target, p)
    for index, (one, other) in enumerate(zip(logicals(d), logicals(d, n), strict=True)):
        run.declare(f"OBSERVABLE_INCLUDE({index})", [run.measure("XZ"[index], one + other)])
    return run.model()


def surgery(d):
    """Two patches side by side are merged, which measures XX. That, and ZZ, are the observables."""
    run, second = Experiment(), d * d + d
    apart, merged = patch(d, d) + patch(d, d, second), patch(d, 2 * d + 1)
    seam, row = range(d * d, second), list(range(0, d * (2 * d + 1), d))
    run.start(apart)
    before = run.measure("X", [*range(d * d - d, d * d), *range(second, second + d)])
    parity = run.measure("Z", row)
    run.round(apart)
    for basis, support in merged:  # The seam starts in Z, so Z checks grow over it unchanged.
        if (smaller := ("Z", tuple(q for q in support if q not in seam))) in apart and basis == "Z":
            run.last[basis, support] = run.last[smaller]
    run.round(merged)
    outcome = [run.last[c][0] for c in merged if c[0] == "X" and set(c[1]) & set(seam)]
    for p in (P, P, 0):
        run.round(merged, p)
    run.declare("OBSERVABLE_INCLUDE(0)", [before, *outcome])
    run.declare("OBSERVABLE_INCLUDE(1)", [parity, run.measure("Z", row)])
    return run.model()


def middle_out(rows=12, columns=6):
    """A colour code on a torus, with no ancillas. Each round folds half of the checks into single
    qubits, measures those, and unfolds them."""
    run = Experiment()

    def at(row, column):
        return column % columns * rows + row % rows

    places = list(product(range(rows), range(columns)))
    corners = [(r, c) for r, c in places if (r + c) % 2 == 0]
    faces = {
        (r, c): tuple(at(r + i, c + j) for i in range(3) for j in range(2)) for r, c in corners
    }
    checks = [(basis, face) for face in faces.values() for basis in "XZ"]
    layers = [
        [(at(r + 1, c), at(r, c)) for r, c in places if r % 2 == 0],
        [(at(r, c), at(r + 1, c)) for r, c in places if r % 2 == 1],
        [(at(r + 1, c), at(r + 1, c + 1))[:: 1 - 2 * (r % 2)] for r, c in corners],
    ]
    logical = [row for row in range(rows) if row % 3]
    run.start(checks)
    before = run.measure("Z", logical)
    for turn in (1, -1, 1, -1):
        pairs = [" ".join(str(q) for pair in layer for q in pair[::turn]) for layer in layers]
        gates = [f"CX {each}\nDEPOLARIZE2({P / 4}) {each}" for each in pairs]
        run.lines += gates
        for (r, c), face in faces.items():
            basis = "XZ"[::turn][r % 2]
            earlier, run.last[basis, face] = (
                run.last[basis, face],
                [run.measure(basis, [at(r + 1, c)], P)],
            )
            run.declare(f"DETECTOR({int(basis == 'X')})", earlier + run.last[basis, face])
        run.lines += gates[::-1]
    run.round(checks, 0)
    run.declare("OBSERVABLE_INCLUDE(0)", [before, run.measure("Z", logical)])
    return run.model()


CIRCUITS = {
    "middle-out colour code": middle_out,
    "one basis": lambda: memory(5, "X"),
    "both bases": lambda: memory(5, "XZ"),
    "logical Y": lambda: memory(5, "Y"),
    "transversal CX": lambda: transversal_cx(5),
    "surgery": lambda: surgery(5),
}


def in_x(model):
    return np.array([at == [1] for at in model.circuit.get_detector_coordinates().values()])


def assert_same_split(found, expected):
    assert np.array_equal(found, expected) or np.array_equal(found, ~expected)


def as_matrices(*models, order=slice(None)):
    checks = sparse.block_diag([model.checks for model in models], "csc")[order]
    observables = sparse.block_diag([model.observables for model in models])
    return Model.from_matrices(checks, np.concatenate([m.priors for m in models]), observables)


@pytest.mark.parametrize("name", CIRCUITS)
def test_the_faults_show_the_bases_in_any_order_of_detectors(name):
    model = CIRCUITS[name]()
    order = np.random.default_rng(0).permutation(model.num_detectors)
    assert_same_split(model.other_basis, in_x(model))
    assert_same_split(as_matrices(model, order=order).other_basis, in_x(model)[order])
    assert bool(model.other_observables.nnz) == (
        name not in ("one basis", "middle-out colour code")
    )
    assert is_matchable(Views(model)) == (name not in ("transversal CX", "middle-out colour code"))


@pytest.mark.parametrize("name", CIRCUITS)
def test_decoders_that_use_the_bases_are_about_as_good_as_one_that_does_not(name):
    model = CIRCUITS[name]()
    events, flips = matrix_shots(model, 1500)
    relay = {"legs": 3, "osd_order": 5}
    choices = [Relay(detectors=each, **relay) for each in ("all", "basis", "correlated")] + [None]
    choices += [Cascade(stages=[Pairing(min_confidence=10), Matching()])] * is_matchable(
        Views(model)
    )
    errors = []
    for settings in choices:
        decoder = Decoder(model, settings, backend="cpu", threads=1)
        errors.append((decoder.decode(events).observables != flips).any(axis=1).sum())
    assert max(errors) <= 2 * errors[0] + 6 < flips.any(axis=1).sum() / 4


@pytest.mark.parametrize("settings", [Matching(), Pairing()])
@pytest.mark.parametrize("observables", ["XZ", "Y"])
def test_corrections_flip_the_observables_of_both_bases(settings, observables):
    model = memory(5, observables)
    events = matrix_shots(model, 100)[0]
    result = Decoder(model, settings, backend="cpu", threads=1).decode(events, corrections=True)
    assert np.array_equal(syndromes_of(model.checks, result.corrections), events)
    assert np.array_equal(syndromes_of(model.observables, result.corrections), result.observables)


def test_several_patches_are_each_split_alone():
    models = [memory(5, "X"), memory(5, "Y"), memory(5, "Z")]
    edges = np.cumsum([model.num_detectors for model in models])[:-1]
    first, second, third = np.split(as_matrices(*models).other_basis, edges)
    assert np.array_equal(first, ~in_x(models[0]))
    assert_same_split(second, in_x(models[1]))
    assert np.array_equal(third, in_x(models[2]))


@pytest.mark.parametrize(
    ("code", "options"),
    [("surface", {"distance": d, "basis": b}) for d, b in ((2, "Z"), (3, "X"), (7, "Z"))]
    + [("bb72", {"rounds": 2}), ("repetition", {"distance": 3})],
)
def test_the_faults_agree_with_the_circuit(code, options):
    model = built_in(code, 0.001, **options)
    assert np.array_equal(as_matrices(model).other_basis, model.other_basis)


def test_a_model_that_is_not_css_has_no_split():
    assert not as_matrices(built_in("color", 0.001, distance=3)).other_basis.any()
    run = Experiment()
    checks = [("XZZX", tuple((first + i) % 5 for i in range(4))) for first in range(4)]
    run.start(checks)
    before = run.measure("Z", range(5))
    run.round(checks, 0)
    run.declare("OBSERVABLE_INCLUDE(0)", [before, run.measure("Z", range(5))])
    assert not as_matrices(run.model()).other_basis.any()


@pytest.mark.parametrize("observable", range(3))
def test_the_middle_bit_of_a_repetition_code_is_no_y_fault(observable):
    model = Model.from_matrices([[1, 1, 0], [0, 1, 1]], 0.1, np.eye(1, 3, observable))
    assert not model.other_basis.any()


def test_a_sweep_may_give_the_split():
    entry = {"code": "surface", "distance": 3, "p": 0.001, "basis_detectors": [0, 2]}
    (problem,) = list_problems(Sweep(problems=entry, stop={"max_shots": 1}))
    stored = problem_from_json(problem.model_dump_json())
    assert np.flatnonzero(~stored.build().other_basis).tolist() == [0, 2]
    with pytest.raises(ShotmillError, match="basis_detectors names detector 24"):
        problem.model_copy(update={"basis_detectors": (24,)}).build()
