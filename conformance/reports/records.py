"""The data of a report, from which every output is rendered.

Steps are counted as the subject counts them. A number that is not finite is the text "nan", "inf" or "-inf".
"""

import math
import sys
from typing import Any, Final, Literal, cast

from msgspec import Struct

FORMAT: Final = 1

Value = float | Literal["nan", "inf", "-inf"]
Verdict = Literal["conforms", "fails", "error"]
Grade = Literal["accurate", "conformant"]
Change = Literal["new", "changed", "spread", "fixed", "lost coverage", "does not fit"]


def value(number: float) -> Value:
    return float(number) if math.isfinite(number) else cast(Value, str(float(number)))


class Worst(Struct, kw_only=True):
    """The value that lies farthest outside its budget."""

    case: str
    dtype: str
    output: str
    inputs: dict[str, Value | int]
    got: Value
    want: Value
    allowed: Value


class Site(Struct, kw_only=True):
    """One failing case, in enough detail that a baseline can tell when the fault changes or spreads."""

    key: str  # configuration, operation, case and dtype
    rows: list[tuple[int, int]] = []  # inclusive ranges of the rows (or step counts) that fail
    clear_rows: list[tuple[int, int]] = []  # those that fail by over twice the budget
    signature: list[float] = []  # projections of error over budget; rounding moves each by less than 1
    digest: str = ""  # of what is exact: an exception's type, a list of steps, where the NaNs are
    edition: int = 2  # of the cases, in which this one last changed

    def __post_init__(self) -> None:
        # An error can be too many budgets for a float, and JSON has no word for that.
        self.signature = [x if math.isfinite(x) else sys.float_info.max for x in self.signature]

    @property
    def estimated(self) -> bool:
        """It rests on statistics. Then the signature has measures of its own, after any projections."""
        return len(self.signature) not in (0, 4)

    @property
    def borderline(self) -> bool:
        """It fails by so little, in each row and in all together, that it may come and go."""
        return bool(self.rows) and not self.clear_rows and not (self.estimated and self.signature[-1] > 1)


class Finding(Struct, kw_only=True):
    """One cause, with everything that follows from it."""

    id: str
    op: str
    diagnosis: str | None
    message: str  # one plain sentence
    effect: str = ""  # what it does to a sample
    when: str = ""  # the steps, step counts or settings at which it happens
    remedy: str = ""  # the change that mends it
    requirement: str = ""
    equation: str = ""
    settings: list[str] = []  # the configurations that show it; empty for a subject that has only one
    dtypes: list[str] = []
    bad_values: int = 0
    worst: Worst | None = None
    consequences: list[str] = []
    reproduction: str = ""
    sites: list[Site] = []
    known: bool = False  # the baseline in use records it, unchanged
    reason: str = ""  # the baseline's reason


class Coverage(Struct, kw_only=True):
    """How one operation fared in one dtype ("" where it has none) and one configuration."""

    configuration: str
    op: str
    requirement: str
    dtype: str
    status: Literal["accurate", "conformant", "fails", "not tested"]
    checked: int = 0
    not_judged: int = 0
    findings: list[str] = []
    note: str = ""


class Curve(Struct, kw_only=True):
    """Error over the conformant budget against the step, the worst in each stretch of steps."""

    op: str
    dtype: str
    schedule: str
    t: list[int]
    ratio: list[Value]


class LevelCurve(Struct, kw_only=True):
    """The share of noise, σ / (α + σ), at each model call of one run and then in its result."""

    configuration: str
    steps: int
    labelled: list[Value]  # what the label claims
    actual: list[Value]  # what the input has


class Configuration(Struct, kw_only=True):
    label: str
    verdict: Verdict
    conventions: dict[str, Any]
    summary: str = ""  # what it is, in a line


class SubjectReport(Struct, kw_only=True):
    name: str
    verdict: Verdict
    summary: str = ""  # what it is, in a line; may be empty where there are many configurations
    grade: Grade | None = None
    conventions: dict[str, Any] = {}  # declared and detected; those that all configurations share
    values_checked: int = 0
    findings: list[Finding] = []
    values_not_judged: int = 0
    schedule_verdict: Verdict | None = None  # None: nothing of the kind was checked
    formula_verdict: Verdict | None = None
    error: str = ""  # why the verdict is "error"
    notes: list[str] = []
    versions: dict[str, str] = {}
    device: str = "cpu"
    compiled: bool = False
    configurations: list[Configuration] = []
    coverage: list[Coverage] = []
    curves: list[Curve] = []
    levels: list[LevelCurve] = []
    order: float | None = None  # the measured order of convergence
    left_out: list[str] = []  # the classes of a library that were not checked, each with its reason

    @property
    def fails_as_known(self) -> bool:
        """It fails, and only in ways that the baseline records."""
        return self.verdict == "fails" and bool(self.findings) and all(each.known for each in self.findings)


class Difference(Struct, kw_only=True):
    """One way in which a run departs from the baseline in use."""

    subject: str
    kind: Change
    message: str


class Results(Struct, kw_only=True):
    format: Literal[1]
    subjects: list[SubjectReport]
    alphabar: str = ""
    spec: str = ""
    baseline: str = ""  # the file in use
    differences: list[Difference] = []  # any makes the baseline stale

    @property
    def exit_status(self) -> int:
        if not self.subjects or any(each.verdict == "error" for each in self.subjects):
            return 2
        failing = any(each.verdict == "fails" and not each.fails_as_known for each in self.subjects)
        return 1 if failing or self.differences else 0

    @property
    def ok(self) -> bool:
        return self.exit_status == 0

    def __bool__(self) -> bool:
        """So that `assert alphabar.check(Mine)` cannot pass by mistake."""
        return self.ok
