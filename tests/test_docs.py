"""The code in the README and the recipes runs, and gets the verdicts that they state."""

import re
from pathlib import Path

import pytest

import alphabar

ROOT = Path(__file__).parents[1]
README, RECIPES = ((ROOT / name).read_text(encoding="utf-8") for name in ("README.md", "docs/recipes.md"))
# By class: what it is taken for.
RECIPE_SUBJECTS = {
    "Guided": {"sampler": "ddim"},
    "Flow": {"sampler": "euler", "shift": 3.0},
    "ImageToImage": {"sampler": "euler"},
    "Inversion": {},
    "Training": {"weighting": "uniform"},
}


def block(page, words):
    """The one fenced block that holds these words."""
    (found,) = [text for text in re.findall(r"^```\w*\n(.*?)^```", page, re.M | re.S) if words in text]
    return found


def run(code):
    names = {}
    exec(code, names)
    return names


@pytest.mark.parametrize(
    ("edit", "heading", "status"),
    [(None, "subject.py: conforms", 0), (("[*ts[1:], -1]", "ts - 1000 // steps"), "subject.py: fails", 1)],
)
def test_the_readme_shows_what_its_loop_gets(edit, heading, status, tmp_path, monkeypatch):
    code = block(README, "class Mine")
    if edit:
        assert "Replace `{}` by `{}`".format(*edit) in README
        code = code.replace(*edit)
    monkeypatch.chdir(tmp_path)
    Path("subject.py").write_text(code, encoding="utf-8")
    report = alphabar.check("subject.py", steps=20)
    assert report.exit_status == status
    shown = block(README, heading)
    assert str(report).startswith(shown[shown.index(heading) : shown.index("  ...")])


def test_the_readme_samples():
    assert run(block(README, "alphabar.Diffusion("))["x0"].shape == (4, 3, 32, 32)


def test_every_subject_of_the_recipes_is_listed():
    assert re.findall(r"^class (\w+):", RECIPES, re.M) == list(RECIPE_SUBJECTS)


@pytest.mark.parametrize("name", RECIPE_SUBJECTS)
def test_a_recipe_conforms(name):
    report = alphabar.check(run(block(RECIPES, f"class {name}:"))[name])
    assert report.ok, str(report)
    assert report.subjects[0].conventions.items() >= RECIPE_SUBJECTS[name].items()


def test_the_recorded_run_conforms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(block(RECIPES, "np.savez"))
    report = alphabar.check("run.npz", declare={"prediction": "velocity"})
    assert report.ok, str(report)
    assert report.subjects[0].conventions["sampler"] == "euler"
