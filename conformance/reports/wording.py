"""The sentences that every output shares."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from .report import Finding, Report, SubjectReport, Value

# What a terminal would obey, what XML forbids, what UTF-8 cannot hold, what reorders a line, and a BOM.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Users' text, with each character that is not text spelled as its escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(items: Sequence[str], most: int | None, joint: str = ", ") -> str:
    """The first few, and how many more there are."""
    shown = items[:most]
    return joint.join([*shown, *([f"and {len(items) - len(shown)} more"] if shown != items else [])])


def number(x: Value | int, digits: int = 9) -> str:
    return f"{x:.{digits}g}" if isinstance(x, float) else str(x)


def declaration(conventions: dict[str, Any]) -> str:
    """A line that can be pasted into a subject."""
    return f"conventions = {conventions!r}"


def verdict(subject: SubjectReport) -> str:
    if subject.verdict == "error":
        return "could not be checked"
    if subject.verdict == "conforms":
        return "conforms" + (f", grade {subject.grade}" if subject.grade else "")
    if subject.fails_as_known:
        return f"fails, with {counted(len(subject.findings), 'known fault')} that the baseline records"
    known = sum(each.known for each in subject.findings)
    return f"fails, with {counted(len(subject.findings), 'finding')}" + (f" ({known} known)" if known else "")


def facts(subject: SubjectReport) -> Iterator[tuple[str, str]]:
    """What was checked, and on what, as labels and texts."""
    yield "schedule", subject.schedule_verdict or "not tested"
    yield "formulas", subject.formula_verdict or "not tested"
    why = " (their budget is too wide to show anything)" if subject.values_not_judged else ""
    yield "values", f"{subject.values_checked:,} checked, {subject.values_not_judged:,} not judged{why}"
    if len(subject.configurations) > 1:
        verdicts: list[str] = [each.verdict for each in subject.configurations]
        words = {"conforms": "conform", "fails": "fail", "error": "not tested"}
        shares = [f"{verdicts.count(key)} {word}" for key, word in words.items() if key in verdicts]
        yield "settings", f"{len(verdicts)} configurations: {', '.join(shares)}"
    versions = [f"{name} {version}" for name, version in subject.versions.items()]
    yield "ran on", ", ".join([*versions, subject.device, *(["compiled"] if subject.compiled else [])])


def details(finding: Finding, most: int | None = None) -> Iterator[tuple[str, str]]:
    """All but a finding's id, sentence and reproduction. Lists are cut at `most`."""
    if finding.known:
        yield "known", finding.reason or "the baseline gives no reason"
    if finding.equation:
        yield "should be", finding.equation
    if finding.settings:
        yield "settings", some(finding.settings, most, "\n")
    extent = [counted(finding.bad_values, "bad value")] if finding.bad_values else []
    if extent := extent + ([f"in {', '.join(finding.dtypes)}"] if finding.dtypes else []):
        yield "extent", " ".join(extent)
    if worst := finding.worst:
        output = "" if worst.output == "value" else f"{worst.output}: "
        values = f"got {number(worst.got)}, want {number(worst.want)}, allowed ±{number(worst.allowed, 3)}"
        yield "worst", f"{output}{values} ({', '.join(filter(None, (worst.case, worst.dtype)))})"
        if worst.inputs:
            yield "inputs", ", ".join(f"{name} = {number(x)}" for name, x in worst.inputs.items())
    if finding.consequences:
        yield "leads to", some(finding.consequences, most, "\n")


def conclusion(report: Report) -> str:
    """What the exit status means."""
    if report.exit_status == 2:
        return "Could not run." if report.subjects else "Could not run: the report holds no subject."
    if report.differences:
        return f"Does not match the baseline: {counted(len(report.differences), 'difference')}."
    if report.exit_status == 1:
        return "Does not conform."
    if known := sum(len(each.findings) for each in report.subjects):
        return f"Passes only by its baseline, which records {counted(known, 'known fault')}."
    return "Conforms."


def gist(report: Report) -> str:
    """The whole report in a line."""
    parts = [f"{each.kind}: {each.message}" for each in report.differences[:1]]
    for subject in report.subjects:
        ids = some([each.id for each in subject.findings if not each.known], 3)
        parts.append(": ".join(filter(None, (f"{subject.name} {verdict(subject)}", subject.error or ids))))
    return printable(f"{conclusion(report)} {'; '.join(parts)}")
