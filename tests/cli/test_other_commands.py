"""`alphabar explain`, `init`, `vectors` and `bench`."""

import inspect
import os
import runpy
import shutil
from pathlib import Path

import pytest

from alphabar import bench, spec
from alphabar.conformance.diagnosis.faults import FAULTS
from alphabar.conformance.explain import explain, requirements
from alphabar.conformance.ops import ARGUMENTS


def test_explain_lists_and_explains_every_id(cli):
    listed = {line.split()[0] for line in cli("explain").stdout.splitlines() if line.startswith(" ")}
    assert listed == {*FAULTS, *requirements()}
    assert "NOISE-1" in listed
    for name in listed:
        heading, _, text = explain(name).partition("\n\n")
        assert heading.startswith(f"{name}: ")
        assert text.strip()


def test_a_requirement_runs_to_the_next_heading(cli, project, monkeypatch):
    text = (
        "# Title\n### POST-1: The posterior\n\nFirst.\n```\n# a comment\n```\nLast.\n\n## Other\nNot this.\n"
    )
    (project / "steps.md").write_text(text)
    monkeypatch.setattr(spec, "ROOT", project)
    want = "POST-1: The posterior (spec/steps.md)\n\nFirst.\n```\n# a comment\n```\nLast.\n"
    assert cli("explain", "post-1").stdout == cli("explain", "q_posterior-wrong-value").stdout == want


def test_explain_takes_a_findings_id(cli):
    assert cli("explain", "DDIMScheduler/wrong-landing").stdout.startswith("wrong-landing: ")


@pytest.mark.parametrize(("typed", "meant"), [("wrong-lading", "wrong-landing"), ("noise1", "NOISE-1")])
def test_an_unknown_id_gets_a_suggestion(cli, typed, meant):
    run = cli("explain", typed)
    assert run.exit_code == 2
    assert f"Did you mean {meant}" in run.stderr


def test_an_unfilled_template_never_passes(cli):
    assert "alphabar check subject.py:Mine" in cli("init").stdout
    run = cli("check", "subject.py:Mine")
    assert run.exit_code == 2
    assert "nothing was checked" in run.stdout
    for name, method in inspect.getmembers(runpy.run_path("subject.py")["Mine"](None), inspect.ismethod):
        assert name == "__init__" or {*inspect.signature(method).parameters} <= {*ARGUMENTS[name]}


def test_init_never_overwrites(cli):
    before = Path("tiny.py").read_bytes()
    os.symlink("absent.py", "link.py")
    assert [cli("init", name).exit_code for name in ("tiny.py", "link.py")] == [2, 2]
    assert Path("tiny.py").read_bytes() == before
    assert not Path("absent.py").exists()


def test_init_names_its_templates(cli):
    run = cli("init", "--template", "openai")
    assert run.exit_code == 2
    assert "blank or gaussian-diffusion" in run.stderr
    assert not Path("subject.py").exists()


def test_vectors_exports_the_spec_and_keeps_what_a_user_changed(cli):
    assert cli("vectors").exit_code == cli("vectors").exit_code == 0
    folder = Path("alphabar-spec")
    shipped = {path for pattern in ("*.md", "*/*.json") for path in spec.ROOT.glob(pattern)}
    assert {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")} == {
        path.relative_to(spec.ROOT): path.read_bytes() for path in shipped
    }

    (folder / "noise.md").write_text("my notes")
    shutil.rmtree(folder / "schemas")
    refused = cli("vectors")
    assert refused.exit_code == 2
    assert "noise.md" in refused.stderr
    assert (folder / "noise.md").read_text() == "my notes"
    assert not (folder / "schemas").exists()

    assert cli("vectors", "--force").exit_code == 0
    assert (folder / "noise.md").read_bytes() == (spec.ROOT / "noise.md").read_bytes()


def test_vectors_refuses_a_file_as_its_folder(cli):
    run = cli("vectors", "tiny.py")
    assert run.exit_code == 2
    assert "cannot write" in run.stderr


def test_bench_passes_on_its_options_and_its_status(cli, monkeypatch):
    seen = []
    monkeypatch.setattr(bench, "run", lambda *arguments: seen.extend(arguments) or 1)
    options = "--backend one --backend two --json b.json --size 2x3 --steps 10 -- --benchmark-save=x"
    assert cli("bench", *options.split()).exit_code == 1
    selection = bench.Selection(backend=["one", "two"], size=["2x3"], steps=10)
    assert seen == [selection, Path("b.json"), None, ["--benchmark-save=x"]]


def test_bench_checks_its_paths_first(cli, monkeypatch):
    monkeypatch.setattr(bench.launch, "_pytest", lambda *_: pytest.fail("the run started"))
    run = cli("bench", "--json", ".")
    assert run.exit_code == 2
    assert "it is a folder" in run.stderr
