"""The examples in the README and the docs run as they stand."""

import re
import tomllib

import pytest

from shotmill import Sweep, collect
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    assert (collect("quickstart", folder / "results.zarr").errors > 0).all()
    return folder


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec("\n".join(blocks(page, "python")), {})


@pytest.mark.parametrize(
    "text", [text for page in PAGES for text in blocks(page, "toml")], ids=lambda text: len(text)
)
def test_toml_examples_are_valid(text):
    rest = {"stop": {"max_shots": 1}, "problems": [{"code": "bb72", "p": 0.001}]}
    assert Sweep.model_validate(rest | tomllib.loads(text)).decoders


def test_ci_runs_the_readmes_test_command():
    (command,) = (text for text in blocks(PAGES[0], "sh") if "pytest" in text)
    assert command.strip() in (ROOT / ".ci" / "run").read_text()
