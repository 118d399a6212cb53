"""Writes docs/libraries.md from the installed libraries, after running each finding's reproduction.

python tests/measure/libraries.py
"""

import os
import subprocess
import sys
from pathlib import Path

import alphabar
from alphabar.conformance.libraries import LIBRARIES

ROOT = Path(__file__).parents[2]
INTRODUCTION = """# Results for libraries

`alphabar check NAME` checks an installed library through its public methods, in many configurations.
This page is written by `python tests/measure/libraries.py`, which also runs each finding's reproduction
and stops unless it fails as stated. A reproduction needs only the library; `alphabar check NAME -v`
prints them all. Steps count from 0.

`alphabar check scheduler_config.json --steps 50` checks one diffusers configuration at one step count.
A model folder works too, and so does a live scheduler in `alphabar.check`. Without a step count, every
N up to 1000 counts.
"""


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
        run = subprocess.run([sys.executable, "-c", finding.reproduction], capture_output=True, text=True)
        error = run.stderr.strip().splitlines()[-1].partition(":")[0]
        assert error == "AssertionError" or f"raises {error}" in finding.message, (finding.id, run.stderr)
        yield f"| `{finding.id}` | `{finding.settings[0]}` | {finding.message} |"


if __name__ == "__main__":
    lines = [INTRODUCTION.rstrip()]
    for library in LIBRARIES:
        if library != "diffusers":
            os.environ["PYTHONPATH"] = str(ROOT / "tests" / "stubs")
        lines += section(library)
    (ROOT / "docs" / "libraries.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
