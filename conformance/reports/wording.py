"""The sentences that every output shares."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .matrix import Matrix, matrix
from .records import Finding, Results, SubjectReport, Value

type Lines = Iterator[tuple[str, str]]  # labels and texts

WIDTH = 80
VERDICTS = {"conforms": "conforms", "fails": "fails", "error": "cannot tell"}
_GRADES = {
    "accurate": "as exact as tables derived in float64 and rounded once",
    "conformant": "right to within the rounding of float32 tables",
}
_LEGEND = {
    "partial": "passes where it ran, but a configuration that fails did not run in this dtype",
    "known": "fails, as the baseline records",
}

# What a terminal would obey, what XML forbids, what UTF-8 cannot hold, what reorders a line, and a BOM.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufeff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Users' text, with each character that is not text spelled as its escape."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def some(items: Sequence[str], most: int | None, joint: str = ", ") -> str:
    """The first few, and how many more there are."""
    shown = items[:most]
    rest = f"{' ' if joint == ', ' else joint}and {len(items) - len(shown)} more"
    return joint.join(shown) + (rest if shown != items else "")


def number(x: Value | int, digits: int = 9) -> str:
    return f"{x:.{digits}g}" if isinstance(x, float) else str(x)


def declaration(conventions: dict[str, Any]) -> str:
    """A line that can be pasted into a subject."""
    return f"conventions = {conventions!r}"


def entries(findings: Iterable[Finding]) -> list[list[Finding]]:
    """The findings in their order, with the same diagnosis in several classes of a library as one entry."""
    groups: dict[object, list[Finding]] = {}
    for place, each in enumerate(findings):
        shared = each.diagnosis and "/" in each.id
        groups.setdefault((each.diagnosis, each.known, each.reason) if shared else place, []).append(each)
    return list(groups.values())


def title(entry: list[Finding]) -> str:
    if len(entry) == 1:
        return entry[0].id
    return f"{entry[0].diagnosis} in {', '.join(dict.fromkeys(each.id.rpartition('/')[0] for each in entry))}"


def essentials(entry: list[Finding], most: int | None = None) -> Lines:
    """What a reader needs after a finding's sentence. The first finding of an entry stands for the rest."""
    first = entry[0]
    if first.effect:
        yield "effect", first.effect
    if first.when:
        yield "when", first.when
    if settings := [setting for each in entry for setting in each.settings]:
        yield "seen in", some(settings, most, ", " if most else "\n")
    if first.remedy:
        yield "to mend", first.remedy
    if first.known:
        yield "known", first.reason or "the baseline gives no reason"


def evidence(finding: Finding) -> Lines:
    """The numbers behind a finding."""
    yield "check", " ".join(filter(None, (finding.requirement, finding.op)))
    if worst := finding.worst:
        if finding.equation:  # only a wrong value has a formula to be held against
            yield "formula", finding.equation
        output = "" if worst.output == "value" else f"{worst.output}: "
        values = f"got {number(worst.got)}, want {number(worst.want)}, allowed ±{number(worst.allowed, 3)}"
        yield "worst", f"{output}{values} ({', '.join(filter(None, (worst.case, worst.dtype)))})"
        if worst.inputs:
            yield "inputs", ", ".join(f"{name} = {number(x)}" for name, x in worst.inputs.items())
    if finding.bad_values:
        yield "extent", counted(finding.bad_values, "wrong value") + _within(finding.dtypes)
    for consequence in finding.consequences:
        yield "leads to", consequence


def _within(names: list[str]) -> str:
    return f" in {', '.join(names)}" if names else ""


def _aside(text: str) -> str:
    return f" ({text})" if text else ""


def verdict(subject: SubjectReport) -> str:
    if subject.verdict != "fails" or not subject.findings:
        return VERDICTS[subject.verdict]
    if subject.fails_as_known:
        return f"fails, with {counted(len(subject.findings), 'known fault')} that the baseline records"
    kinds, known = len(entries(subject.findings)), sum(each.known for each in subject.findings)
    return (
        f"fails, with {counted(len(subject.findings), 'finding')}"
        + (f" of {counted(kinds, 'kind')}" if kinds < len(subject.findings) else "")
        + (f" ({known} known)" if known else "")
    )


def _undecided(subject: SubjectReport) -> list[str]:
    """The configurations without a verdict, in a subject that has others."""
    labels = [each.label for each in subject.configurations if each.verdict == "error"]
    return labels if len(subject.configurations) > 1 else []


def _gathered(pairs: Iterable[tuple[str, str]], most: int | None = None) -> str:
    """Names, each with an ending. Those that share an ending are listed before it."""
    names: dict[str, list[str]] = {}
    for name, ending in pairs:
        names.setdefault(ending, []).append(name)
    return "; ".join(some(each, most) + ending for ending, each in names.items())


