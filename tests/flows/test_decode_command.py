import io
import shlex
import subprocess
import sys

import numpy as np
import pytest
import stim
from typer.testing import CliRunner

from shotmill import Decoder, MinSum, ShotmillError
from shotmill.formats import shot_files
from shotmill_flows.cli.decode import parse_decoder
from shotmill_flows.cli.main import app
from support import built_in, public_file, stim_shots

FORMATS = ["01", "b8", "r8", "ptb64", "hits", "dets"]
CHAIN = "error(0.1) D0 L0\nerror(0.1) D0 D1 L1\nerror(0.1) D1 L2\n"


@pytest.fixture
def decode(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(shot_files, "_MOST_PIECE_SHOTS", 64)
    monkeypatch.setattr(shot_files, "_READ_BYTES", 50)
    (tmp_path / "chain.dem").write_text(CHAIN)

    def run(arguments, *more, stdin=None):
        words = ["decode", *arguments.split(), *map(str, more)]
        return CliRunner().invoke(app, words, input=stdin, catch_exceptions=False)

    return run


@pytest.mark.parametrize("appended", [False, True])
@pytest.mark.parametrize("form", FORMATS)
def test_every_format_streams_in_and_out(decode, form, appended):
    model = built_in("surface", 0.0005, distance=3, rounds=40)  # long enough for r8's runs of 255
    model.circuit.to_file("c.stim")
    events, truth = stim_shots(model, 320)
    sizes = {"num_detectors": model.num_detectors, "num_observables": int(appended)}
    data = np.hstack([events, truth]) if appended else events
    stim.write_shot_data_file(data=data, path="in", format=form, **sizes)

    flag = "--in_includes_appended_observables" * appended
    result = decode(
        f"--circuit c.stim --in in --in_format {form} --out out --out_format {form} {flag}",
        *("--decoder", '{kind = "min_sum", max_iterations = 2}'),
    )
    expected = Decoder(model, MinSum(max_iterations=2)).decode(events).observables
    found = stim.read_shot_data_file(path="out", format=form, num_observables=1)
    np.testing.assert_array_equal(found, expected)
    assert (f"{(expected != truth).sum()} errors" in result.stderr) == appended


@pytest.mark.parametrize("observables", [0, 1, 8, 13])
@pytest.mark.parametrize("detectors", [1, 8, 21])
@pytest.mark.parametrize("form", ["b8", "01"])
def test_what_numpy_reads_splits_as_stim_splits_it(form, detectors, observables, tmp_path):
    sizes = {"format": form, "num_detectors": detectors, "num_observables": observables}
    data = np.random.default_rng(0).random((50, detectors + observables)) < 0.5
    stim.write_shot_data_file(data=data, path=tmp_path / "a", **sizes)
    with (tmp_path / "a").open("rb") as stream:
        (found,) = shot_files.ShotFormat(*sizes.values()).read(stream)
    options = {"bit_packed": True, "separate_observables": True}
    expected = stim.read_shot_data_file(path=tmp_path / "a", **sizes, **options)
    assert [part.tolist() for part in found] == [part.tolist() for part in expected]


def test_lines_parsed_in_small_lots_are_decoded_in_large_pieces(monkeypatch):
    monkeypatch.setattr(shot_files, "_PIECE_BYTES", 3 * 128)
    monkeypatch.setattr(shot_files, "_READ_BYTES", 1)
    pieces = shot_files.ShotFormat("01", 2, 0).read(io.BytesIO(b"10\n01\n11\n" * 100))
    events = [events.ravel().tolist() for events, _ in pieces]
    assert [len(each) for each in events] == [128, 128, 44]
    assert np.concatenate(events).tolist() == [1, 2, 3] * 100


def test_text_as_people_save_it_reads_the_same(decode):
    typed = "10 \r\n\r\n11\r\n01".encode("utf-8-sig")
    assert decode("--dem chain.dem", stdin=typed).stdout == "100\n010\n001\n"
    assert decode("--dem chain.dem", stdin=b"").stdout == ""


@pytest.mark.parametrize(
    ("arguments", "data", "message"),
    [
        ("", b"10\n" * 70 + b"\n101\n", "in: line 72 is not 01 with 2 detectors"),
        ("", b"12\n", "line 1 is not 01.* each 0 or 1"),
        ("", b"10\n1\n101\n", "line 2 is not 01"),
        ("--in_format hits", b"0\n\n7\n", "line 3 is not hits"),
        ("--in_format dets", b"shot D0 L0\n", "--in_includes_appended_observables"),
        ("--in_format b8", b"\x01\x05", "bits set beyond"),
        ("--in_format ptb64", b"\x01" * 17, "ends inside a record"),
        ("--in_format r8", b"\x00", "is not r8"),
        ("--out_format ptb64", b"10\n", "multiple of 64"),
        ("--out in", b"10\n", "would overwrite"),
        ("--out chain.dem", b"10\n", "would overwrite"),
        ("--circuit chain.dem", b"", "either --dem or --circuit"),
        ("--decoder bp", b"", "--decoder: kind is 'bp'"),
    ],
)
def test_bad_input_is_named_and_nothing_is_lost(decode, tmp_path, arguments, data, message):
    (tmp_path / "in").write_bytes(data)
    (tmp_path / "out").write_text("earlier work")
    with pytest.raises(ShotmillError, match=message):
        decode(f"--dem chain.dem --in in --out out {arguments}")
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert files == {"chain.dem": CHAIN.encode(), "in": data, "out": b"earlier work"}


@pytest.mark.parametrize(
    "line",
    [
        "--out x.01 < x.01",
        "--out link < x.01",
        "--in x.01 >> x.01",
        "--decoder d.toml --out d.toml",
    ],
)
def test_no_input_is_overwritten_whatever_it_is_called(tmp_path, line):
    files = {"chain.dem": CHAIN, "x.01": "10\n", "d.toml": 'kind = "min_sum"'}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link").symlink_to("x.01")
    command = f"{shlex.quote(sys.executable)} -m shotmill_flows decode --dem chain.dem {line}"
    result = subprocess.run(command, shell=True, cwd=tmp_path, input=b"", capture_output=True)
    assert (result.returncode, b"would overwrite" in result.stderr) == (1, True), result.stderr
    assert {name: (tmp_path / name).read_text() for name in files} == files


def test_out_may_be_in_the_home_folder_but_not_a_url(decode, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    decode("--dem chain.dem --out=~/x.01", stdin=b"10\n")
    assert (home / "x.01").read_text() == "100\n"
    refused = decode("--dem chain.dem --out memory://bucket/x.01", stdin=b"10\n")
    assert (refused.exit_code, "is a URL" in refused.stderr) == (2, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["chain.dem", "home"]


def test_a_decoder_can_come_from_a_file(tmp_path):
    (tmp_path / "d.toml").write_text('kind = "min_sum"\nosd_order = 3')
    assert parse_decoder(str(tmp_path / "d.toml")) == MinSum(osd_order=3)


def test_public_shots_are_decoded_rightly(decode):
    result = decode(
        "--in_format b8 --in_includes_appended_observables",
        *("--dem", public_file("dems/stimbposd_bb72_p0.001.dem")),
        *("--in", public_file("shots/stimbposd_bb72_p0.001.b8")),
    )
    assert result.stderr == "20 shots, 0 errors, 0 unconverged\n"


@pytest.mark.parametrize("form", ["b8", "dets"])
def test_public_shots_of_three_errors_give_each_its_observable(decode, form):
    result = decode(
        f"--in_format {form}",
        *("--dem", public_file("dems/pymatching_three_errors.dem")),
        *("--in", public_file(f"shots/pymatching_three_errors.{form}")),
    )
    assert result.stdout.split() == ["000", "100", "001", "010"]


def test_public_shots_with_likely_and_undetectable_faults_fail_only_by_the_latter(decode):
    result = decode(
        "--in_format b8 --in_includes_appended_observables",
        *("--circuit", public_file("circuits/pymatching_negative_weight_circuit.stim")),
        *("--in", public_file("shots/pymatching_negative_weight_circuit_1000.b8")),
    )
    shots = np.fromfile(public_file("shots/pymatching_negative_weight_circuit_1000.b8"), np.uint8)
    undetected = (np.bitwise_count(shots) % 2).sum()  # each detected fault flips L0 too
    assert result.stderr == f"1,000 shots, {undetected} errors, 0 unconverged\n"
