"""Turns a subject into pytest items.

    import alphabar
    from model import Mine

    test_mine = alphabar.conformance_tests(Mine)

It is loaded by that call and has no entry point, so a project that does not use it never imports it.
The items are the same for every subject, so collecting them runs nothing and xdist's workers agree on them.
"""

import functools
from collections.abc import Callable
from typing import Any

import pytest

from .entry import check
from .errors import CannotRun
from .ops import OPS, OTHER_CHECKS, requirement_of
from .reports import wording
from .reports.matrix import cell
from .reports.outcomes import Outcome, of_baseline, of_cell, of_findings
from .reports.report import Report

# A constructor is not tested by itself: its faults fail the verdict.
_CHECKS = [name for name in (*OPS, *OTHER_CHECKS) if name != "constructor"]


def conformance_tests(subject: Any = None, /, **options: Any) -> Callable[..., None]:
    """A test function with an item for each check, and one for the verdict. Assign it to a `test_` name.

    The subject and the options are those of `alphabar.check`. The check runs once in each process.
    """
    if (subject is None) == (not options.get("command")) or isinstance(subject, list | tuple):
        raise CannotRun("conformance_tests takes one subject, or one command")

    @functools.cache
    def run() -> Report | Exception:
        try:
            return check(*([] if subject is None else [subject]), **options)
        except Exception as error:  # kept, so that the next item does not run the check again
            return error

    items = [pytest.param(name, id=f"{requirement_of(name)[0]}-{name}") for name in _CHECKS]

    @pytest.mark.parametrize("item", [*items, *(["baseline"] if options.get("baseline") else []), "verdict"])
    def test(item: str) -> None:
        report = run()
        if isinstance(report, CannotRun):
            _conclude(Outcome("error", str(report)))
        elif isinstance(report, Exception):
            raise report
        else:
            _conclude(_outcome(report, item))

    return test


def _outcome(report: Report, item: str) -> Outcome:
    if report.exit_status == 2:  # every item, so that no selection of them can pass
        return Outcome("error", wording.gist(report))
    if item == "baseline":
        return of_baseline(report)
    if item == "verdict":
        return _verdict(report)
    outcomes = [
        of_cell(cell(each, [row for row in each.coverage if row.op == item])) for each in report.subjects
    ]
    return min(outcomes, key=lambda each: ("failed", "known", "passed", "skipped").index(each.kind))


def _verdict(report: Report) -> Outcome:
    findings = [finding for subject in report.subjects for finding in subject.findings]
    if report.ok:
        return of_findings(findings) if findings else Outcome("passed", str(report))
    unshown = of_findings([each for each in findings if each.op not in _CHECKS])
    return Outcome("failed", wording.gist(report), f"{wording.gist(report)}\n{unshown.text}".strip())


def _conclude(outcome: Outcome) -> None:
    message = wording.printable(outcome.message)
    if outcome.kind == "skipped":
        pytest.skip(message)
    if outcome.kind == "known":
        pytest.xfail(message)
    if outcome.kind != "passed":
        pytest.fail(wording.printable(outcome.text) or message, pytrace=False)
    print(message)  # `pytest -rP` shows it
