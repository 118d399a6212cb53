"""Writes a short script that fails while a fault is there. A known library's needs only that library.

Where no short script is sure to fail, the text is empty, and the check itself is the reproduction.
"""

import shlex
from collections.abc import Sequence

import numpy as np

from ..compare.comparison import STANDARD_ERRORS, Answers, Comparison
from ..dtypes import Array
from ..observe import calls
from ..oracle.processes import Schedule
from ..oracle.spacings import coverage
from ..plan.case import NOISE_COLUMN, Case
from ..plan.runs import Run
from ..plan.subject import Subject
from ..subjects import shell
from . import loop_scripts
from .scripts import assertion, call, case_call, for_command, numbers, preamble

_COPIES = 1_000_000
_MOST_ROWS = 32


def _too_long(case: Case, rows: Array) -> bool:
    return len(rows) > _MOST_ROWS or (case.op.name == "path_terms" and len(case.schedule) > 12)


def of_call(subject: Subject, case: Case, dtype: str, rows: Array) -> str:
    """For a call that raises, or returns something unusable."""
    if subject.command:
        return (
            for_command(subject, case, dtype, rows, "there should be a result")
            if len(rows) <= _MOST_ROWS
            else ""
        )
    if _too_long(case, rows):
        return ""
    shape = (len(rows),) if case.op.per_row else (len(rows), *subject.shape(case.shape))
    result = {"q_posterior": "got[0]", "path_terms": "next(iter(got.values()))"}.get(case.op.name, "got")
    check = f"assert tuple({result}.shape) == {shape}, {result}.shape"
    return "\n".join(
        [*preamble(subject, case.schedule, dtype), *case_call(subject, case, dtype, rows, None, None), check]
    )


def _rows(subject: Subject, case: Case, row: int, elementwise: bool) -> Array:
    """The one row where a formula is at fault, and otherwise the batch that it was asked in."""
    if elementwise or case.op.name not in subject.methods:
        return np.array([row])
    return next(rows for rows in calls.batches(subject, case) if row in rows)


def is_short(subject: Subject, comparison: Comparison, row: int, elementwise: bool) -> bool:
    """Whether `of_value` shows this failure exactly, in a few lines."""
    if comparison.case.past is not None:
        return loop_scripts.can_show(subject, comparison, row)
    rows = _rows(subject, comparison.case, row, elementwise)
    return comparison.answers.standard_error is None and len(rows) <= 4


def of_value(
    subject: Subject,
    comparison: Comparison,
    row: int,
    column: int,
    elementwise: bool,
    earlier: Sequence[tuple[Answers, str]] = (),
) -> str:
    answers, case = comparison.answers, comparison.case
    if case.past is not None:
        return loop_scripts.of_step(subject, comparison, row)
    want, allowed = float(comparison.want[row, column]), float(comparison.allowed[row, column])
    output, rows, errors = (
        answers.output_at(column),
        _rows(subject, case, row, elementwise),
        answers.standard_error,
    )
    place = int(np.flatnonzero(rows == row)[0])
    if _too_long(case, rows) or (
        errors is not None and (not elementwise or comparison.ratio[row, column] < 2)
    ):
        return ""
    if subject.command:
        expected = (
            f"the {output} at row {place}, element {column % case.columns} should be {want!r} ± {allowed:.3g}"
        )
        return for_command(subject, case, answers.dtype, rows, expected)
    lines = preamble(subject, case.schedule, answers.dtype)
    if case.op.name not in subject.methods:
        return "\n".join(
            [*lines, *assertion(f"float({_table(subject, case.op.name)}[{row - len(case)}])", want, allowed)]
        )
    for other, dtype in earlier:
        lines += case_call(subject, other.case, dtype, np.array([0]), 0, other.sign)
    result = {"value": "got", "mean": "got[0]", "variance": "got[1]"}.get(output, f"got[{output!r}]")
    if errors is not None:
        lines += case_call(subject, case, answers.dtype, rows, column, None, _COPIES)
        statistic = "std" if case.inputs["noise"][row, column] else "mean"
        chance = STANDARD_ERRORS * (errors[row, column] - answers.got[row, NOISE_COLUMN] / _COPIES**0.5)
        return "\n".join(
            [*lines, *assertion(f"{numbers(subject, result)}.{statistic}()", want, allowed - chance)]
        )
    whole = case.op.per_row or not elementwise or comparison.conventions["clip"] == "dynamic"
    lines += case_call(
        subject, case, answers.dtype, rows, None if whole else column % case.columns, answers.sign
    )
    if output == "variance":  # one for each row, or in any shape that broadcasts
        index = f"{place} * {numbers(subject, result)}.size // {len(rows)}" if place else "0"
    else:
        index = str(place if case.op.per_row else place * case.columns + column if whole else 0)
    return "\n".join([*lines, *assertion(f"{numbers(subject, result)}[{index}]", want, allowed)])


def _table(subject: Subject, name: str) -> str:
    """A library's object is its `subject`, and calls ᾱ what all of them do."""
    return "subject." + ("alphas_cumprod" if subject.bodies and name == "alpha_bars" else name)


def of_list(subject: Subject, op: str, schedule: Schedule, count: int, flawed: bool) -> str:
    """For a list that is not valid, or a step count that gives none."""
    if subject.command:
        return ""
    if op == "timesteps":
        arguments = {"steps": str(count)} if subject.names(op, "steps") else {}
        lines = [*preamble(subject, schedule, subject.dtypes[0]), *call(subject, op, arguments)]
        lines += ["told = [float(t) for t in got]"]
    else:
        lines = loop_scripts.running(
            subject, Run(op, schedule, count, 1.0 if subject.names(op, "eta") else None)
        )
    if flawed:
        first, (top, bottom) = subject.first_step, map(subject.step, coverage(len(schedule), count))
        lines += ["told = sorted(set(told), key=told.index)"] * (op != "timesteps") + [
            (
                f"assert len(told) == {count} and told == sorted({{t // 1 for t in told}}, "
                "reverse=True), (len(told), told)"
            ),
            f"assert {top} <= told[0] < {len(schedule) + first} and {first} <= told[-1] <= {bottom}, told",
        ]
    return "\n".join(lines)


def of_range(subject: Subject) -> str:
    if subject.command or subject.own_schedule is None:
        return ""
    check = f"assert all(0 < beta <= 1 for beta in {_table(subject, 'betas')}[-{len(subject.own_schedule)}:])"
    return "\n".join([*preamble(subject, subject.own_schedule, subject.dtypes[0]), check])


def by_checking(subject: Subject, finding: str) -> str:
    """Where it takes statistics or a whole run to show a fault, the check itself is the reproduction."""
    options = [f"{name}={value!r}" for name, value in subject.options.items()]
    command = shlex.join(shell.anchored(subject.command or ""))
    given = ", ".join([f"command={command!r}" if command else "target", *options])
    lines = [
        *([] if command else [subject.target or "target = ...  # put your subject here"]),
        "import alphabar",
        f"(report,) = alphabar.check({given}).subjects",
        f"assert not (found := [each.message for each in report.findings if each.id == {finding!r}]), found",
        "assert report.verdict != 'error', report.error",
    ]
    return f"python - <<'END'\n{'\n'.join(lines)}\nEND" if command else "\n".join(lines)
