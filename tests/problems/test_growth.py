"""Long and deeply nested models are built quickly, or refused at once."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import stim
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from shotmill import Model, ShotmillError, add_noise, memory_circuit
from shotmill.bit_matrices import merge_twins
from shotmill.problems import memory, unrolling
from shotmill.problems.dem import read_dem, read_faults

targets = st.lists(st.sampled_from(["D0", "D1", "D2", "D5", "L0", "L2"]), max_size=4).map(" ".join)
instructions = st.one_of(
    st.builds("error({}) {}".format, st.sampled_from([0, 0.01, 0.1, 0.3]), targets),
    st.builds("shift_detectors{} {}".format, st.sampled_from(["", "(1, 2)"]), st.integers(0, 3)),
    st.just("detector(1) D3"),
)
dems = st.recursive(
    instructions,
    lambda parts: st.builds(
        "repeat {} {{\n{}\n}}".format, st.integers(1, 3), st.lists(parts).map("\n".join)
    ),
    max_leaves=12,
)


@given(st.lists(dems, max_size=4))
def test_a_dem_with_loops_gives_the_model_of_it_unrolled(parts):
    dem = stim.DetectorErrorModel("\n".join(parts))
    assert Model.from_dem(dem).fingerprint == Model.from_dem(dem.flattened()).fingerprint


@given(st.lists(dems, max_size=4), st.integers(1, 9))
def test_a_model_that_is_built_in_stretches_is_the_same(parts, entries):
    dem = stim.DetectorErrorModel("\n".join(parts))
    whole = Model.merged(*read_faults(dem.flattened()), dem.num_detectors)
    with mock.patch.object(unrolling, "_STRETCH_ENTRIES", entries):
        assert Model.from_dem(dem).fingerprint == whole.fingerprint
        assert Model.from_dem(dem.flattened()).fingerprint == whole.fingerprint


@pytest.mark.parametrize("height", [1, 12, 2**23])
def test_twins_are_merged_and_sorted_as_python_would(height):
    rng = np.random.default_rng(height)
    used = np.unique(rng.integers(height, size=9))
    columns = [tuple(used[rng.random(len(used)) < 0.7]) for _ in range(2000)]
    priors, expected = rng.random(len(columns)), {}
    for column, prior in sorted(zip(columns, priors, strict=True)):
        before = expected.get(column, 0)
        expected[column] = before * (1 - prior) + prior * (1 - before)
    expected.pop((), None)

    rows, starts = [row for each in columns for row in each], np.cumsum([0, *map(len, columns)])
    matrix = sparse.csc_array((np.ones(len(rows), np.uint8), rows, starts), (height, len(columns)))
    merged, found = merge_twins(matrix, priors)
    assert list(map(tuple, np.split(merged.indices, merged.indptr[1:-1]))) == list(expected)
    assert found.tolist() == list(expected.values())


def nested(depth, body):
    return "REPEAT 1 { # {\n" * depth + f"{body}\n" + "}\n" * depth


def test_loops_may_be_nested_ten_deep():
    circuit = stim.Circuit(nested(10, "TICK\nMR[{{] 0\nDETECTOR rec[-1]"))
    assert Model.from_circuit(add_noise(circuit, 0.1)).priors.tolist() == [pytest.approx(0.1)]


@pytest.mark.parametrize("depth", [11, 100])
def test_deeper_loops_are_refused_on_every_path(depth):
    circuit = stim.Circuit(nested(depth, "TICK\nM 0"))
    for walk in (
        lambda: Model.from_circuit(circuit),
        lambda: Model.from_dem(stim.DetectorErrorModel(nested(depth, "error(0.1) D0"))),
        lambda: add_noise(circuit, 0.1),
    ):
        with pytest.raises(ShotmillError, match=f"{depth} levels of nested .* limit is 10$"):
            walk()


@pytest.mark.parametrize("read", [Model.from_circuit, read_dem])
def test_a_file_is_refused_before_its_loops_overflow_stims_stack(tmp_path, read):
    (tmp_path / "deep").write_text("REPEAT 1 { " * 100_000 + "}" * 100_000)
    with pytest.raises(ShotmillError, match="100,000 levels"):
        read(tmp_path / "deep")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_a_model_is_built_or_refused_by_the_memory_that_is_left():
    script = """if True:
        import psutil, resource
        from shotmill import Model, memory_circuit
        most = psutil.Process().memory_info().vms + 300_000_000
        resource.setrlimit(resource.RLIMIT_AS, (most, most))
        for rounds in (1000, 30_000):
            print(Model.from_circuit(memory_circuit("bb72", 0.003, rounds=rounds)).num_detectors)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == [str(1000 * 72)]
    assert "needs about 6.1 GB of memory, and this process may take only 0." in done.stderr


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_the_limit_of_a_container_or_a_batch_job_counts(tmp_path, monkeypatch, line, file):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text("2000000000\n")
    (tmp_path / "memory.max").write_text("max\n")
    (tmp_path / "own").write_text(f"1:cpu:/\n{line}\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    with pytest.raises(ShotmillError, match=r"needs about .* only ([01]\.\d|2\.0) GB"):
        Model.from_circuit(memory_circuit("bb72", 0.003, rounds=30_000))
