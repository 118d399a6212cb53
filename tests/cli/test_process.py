"""The command as a process: its imports, its streams and its signals."""

import contextlib
import io
import os
import signal
import subprocess
import sys
import threading
import time
from importlib import metadata
from pathlib import Path

import psutil
import pytest

from alphabar import _progress

COMMAND = [sys.executable, "-m", "alphabar"]


@pytest.mark.parametrize("arguments", [["--help"], ["check", "--help"], ["bench", "--help"], ["--version"]])
def test_help_imports_no_array_library(python, arguments):
    run = python("-X", "importtime", "-m", "alphabar", *arguments)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0
    assert "typer" in imported
    assert not imported & {"numpy", "torch", "jax", "tensorflow", "flint", "pytest", "jinja2"}


def test_version(cli):
    assert cli("--version").stdout.startswith(f"alphabar {metadata.version('alphabar')} (spec ")


def test_no_command_is_a_usage_error(cli):
    run = cli()
    assert run.exit_code == 2
    assert "Usage" in run.output


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def eventually(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_signal_stops_every_child_and_keeps_the_old_report(stop):
    Path("report.json").write_text("old")
    arguments = ["check", "tiny.py:Stuck", "--json", "report.json", "--timeout", "100"]
    with subprocess.Popen([*COMMAND, *arguments], stderr=subprocess.PIPE) as run:
        started = eventually(Path("pids.txt").exists)
        run.send_signal(stop)
        assert b"Traceback" not in run.communicate()[1]
    assert started
    assert run.returncode == 128 + stop
    assert eventually(lambda: not any(is_running(int(pid)) for pid in Path("pids.txt").read_text().split()))
    assert Path("report.json").read_text() == "old"


def test_progress_shows_on_a_terminal():
    reader, terminal = os.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    shown = b""
    command = [*COMMAND, "check", "tiny.py:Right"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as run:
        os.close(terminal)
        with open(reader, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while chunk := screen.read(4096):
                shown += chunk
        printed = run.communicate()[0]
    assert b"%" in shown
    assert b"tiny.py:Right" in shown
    assert printed.splitlines()[-1].startswith(b"Conforms.")


def test_a_short_run_writes_no_progress_to_a_log(cli, monkeypatch):
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 3600)
    assert cli("check", "tiny.py:Right").stderr == ""


def test_a_log_gets_lines_of_progress_during_one_long_call(monkeypatch):
    log, threads = io.StringIO(), set(threading.enumerate())
    monkeypatch.setattr(_progress, "_QUIET_SECONDS", 0.01)
    with contextlib.redirect_stderr(log), _progress.progress_bar() as (update, _):
        update(f"{'Mine ' * 30}\x1b sample", 0.25)
        assert eventually(lambda: log.getvalue().count("25%] Mine") >= 2)
    assert log.getvalue().endswith("\\x1b sample\n")
    assert max(map(len, log.getvalue().splitlines())) == 80
    assert set(threading.enumerate()) <= threads


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_formulas_are_printed_as_letters_in_any_locale(python, encoding):
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    run = python("-m", "alphabar", "explain", "POST-1", env=environment, encoding="utf-8")
    assert (run.returncode, run.stderr) == (0, "")
    assert "ᾱ" in run.stdout


needs_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")


def redirected(arguments, redirection):
    return subprocess.run(
        ["sh", "-c", f'"$@" {redirection}', "sh", *COMMAND, *arguments.split()],
        capture_output=True,
        text=True,
    )


@needs_full
@pytest.mark.parametrize("redirection", [">&-", ">/dev/full", ">&- 2>&-", ">/dev/full 2>&1"])
@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("--help", 0),
        ("check tiny.py:Right", 0),
        pytest.param("check tiny.py:Wrong", 1, marks=pytest.mark.slow),
    ],
)
def test_a_closed_or_full_output_changes_no_status(arguments, status, redirection):
    run = redirected(arguments, redirection)
    warning = "warning: the output was cut short: No space left on device\n"
    assert (run.returncode, run.stderr) == (status, warning if redirection == ">/dev/full" else "")


@needs_full
def test_a_report_that_is_lost_on_a_full_output_is_an_error():
    run = redirected("check tiny.py:Right --json -", ">/dev/full")
    assert run.returncode == 2
    assert "error: cannot write to standard output: No space" in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize("arguments", [["explain"], ["check", "tiny.py:Right", "--json", "-"]])
def test_a_reader_that_left_changes_no_status(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([*COMMAND, *arguments], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert run.returncode == 0
    assert b"Error" not in run.stderr