def scope(subject: SubjectReport, most: int | None = None) -> Lines:
    """What the subject is, what was checked and what was not. Lists are cut at `most`."""
    table, count = matrix(subject), len(subject.configurations)
    untested = {op: total.notes for op, total in table.totals.items() if total.word == "not tested"}
    ran = {op: total for op, total in table.totals.items() if op not in untested}
    passed = [op for op, total in ran.items() if total.word == "passes"]
    lines = {
        "what it is": "; ".join(filter(None, (subject.summary, f"{count} configurations" * (count > 1)))),
        "failed": ", ".join(op for op in ran if op not in passed),
        "passed": _gathered((op, _aside(", ".join(table.dtypes_of(op)))) for op in passed),
        "in part": some([f"{op}: {note}" for op, total in ran.items() for note in total.notes], most, "\n"),
        "not checked": _gathered(
            (
                (op, _aside(some(notes, most, "; ") or "no value could be judged"))
                for op, notes in untested.items()
            ),
            most,
        ),
        "left out": some(subject.left_out, most, "\n"),
        "cannot tell": some(_undecided(subject), most, "\n"),
    }
    yield from ((label, text) for label, text in lines.items() if text)
    yield from (("note", note) for note in (_folded(subject.notes) if most else subject.notes))


def _folded(notes: list[str]) -> Iterator[str]:
    """Notes that differ only in their first word, the name of a method, are said once."""
    alike: dict[str, list[str]] = {}
    for note in notes:
        alike.setdefault(note.partition(" ")[2] or note, []).append(note)
    for first, *rest in alike.values():
        yield first + _aside(", ".join(each.partition(" ")[0] for each in rest) + " too" * bool(rest))


def figures(subject: SubjectReport) -> Lines:
    """The grade, the counts and the versions."""
    if not subject.coverage:
        return
    if subject.grade:
        coarse = [op for op, total in matrix(subject).totals.items() if total.status == "conformant"]
        yield "precision", f"{_GRADES[subject.grade]}{_within(coarse)} (grade: {subject.grade})"
    if subject.order is not None:
        yield "order", f"{subject.order:.2f}: over N steps, the error falls as 1/N to this power"
    rest = f", and {subject.values_not_judged:,} not judged since rounding could hide any error in them"
    yield "values", f"{subject.values_checked:,} checked{rest if subject.values_not_judged else ''}"
    versions = [f"{name} {version}" for name, version in subject.versions.items()]
    yield "ran on", ", ".join([*versions, subject.device, *(["compiled"] if subject.compiled else [])])


def legend(tables: Iterable[Matrix]) -> Lines:
    """The meaning of those words in the tables that need one."""
    used = {each.word for table in tables for cells in table.rows.values() for each in cells.values()}
    return ((word, meaning) for word, meaning in _LEGEND.items() if word in used)


def conclusion(report: Results) -> str:
    """What the exit status means."""
    if report.exit_status == 2:
        return "Cannot tell whether it conforms." if report.subjects else "Cannot tell: there is no subject."
    if report.differences:
        return f"Does not match the baseline: {counted(len(report.differences), 'difference')}."
    if report.exit_status == 1:
        return "Does not conform."
    if known := sum(len(each.findings) for each in report.subjects):
        return f"Passes only by its baseline, which records {counted(known, 'known fault')}."
    return "Conforms."


def closing(report: Results) -> str:
    """The conclusion. That of a pass ends in a line with what ran and what did not, as much as fits."""
    opening = conclusion(report)
    if not report.ok:
        return opening
    totals = [pair for each in report.subjects for pair in matrix(each).totals.items()]
    ran = list(dict.fromkeys(op for op, total in totals if total.word != "not tested"))
    gaps = {
        "class": sum(len(each.left_out) for each in report.subjects),
        "configuration": sum(len(_undecided(each)) for each in report.subjects),
    }
    missed = [counted(count, noun) for noun, count in gaps.items() if count]
    missed += dict.fromkeys(op for op, _ in totals if op not in ran)
    missed += dict.fromkeys(
        f"part of {op}" for op, total in totals if op in ran and (total.word == "not tested" or total.notes)
    )
    opening += "\n" if any(each.findings for each in report.subjects) else " "  # that one fills a line

    def text(did: str, most: int) -> str:
        return f"{opening}Ran {did}; " + (
            f"did not run {some(missed, most)}." if missed else "skipped nothing."
        )

    named = (text(some(ran, most), most) for most in range(max(len(ran), len(missed)), 0, -1))
    fitting = (each for each in named if ran and len(each.splitlines()[-1]) <= WIDTH)
    return next(fitting, text(counted(len(ran), "check"), 1))


def gist(report: Results) -> str:
    """The whole report in a line."""
    parts = [f"{each.kind}: {each.message}" for each in report.differences[:1]]
    for subject in report.subjects:
        ids = some([each.id for each in subject.findings if not each.known], 3)
        parts.append(": ".join(filter(None, (subject.name, verdict(subject), subject.error or ids))))
    return printable(f"{conclusion(report)} {'; '.join(parts)}")
