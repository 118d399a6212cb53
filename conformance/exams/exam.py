"""The record of checking one configuration of a subject."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .. import conventions
from ..cases import vectors
from ..cases.case import Case
from ..cases.judge import Judgement
from ..conventions import DEFAULTS, Conventions
from ..dtypes import Array
from ..ops import TABLES
from ..oracle.schedules import STANDARD
from ..oracle.tables import Schedule
from ..reports.report import Curve, Site, Worst
from ..subjects.driver import Driver
from ..subjects.messages import Create, Description, Reply


@dataclass(eq=False)
class Symptom:
    """One thing that went wrong in one case. Findings are groups of these."""

    op: str
    case: str
    dtype: str
    diagnosis: str | None
    message: str
    kind: str = "value"  # tells undiagnosed causes apart
    bad_values: int = 0
    worst: Worst | None = None
    site: Site = field(default_factory=lambda: Site(key=""))
    coarse_site: Site | None = None  # of an estimate: what still holds if its draws are not independent
    reproduce: Callable[[], str] = str
    merit: tuple[float, ...] = ()  # as the example to show; the greatest wins
    root: Symptom | None = None  # what this is a consequence of


@dataclass
class Tally:
    checked: int = 0
    not_judged: int = 0
    inaccurate: int = 0
    skipped: dict[str, int] = field(default_factory=dict)  # cases, by the reason


@dataclass(eq=False)
class Exam:
    driver: Driver
    index: int
    part: Description
    dtypes: tuple[str, ...]
    command: str | None  # the program, if the subject is one
    compile: bool
    abandoned: set[str]  # methods that crashed or hung, in any configuration
    current_check: str = ""
    own_schedule: Schedule | None = None
    symptoms: list[Symptom] = field(default_factory=list)
    tallies: dict[tuple[str, str], Tally] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    detected: Conventions = field(default_factory=dict)
    detected_in: dict[str, str] = field(default_factory=dict)
    judgements: dict[str, list[Judgement]] = field(default_factory=dict)
    noise_signs: dict[str, float | None] = field(default_factory=dict)  # None: not intercepted
    dependent_noise: set[str] = field(default_factory=set)  # the methods whose draws are not independent
    lists: dict[tuple[str, int], Array | None] = field(default_factory=dict)
    unbuildable: set[str] = field(default_factory=set)

    def declared(self, op: str) -> Conventions:
        return conventions.seen_by(op, self.part.conventions)

    def conventions(self, op: str) -> Conventions:
        return DEFAULTS | self.declared(op)

    def names(self, method: str, argument: str) -> bool:
        """Whether the method is to be given that argument."""
        if argument == "fraction" and argument in self.part.optional.get(method, ()):
            return self.declared(method).get("variance", "learned") in conventions.LEARNED
        return argument in self.part.methods.get(method, ())

    def step(self, level: Any) -> Any:
        """A level, as the subject counts it."""
        return level - 1 + self.part.first_step

    def step_name(self, level: int) -> str:
        return "clean data" if level == 0 else str(self.step(int(level)))

    def shape(self, row: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of a row, at the rank that the subject needs."""
        rank = (self.part.data_rank or len(row) + 1) - 1
        if rank >= len(row):
            return (*[1] * (rank - len(row)), *row)
        return (int(np.prod(row[: len(row) - rank + 1])), *row[len(row) - rank + 1 :])

    def schedule(self, name: str) -> Schedule:
        """The standard schedule of that name, or the subject's own if it has a fixed one."""
        return self.own_schedule or vectors.schedules()[name]

    def swept_schedules(self) -> list[Schedule]:
        names = STANDARD if self.part.sweep_schedules is None else self.part.sweep_schedules
        return list(dict.fromkeys(map(self.schedule, names)))

    def creation(self, schedule: Schedule | None, dtype: str, fresh: bool = False) -> Create:
        tables = {} if schedule is None else {"betas": schedule.betas, "alpha_bars": schedule.alpha_bar[1:]}
        named = {name: table for name, table in tables.items() if name in self.part.constructor}
        return Create(
            self.index, "" if schedule is None else schedule.name, dtype, named, self.current_check, fresh
        )

    def select(self, schedule: Schedule, dtype: str) -> bool:
        """Make the instance for this schedule the current one. If that fails, record why."""
        if schedule.name in self.unbuildable or "constructor" in self.abandoned:
            return False
        request = self.creation(schedule, dtype)
        if self.driver.holds(request):
            return True
        reply = self.driver.create(request)
        if reply.changed:
            message = f"the constructor changes its argument `{reply.changed[0]}`"
            self.record(Symptom("state", "constructor", "", "mutates-state", message))
        if reply.outcome == "ok":
            return True
        self.unbuildable.add(schedule.name)
        # β̃_2 is a common part of the tables, and one step has none.
        if reply.outcome in ("unsupported", "refused") or (
            len(schedule) == 1 and reply.outcome == "exception"
        ):
            self.note(
                f"not tested on the {schedule.name} schedule, which the constructor refuses: {reply.message}"
            )
        else:
            self.broke("constructor", schedule.name, "", reply, f"on the {schedule.name} schedule")
        return False

    def broke(self, op: str, case: str, dtype: str, reply: Reply, where: str) -> Symptom:
        """Record a call that gave no usable answer."""
        if reply.fatal:
            self.abandoned.add(op)
        kind = "exception" if reply.outcome == "refused" else reply.outcome
        forms = {"exception": "raises {what} {where}", "protocol": "breaks the protocol: {what}"}
        message = f"{op} " + forms.get(kind, "fails {where}: {what}").format(what=reply.message, where=where)
        site = Site(
            key="", digest=digest(kind, reply.message.partition(":")[0] if kind == "exception" else "")
        )
        return self.record(Symptom(op, case, dtype, None, message, kind, site=site))

    def record(self, symptom: Symptom) -> Symptom:
        names = (self.part.label, symptom.op, symptom.case.removeprefix(symptom.op + "/"), symptom.dtype)
        symptom.site.key = " | ".join(filter(None, names))
        self.tally(symptom.op, symptom.dtype)
        self.symptoms.append(symptom)
        return symptom

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def tally(self, op: str, dtype: str) -> Tally:
        return self.tallies.setdefault((op, dtype), Tally())

    def skip(self, op: str, dtype: str, reason: str) -> None:
        skipped = self.tally(op, dtype).skipped
        skipped[reason] = skipped.get(reason, 0) + 1

    def count(self, judgement: Judgement) -> None:
        case = judgement.trial.case
        tally = self.tally(case.op.name, "" if case.op.name in TABLES else judgement.trial.dtype)
        judged = int(judgement.judged.sum())
        tally.checked += judged
        tally.not_judged += judgement.judged.size - judged
        tally.inaccurate += int(judgement.inaccurate.sum())

    def symptoms_of(self, *ops: str) -> list[Symptom]:
        return [symptom for symptom in self.symptoms if symptom.op in ops]

    def where(self, case: Case, row: int) -> str:
        """Names a row in a sentence."""
        if "t" not in case.op.others:
            return f"on the {case.schedule.name} schedule"
        start, end = self.step_name(case.t[row]), self.step_name(case.s[row])
        plain = not case.op.is_step or (case.t[row] - case.s[row] == 1 and case.s[row] > 0)
        return f"at step {start}" if plain else f"in the step from {start} to {end}"


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
