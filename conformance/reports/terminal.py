"""The report as text. Lines are never wrapped, so that what is pasted from them runs."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from . import wording
from .matrix import matrix
from .report import Finding, Report, SubjectReport

_STYLES = {
    "conforms": "green",
    "accurate": "green",
    "conformant": "cyan",
    "fails": "bold red",
    "error": "bold red",
    "known fault": "yellow",
    "not tested": "dim",
}
_LABEL_WIDTH = 11
# Unless verbose: how many entries of a list are shown, and how many of a subject's reproductions.
_FEW = 3


def _lines(text: str, indent: int = 0, style: str = "") -> Iterator[Text]:
    """All of users' text passes through here or `_cells`."""
    for line in wording.printable(text).split("\n"):
        yield Text(f"{' ' * indent}{line}" if line else "", style)


def _labelled(pairs: Iterable[tuple[str, str]], indent: int) -> Iterator[Text]:
    for label, text in pairs:
        for number, line in enumerate(_lines(text, style=_STYLES.get(text, ""))):
            yield Text.assemble(" " * indent, (f"{'' if number else label:{_LABEL_WIDTH}}", "dim"), line)


def _cells(rows: list[list[str]], numeric: int) -> Iterator[Text]:
    """A table under its heading. The last `numeric` columns are set to the right."""
    rows = [[wording.printable(text) for text in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = "<" * (len(widths) - numeric) + ">" * numeric
    for number, row in enumerate(rows):
        line = Text()
        for text, align, width in zip(row, aligns, widths, strict=True):
            line.append(f"  {text:{align}{width}}", _STYLES.get(text, "") if number else "dim")
        line.rstrip()
        yield line


def _coverage(subject: SubjectReport, most: int | None) -> Iterator[Text]:
    table = matrix(subject)
    rows = [["requirement", "check", *table.dtypes, "values", "not judged"]]
    untested: dict[str, list[str]] = {}
    remarks = []
    for (requirement, op), total in table.totals.items():
        if total.status == "not tested":
            untested.setdefault(wording.some(total.notes, most, "; "), []).append(op)
            continue
        cells = table.rows[requirement, op]
        statuses = [cells[dtype].status if dtype in cells else "-" for dtype in table.dtypes]
        counts = [f"{count:,}" if count else "" for count in (total.checked, total.not_judged)]
        rows.append([requirement, op, *statuses, *counts])
        if total.notes:
            remarks.append(("partly run", f"{op}: {wording.some(total.notes, most, '; ')}"))
    if len(rows) > 1:
        yield from _cells(rows, numeric=2)
    for reason, ops in untested.items():
        remarks.append(("not tested", f"{', '.join(ops)} ({reason or 'no value could be judged'})"))
    if subject.notes:
        remarks.append(("note", wording.some(subject.notes, most and 4 * most, "\n")))
    yield from _labelled(remarks, 2)


def _finding(finding: Finding, most: int | None, reproduce: bool) -> Iterator[Text]:
    where = " ".join(filter(None, (finding.requirement, finding.op)))
    heading = f"{'KNOWN FAULT' if finding.known else 'FAULT'} {finding.id} ({where})"
    yield from _lines(heading, 2, _STYLES["known fault" if finding.known else "fails"])
    yield from _lines(finding.message, 4)
    yield from _labelled(wording.details(finding, most), 4)
    if reproduce and finding.reproduction:
        yield Text("    reproduction", "dim")
        yield from _lines(finding.reproduction, 6)


def describe(findings: Iterable[Finding]) -> str:
    """Findings in full, as plain text."""
    return "\n\n".join("\n".join(line.plain[2:] for line in _finding(each, None, True)) for each in findings)


def _heading(subject: SubjectReport) -> Iterator[Text]:
    style = _STYLES["known fault" if subject.fails_as_known else subject.verdict]
    return _lines(f"{subject.name}: {wording.verdict(subject)}", style=f"bold {style}")


def _subject(subject: SubjectReport, verbose: bool) -> Iterator[Text]:
    most = None if verbose else _FEW
    yield from _heading(subject)
    if subject.error:
        yield from _lines(subject.error, 2)
    if subject.verdict == "error" and not subject.coverage:
        return
    yield from _labelled(wording.facts(subject), 2)
    if subject.conventions:
        yield from _lines(wording.declaration(subject.conventions), 2)
    if verbose and len(subject.configurations) > 1:
        for each in subject.configurations:
            yield from _lines(f"{each.label}: {each.verdict}", 2, _STYLES[each.verdict])
            yield from _lines(wording.declaration(each.conventions), 4)
    yield Text()
    yield from _coverage(subject, most)
    reproduced = [each.id for each in subject.findings if verbose or not each.known][:most]
    for finding in subject.findings:
        yield Text()
        yield from _finding(finding, most, finding.id in reproduced)
    if any(each.reproduction and each.id not in reproduced for each in subject.findings):
        yield from _lines("\n--verbose and --html show the reproduction of every finding.", 2, "dim")


def _ending(report: Report) -> Iterator[Text]:
    """The verdicts again, since the end is what stays on the screen."""
    if report.differences:
        yield from _lines(f"Differences from the baseline {report.baseline}", style=_STYLES["fails"])
        for each in report.differences:
            yield from _lines(f"{each.kind}: {each.subject}: {each.message}", 2)
        yield from _lines("If they are meant, record them with --write-baseline.\n", 2, "dim")
    findings = [each for subject in report.subjects for each in subject.findings]
    if findings or len(report.subjects) > 1:
        for subject in report.subjects:
            yield from _heading(subject)
    if diagnosis := next((each.diagnosis for each in findings if each.diagnosis and not each.known), None):
        yield from _lines(
            f"To read about a fault or a requirement: alphabar explain {diagnosis}", style="dim"
        )
    colour = "red" if not report.ok else "yellow" if findings else "green"
    yield from _lines(wording.conclusion(report), style=f"bold {colour}")


def render(report: Report, verbose: bool = False) -> Text:
    sections = [*(_subject(subject, verbose) for subject in report.subjects), _ending(report)]
    return Text("\n\n").join(Text("\n").join(lines) for lines in sections)
