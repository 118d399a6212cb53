"""Writes docs/libraries.md from the installed libraries, after running each finding's reproduction.

python tests/measure/libraries.py
"""

import os
import sys
from pathlib import Path

import alphabar
from alphabar.conformance.libraries import LIBRARIES

ROOT = Path(__file__).parents[2]
SD = "beta_schedule='scaled_linear', beta_start=0.00085, beta_end=0.012"
INTRODUCTION = """# Results for libraries

`alphabar check NAME` checks an installed library through its public methods, in many configurations.
This page is written by `python tests/measure/libraries.py`, which also runs each finding's reproduction
and stops unless it fails as stated. A reproduction needs only the library; `alphabar check NAME -v`
prints them all. Steps count from 0.

`alphabar check scheduler_config.json --steps 50` checks one diffusers configuration at one step count.
[Other ways to name a configuration](command-line.md#a-diffusers-configuration) work too. SD stands for Stable
Diffusion's `beta_schedule='scaled_linear', beta_start=0.00085, beta_end=0.012`.
"""


def raised_by(script):
    try:
        exec(script, {})
    except Exception as error:
        return type(error).__name__
    return None


def section(library):
    (report,) = alphabar.check(library).subjects
    assert report.verdict != "error", report.error
    right = sum(each.verdict == "conforms" for each in report.configurations)
    yield f"\n## {library} {report.versions[library]}\n"
    yield (
        f"Configurations that conform: {right} of {len(report.configurations)}. "
        f"Values checked: {report.values_checked:,}, with torch {report.versions['torch']}."
    )
    if report.findings:
        yield "\n| finding | shown by | what happens |\n| --- | --- | --- |"
    for finding in report.findings:
        error = raised_by(finding.reproduction)
        assert error == "AssertionError" or f"raises {error}" in finding.message, (finding.id, error)
        yield f"| `{finding.id}` | `{finding.settings[0].replace(SD, 'SD')}` | {finding.message} |"
    reasons = {}
    for name, reason in (each.split(": ", 1) for each in report.left_out):
        reasons.setdefault(reason, []).append(f"`{name}`")
    if reasons:
        yield "\n| left out | why |\n| --- | --- |"
    yield from (f"| {', '.join(names)} | {reason} |" for reason, names in reasons.items())


if __name__ == "__main__":
    lines = [INTRODUCTION.rstrip()]
    for library in LIBRARIES:
        if library != "diffusers":
            os.environ["PYTHONPATH"] = str(ROOT / "tests" / "stubs")
            sys.path.insert(0, os.environ["PYTHONPATH"])
        lines += section(library)
    (ROOT / "docs" / "libraries.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
