import shutil
import sys
from importlib.metadata import version

import pytest

from shotmill import Sinter, collect
from shotmill.decoding.stages.baseline import find_code
from shotmill.store.sweeps import Contents
from shotmill.sweep.plan import Plan
from support import small_sweep

MINE = Sinter(decoder="mine", module_function="lab_decoders.main:decoders")
FILES = {
    "lab_decoders/__init__.py": "",
    "lab_decoders/main.py": (
        "import json, numpy, sinter\n"
        "from . import rules\n"
        "class Mine(sinter.Decoder, sinter.CompiledDecoder):\n"
        "    def compile_decoder_for_dem(self, dem): return self\n"
        "    def decode_shots_bit_packed(self, bit_packed_detection_event_data):\n"
        "        return numpy.full((len(bit_packed_detection_event_data), 1), rules.FLIP, 'u1')\n"
        "def decoders(): return {'mine': Mine()}\n"
        "def later():\n"
        "    import lab_space.deep.tool, lab_absent, lab_released\n"
        "    importlib.import_module('lab_dynamic')\n"
    ),
    "lab_decoders/rules.py": "FLIP = 1\n",
    "lab_decoders/unused.py": "",
    "lab_space/deep/tool.py": "import lab_decoders.main\n",
    "lab_dynamic.py": "",
    "lab_released.py": "",
    "lab_released-1.dist-info/METADATA": "Name: Lab_Released\nVersion: 1\nRequires-Dist: ldpc>=2\n",
    "lab_released-1.dist-info/RECORD": "lab_released.py,,\n",
}


@pytest.fixture
def lab(tmp_path, monkeypatch):
    for name, text in FILES.items():
        (file := tmp_path / "lab" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "lab")
    yield tmp_path / "lab"
    for name in [name for name in sys.modules if name.startswith("lab_")]:
        del sys.modules[name]


def test_the_fingerprint_follows_what_the_module_uses_and_nothing_else(lab):
    counted = set()
    for name in FILES:
        before = find_code(MINE).fingerprint
        (lab / name).write_text(FILES[name].replace("Version: 1", "Version: 2") + "\n")
        if find_code(MINE).fingerprint != before:
            counted.add(name)
    ignored = {"lab_decoders/unused.py", "lab_released.py", "lab_released-1.dist-info/RECORD"}
    assert counted == FILES.keys() - ignored
    assert "lab_decoders" not in sys.modules


def test_the_fingerprint_is_the_same_in_another_folder_and_after_importing(lab, monkeypatch):
    before = find_code(MINE).fingerprint
    monkeypatch.syspath_prepend(shutil.move(lab, lab.with_name("elsewhere")))
    __import__("lab_decoders.unused")
    assert find_code(MINE).fingerprint == before


def test_the_packages_behind_a_decoder_are_found(lab):
    pytest.importorskip("ldpc")
    expected = {name: version(name) for name in ("pymatching", "sinter")}
    assert find_code(Sinter(decoder="pymatching")).versions == expected
    assert find_code(MINE).versions == expected | {"lab-released": "1", "ldpc": version("ldpc")}


def test_a_plan_meets_the_edited_decoder_even_if_the_old_one_was_imported(lab, tmp_path):
    def point():
        sweep = small_sweep({"max_shots": 1}, decoders=[MINE])
        return Plan(sweep, "cpu", Contents(tmp_path / "none")).points[0]

    before = point()
    (lab / "lab_decoders" / "rules.py").write_text("FLIP = 0  # corrected\n")
    assert point().id != before.id
    assert sys.modules["lab_decoders.rules"].FLIP == 0


@pytest.mark.slow
def test_an_edited_decoder_is_never_pooled_with_its_old_self(lab, tmp_path):
    def run(shots):
        sweep = small_sweep({"max_shots": shots}, decoders=[MINE])
        return collect(sweep, tmp_path / "a.zarr", backend="cpu", workers=1)

    wrong = run(1000).errors.item()
    (lab / "lab_decoders" / "rules.py").write_text("FLIP = 0  # corrected\n")
    dataset = run(1000)
    assert dataset.superseded.values.tolist() == [True, False]
    assert dataset.errors.values.tolist() == [wrong, 1000 - wrong]
