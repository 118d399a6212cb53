"""A subject that misbehaves gets a finding, the other checks go on, and nothing is left running."""

import contextlib
import json
import subprocess
import sys
import time

import psutil
import pytest
from subjects import edited
from subjects.styles import Textbook

import alphabar

SOURCE = """
import ctypes, os, subprocess, sys, time
import numpy as np

class Mine:
    betas = np.linspace(0.01, 0.3, 16)
    ab = np.cumprod(1 - betas)

    def q_sample(self, x0, t, noise):
        {body}

    def v_target(self, x0, t, noise):
        ab = self.ab[t].reshape(-1, *[1] * (x0.ndim - 1))
        return (ab**0.5 * noise - (1 - ab) ** 0.5 * x0).astype(x0.dtype)
"""
HELPER = (
    "helper = subprocess.Popen(['sleep', '600'], start_new_session={}); "
    "print(helper.pid, file=open('pid', 'w'), flush=True); time.sleep(0.3)"
)
BODIES = {
    "raise KeyError('lost')": "KeyError: 'lost'",
    "sys.exit(0)": "SystemExit",
    "raise KeyboardInterrupt": "KeyboardInterrupt",
    "os._exit(0)": "exited with status 0",
    "ctypes.string_at(0)": "signal 11",
    "time.sleep(600)": "no answer in 2 s",
    "while True: print('x' * 10000)": "no answer in 2 s",
    "return input()": "EOFError",
    "return None": "None",
    "return 'text'": "no array of numbers",
    "return x0 * np.nan": "nan",
    "return x0[:, :1]": "shape",
    "return x0, noise": "tuple",
}


def finish(tmp_path, source):
    (tmp_path / "mine.py").write_text(source)
    with contextlib.chdir(tmp_path):
        status = alphabar.check("mine.py:Mine", json="out.json", timeout=2).exit_status
    return status, json.loads((tmp_path / "out.json").read_text())["subjects"][0]


def gone(pid):
    for _ in range(100):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize("body", BODIES)
def test_a_broken_method_is_one_finding_and_the_rest_is_checked(tmp_path, body):
    status, report = finish(tmp_path, SOURCE.format(body=body))
    (finding,) = report["findings"]
    assert (status, finding["op"]) == (1, "q_sample")
    assert BODIES[body] in finding["message"]
    assert next(row for row in report["coverage"] if row["op"] == "v_target")["status"] == "accurate"


@pytest.mark.parametrize(
    "line", ["import sys; sys.exit(0)", "import os; os._exit(0)", "1 / 0", "def :", "class Mine: pass"]
)
def test_a_subject_that_cannot_be_loaded_or_has_nothing_to_check(tmp_path, line):
    status, report = finish(tmp_path, line)
    assert (status, report["verdict"]) == (2, "error")


def test_what_a_subject_prints_changes_nothing(tmp_path):
    body = "print('x' * 100000); os.write(1, b'\\x80junk'); return self.v_target(-noise, t, x0)"
    assert finish(tmp_path, SOURCE.format(body=body))[0] == 0


