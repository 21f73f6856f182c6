"""The walk-through's commands and code run as they stand."""

import doctest
import re
import shlex
import subprocess
import sys

import stim
from typer.testing import CliRunner

from shotmill_flows.cli.main import app
from support import ROOT

PAGE = (ROOT / "docs" / "walkthrough.md").read_text(encoding="utf-8")
QUICKLY = ["--no-prefect", "--backend", "cpu", "--workers", "1"]


def run(line):
    program, *arguments = shlex.split(line)
    if program == "stim":
        assert stim.main(command_line_args=arguments) == 0
    elif arguments[0] == "run":  # it sets signal handlers, so it needs a process of its own
        subprocess.run([sys.executable, "-m", "shotmill_flows", *arguments, *QUICKLY], check=True)
    else:
        assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0


def test_a_new_user_gets_from_stim_files_to_figures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, text in re.findall(r"```(\w+)\n(.*?)```", PAGE, re.DOTALL):
        if language == "toml":
            (tmp_path / "sweep.toml").write_text(text)
        elif language == "sh":
            for line in text.splitlines():
                run(line)
        else:
            session = doctest.DocTestParser().get_doctest(text, {}, "walkthrough", None, 0)
            assert not doctest.DocTestRunner().run(session).failed
    assert (tmp_path / "rates.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "rates.pdf").read_bytes().startswith(b"%PDF")
