"""`alphabar check` and `alphabar report`: verdicts, exit statuses and files."""

import json
import os
from pathlib import Path

import jsonschema
import pytest

from alphabar import spec
from alphabar.conformance import runner


def saved(path="report.json"):
    return json.loads(Path(path).read_text(encoding="utf-8"))


@pytest.mark.parametrize(
    ("target", "status", "verdict", "said"),
    [
        ("tiny.py:Right", 0, "conforms", "Conforms. Ran q_sample"),
        ("tiny.py:Wrong", 1, "fails", "Does not conform"),
        ("tiny.py:Empty", 2, "error", "nothing was checked"),
        ("missing.py:Right", 2, "error", "there is no file missing.py"),
    ],
)
def test_a_run_and_its_saved_report_agree(cli, target, status, verdict, said):
    run = cli("check", target, "--json", "report.json", "--junit", "a.xml", "--html", "new/folder/a.html")
    assert (run.exit_code, run.stderr) == (status, "")
    assert said in run.stdout
    assert [each["verdict"] for each in saved()["subjects"]] == [verdict]
    jsonschema.validate(saved(), saved(spec.SCHEMAS / "report.schema.json"))

    again = cli("report", "report.json", "--junit", "b.xml", "--html", "b.html")
    assert (again.exit_code, again.stdout) == (status, run.stdout)
    assert Path("b.xml").read_bytes() == Path("a.xml").read_bytes()
    assert Path("b.html").read_bytes() == Path("new/folder/a.html").read_bytes()


def test_options_reach_the_engine(cli, monkeypatch):
    seen = []

    def spy(subjects, commands, options, progress):
        seen.extend([subjects, commands, options])
        raise runner.CannotRun("far enough")

    monkeypatch.setattr(runner, "run", spy)
    options = "--dtype float16 --dtype float64 --device gpu --compile --steps 30 --timeout 2.5"
    assert cli("check", "a", "b", *options.split(), "--command", "node 'my port.mjs'").exit_code == 2
    wanted = runner.Options(["float16", "float64"], device="gpu", compile=True, steps=30, timeout=2.5)
    assert seen == [["a", "b"], ["node 'my port.mjs'"], wanted]


@pytest.mark.parametrize("option", ["--dtype=float8", "--device=tpu", "--timeout=0", "--steps=0", "--nope"])
def test_a_bad_option_is_named(cli, option):
    run = cli("check", "tiny.py:Right", option)
    assert run.exit_code == 2
    assert option[2:].partition("=")[0] in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.parametrize("fault", [ZeroDivisionError, EOFError, BrokenPipeError])
def test_a_fault_in_alphabar_is_status_2_with_a_traceback(cli, monkeypatch, fault):
    def broken(*_, **__):
        raise fault

    monkeypatch.setattr(runner, "run", broken)
    run = cli("check", "tiny.py:Right")
    assert run.exit_code == 2
    assert "Traceback" in run.stderr
    assert fault.__name__ in run.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("tiny.py:Right --json .", "it is a folder"),
        ("tiny.py:Right --html notes.txt/a.html", "is not a folder"),
        ("tiny.py:Right --json out --junit ./out", "also the file of --json"),
        ("tiny.py:Right --json link", "an input of this run"),
        ("tiny:Right --html tiny.py", "looks like a target"),
        ("--json tiny.py:Right", "is the file name after --json missing"),
        ("config.json --json config.json", "an input of this run"),
        ("--command=notes.txt --json notes.txt", "an input of this run"),
        ("tiny.py:Right --baseline known.json --json known.json", "it is a baseline"),
        ("tiny.py:Right --baseline absent.json", "cannot read absent.json"),
        ("tiny.py:Right --baseline config.json", "config.json is not a baseline"),
        ("tiny.py:Right --write-baseline notes.txt", "would lose what it holds"),
        (f"tiny.py:Right --json {'a' * 300}", "name too long"),
        (f"tiny.py:Right --json new/{'a' * 300}/a.json", "name too long"),
        ("tiny.py:Right --json loop", "symbolic links"),
        ("tiny.py:Right --json a\0b", "null"),
        ("tiny.py:Right --json known.json", "it is a baseline"),
        ("tiny.py:Right --html known.json", "it is a baseline"),
    ],
)
def test_a_bad_path_is_refused_before_the_run(cli, project, monkeypatch, arguments, said):
    Path("notes.txt").write_text("mine")
    Path("config.json").write_text("{}")
    Path("known.json").write_text('{"format": 1, "subjects": []}')
    os.symlink("tiny.py", "link")
    before = {path: path.read_bytes() for path in project.iterdir()}
    os.symlink("loop", "loop")
    monkeypatch.setattr(runner, "run", lambda *_, **__: pytest.fail("the run started"))
    run = cli("check", *arguments.split())
    assert run.exit_code == 2
    assert said in run.stderr
    os.remove("loop")
    assert {path: path.read_bytes() for path in project.iterdir()} == before


