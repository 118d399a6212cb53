"""One configuration of a subject, as every stage sees it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..conventions import DEFAULTS, LEARNED, Conventions, seen_by
from ..oracle import schedules
from ..oracle.processes import Ladder, Schedule
from ..subjects.messages import Description
from . import vectors
from .case import Case, Tag


@dataclass(frozen=True, eq=False, kw_only=True)
class Subject(Description):
    """Its `dtypes` are those that it is checked in."""

    index: int
    command: str | None = None  # the program, if it is one
    options: dict[str, Any] = field(default_factory=dict)  # of `alphabar.check`, where not the default
    own_schedule: Schedule | None = None
    recorded: bool = False  # it is a run that was recorded elsewhere

    @property
    def has_table(self) -> bool:
        """If not, `noise_level` alone says what its labels mean."""
        return not self.fixed or self.own_schedule is not None

    def declared(self, op: str) -> Conventions:
        return seen_by(op, self.conventions)

    def assumed(self, op: str) -> Conventions:
        return DEFAULTS | self.declared(op)

    def names(self, method: str, argument: str) -> bool:
        """Whether the method is to be given that argument."""
        if argument == "fraction" and argument in self.optional.get(method, ()):
            return self.declared(method).get("variance", "learned") in LEARNED
        return argument in self.methods.get(method, ())

    def draws_noise(self, case: Case) -> bool:
        given = self.names(case.op.name, "noise") and Tag.OWN_NOISE not in case.tags
        return "noise" in case.inputs and case.eta != 0 and not given

    def step(self, level: Any) -> Any:
        """A level, as the subject counts it."""
        return level - 1 + self.first_step

    def step_name(self, level: int) -> str:
        return "clean data" if level == 0 else str(self.step(int(level)))

    def shape(self, row: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of a row, at the rank that the subject needs."""
        rank = (self.data_rank or len(row) + 1) - 1
        if rank >= len(row):
            return (*[1] * (rank - len(row)), *row)
        return (int(np.prod(row[: len(row) - rank + 1])), *row[len(row) - rank + 1 :])

    def schedule(self, name: str) -> Schedule:
        """The standard schedule of that name, or the subject's own if it has a fixed one."""
        return self.own_schedule or vectors.schedules().get(name) or schedules.named(name)

    def swept_schedules(self) -> list[Schedule]:
        names = schedules.STANDARD if self.sweep_schedules is None else self.sweep_schedules
        return list(dict.fromkeys(map(self.schedule, names)))

    def where(self, case: Case, row: int) -> str:
        """Names a row in a sentence."""
        if "t" not in case.op.others:
            return f"on the {case.schedule.name} schedule"
        if case.past is not None and (self.recorded or isinstance(case.schedule, Ladder)):
            calls = case.past.position[row] + case.past.remaining[row] + 1
            return f"after call {case.past.position[row] + 1} of {calls} of the model"
        start, end = self.step_name(case.t[row]), self.step_name(case.s[row])
        single = not case.op.is_step or (case.t[row] - case.s[row] == 1 and case.s[row] > 0)
        return f"at step {start}" if single else f"in the step from {start} to {end}"
