"""Turns a subject into pytest items.

    import alphabar
    from model import Mine

    test_mine = alphabar.conformance_tests(Mine)

It is loaded by that call and has no entry point, so a project that does not use it never imports it.
Collecting the items calls no method of the subject.
"""

import contextlib
import functools
import traceback
from collections.abc import Callable
from typing import Any

import pytest

from .entry import check, listed
from .errors import CannotRun
from .ops import ARGUMENTS, requirement_of
from .reports import wording
from .reports.matrix import cell
from .reports.outcomes import Outcome, of_baseline, of_cell, of_findings
from .reports.report import Report
from .runner import methods_of


def conformance_tests(subject: Any = None, /, **options: Any) -> Callable[..., None]:
    """A test function with an item for the verdict, and one for each method. Assign it to a `test_` name.

    The subject and the options are those of `alphabar.check`. The check runs once in each process.
    """
    commands = listed(options.get("command"))
    if len(commands) + (subject is not None) != 1 or isinstance(subject, list | tuple):
        raise CannotRun("conformance_tests takes one subject, or one command")
    methods, told = _methods(subject, commands[0] if commands else None), False

    @functools.cache
    def run() -> Report | Outcome:
        """An outcome stands for a run without a verdict."""
        try:
            report = check(*([] if subject is None else [subject]), **options)
        except CannotRun as error:
            return Outcome("error", str(error))
        except Exception:  # kept, so that the next item does not run the check again
            return Outcome("error", traceback.format_exc())
        return Outcome("error", str(report)) if report.exit_status == 2 else report

    items = [pytest.param(name, id=f"{requirement_of(name)[0]}-{name}") for name in methods]

    @pytest.mark.parametrize("item", ["verdict", *(["baseline"] if options.get("baseline") else []), *items])
    def test(item: str) -> None:
        nonlocal told
        result = run()
        if isinstance(result, Report):
            _conclude(_outcome(result, item, methods))
        elif told and item != "verdict":
            _conclude(Outcome("skipped", "not tested, for the reason that an earlier item failed with"))
        else:  # the first item to run, so that no selection of them can pass
            told = True
            _conclude(result)

    return test


def _methods(subject: Any, command: str | None) -> list[str]:
    """A subject that does not show its methods, such as a name, is loaded to ask for them."""
    found = {name for name in ARGUMENTS if callable(getattr(subject, name, None))}
    with contextlib.suppress(CannotRun):  # the verdict says why it cannot be loaded
        found = found or methods_of(command or subject, command)
    return [name for name in ARGUMENTS if name in found]


def _outcome(report: Report, item: str, methods: list[str]) -> Outcome:
    (subject,) = report.subjects
    if item == "baseline":
        return of_baseline(report)
    if item != "verdict":
        return of_cell(cell(subject, [row for row in subject.coverage if row.op == item]))
    if report.ok:
        return of_findings(subject.findings) if subject.findings else Outcome("passed", str(report))
    unshown = of_findings([each for each in subject.findings if each.op not in methods and not each.known])
    return Outcome("failed", wording.gist(report), f"{report}\n\n{unshown.text}".strip())


def _conclude(outcome: Outcome) -> None:
    message = wording.printable(outcome.message)
    if outcome.kind == "skipped":
        pytest.skip(message)
    if outcome.kind == "known":
        pytest.xfail(message)
    if outcome.kind != "passed":
        pytest.fail(wording.printable(outcome.text) or message, pytrace=False)
    print(message)  # `pytest -rP` shows it
