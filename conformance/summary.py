"""Sums up the exams of one subject: its coverage, conventions, verdict and grade."""

from typing import Any

from .conventions import seen_by
from .exams.exam import Exam
from .findings import finding_id, fold
from .ops import ARGUMENTS, TABLES, requirement_of
from .reports.report import Configuration, Coverage, Curve, SubjectReport, Verdict

_SCHEDULE_CHECKS = ("schedule", *TABLES)
# Few subjects have these, so the lack of one is not listed.
_RARE = ("forward_transition", "noiseless_ddpm_step", "ddim_inversion_step")


def _coverage(exam: Exam) -> list[Coverage]:
    rows = []
    for (op, dtype), tally in exam.tallies.items():
        failing = [each for each in exam.symptoms if (each.op, each.dtype) == (op, dtype)]
        graded: Any = "not tested" if not tally.checked else "conformant" if tally.inaccurate else "accurate"
        rows.append(
            Coverage(
                configuration=exam.part.label,
                op=op,
                requirement=requirement_of(op)[0],
                dtype=dtype,
                status="fails" if failing else graded,
                checked=tally.checked,
                not_judged=tally.not_judged,
                findings=list(dict.fromkeys(finding_id(exam, each) for each in failing)),
                note="; ".join(
                    f"{count} cases not run: {reason}" for reason, count in list(tally.skipped.items())[:3]
                ),
            )
        )
    return rows


def _conventions(exam: Exam) -> dict[str, Any]:
    """In a form that can be pasted as a declaration."""
    found = seen_by("", exam.part.conventions) | exam.detected
    return found | {key: value for key, value in exam.part.conventions.items() if key not in found}


def _curves(exams: list[Exam]) -> list[Curve]:
    """One for each operation and dtype, from a configuration that fails, and at the most steps."""

    def interest(curve: Curve) -> tuple[bool, int]:
        return any(isinstance(ratio, str) or ratio > 1 for ratio in curve.ratio), len(curve.t)

    groups: dict[tuple[str, str], list[Curve]] = {}
    for curve in (curve for exam in exams for curve in exam.curves):
        groups.setdefault((curve.op, curve.dtype), []).append(curve)
    return [max(curves, key=interest) for curves in groups.values()]


def _verdict(rows: list[Coverage]) -> Verdict | None:
    statuses = {row.status for row in rows} - {"not tested"}
    return None if not statuses else "fails" if "fails" in statuses else "conforms"


def _proves_something(exam: Exam) -> bool:
    """Tables alone do, unless they only repeat the constructor's argument or every method went untested."""
    telling = exam.part.methods or {*_SCHEDULE_CHECKS} - {*exam.part.constructor}
    return any(tally.checked for (op, _), tally in exam.tallies.items() if op in telling)


def summarise(name: str, exams: list[Exam]) -> SubjectReport:
    findings = fold(exams)
    each = [(exam, _coverage(exam), _conventions(exam)) for exam in exams]
    coverage = [row for _, rows, _ in each for row in rows]
    present = {row.op for row in coverage}
    coverage += [
        Coverage(
            configuration="",
            op=op,
            requirement=requirement_of(op)[0],
            dtype="",
            status="not tested",
            note="no such method",
        )
        for op in ARGUMENTS
        if op not in present and op not in _RARE
    ]
    every = {key: value for _, _, found in each for key, value in found.items()}
    shared = {key: x for key, x in every.items() if all(found.get(key, x) == x for _, _, found in each)}
    report = SubjectReport(
        name=name,
        verdict="fails" if findings else "conforms",
        conventions=shared,
        values_checked=sum(row.checked for row in coverage),
        values_not_judged=sum(row.not_judged for row in coverage),
        findings=findings,
        schedule_verdict=_verdict([row for row in coverage if row.op in _SCHEDULE_CHECKS]),
        formula_verdict=_verdict([row for row in coverage if row.op not in _SCHEDULE_CHECKS]),
        notes=list(dict.fromkeys(note for exam in exams for note in exam.notes)),
        configurations=[
            Configuration(label=exam.part.label, verdict=_verdict(rows) or "error", conventions=found)
            for exam, rows, found in each
        ],
        coverage=coverage,
        curves=_curves(exams),
    )
    if not findings and not any(map(_proves_something, exams)):
        reasons = [row.note for row in coverage if row.note and row.op in present]
        report.verdict = "error"
        report.error = "nothing was checked: " + (
            reasons[0] if reasons else f"it has none of the methods {', '.join(ARGUMENTS)}"
        )
    elif not findings:
        report.grade = "conformant" if any(row.status == "conformant" for row in coverage) else "accurate"
    return report
