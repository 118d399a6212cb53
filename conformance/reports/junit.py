"""The report as JUnit XML: a suite for each subject, a case for each configuration, check and dtype."""

from collections.abc import Iterator
from xml.etree import ElementTree as ET

from . import wording
from .matrix import cell
from .outcomes import Outcome, of_baseline, of_cell, of_findings
from .records import Results, SubjectReport

_TAGS = {"failed": "failure", "error": "error", "skipped": "skipped", "known": "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}

Cases = Iterator[tuple[str, Outcome]]


def _element(parent: ET.Element, tag: str, text: str = "", **attributes: str) -> ET.Element:
    element = ET.SubElement(parent, tag, {key: wording.printable(x) for key, x in attributes.items()})
    element.text = wording.printable(text) or None
    return element


def _cases(subject: SubjectReport) -> Cases:
    for row in subject.coverage:
        setting = ", ".join(filter(None, (row.configuration, row.dtype)))
        name = " ".join(filter(None, (row.requirement, row.op, setting and f"[{setting}]")))
        yield name, of_cell(cell(subject, [row]))
    placed = {name for row in subject.coverage if row.status == "fails" for name in row.findings}
    for finding in subject.findings:
        if finding.id not in placed:
            yield finding.id, of_findings([finding])
    if subject.verdict == "error":
        yield "verdict", Outcome("error", subject.error or wording.verdict(subject))
    elif subject.verdict == "fails" and not subject.findings:
        yield "verdict", Outcome("failed", wording.verdict(subject))


def _count(element: ET.Element) -> None:
    element.set("tests", str(len(element.findall(".//testcase"))))
    for attribute, tag in _COUNTS.items():
        element.set(attribute, str(len(element.findall(f".//testcase/{tag}"))))


def _suite(root: ET.Element, name: str, properties: list[tuple[str, str]], cases: Cases) -> None:
    suite = _element(root, "testsuite", name=name)
    listed = _element(suite, "properties")
    for key, value in properties:
        _element(listed, "property", name=key, value=value)
    for title, outcome in cases:
        case = _element(suite, "testcase", classname=name, name=title)
        if outcome.kind == "passed":
            _element(case, "system-out", outcome.message)
        else:
            _element(case, _TAGS[outcome.kind], outcome.text or outcome.message, message=outcome.message)
    _count(suite)


def render(report: Results) -> str:
    root = ET.Element("testsuites", name="alphabar")
    for subject in report.subjects:
        properties = [("verdict", wording.verdict(subject)), ("conventions", repr(subject.conventions))]
        properties += [*wording.scope(subject), *wording.figures(subject)]
        _suite(root, subject.name, properties, _cases(subject))
    if report.baseline or report.differences:
        _suite(root, "baseline", [("file", report.baseline)], iter([("is current", of_baseline(report))]))
    if not report.subjects:
        _suite(root, "alphabar", [], iter([("verdict", Outcome("error", wording.conclusion(report)))]))
    _count(root)
    ET.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ET.tostring(root, encoding="unicode")}\n'
