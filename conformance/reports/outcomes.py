"""Parts of a report as the results of tests, for JUnit and for pytest."""

from dataclasses import dataclass
from typing import Literal

from . import wording
from .matrix import Cell
from .records import Finding, Results
from .terminal import describe


@dataclass(frozen=True)
class Outcome:
    kind: Literal["passed", "failed", "error", "skipped", "known"]
    message: str
    text: str = ""  # the long form


def of_findings(findings: list[Finding]) -> Outcome:
    unknown = [each for each in findings if not each.known]
    if findings and not unknown:
        reasons = "; ".join(f"{each.id} ({each.reason or 'no reason given'})" for each in findings)
        return Outcome("known", f"known fault: {reasons}", describe(findings))
    message = "; ".join(f"{each.id}: {each.message}" for each in unknown)
    return Outcome("failed", message or "fails", describe(unknown))


def of_cell(cell: Cell) -> Outcome:
    if cell.status == "known":
        return of_findings(cell.findings)
    if cell.status == "fails":
        return of_findings([each for each in cell.findings if not each.known])
    if cell.status == "not tested":
        reason = "; ".join(cell.notes) or (
            "no value could be judged" if cell.not_judged else "no case applies"
        )
        return Outcome("skipped", f"not tested: {reason}")
    counts = f"{cell.checked:,} values checked, {cell.not_judged:,} not judged (grade: {cell.status})"
    return Outcome("passed", "; ".join([counts, *cell.notes]))


def of_baseline(report: Results) -> Outcome:
    lines = [f"{each.kind}: {each.subject}: {each.message}" for each in report.differences]
    if lines:
        return Outcome("failed", wording.some(lines, 1, "; "), "\n".join(lines))
    if report.exit_status == 2:
        return Outcome("skipped", "not compared in full, since a subject has no verdict")
    return Outcome("passed", f"the run matches {report.baseline}")
