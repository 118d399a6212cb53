"""The report as text of 80 columns. Code is never wrapped, so that it runs when it is pasted."""

import textwrap
from collections.abc import Iterable, Iterator

from rich.text import Text

from . import wording
from .matrix import matrix
from .records import Finding, Results, SubjectReport

_STYLES = {
    "conforms": "green",
    "passes": "green",
    "fails": "red",
    "error": "magenta",
    "known": "yellow",
    "partial": "dim",
}


def _code(text: str, indent: int) -> Iterator[Text]:
    return (Text(" " * indent + line if line else "") for line in wording.printable(text).split("\n"))


def _prose(text: str, indent: int = 0, style: str = "", label: str = "") -> Iterator[Text]:
    """Each line of `text`, wrapped. A word is never split, and neither is `N = 30`."""
    margin = " " * indent + label
    for paragraph in wording.printable(text).replace(" = ", "\0=\0").split("\n"):
        room = wording.WIDTH - len(margin)
        for line in textwrap.wrap(paragraph, room, break_long_words=False, break_on_hyphens=False) or [""]:
            yield Text.assemble(
                (margin if line else "", "dim" if label else ""), (line.replace("\0", " "), style)
            )
            margin = " " * len(margin)


def _labelled(pairs: Iterable[tuple[str, str]], indent: int) -> Iterator[Text]:
    pairs = list(pairs)
    width = max((len(label) for label, _ in pairs), default=0) + 2
    for label, text in pairs:
        yield from _prose(text, indent, label=label.ljust(width))


def _table(subject: SubjectReport) -> Iterator[Text]:
    table = matrix(subject)
    if not table.rows:
        return
    dtypes = [wording.printable(dtype) for dtype in table.dtypes] or [""]
    widths = [max(len(dtype), len("partial")) + 1 for dtype in dtypes]
    names = {row: wording.printable(f"{row[0]:7} {row[1]}") for row in table.rows}
    room = max(map(len, names.values())) + 2
    heads = "".join(map(str.ljust, dtypes, widths, strict=True))
    yield Text(f"\n  {'':{room}}{heads}{'values':>10}", "dim")
    for row, cells in table.rows.items():
        line = Text(f"  {names[row]:{room}}")
        if "" in cells:  # it has no dtype, so it stands across the columns
            word = cells[""].word
            line.append(
                f" {word} ".center(len(heads) - 1, "-") + " " if table.dtypes else f"{word:8}", _STYLES[word]
            )
        else:
            for dtype, width in zip(table.dtypes, widths, strict=True):
                word = cells[dtype].word if dtype in cells else "-"
                line.append(word.ljust(width), _STYLES.get(word, "dim"))
        yield line.append(f"{sum(each.checked for each in cells.values()):>10,}")
    yield from _labelled(wording.legend([table]), 2)


def _entry(findings: list[Finding], verbose: bool) -> Iterator[Text]:
    """One fault, which several classes of a library may share."""
    first = findings[0]
    heading = f"{'KNOWN FAULT' if first.known else 'FAULT'} {wording.title(findings)}"
    yield from _prose(heading, 2, f"bold {_STYLES['known' if first.known else 'fails']}")
    yield from _prose(first.message, 4)
    told = wording.essentials(findings, None if verbose else 1)
    yield from _labelled([*told, *(wording.evidence(first) if verbose else ())], 4)
    if verbose and first.reproduction:
        yield Text("    reproduction", "dim")
        yield from _code(first.reproduction, 6)


def describe(findings: Iterable[Finding]) -> str:
    """Findings in full, as plain text."""
    return "\n\n".join("\n".join(line.plain[2:] for line in _entry([each], True)) for each in findings)


def _heading(subject: SubjectReport) -> Iterator[Text]:
    style = _STYLES["known" if subject.fails_as_known else subject.verdict]
    return _prose(f"{subject.name}: {wording.verdict(subject)}", style=f"bold {style}")


def _conventions(subject: SubjectReport) -> Iterator[Text]:
    if subject.conventions:
        yield from _code(f"\n{wording.declaration(subject.conventions)}", 2)
    if len(subject.configurations) > 1:
        yield Text()
        for each in subject.configurations:
            yield from _prose(f"{each.label}: {wording.VERDICTS[each.verdict]}", 2, _STYLES[each.verdict])
            yield from _prose(each.summary, 4) if each.summary else ()
            yield from _code(wording.declaration(each.conventions), 4)


def _subject(subject: SubjectReport, verbose: bool) -> Iterator[Text]:
    yield from _heading(subject)
    if subject.error:
        yield from _prose(subject.error, 2)
    for entry in [[each] for each in subject.findings] if verbose else wording.entries(subject.findings):
        yield Text()
        yield from _entry(entry, verbose)
    if facts := [
        *wording.scope(subject, None if verbose else 3),
        *(wording.figures(subject) if verbose else ()),
    ]:
        if subject.findings or subject.error:
            yield Text()
        yield from _labelled(facts, 2)
    if verbose:
        yield from _table(subject)
        yield from _conventions(subject)


def _ending(report: Results, verbose: bool) -> Iterator[Text]:
    """The verdicts again, since the end is what stays on the screen."""
    if report.differences:
        yield from _prose(
            f"Differences from the baseline {report.baseline}", style=f"bold {_STYLES['fails']}"
        )
        for each in report.differences:
            yield from _prose(f"{each.subject}: {each.message}", 2, label=f"{each.kind}: ")
        yield from _prose("If they are meant, record them with --write-baseline.\n", 2, "dim")
    unknown = [each for subject in report.subjects for each in subject.findings if not each.known]
    if unknown and not verbose:
        yield from _prose("For the numbers, and a script that reproduces each fault, add -v.", style="dim")
    if diagnosis := next((each.diagnosis for each in unknown if each.diagnosis), None):
        yield from _prose(f"To read about a fault: alphabar explain {diagnosis}", style="dim")
    if len(report.subjects) > 1 and not report.ok:
        for subject in report.subjects:
            yield from _heading(subject)
    passing = "known" if any(each.findings for each in report.subjects) else "conforms"
    style = _STYLES[(passing, "fails", "error")[report.exit_status]]
    yield from _prose(wording.closing(report), style=f"bold {style}")


def render(report: Results, verbose: bool = False) -> Text:
    sections = [*(_subject(subject, verbose) for subject in report.subjects), _ending(report, verbose)]
    return Text("\n\n").join(Text("\n").join(lines) for lines in sections)
