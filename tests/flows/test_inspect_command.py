import re

import numpy as np
import pytest
import stim
from typer.testing import CliRunner

from css_codes import HAMMING
from shotmill import Model, ShotmillError, collect, css_circuit
from shotmill_flows.cli.main import app

SPEC = """
[[problems]]
hx = "steane.txt"
hz = "steane.txt"
noise = "uniform"
rounds = 2
p = [0.001, 0.00123456789]

[[problems]]
code = "color"
distance = 5
rounds = 2
p = 0.001

[[problems]]
files = "chain.dem"
"""


@pytest.fixture
def spec(tmp_path):
    np.savetxt(tmp_path / "steane.txt", HAMMING, "%d")
    chain = "error(0.1) D0 L0\nerror(0.1) D0 D1\nerror(0.1) D1 D2\nerror(0.1) D2"
    (tmp_path / "chain.dem").write_text(chain)
    (path := tmp_path / "sweep.toml").write_text(SPEC)
    return path


def inspect(*arguments):
    command = ["inspect", *map(str, arguments), "--backend", "cpu", "--seconds", "0.4"]
    return CliRunner().invoke(app, command, catch_exceptions=False).output


def test_sizes_bounds_proofs_and_circuits(spec, tmp_path):
    text = inspect(spec, "--explain", "--circuits", tmp_path / "out")
    header, _, *rows = (re.split(r"\s{2,}", line.strip()) for line in text.splitlines()[-6:])
    assert header[2:] == ["n", "k", "detectors", "faults", "code distance", "circuit distance"]
    circuit = css_circuit(HAMMING, HAMMING, 0.00123456789, noise="uniform", rounds=2)
    model = Model.from_circuit(circuit)
    assert rows[1][0] == "steane r=2 Z p=0.00123456789"
    assert rows[1][2:] == ["7", "1", "12", str(model.num_faults), "3", "2"]
    assert rows[2][2:4] + rows[2][-2:-1] == ["19", "1", "5"]
    assert rows[3] == ["chain", "table", "3", "4", "≤ 4"]

    qubits = [int(each[1:]) for each in re.search(r"3: (.*) is a logical", text)[1].split()]
    assert len(qubits) == 3
    assert not (HAMMING[:, qubits].sum(axis=1) % 2).any()
    faults = list(map(int, re.search(r"2: faults (.*) flip", text)[1].split()))
    assert not (model.checks[:, faults].sum(axis=1) % 2).any()
    assert model.observables[:, faults].sum() == 1
    assert re.search(rf"fault {faults[0]}: D\d+.*, as from .* after \d+ TICK", text)

    file = tmp_path / "out" / "steane_r=2_Z_p=0.00123456789.stim"
    assert stim.Circuit.from_file(file) == circuit
    file.write_text("# mine")
    with pytest.raises(ShotmillError, match="holds another circuit"):
        inspect(spec, "--circuits", tmp_path / "out")
    assert file.read_text() == "# mine"


def test_a_run_warns_of_distance_2_and_goes_on(spec, tmp_path, cluster, capsys):
    spec.write_text('stop.max_shots = 10\ndecoders = [{kind = "min_sum"}]\n' + SPEC)
    ds = collect(spec, tmp_path / "out.zarr", backend="cpu", scheduler=cluster.scheduler_address)
    assert (ds.shots == 10).all()
    warned = re.findall(r"Warning: (\w+) .* at most 2: .* differ in L0", capsys.readouterr().err)
    assert warned == ["steane", "steane"]
