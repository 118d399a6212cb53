"""A subject's coverage, summed over its configurations into a table of requirement by dtype."""

from dataclasses import dataclass

from .report import Coverage, Finding, SubjectReport

# A cell shows the first of these that any of its configurations has.
_PRECEDENCE = ("fails", "known fault", "conformant", "accurate", "not tested")
NO_DTYPE = "any dtype"


@dataclass(frozen=True)
class Cell:
    """How some rows of the coverage fared together."""

    status: str
    checked: int
    not_judged: int
    findings: list[Finding]
    notes: list[str]


def cell(subject: SubjectReport, rows: list[Coverage]) -> Cell:
    known = {each.id for each in subject.findings if each.known}
    statuses = [
        "known fault" if row.status == "fails" and row.findings and known >= {*row.findings} else row.status
        for row in rows
    ]
    ids = {name for row in rows for name in row.findings}
    return Cell(
        min(statuses, key=_PRECEDENCE.index, default="not tested"),
        sum(row.checked for row in rows),
        sum(row.not_judged for row in rows),
        [each for each in subject.findings if each.id in ids],
        list(dict.fromkeys(row.note for row in rows if row.note)),
    )


@dataclass(frozen=True)
class Matrix:
    name: str
    dtypes: list[str]
    rows: dict[tuple[str, str], dict[str, Cell]]  # by requirement and operation, then by dtype
    totals: dict[tuple[str, str], Cell]  # over all dtypes


def matrix(subject: SubjectReport) -> Matrix:
    grouped: dict[tuple[str, str], dict[str, list[Coverage]]] = {}
    for row in subject.coverage:
        grouped.setdefault((row.requirement, row.op), {}).setdefault(row.dtype or NO_DTYPE, []).append(row)
    used = {row.dtype or NO_DTYPE for row in subject.coverage if row.dtype or row.status != "not tested"}
    return Matrix(
        subject.name,
        sorted(used, key=lambda dtype: (dtype != NO_DTYPE, dtype), reverse=True),
        {key: {name: cell(subject, rows) for name, rows in by.items()} for key, by in grouped.items()},
        {key: cell(subject, [row for rows in by.values() for row in rows]) for key, by in grouped.items()},
    )
