from itertools import product

import numpy as np
import pytest

from css_codes import HAMMING, rotated_surface
from shotmill import ShotmillError, Sweep
from shotmill.problems.bicycle import BicycleCode
from shotmill.store.sweeps import Contents
from shotmill.sweep.plan import Plan
from shotmill.sweep.problems import list_problems

mod2 = pytest.importorskip("ldpc.mod2")

BICYCLE = {"ell": 3, "m": 3, "a": "1+x", "b": "1+y", "rounds": 1, "p": 0.01}


def sweep_of(*entries):
    return Sweep(stop={"max_shots": 1}, problems=entries, decoders={"kind": "min_sum"})


@pytest.fixture
def codes(tmp_path):
    pairs = {"steane": (HAMMING, HAMMING), "bell": ([[1, 1]], [[1, 1]]), "d3": rotated_surface(3)}
    for name, pair in pairs.items():
        for basis, matrix in zip("xz", pair, strict=True):
            np.savetxt(tmp_path / f"{name}_{basis}.txt", matrix, "%d")
    return tmp_path


def test_a_grid_of_bicycle_codes_keeps_those_with_logical_qubits():
    grid = {"ell": [4, 6], "m": [3, 5], "a": ["1+x+x^2", "1+y+y^2"], "b": ["1+y+y^2", "1+x+y"]}
    notes, kept, lost = [], [], []
    found = list_problems(sweep_of(BICYCLE | grid | {"p": [0.01, 0.02]}), notes.append)
    for ell, m, a, b in product(*grid.values()):
        code = BicycleCode.parse(ell, m, a, b)
        k = 2 * ell * m - sum(mod2.rank(code.check_matrix(each).toarray()) for each in "XZ")
        (kept if k else lost).append(f"bb({ell},{m},{a},{b})")
    assert len(kept) > 1 < len(lost)
    assert [each.labels()["code"] for each in found] == np.repeat(kept, 2).tolist()
    assert notes == [f"Skipped {name}: it has no logical qubit (k = 0)." for name in lost]


def test_a_search_goes_past_terms_that_cancel_and_a_code_spelt_twice(tmp_path):
    entry = BICYCLE | {"ell": [3, 4], "a": ["1+x", "1+x^4"]}
    plan = Plan(sweep_of(entry), "cpu", Contents(tmp_path))
    assert [each.labels["code"] for each in plan.points] == ["bb(3,3,1+x,1+y)", "bb(4,3,1+x,1+y)"]
    assert plan.notes == [
        "Skipped bb(4,3,1+x^4,1+y): two of its terms cancel.",
        "Skipped bb(3,3,1+x^4,1+y) r=1 Z p=0.01: it has the same model as "
        "bb(3,3,1+x,1+y) r=1 Z p=0.01.",
    ]


def test_a_run_counts_the_notes_that_it_does_not_print(tmp_path):
    entry = BICYCLE | {"ell": [3, 4, 5, 7, 8, 10, 11, 13, 14], "a": "1+x+x^2"}
    plan = Plan(sweep_of(entry), "cpu", Contents(tmp_path))
    assert (len(plan.points), plan.notes[5]) == (1, "3 more candidates were skipped.")


def test_files_are_paired_in_order_from_lists_or_patterns(codes):
    notes = []
    entry = {"hx": codes / "*_x.txt", "hz": codes / "*_z.txt", "p": 0.01}
    found = list_problems(sweep := sweep_of(entry), notes.append)
    assert [(each.hx.name, each.hz.name, each.code_size()) for each in found] == [
        ("d3_x.txt", "d3_z.txt", (9, 1)),
        ("steane_x.txt", "steane_z.txt", (7, 1)),
    ]
    assert notes == ["Skipped bell_x: it has no logical qubit (k = 0)."]
    listed = sweep.within(codes)
    assert (listed.problems[0].size, len(listed.problems[0].named_paths())) == (3, 6)
    assert list_problems(listed) == found


def test_codes_that_share_a_file_have_different_names(codes):
    np.savetxt(codes / "fewer.txt", HAMMING[:2], "%d")
    entry = {
        "hx": [codes / "steane_x.txt"] * 2,
        "hz": [codes / "steane_z.txt", codes / "fewer.txt"],
    }
    found = list_problems(sweep_of(entry | {"p": 0.01}))
    assert [each.labels()["code"] for each in found] == ["steane_x+steane_z", "steane_x+fewer"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"hx": "*_x.txt", "hz": "d3_z.txt"}, "hx and hz name 3 and 1 files"),
        (
            {"hx": ["d3_x.txt", "odd.txt"], "hz": ["d3_z.txt", "odd.txt"]},
            "odd: row 0 .* not commute",
        ),
        ({"hx": "bell_x.txt", "hz": "bell_z.txt"}, "nothing to run. .*no logical qubit"),
        (BICYCLE | {"ell": [4, 5], "a": "1+x+x^2"}, "No other candidate is a code either"),
        (BICYCLE | {"a": "1+x^3"}, r"1 and x\^3 are equal"),
        (BICYCLE | {"ell": [3, 4], "a": ["1+x", "1+z"]}, "has the term 'z'"),
    ],
)
def test_a_bad_search_is_named_in_one_line(codes, entry, message):
    (codes / "odd.txt").write_text("1 1 1")
    with pytest.raises(ShotmillError, match=message) as caught:
        list_problems(sweep_of(entry | {"p": 0.01}).within(codes))
    assert "\n" not in str(caught.value)


def test_a_grid_past_the_limit_is_refused_before_any_code_is_made():
    with pytest.raises(ValueError, match="1,000,000 points, and the limit is 100,000"):
        sweep_of(BICYCLE | {"ell": list(range(1, 1001)), "m": list(range(1, 1001))})