def test_one_failed_output_loses_no_other(cli):
    run = cli("check", "tiny.py:Blocking", "--json", "blocked.json", "--junit", "a.xml", "--html", "a.html")
    assert run.exit_code == 2
    assert "cannot write blocked.json" in run.stderr
    assert "conforms" in run.stdout
    assert "<testcase" in Path("a.xml").read_text(encoding="utf-8")
    assert "</html>" in Path("a.html").read_text(encoding="utf-8")


def test_a_file_that_is_replaced_keeps_its_permissions(cli):
    Path("report.json").touch(0o600)
    assert cli("check", "tiny.py:Right", "--json", "report.json").exit_code == 0
    assert Path("report.json").stat().st_mode & 0o777 == 0o600


def test_a_report_replaces_an_older_report(cli, stored):
    Path("report.json").write_bytes(stored.read_bytes())
    assert cli("check", "tiny.py:Right", "--json", "report.json").exit_code == 0
    assert [each["name"] for each in saved()["subjects"]] == ["tiny.py:Right"]


def test_json_on_standard_output_stands_alone(cli):
    run = cli("check", "tiny.py:Right", "--dtype", "float64", "--json", "-")
    assert {row["dtype"] for row in json.loads(run.stdout)["subjects"][0]["coverage"]} == {"", "float64"}
    assert "Conforms." in run.stderr


def test_a_report_is_not_rendered_over_itself(cli, stored):
    Path("report.json").write_bytes(stored.read_bytes())
    assert cli("report", "report.json", "--html", "report.json").exit_code == 2
    assert Path("report.json").read_bytes() == stored.read_bytes()


def test_a_baseline_from_writing_to_going_stale(cli, project, monkeypatch):
    plain = cli("check", "tiny.py:Wrong", "--json", "plain.json")
    writing = cli("check", "tiny.py:Wrong", "--json", "report.json", "--write-baseline", "known.json")
    assert (writing.exit_code, writing.output, saved()) == (1, plain.output, saved("plain.json"))

    known = saved("known.json")
    known["subjects"][0]["findings"][0]["reason"] = "upstream bug 12"
    Path("known.json").write_text(json.dumps(known))
    cli("check", "tiny.py:Wrong", "--write-baseline", "known.json")
    assert saved("known.json") == known

    (project / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    passing = cli("check", project / "tiny.py:Wrong", "--baseline", "../known.json", "--json", "report.json")
    assert passing.exit_code == cli("report", "report.json").exit_code == 0
    assert "KNOWN FAULT" in passing.stdout
    assert "upstream bug 12" in passing.stdout
    assert saved()["subjects"][0]["verdict"] == "fails"

    monkeypatch.chdir(project)
    Path("tiny.py").write_text(Path("tiny.py").read_text().replace("wrong_at = (7, 8)", "pass"))
    fixed = cli("check", "tiny.py:Wrong", "--baseline", "known.json", "--write-baseline", "known.json")
    assert fixed.exit_code == 1
    assert "is no longer found" in fixed.stdout
    assert saved("known.json")["subjects"][0]["findings"] == []


def test_a_subject_that_cannot_be_loaded_leaves_the_baseline_alone(cli, stored):
    original = stored.with_name("baseline-format-1.json").read_bytes()
    Path("known.json").write_bytes(original)
    run = cli("check", "gone.py:Wrong", "--baseline", "known.json", "--write-baseline", "known.json")
    assert run.exit_code == 2
    assert "the baseline was not written" in run.stderr
    assert Path("known.json").read_bytes() == original
