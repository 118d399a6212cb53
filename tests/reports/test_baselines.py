"""What a baseline passes and what it fails, site by site."""

import pytest

from alphabar.conformance.baselines import baseline, comparison
from alphabar.conformance.errors import CannotRun
from alphabar.conformance.reports import json_text
from alphabar.conformance.reports.report import Site


def site(rows=((3, 9),), clear=((4, 8),), signature=(50.0, -7.0), digest="", key="a"):
    return Site(key=key, rows=list(rows), clear_rows=list(clear), signature=list(signature), digest=digest)


def crash(digest):
    return site((), (), (), digest, "b")


def kinds(report, known):
    comparison.apply(report, known, "known.json")
    found = {each.kind for each in report.differences}
    assert report.exit_status == bool(found)
    return found


SITES = {
    "the same": ([site()], [site()], set()),
    "rounding": ([site()], [site([(2, 8)], [(3, 7)], [50.9, -7.9])], set()),
    "one more row": ([site()], [site([(3, 10)], [(4, 10)])], {"spread"}),
    "an earlier row": ([site()], [site([(0, 0), (3, 9)], [(0, 0), (4, 8)])], {"spread"}),
    "a gap is filled": ([site([(3, 5), (7, 9)], [(4, 4)])], [site()], {"spread"}),
    "one row fewer": ([site()], [site([(5, 9)], [(5, 8)])], {"fixed"}),
    "it moves": ([site()], [site([(20, 21)], [(20, 21)])], {"spread", "fixed"}),
    "a new case": ([site()], [site(), site(key="b")], {"spread"}),
    "a case is gone": ([site(), site(key="b")], [site()], {"fixed"}),
    "a borderline case comes": ([site()], [site(), site(clear=(), key="b")], set()),
    "a borderline case goes": ([site(), site(clear=(), key="b")], [site()], set()),
    "a new exception": ([site()], [site(), crash("x")], {"spread"}),
    "another exception": ([crash("x")], [crash("y")], {"changed"}),
    "a second exception in a case": ([crash("x")], [crash("x"), crash("y")], {"changed"}),
    "another size": ([site()], [site(signature=[50.0, -8.1])], {"changed"}),
    "now statistical": ([site()], [site(signature=[])], {"changed"}),
    "now NaN": ([site()], [site(digest="x")], {"changed"}),
    "one key, split": ([site([(3, 5)], [(4, 5)]), site([(6, 9)], [(6, 8)])], [site()], set()),
}


@pytest.mark.parametrize(("before", "now", "want"), SITES.values(), ids=SITES)
def test_sites(report, before, now, want):
    (finding,) = report.subjects[1].findings
    finding.sites = before
    known = baseline.record(report)
    finding.sites = now
    assert kinds(report, known) == want
    assert finding.known == (not want)
    assert report.subjects[1].verdict == "fails"


def test_a_borderline_finding_may_go_but_never_passes_unrecorded(report):
    subject = report.subjects[1]
    (finding,) = subject.findings
    finding.sites = [site(clear=())]
    with_it = baseline.record(report)
    subject.findings, subject.verdict = [], "conforms"
    without = baseline.record(report)
    assert kinds(report, with_it) == set()
    subject.findings, subject.verdict = [finding], "fails"
    assert kinds(report, without) == {"new"}


@pytest.mark.parametrize(
    ("checked", "not_judged", "lost"),
    [(2000, 0, False), (995, 5, False), (995, 0, True), (900, 100, True), (0, 0, True)],
)
def test_coverage(report, checked, not_judged, lost):
    row = report.subjects[0].coverage[0]
    row.checked, row.not_judged = 1000, 0
    known = baseline.record(report)
    row.checked, row.not_judged = checked, not_judged
    assert kinds(report, known) == ({"lost coverage"} if lost else set())


def test_a_configuration_or_a_subject_that_is_gone_is_lost_coverage(report):
    known = baseline.record(report)
    report.subjects[0].coverage[0].configuration = "another"
    assert kinds(report, known) == {"lost coverage"}
    del report.subjects[0]
    assert kinds(report, known) == {"lost coverage"}


@pytest.mark.parametrize(
    ("written", "checked", "fits"),
    [
        ("model.py:Mine", "/some where/else/model.py:Mine", True),
        ("./tests/model.py:Mine", "package.model:Mine", True),
        ("model.py", "../model.py:Mine", True),
        ("model.py:Mine", "Mine", True),
        ("a/scheduler_config.json", "/b c/a/scheduler_config.json", True),
        ("node ports/subject.mjs --v", "/usr/bin/node subject.mjs --v", True),
        ("model.py:Mine", "model.py:Other", False),
        ("model.py:Mine", "other.py:Mine", False),
        ("model.py", "Mine", False),
        ("diffusers", "monai", False),
        ("node subject.mjs --v", "node subject.mjs", False),
    ],
)
def test_which_names_fit(report, written, checked, fits):
    report.subjects[1].name = written
    known = baseline.record(report)
    report.subjects[1].name = checked
    assert kinds(report, known) == (set() if fits else {"does not fit"})


def test_an_empty_baseline_fits_nothing(report):
    del report.subjects[1]
    assert kinds(report, baseline.Baseline(format=1, subjects=[])) == {"does not fit"}


def test_an_error_is_never_baselined_away(everything):
    with pytest.raises(CannotRun, match="not written"):
        baseline.record(everything)
    entry = baseline.KnownSubject(name=everything.subjects[2].name, findings=[], coverage={})
    del everything.subjects[:2]
    comparison.apply(everything, baseline.Baseline(format=1, subjects=[entry]), "known.json")
    assert everything.exit_status == 2


def test_a_reason_survives_a_change_and_a_new_name(report):
    known = baseline.record(report)
    known.subjects[1].findings[0].reason = "upstream bug 12"
    report.subjects[1].findings[0].sites = [site()]
    report.subjects[1].name = "renamed.py:Renamed"
    assert baseline.record(report, known).subjects[1].findings[0].reason == "upstream bug 12"


def test_the_reasons_of_a_subject_that_was_not_checked_are_not_written_over(report):
    known = baseline.record(report)
    known.subjects[1].findings[0].reason = "upstream bug 12"
    del report.subjects[1]
    with pytest.raises(CannotRun, match=f"holds reasons for {known.subjects[1].name}"):
        baseline.record(report, known)


@pytest.mark.parametrize(("checked", "fits"), [("Mine", True), ("other.py", False), ("other.py:Mine", False)])
def test_a_lone_file_fits_a_lone_class(report, checked, fits):
    del report.subjects[0]
    report.subjects[0].name = "subject.py"
    known = baseline.record(report)
    report.subjects[0].name = checked
    assert kinds(report, known) == (set() if fits else {"does not fit"})


def test_the_file_has_one_order_and_short_diffs(report):
    text = json_text.render(baseline.record(report))
    report.subjects[1].findings[0].sites.reverse()
    report.subjects[1].coverage.reverse()
    assert json_text.render(baseline.record(report)) == text
    assert len(text.splitlines()) < 50 + 7 * len(report.subjects[1].findings[0].sites)
