"""Sums up the configurations of one subject: its coverage, conventions, verdict and grade."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from .conventions import NAMES, RANGES, Conventions
from .facts import Count, Doubt, Failure, Note, Order, Shown
from .findings import Examined, fold
from .ops import ARGUMENTS, TABLES, requirement_of
from .reports.report import Configuration, Coverage, Curve, LevelCurve, SubjectReport, Verdict
from .reports.wording import counted

_SCHEDULE_CHECKS = ("schedule", *TABLES)
# Few subjects have these, so the lack of one is not listed.
_RARE = (
    "forward_transition",
    "noiseless_ddpm_step",
    "ddim_inversion_step",
    "noise_level",
    "partial_sample",
    "inversion_loop",
)
_STEPS = {"ddpm_step": "DDPM steps", "ddim_step": "DDIM steps", "vlb_term": "ELBO terms"}


def _coverage(examined: Examined) -> Iterator[Coverage]:
    counts = examined.facts.of(Count)
    facts: list[Count | Failure] = [*counts, *examined.failures]
    for op, dtype in dict.fromkeys((each.op, each.dtype) for each in facts):
        own = [each for each in counts if (each.op, each.dtype) == (op, dtype)]
        failing = [each for each in examined.failures if (each.op, each.dtype) == (op, dtype)]
        checked, skipped = (
            sum(each.checked for each in own),
            Counter(each.skipped for each in own if each.skipped),
        )
        graded: Any = (
            "not tested" if not checked else "conformant" if any(x.inaccurate for x in own) else "accurate"
        )
        yield Coverage(
            configuration=examined.subject.label,
            op=op,
            requirement=requirement_of(op)[0],
            dtype=dtype,
            status="fails" if failing else graded,
            checked=checked,
            not_judged=sum(each.not_judged for each in own),
            findings=list(dict.fromkeys(map(examined.finding_id, failing))),
            note="; ".join(
                f"{counted(n, 'case')} not run: {reason}" for reason, n in list(skipped.items())[:3]
            ),
        )


def _conventions(examined: Examined) -> Conventions:
    """In a form that can be pasted as a declaration. A method that differs from the first is named."""
    declared = examined.subject.conventions
    found = {key: value for key, value in declared.items() if "." not in key}
    for each in examined.facts.of(Shown):
        for key, value in each.conventions.items():
            if key == "schedule" or (key not in found and f"{each.op}.{key}" not in declared):
                found[key] = value
            elif found.get(key) != value and key not in declared:
                found[f"{each.op}.{key}"] = value
    return found | {key: value for key, value in declared.items() if key not in found}


def _range(bounds: Any) -> str:
    return (
        "by a dynamic threshold"
        if bounds == "dynamic"
        else f"to {bounds}"
        if isinstance(bounds, list)
        else f"to ±{bounds:g}"
    )


def _summary(examined: Examined, found: Conventions) -> str:
    shown = examined.facts.of(Shown)
    words = [each.words for each in shown if each.words and "sampler" in each.conventions][:1]
    words = words or [", ".join(text for op, text in _STEPS.items() if op in examined.subject.methods)]
    words += dict.fromkeys(each.words for each in shown if "sampler" not in each.conventions)
    words += (
        [f"predicts {NAMES[found['prediction']]}"] if found.get("prediction", "epsilon") != "epsilon" else []
    )
    words += [
        f"clips {what} {_range(found[key])}"
        for key, what in (("clip", "x̂_0"), ("final_clip", "the sample"))
        if found.get(key)
    ]
    return "; ".join(filter(None, words))


def _notes(examined: Examined, found: Conventions) -> Iterator[str]:
    subject = examined.subject
    yield from (each.text for each in examined.facts.of(Note))
    if subject.label:  # a library's settings are chosen here, and say all that they mean
        return
    for key in RANGES:
        if found.get(key) not in (None, 1.0, "dynamic") and key not in subject.conventions:
            yield f"{key} is {_range(found[key]).removeprefix('to ')}, where data usually lies within ±1"
    held = {key for each in examined.facts.of(Shown) for key in each.conventions}
    idle = [key for key in subject.conventions if key.rpartition(".")[2] not in held]
    if idle and not examined.failures and not examined.facts.of(Doubt):
        yield f"nothing was held to the declared {', '.join(idle)}: no method that ran depends on it"
    if subject.unfilled:
        yield f"never passed, since the contract has no such argument: {', '.join(subject.unfilled)}"


def _curves(examined: list[Examined]) -> list[Curve]:
    """One for each operation and dtype, from a configuration that fails, and at the most steps."""

    def interest(curve: Curve) -> tuple[bool, int]:
        return any(isinstance(ratio, str) or ratio > 1 for ratio in curve.ratio), len(curve.t)

    groups: dict[tuple[str, str], list[Curve]] = {}
    for curve in (curve for each in examined for curve in each.facts.of(Curve)):
        groups.setdefault((curve.op, curve.dtype), []).append(curve)
    return [max(curves, key=interest) for curves in groups.values()]


def _verdict(rows: list[Coverage]) -> Verdict | None:
    statuses = {row.status for row in rows} - {"not tested"}
    return None if not statuses else "fails" if "fails" in statuses else "conforms"


def _proves_something(examined: Examined) -> bool:
    """Tables alone do, unless they only repeat the constructor's argument or every method went untested."""
    telling = examined.subject.methods or {*_SCHEDULE_CHECKS} - {*examined.subject.constructor}
    return any(each.checked for each in examined.facts.of(Count) if each.op in telling)


