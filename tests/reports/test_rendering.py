"""The terminal's text, JUnit XML and the HTML page."""

import ast
import graphlib
import json
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree as ET

import msgspec
import pytest

from alphabar.conformance.baselines import baseline, comparison
from alphabar.conformance.reports import html, json_text, junit, plots, terminal
from alphabar.conformance.reports.report import LevelCurve, Report, Site

ODD = "<script>alert('&')</script> [bold red]x[/] {{ 7 * 7 }} ]]> \x1b[2J\x00\r\x9b\udc80\uffff"
ODD_AS_TEXT = r"<script>alert('&')</script> [bold red]x[/] {{ 7 * 7 }} ]]> \x1b[2J\x00\r\x9b\udc80\uffff"


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html.render(report))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def xml(report):
    return ET.fromstring(junit.render(report).encode())


def cases(report, suite):
    found = xml(report)[suite].iter("testcase")
    return {case.get("name"): "passed" if case[0].tag == "system-out" else case[0].tag for case in found}


TEXTS = {
    "terminal": lambda report: " ".join(terminal.render(report, verbose=True).plain.split()),
    "junit": lambda report: " ".join(
        word for e in xml(report).iter() for word in " ".join([e.text or "", *e.attrib.values()]).split()
    ),
    "html": lambda report: Page(report).text,
}
every_output = pytest.mark.parametrize("text_of", TEXTS.values(), ids=TEXTS)


@every_output
def test_every_output_tells_the_whole_finding(everything, text_of):
    (finding,) = everything.subjects[1].findings
    finding.effect, finding.when, finding.remedy = "it blurs", "at each step", "read the entry before"
    everything.subjects[1].values_not_judged = 7
    text = text_of(everything)
    worst = finding.worst
    numbers = f"got {worst.got:.9g}, want {worst.want:.9g}, allowed ±{worst.allowed:.3g}"
    parts = [finding.id, finding.message, finding.equation, numbers, f"t = {worst.inputs['t']}"]
    parts += [*finding.consequences, *finding.reproduction.splitlines(), "not checked", "7 not judged"]
    parts += [finding.effect, finding.when, finding.remedy]
    parts += ["(grade: accurate)", "fails, with 1 finding", everything.subjects[2].error]
    assert [part for part in parts if part not in text] == []


@every_output
def test_a_known_fault_is_never_shown_as_conforming(report, text_of):
    del report.subjects[0]
    known = baseline.record(report)
    known.subjects[0].findings[0].reason = "upstream bug 12"
    comparison.apply(report, known, "known.json")
    text = text_of(report)
    assert report.ok
    assert "fails, with 1 known fault" in text
    assert "upstream bug 12" in text
    assert "Conforms" not in text


@every_output
def test_a_stale_baseline_is_shown(report, text_of):
    known = baseline.record(report)
    known.subjects[1].findings.clear()
    comparison.apply(report, known, "known.json")
    assert f"new: {report.subjects[1].name}: shifted-table" in text_of(report)


@pytest.fixture
def odd(report):
    """Odd text wherever a subject can put text."""
    subject = report.subjects[1]
    finding, row = subject.findings[0], subject.coverage[0]
    subject.name = finding.message = finding.reproduction = row.note = row.configuration = ODD
    subject.notes, subject.versions, finding.settings = [ODD], {ODD: ODD}, [ODD]
    finding.effect = finding.when = finding.remedy = subject.summary = ODD
    subject.left_out = [ODD]
    subject.levels = [LevelCurve(configuration=ODD, steps=1, labelled=[1.0, 0.0], actual=[1.0, 0.0])]
    subject.curves[0].dtype = '"><script>'
    return report


@every_output
def test_users_text_stays_text(odd, text_of):
    text = " ".join(text_of(odd).split())
    assert text.count(ODD_AS_TEXT) >= 6
    assert not re.search("[\x00\r\x1b\x9b\udc80\uffff]", text)


def test_json_keeps_users_text_exactly(odd):
    odd.subjects[0].notes = ["[\n 1,\n 2\n]"]
    saved = json_text.render(odd).encode(errors="backslashreplace")
    assert msgspec.convert(json.loads(saved), Report) == odd


def test_json_holds_no_number_that_json_lacks(report):
    report.subjects[1].findings[0].sites = [Site(key="huge", signature=[float("inf"), float("nan")])]
    assert msgspec.json.decode(json_text.render(report), type=Report) == report


def test_the_printed_conventions_can_be_pasted(report):
    line = next(
        line
        for line in terminal.render(report, True).plain.splitlines()
        if line.startswith("  conventions = ")
    )
    assert ast.literal_eval(line.partition("=")[2].strip()) == report.subjects[0].conventions


