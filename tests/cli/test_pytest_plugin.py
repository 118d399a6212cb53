"""The plugin, as a user's pytest runs it."""

import configparser
import runpy
import shlex
import shutil
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree as ET

import pytest

import alphabar

TESTS = """
import alphabar
import tiny

test_right = alphabar.conformance_tests(tiny.Right)
test_wrong = alphabar.conformance_tests(tiny.Counted)
test_known = alphabar.conformance_tests(tiny.Wrong, baseline="known.json")
test_stale = alphabar.conformance_tests(tiny.Right, baseline="known.json")
test_named = alphabar.conformance_tests("tiny.py:Right")
test_gone = alphabar.conformance_tests("gone.py:Right")
test_empty = alphabar.conformance_tests(tiny.Empty)
test_unread = alphabar.conformance_tests(tiny.Right, baseline="absent.json")
"""


def outcome(case):
    found = [child.get("type", child.tag) for child in case]
    return found[0].removeprefix("pytest.") if found else "passed"


@pytest.mark.parametrize(
    "workers", ["0", pytest.param("2", marks=pytest.mark.slow)], ids=["one-process", "xdist"]
)
def test_items(python, workers):
    tiny = runpy.run_path("tiny.py")
    alphabar.check("tiny.py:Wrong", write_baseline="known.json")
    alphabar.check(tiny["Counted"])
    calls_of_one_check = len(Path("calls.txt").read_text().split())
    Path("calls.txt").unlink()
    Path("test_mine.py").write_text(TESTS)

    run = python("-m", "pytest", "-n", workers, "--junitxml=items.xml")
    items = {case.get("name"): outcome(case) for case in ET.parse("items.xml").iter("testcase")}
    assert run.returncode == 1
    expected = {
        "right": {"verdict": "passed", "FWD-2-q_sample": "passed"},
        "named": {"verdict": "passed", "FWD-2-q_sample": "passed"},
        "wrong": {"verdict": "failure", "FWD-2-q_sample": "failure"},
        "known": {"verdict": "xfail", "baseline": "passed", "FWD-2-q_sample": "xfail"},
        "stale": {"verdict": "failure", "baseline": "failure", "FWD-2-q_sample": "passed"},
        "gone": {"verdict": "failure"},
        "empty": {"verdict": "failure", "FWD-2-q_sample": "skip"},
        "unread": {"verdict": "failure", "baseline": "skip", "FWD-2-q_sample": "skip"},
    }
    wanted = {f"test_{name}[{item}]": x for name, results in expected.items() for item, x in results.items()}
    if workers != "0":  # there the first item that each worker gets fails in place of a skip
        items, wanted = (
            {k: x.replace("skip", "failure") for k, x in each.items()} for each in (items, wanted)
        )
    assert items == wanted
    assert all(
        text in run.stdout for text in ("reproduction", "nothing was checked", "cannot read absent.json")
    )
    assert set(Counter(Path("calls.txt").read_text().split()).values()) == {calls_of_one_check}


def test_no_selection_passes_without_a_verdict(python):
    Path("test_mine.py").write_text(TESTS)
    run = python("-m", "pytest", "-k", "unread and not verdict")
    assert "1 failed, 1 skipped" in run.stdout
    assert "cannot read absent.json" in run.stdout


def test_collecting_calls_no_method(python):
    Path("test_mine.py").write_text(f"{TESTS}test_more = alphabar.conformance_tests('tiny.py:Counted')")
    assert "test_more[FWD-2-q_sample]" in python("-m", "pytest", "--collect-only").stdout
    assert not Path("calls.txt").exists()


def test_it_takes_one_subject():
    for subjects in ([], [["a", "b"]]):
        with pytest.raises(alphabar.CannotRun, match="one subject"):
            alphabar.conformance_tests(*subjects)


def test_other_projects_never_import_it(python):
    Path("test_other.py").write_text("import sys\ndef test(): assert 'alphabar' not in sys.modules\n")
    assert "1 passed" in python("-m", "pytest").stdout


def test_the_commands_of_the_example_project(python, monkeypatch):
    shutil.copytree(
        Path(__file__).parents[2] / "examples" / "user_project", "mine", ignore=shutil.ignore_patterns(".tox")
    )
    monkeypatch.chdir("mine")
    tox = configparser.ConfigParser()
    tox.read("tox.ini")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))  # stands for tox's install of the project
    for name, said in (("tests", " passed"), ("report", "Conforms.")):
        run = python("-m", *shlex.split(tox[f"testenv:{name}"]["commands"].replace("{posargs}", "")))
        assert run.returncode == 0, run.stdout
        assert said in run.stdout
    assert {path.name for path in Path("reports").iterdir()} == {"junit.xml", "report.html"}
