"""Subjects that are no class: a script, a notebook, a namespace, and alphabar's own objects."""

import json
import types

import pytest

import alphabar

TABLE = (
    "import numpy as np\nbetas = np.linspace(1e-4, 0.02, 100)\nbar = np.cumprod(1 - betas)\ntimesteps = 100\n"
)
FUNCTION = """
def q_sample(x0, t, noise):
    a = bar[t].reshape(-1, *[1] * (x0.ndim - 1)).astype(x0.dtype)
    return np.sqrt(a) * x0 + np.sqrt(1 - a) * noise
"""
WRONG = FUNCTION.replace("np.sqrt(1 - a)", "(1 - a)")


def report_of(target):
    (report,) = alphabar.check(target).subjects
    return report


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell.splitlines(True)} for cell in cells]})


def test_a_script_is_a_subject_and_its_reproduction_fails(tmp_path, run_script):
    (tmp_path / "right.py").write_text(TABLE + FUNCTION + "if __name__ == '__main__': 1 / 0")
    (tmp_path / "wrong.py").write_text(TABLE + WRONG)
    assert report_of(tmp_path / "right.py").verdict == "conforms"
    (finding,) = report_of(tmp_path / "wrong.py").findings
    assert finding.diagnosis == "variance-for-std"
    assert run_script(finding.reproduction) == ["AssertionError"]


def test_a_notebook_runs_without_its_magics(tmp_path):
    cells = ("%matplotlib inline\n!echo hi\n" + TABLE, "%%bash\nexit 1", "%%time\n" + WRONG)
    (tmp_path / "mine.ipynb").write_text(notebook(*cells))
    assert [each.diagnosis for each in report_of(tmp_path / "mine.ipynb").findings] == ["variance-for-std"]


def test_a_module_and_its_globals_are_subjects():
    module = types.ModuleType("mine")
    exec(TABLE + FUNCTION, vars(module))
    assert [(x.name, x.verdict) for x in map(report_of, (module, vars(module)))] == [("mine", "conforms")] * 2


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("empty.py", TABLE, "alphabar init"),
        ("bare.py", FUNCTION, "no `betas`"),
        ("misspelt.py", TABLE + FUNCTION + "def trainingloss(model, x0): ...", "looks like `training_loss`"),
        ("broken.ipynb", "{", "as a notebook"),
        ("raises.ipynb", notebook(TABLE, "1 / 0"), "cell 2 raises ZeroDivisionError"),
    ],
)
def test_a_file_that_is_no_subject_says_why(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    report = report_of(tmp_path / name)
    assert report.verdict == "error"
    assert message in report.error


def test_a_diffusion_is_checked_on_its_own_schedule_and_settings():
    report = report_of(alphabar.Diffusion(alphabar.schedules.cosine(40), prediction="v", clip=1.0))
    assert (report.name, report.verdict, report.findings) == ("Diffusion", "conforms", []), report.error
    assert {"prediction": "v", "clip": 1.0}.items() <= report.conventions.items()
    assert {row.op for row in report.coverage if row.checked} >= {"sample", "vlb_term", "bits_per_dim"}


def test_so_is_a_flow():
    report = report_of(alphabar.Flow(shift=3.0))
    assert (report.verdict, report.conventions["sampler"]) == ("conforms", "euler"), report.error
    assert report.conventions["shift"] == pytest.approx(3.0)