@pytest.mark.parametrize(
    ("detached", "then"), [(False, "os._exit(3)"), (True, "os._exit(3)"), (True, "time.sleep(600)")]
)
def test_no_process_of_the_subject_outlives_the_run(tmp_path, detached, then):
    assert finish(tmp_path, SOURCE.format(body=f"{HELPER.format(detached)}; {then}"))[0] == 1
    assert gone(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(("start", "then"), [("setsid", "os._exit(0)"), ("env -i setsid", "return None")])
def test_nor_does_a_daemon_whose_parent_has_gone(tmp_path, start, then):
    body = f"os.path.exists('pid') or os.system('{start} sleep 600 & echo $! > pid'); {then}"
    assert finish(tmp_path, SOURCE.format(body=body))[0] == 1
    assert gone(int((tmp_path / "pid").read_text()))


def test_the_worker_does_not_outlive_a_parent_that_is_killed(tmp_path):
    body = f"{HELPER.format(True)}; open('ready', 'w'); time.sleep(600)"
    (tmp_path / "mine.py").write_text(SOURCE.format(body=body))
    parent = subprocess.Popen([sys.executable, "-m", "alphabar", "check", "mine.py:Mine"], cwd=tmp_path)
    while not (tmp_path / "ready").exists():
        assert parent.poll() is None
        time.sleep(0.05)
    family = psutil.Process(parent.pid).children(recursive=True)
    parent.kill()
    parent.wait()
    assert len(family) == 2
    assert all(gone(each.pid) for each in family)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("raise SystemExit(0)", "SystemExit"),
        ("while True: pass", "no answer"),
    ],
)
def test_a_class_in_this_process_cannot_end_or_stall_it(code, words):
    subject = edited(
        Textbook,
        "return (np.sqrt(ab) * x0",
        f"{code}\n    return (np.sqrt(ab) * x0",
        only="q_sample v_target",
    )
    (report,) = alphabar.check(subject, timeout=2).subjects
    assert words in report.findings[0].message
    assert next(row for row in report.coverage if row.op == "v_target").status == "conformant"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda model, x: [model(x, 3) for _ in iter(int, 1)], "still calling the model"),
        (lambda model, x: x, "never calls the model"),
        (lambda model, x: model(x[:, :1], 3), "is given shape"),
        (lambda model, x: model(x, [1, 2]), "for the rows of one step"),
        (lambda model, x: model(x, 3)[0], "has shape"),
        (lambda model, x: model(x, 7.5), "leaves the range"),
        (lambda model, x: [model(x * float("nan"), t) for t in (3, 2, 1, 0)][-1], "not finite"),
    ],
)
def test_a_broken_loop(body, words):
    import numpy as np

    class Loop:
        betas = np.linspace(0.1, 0.4, 4)

        def sample(self, model, shape):
            return body(model, np.random.randn(*shape))

    (report,) = alphabar.check(Loop).subjects
    assert words in " ".join(finding.message for finding in report.findings)


def test_a_crash_that_only_a_late_check_meets_is_a_finding(tmp_path):
    source = SOURCE.replace("t, noise):\n        {body}", "t):\n        {body}").format(
        body="x0.size > 20000 and os._exit(0); return self.v_target(-np.random.randn(*x0.shape), t, x0)"
    )
    status, report = finish(tmp_path, source)
    assert (status, [finding["id"] for finding in report["findings"]]) == (1, ["q_sample-crash"])


@pytest.mark.parametrize(
    ("error", "times", "verdict"),
    [(ValueError, 99, "conforms"), (ValueError, 1, "fails"), (RuntimeError, 99, "fails")],
)
def test_only_a_steady_refusal_of_zero_snr_is_no_fault(error, times, verdict):
    left = iter(range(times))

    class Picky(edited(Textbook, only="q_sample")):
        def q_sample(self, x0, t, noise):
            if self.ab[-1] == 0 and next(left, None) is not None:
                raise error("not this")
            return super().q_sample(x0, t, noise)

    assert alphabar.check(Picky).subjects[0].verdict == verdict


FRAIL_LOOP = """
import os
import numpy as np

class Mine:
    betas = np.linspace(1e-3, 0.1, 100)

    def sample(self, model, shape):
        with open("calls", "a") as calls:
            calls.write("x")
        if os.path.getsize("calls") == {fatal_call}:
            os._exit(0)
        x, alpha_bars = np.random.randn(*shape), np.cumprod(1 - self.betas)
        for t, beta in reversed(list(enumerate(self.betas))):
            eps = model(x.astype(np.float32), t)
            x = (x - beta / (1 - alpha_bars[t]) ** 0.5 * eps) / (1 - beta) ** 0.5
            x += (t > 0) * beta**0.5 * np.random.randn(*shape)
        return x
"""


@pytest.mark.parametrize("fatal_call", range(1, 8))
def test_a_loop_that_ends_its_process_in_any_one_run_fails(tmp_path, fatal_call):
    status, report = finish(tmp_path, FRAIL_LOOP.format(fatal_call=fatal_call))
    assert (status, [finding["id"] for finding in report["findings"]]) == (1, ["sample-crash"])