def summarise(name: str, examined: list[Examined]) -> SubjectReport:
    findings = fold(examined)
    parts = [(each, list(_coverage(each)), _conventions(each)) for each in examined]
    coverage = [row for _, rows, _ in parts for row in rows]
    present = {row.op for row in coverage}
    offered = {op for each in examined for op in each.subject.methods}
    for op in (op for op in ARGUMENTS if op not in (*present, *_RARE) and not examined[0].subject.recorded):
        note = "no verdict" if op in offered else "no such method"
        coverage.append(
            Coverage(
                configuration="",
                op=op,
                requirement=requirement_of(op)[0],
                dtype="",
                status="not tested",
                note=note,
            )
        )
    every = {key: value for _, _, found in parts for key, value in found.items()}
    configurations = [
        Configuration(
            label=each.subject.label,
            verdict="error" if each.facts.of(Doubt) and not each.failures else _verdict(rows) or "error",
            conventions=found,
            summary=_summary(each, found),
        )
        for each, rows, found in parts
    ]
    orders = [order.value for each in examined for order in each.facts.of(Order)]
    summaries = [x.summary for x in configurations if "sampler" in x.conventions] or [
        configurations[0].summary
    ]
    plotted = [each for each in examined if each.failures if each.facts.of(LevelCurve)] or examined
    report = SubjectReport(
        name=name,
        verdict="fails" if findings else "conforms",
        summary=max(summaries, key=len)
        if len({each.subject.component for each in examined}) == 1 and len(parts) <= 4
        else "",
        conventions={
            key: x for key, x in every.items() if all(found.get(key, x) == x for _, _, found in parts)
        },
        values_checked=sum(row.checked for row in coverage),
        values_not_judged=sum(row.not_judged for row in coverage),
        findings=findings,
        schedule_verdict=_verdict([row for row in coverage if row.op in _SCHEDULE_CHECKS]),
        formula_verdict=_verdict([row for row in coverage if row.op not in _SCHEDULE_CHECKS]),
        notes=list(dict.fromkeys(note for each, _, found in parts for note in _notes(each, found))),
        configurations=configurations,
        coverage=coverage,
        curves=_curves(examined),
        levels=[curve for each in plotted for curve in each.facts.of(LevelCurve)][:6],
        order=orders[0] if orders and len(parts) <= 4 else None,
    )
    doubts = [
        f"{x.subject.label}: " * bool(x.subject.label) + d.text for x in examined for d in x.facts.of(Doubt)
    ]
    if findings:
        report.notes += doubts
    elif doubts:
        report.verdict, report.error = "error", "\n".join(doubts)
    elif not any(map(_proves_something, examined)):
        reasons = [row.note for row in coverage if row.note and row.op in present]
        reason = reasons[0] if reasons else f"it has none of the methods {', '.join(ARGUMENTS)}"
        report.verdict, report.error = "error", f"nothing was checked: {reason}"
    else:
        report.grade = "conformant" if any(row.status == "conformant" for row in coverage) else "accurate"
    return report
