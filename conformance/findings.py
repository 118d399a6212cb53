"""Folds symptoms into findings, one for each cause, and sums up a subject."""

from typing import Any

from .conventions import seen_by
from .dtypes import DTYPES
from .exams.exam import Exam, Symptom
from .ops import ARGUMENTS, OPS, TABLES, requirement_of
from .reports.report import Configuration, Coverage, Curve, Finding, SubjectReport, Verdict
from .reproductions import reproduction

_SCHEDULE_CHECKS = ("schedule", *TABLES)
# These spoil every value of the method that they are in.
_OVERRIDING = ("wrong-noise", "wrong-broadcast")
# Symptoms that break a rule for all calls, and not the formula of their method.
_RULES = {
    "protocol": "protocol",
    "malformed": "arrays",
    "dtype": "arrays",
    "wrong-broadcast": "arrays",
    "mutates-state": "state",
    "wrong-noise": "noise",
    "bad-timesteps": "timesteps",
}
_CORE = (
    "q_sample",
    "q_posterior",
    "v_target",
    "ddpm_step",
    "ddim_step",
    "timesteps",
    "prior_term",
    "vlb_term",
    "path_terms",
    "loss_weight",
    "sample",
)


def _root(exam: Exam, symptom: Symptom) -> Symptom:
    if symptom.root is not None:
        return _root(exam, symptom.root)
    if symptom.kind == "exception" and symptom.diagnosis is None:  # wrong numbers can make later code raise
        named = (each for each in exam.symptoms_of(symptom.op) if each.diagnosis and each.worst)
        return next((_root(exam, each) for each in named), symptom)
    if symptom.kind != "value":
        return symptom
    overriding = [
        each for each in exam.symptoms_of(symptom.op) if each.diagnosis in _OVERRIDING and each.root is None
    ]
    noisy = "own-noise" in symptom.case or exam.noise_signs.get(symptom.op, 1) is None
    if (
        overriding
        and symptom.worst
        and symptom.diagnosis not in _OVERRIDING
        and (noisy or not symptom.diagnosis)
    ):
        return overriding[0]
    if symptom.op == "sample" and symptom.diagnosis is None:  # a loop is made of steps
        steps = [
            each for each in exam.symptoms if each.op in OPS and OPS[each.op].is_step and each.op != "sample"
        ]
        return next((_root(exam, each) for each in steps if each.worst), symptom)
    return symptom


def _id(exam: Exam, root: Symptom) -> str:
    cause = root.diagnosis or f"{root.op}-{'wrong-value' if root.kind == 'value' else root.kind}"
    return "/".join(filter(None, (exam.part.component, cause)))


def _best(members: list[tuple[Exam, Symptom]]) -> tuple[Exam, Symptom]:
    """The clearest example, from the first configuration that has a clear one."""
    return max(members, key=lambda pair: (pair[1].merit[:5], -pair[0].index, pair[1].merit))


def _finding(name: str, members: list[tuple[Exam, Symptom]]) -> Finding:
    roots = [(exam, symptom) for exam, symptom in members if _root(exam, symptom) is symptom]
    shown = [pair for pair in roots if pair[1].merit[:1] != (False,)] or roots
    exam, example = _best([pair for pair in shown if pair[1].op == shown[0][1].op])
    others = dict.fromkeys((symptom.op, symptom.kind) for _, symptom in members)
    del others[example.op, example.kind]
    requirement, equation = requirement_of(_RULES.get(example.diagnosis or example.kind, example.op))
    dtypes = {symptom.dtype for _, symptom in members}
    return Finding(
        id=name,
        op=example.op,
        diagnosis=example.diagnosis,
        message=example.message,
        requirement=requirement,
        equation=equation,
        settings=list(
            filter(None, dict.fromkeys([exam.part.label, *(each.part.label for each, _ in members)]))
        ),
        dtypes=[dtype for dtype in DTYPES if dtype in dtypes],
        bad_values=sum(symptom.bad_values for _, symptom in members),
        worst=example.worst,
        consequences=[
            _best([pair for pair in members if (pair[1].op, pair[1].kind) == key])[1].message
            for key in others
        ],
        reproduction=example.reproduce() or reproduction.by_checking(exam, name),
        sites=[symptom.site for _, symptom in members],
    )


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
                findings=list(dict.fromkeys(_id(exam, _root(exam, each)) for each in failing)),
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
    groups: dict[str, list[tuple[Exam, Symptom]]] = {}
    for exam in exams:
        for symptom in exam.symptoms:
            groups.setdefault(_id(exam, _root(exam, symptom)), []).append((exam, symptom))
    findings = [_finding(key, members) for key, members in groups.items()]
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
        for op in _CORE
        if op not in present
    ]
    every = {key: value for _, _, found in each for key, value in found.items()}
    shared = {key: x for key, x in every.items() if all(found.get(key, x) == x for _, _, found in each)}
    report = SubjectReport(
        name=name,
        verdict="fails" if findings else "conforms",
        conventions=shared,
        values_checked=sum(row.checked for row in coverage),
        values_not_judged=sum(row.not_judged for row in coverage),
        findings=sorted(findings, key=lambda finding: finding.diagnosis is None),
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
