import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from alphabar._cli import app


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Each test works in a folder of its own, which holds tiny.py."""
    shutil.copy(Path(__file__).with_name("tiny.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli():
    """The command, in this process."""
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def python():
    """Python, in a process of its own."""

    def run(*arguments, **options):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)

    return run


@pytest.fixture
def stored():
    return Path(__file__).parents[1] / "reports" / "data" / "report-format-1.json"
