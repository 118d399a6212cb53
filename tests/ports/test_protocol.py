"""A program that breaks the protocol is told what it did, and never passes."""

import json
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import alphabar

MOCK = Path(__file__).with_name("mock_subject.py")
ALPHABAR = Path(sysconfig.get_path("scripts")) / "alphabar"

BAD_LINES = {
    "not JSON": "all done",
    "unknown member": '{"answer": 1}',
    "two members": '{"result": {}, "error": "both"}',
    "data does not fit its shape": '{"result": {"shape": [2, 3], "data": [1, 2]}}',
    "bare NaN": '{"result": {"shape": [1], "data": [NaN]}}',
}
UNKNOWN_METHOD = '{"result": {"protocol": 1, "methods": {"q_smaple": ["x0", "t", "noise"]}}}'


def mock(folder, request, action, line="", after=0):
    file = folder / "line"
    file.write_bytes(line if isinstance(line, bytes) else line.encode())
    return shlex.join([sys.executable, "-S", str(MOCK), request, action, str(file), str(after)])


def check(command, **options):
    report = alphabar.check(command=command, **options)
    (subject,) = report.subjects
    assert report.ok == (subject.verdict == "conforms")
    return subject


def assert_finding(subject, shown):
    assert subject.verdict == "fails"
    assert any(shown in finding.message for finding in subject.findings)


def test_the_mock_conforms_when_it_behaves(tmp_path):
    subject = check(mock(tmp_path, "call", "behave"))
    assert subject.verdict == "conforms"
    assert subject.values_checked > 0


@pytest.mark.parametrize("line", BAD_LINES.values(), ids=BAD_LINES)
def test_a_bad_reply_to_a_call_is_a_finding_that_shows_it(tmp_path, line):
    assert_finding(check(mock(tmp_path, "call", "replace", line)), line)


@pytest.mark.parametrize("line", ["all set", '{"result": {"betas": {"shape": [2], "data": [0.5]}}}'])
def test_a_bad_reply_to_create_is_a_finding_that_shows_it(tmp_path, line):
    assert_finding(check(mock(tmp_path, "create", "replace", line)), line)


@pytest.mark.parametrize("after", [0, 5])
def test_a_stray_print_is_a_finding_that_shows_it(tmp_path, after):
    assert_finding(check(mock(tmp_path, "call", "precede", "loading weights", after)), "loading weights")


@pytest.mark.parametrize("after", [0, 5])
def test_exit_status_0_in_mid_run_is_a_finding(tmp_path, after):
    assert_finding(check(mock(tmp_path, "call", "exit", after=after)), "exited with status 0")


def test_a_reply_without_its_newline_is_one_finding_that_shows_it(tmp_path):
    (finding,) = check(mock(tmp_path, "call", "unfinished"), timeout=2).findings
    assert 'must end with a newline. The line was: {"result"' in finding.message


def test_silence_is_a_finding(tmp_path):
    assert_finding(check(mock(tmp_path, "call", "silence"), timeout=2), "no answer in 2 s")


@pytest.mark.parametrize(
    ("action", "line", "shown"),
    [("precede", "starting up", "starting up"), ("exit", "", "exited with status 0")],
    ids=["stray print", "exit 0"],
)
def test_a_mistake_in_describe_is_an_error(tmp_path, action, line, shown):
    subject = check(mock(tmp_path, "describe", action, line))
    assert subject.verdict == "error"
    assert shown in subject.error


def test_a_program_that_supports_nothing_does_not_pass(tmp_path):
    subject = check(mock(tmp_path, "call", "replace", '{"unsupported": "not yet"}'))
    assert subject.verdict == "error"
    assert "nothing was checked" in subject.error


@pytest.mark.parametrize(
    ("kind", "line", "status"),
    [("call", BAD_LINES["bare NaN"], 1), ("describe", UNKNOWN_METHOD, 2)],
    ids=["finding", "unknown method"],
)
def test_the_command_line_prints_the_line_and_fails(tmp_path, kind, line, status):
    command = mock(tmp_path, kind, "replace", line)
    done = subprocess.run([ALPHABAR, "check", "--command", command], capture_output=True, text=True)
    assert done.returncode == status
    assert line in " ".join((done.stdout + done.stderr).split())


MEMBERS = st.sampled_from(["result", "error", "unsupported", "refused", "model"])
KEYS = MEMBERS | st.sampled_from(["shape", "data", "x_t", "t", "betas", "protocol", "methods"])
NUMBERS = st.integers() | st.floats() | st.sampled_from([None, "nan", "inf", "-inf"])
ARRAYS = st.fixed_dictionaries(
    {"shape": st.lists(st.integers(-1, 2), max_size=3), "data": st.lists(NUMBERS, max_size=4)}
)
VALUES = st.recursive(
    NUMBERS | ARRAYS | st.booleans() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
REPLIES = st.dictionaries(MEMBERS, VALUES, min_size=1, max_size=2) | VALUES
RAW_LINES = st.binary(min_size=1, max_size=20).filter(bytes.strip)
LINES = REPLIES.map(lambda reply: json.dumps(reply).encode()) | RAW_LINES


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(kind=st.sampled_from(["call", "describe"]), line=LINES)
def test_no_fixed_reply_makes_the_check_raise_or_pass(tmp_path_factory, kind, line):
    subject = check(mock(tmp_path_factory.mktemp("fuzz"), kind, "replace", line))
    assert subject.verdict != "conforms"
    assert subject.findings or subject.error