def test_junit_has_a_case_for_each_check_and_true_totals(everything):
    right, wrong = cases(everything, 0), cases(everything, 1)
    assert (right["POST-1 q_posterior [float32]"], right["DDIM-1 ddim_step"]) == ("passed", "skipped")
    assert (wrong["POST-1 q_posterior [float32]"], wrong["FWD-2 q_sample [float32]"]) == ("failure", "passed")
    assert cases(everything, 2) == {"verdict": "error"}
    results = [*right.values(), *wrong.values(), "error"]
    totals = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    assert xml(everything).attrib == {"name": "alphabar", "tests": str(len(results))} | {
        name: str(results.count(tag)) for name, tag in totals.items()
    }


def test_junit_skips_a_known_fault_and_fails_a_stale_baseline(report):
    known = baseline.record(report)
    comparison.apply(report, known, "known.json")
    assert cases(report, 1)["POST-1 q_posterior [float32]"] == "skipped"
    assert xml(report).get("failures") == "0"
    known.subjects[0].coverage["sample | float32"] = 100
    comparison.apply(report, known, "known.json")
    assert cases(report, 2) == {"is current": "failure"}


def test_junit_fails_a_report_that_has_only_the_required_fields():
    finding = {"id": "a", "op": "q_sample", "diagnosis": None, "message": "wrong"}
    subjects = [{"name": "x", "verdict": "fails", "findings": [finding]}, {"name": "y", "verdict": "fails"}]
    assert xml(msgspec.convert({"format": 1, "subjects": subjects}, Report)).get("failures") == "2"


def test_the_page_is_self_contained(odd):
    page = Page(odd)
    assert not {tag for tag, _ in page.tags} & {"script", "link", "img", "iframe", "object"}
    assert not re.search(r"url\(|@import", page.text)
    links = {each["href"] for _, each in page.tags if "href" in each}
    assert links == {f"#{each['id']}" for _, each in page.tags if "id" in each} != set()


def test_the_page_draws_every_curve_and_marks_each_fault(report):
    curves = [curve for subject in report.subjects for curve in subject.curves]
    curves[0].ratio[:4] = ["nan", "inf", 0.0, 1e300]
    tags = Page(report).tags
    lines = [each["points"].split() for tag, each in tags if tag == "polyline"]
    assert sorted(map(len, lines)) == sorted(len(curve.t) for curve in curves)
    assert all(plots.TOP <= float(point.split(",")[1]) <= plots.BOTTOM for line in lines for point in line)
    marks = [float(each["cy"]) for tag, each in tags if tag == "circle"]
    assert len(marks) == sum(not float(ratio) <= 1 for curve in curves for ratio in curve.ratio) > 3
    assert max(marks) <= plots.height_of(1.0)


def test_the_page_leads_with_the_findings(everything):
    headings = re.findall(r"<h2>(\w+)", html.render(everything))
    assert headings == ["Findings", "What", "Each"]


def test_the_page_plots_the_true_noise_against_the_labelled(report):
    labelled = [1.0, 0.5, 0.25, 0.0]
    runs = {"right": labelled, "early": [1.0, 0.5, 0.25, 0.2], "broken": [1.0, 0.5, "nan", "nan"], "none": []}
    subject = report.subjects[0]
    subject.levels = [
        LevelCurve(configuration=k, steps=3, labelled=labelled, actual=x) for k, x in runs.items()
    ]
    broken, early, right = plots.levels(subject)
    assert [plot.title for plot in (broken, early, right)] == [
        "broken, N = 3",
        "early, N = 3",
        "right, N = 3",
    ]
    actual, claimed = (line.points for line in early.lines)
    assert actual[:3] == claimed[:3]
    assert (claimed[0], claimed[3]) == ((plots.LEFT, plots.TOP), (plots.RIGHT, plots.BOTTOM))
    assert actual[3] == (plots.RIGHT, pytest.approx(0.8 * plots.BOTTOM + 0.2 * plots.TOP))
    assert [len(line.points) for line in broken.lines] == [2, 4]
    page = Page(report)
    assert "Widest gap at the result: labelled 0.00% noise, has 20.00%" in page.text
    assert "They agree" in right.remark
    assert sum(tag == "g" and each["data-line"] == "actual" for tag, each in page.tags) == 3


def test_no_module_of_the_reports_imports_in_a_circle():
    imports = {}
    for path in Path(terminal.__file__).parent.glob("*.py"):
        nodes = [node for node in ast.walk(ast.parse(path.read_bytes())) if getattr(node, "level", 0) == 1]
        imports[path.stem] = {node.module or alias.name for node in nodes for alias in node.names}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index("records") < order.index("terminal") < order.index("report")
