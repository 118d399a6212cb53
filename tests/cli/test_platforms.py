"""What differs on Windows and on a GPU, as far as any machine can show it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from alphabar.conformance.subjects import shell

# The worker as on Windows: without `killpg`, and the child of a process that is not the checker.
WORKER = """
import os
vars(os).pop("killpg", None)
from alphabar.conformance.subjects.worker import main
main()
"""


@pytest.mark.parametrize(
    ("platform", "command", "words"),
    [
        ("win32", r"C:\bin\node.exe ports\new.mjs", [r"C:\bin\node.exe", r"ports\new.mjs"]),
        ("win32", r'"C:\My Files\a.exe" --in="b c\d" #1', [r"C:\My Files\a.exe", r"--in=b c\d", "#1"]),
        ("win32", r"\\host\O'Neil\a.exe", [r"\\host\O'Neil\a.exe"]),
        ("linux", r"node my\ port.mjs 'a b' #1", ["node", "my port.mjs", "a b", "#1"]),
    ],
)
def test_a_command_is_split_as_its_platform_would(monkeypatch, platform, command, words):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        split = shell.words(command)
    assert split == words


def test_the_numpy_worker_lives_as_long_as_the_checker_behind_a_launcher():
    pipe = subprocess.PIPE
    with (
        subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=pipe) as checker,
        subprocess.Popen([sys.executable, "-c", WORKER, str(checker.pid)], stdin=pipe, stderr=pipe) as worker,
    ):
        with pytest.raises(subprocess.TimeoutExpired):
            worker.wait(2)
        checker.stdin.close()
        assert worker.wait(60) != 0  # its input is still open, so only the guard can have ended it
        assert worker.stderr.read() == b""


@pytest.mark.parametrize(("own", "seen"), [(None, "false"), ("true", "true")])
def test_a_subject_takes_no_gpu_memory_in_advance_unless_asked(cli, monkeypatch, own, seen):
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    if own:
        monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", own)
    with Path("tiny.py").open("a") as file:
        file.write(
            "import json\n"
            "names = 'XLA_PYTHON_CLIENT_PREALLOCATE', 'TF_FORCE_GPU_ALLOW_GROWTH'\n"
            "Path('seen.json').write_text(json.dumps([os.environ.get(name) for name in names]))\n"
        )
    assert cli("check", "tiny.py:Right").exit_code == 0
    assert json.loads(Path("seen.json").read_text()) == [seen, "true"]
    assert "TF_FORCE_GPU_ALLOW_GROWTH" not in os.environ
