"""A subject's coverage, summed over its configurations into a table of check by dtype."""

from dataclasses import dataclass

from .records import Coverage, Finding, SubjectReport

# A cell shows the first of these that any of its configurations has.
_PRECEDENCE = ("fails", "known", "conformant", "accurate", "not tested")

Row = tuple[str, str, bool]  # the requirement, the check, and whether it runs in a dtype


@dataclass(frozen=True)
class Cell:
    """How some rows of the coverage fared together."""

    status: str
    checked: int
    not_judged: int
    findings: list[Finding]
    notes: list[str]
    partial: bool  # a configuration that fails the check elsewhere did not run here

    @property
    def word(self) -> str:
        if self.status not in ("accurate", "conformant"):
            return self.status
        return "partial" if self.partial else "passes"


def cell(subject: SubjectReport, rows: list[Coverage], failing: frozenset[str] = frozenset()) -> Cell:
    """`failing` has the configurations that must be among the rows for a pass to mean anything."""
    known = {each.id for each in subject.findings if each.known}
    statuses = [
        "known" if row.status == "fails" and row.findings and known >= {*row.findings} else row.status
        for row in rows
    ]
    ids = {name for row in rows for name in row.findings}
    return Cell(
        min(statuses, key=_PRECEDENCE.index, default="not tested"),
        sum(row.checked for row in rows),
        sum(row.not_judged for row in rows),
        [each for each in subject.findings if each.id in ids],
        list(dict.fromkeys(row.note for row in rows if row.note)),
        bool(failing - {row.configuration for row in rows if row.status != "not tested"}),
    )


@dataclass(frozen=True)
class Matrix:
    dtypes: list[str]  # finest first
    rows: dict[Row, dict[str, Cell]]  # the cells that were tested, by dtype; "" where there is none
    totals: dict[str, Cell]  # of every check, tested or not

    def dtypes_of(self, op: str) -> list[str]:
        ran = {dtype for (_, name, _), cells in self.rows.items() if name == op for dtype in cells}
        return [dtype for dtype in self.dtypes if dtype in ran]


def matrix(subject: SubjectReport) -> Matrix:
    """The checks that run in a dtype come first."""
    by_op: dict[str, list[Coverage]] = {}
    for row in sorted(subject.coverage, key=lambda row: not row.dtype):
        by_op.setdefault(row.op, []).append(row)
    rows: dict[Row, dict[str, Cell]] = {}
    for op, every in by_op.items():
        failing = frozenset(row.configuration for row in every if row.status == "fails")
        for dtype in dict.fromkeys(row.dtype for row in every if row.status != "not tested"):
            here = cell(subject, [row for row in every if row.dtype == dtype], failing)
            rows.setdefault((every[0].requirement, op, bool(dtype)), {})[dtype] = here
    dtypes = sorted({dtype for cells in rows.values() for dtype in cells if dtype}, reverse=True)
    return Matrix(dtypes, rows, {op: cell(subject, every) for op, every in by_op.items()})
