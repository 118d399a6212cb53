"""A line to one configuration of a subject, and the list of what has been seen on it."""

from dataclasses import dataclass, field
from typing import Any

from ..facts import Count, Note
from ..oracle.processes import Schedule
from ..plan.subject import Subject
from ..subjects.driver import Driver, Model
from ..subjects.messages import Calls, Create, Reply


@dataclass(frozen=True)
class Broke:
    """A call outside any case that gave no usable answer, or wrote to its arguments."""

    op: str
    case: str
    dtype: str
    reply: Reply
    where: str


def creation(
    subject: Subject, schedule: Schedule | None, dtype: str, use: str = "", fresh: bool = False
) -> Create:
    tables = {} if schedule is None else {"betas": schedule.betas, "alpha_bars": schedule.alpha_bar[1:]}
    named = {name: table for name, table in tables.items() if name in subject.constructor}
    return Create(subject.index, "" if schedule is None else schedule.name, dtype, named, use, fresh)


@dataclass
class Session:
    driver: Driver
    subject: Subject
    abandoned: set[str]  # methods that crashed or hung, in any configuration
    use: str = ""  # each use gets instances of its own, so that a method that spoils one spoils no other
    seen: list[Any] = field(default_factory=list)
    unbuildable: set[str] = field(default_factory=set)

    def create(self, schedule: Schedule, dtype: str, fresh: bool = False) -> Reply | None:
        """Make an instance for this schedule the current one. If that fails, record why."""
        if schedule.name in self.unbuildable or "constructor" in self.abandoned:
            return None
        reply = self.driver.create(creation(self.subject, schedule, dtype, self.use, fresh))
        where = f"on the {schedule.name} schedule"
        if reply.outcome == "ok":
            self.seen += [Broke("constructor", "", "", reply, where)] * bool(reply.changed)
            return reply
        self.unbuildable.add(schedule.name)
        self.abandoned |= {"constructor"} if reply.fatal else set()
        # β̃_2 is a common part of the tables, and one step has none.
        if reply.outcome in ("unsupported", "refused") or (len(schedule), reply.outcome) == (1, "exception"):
            self.seen.append(Note(f"not tested {where}, which the constructor refuses: {reply.message}"))
        else:
            self.seen.append(Broke("constructor", schedule.name, "", reply, where))
        return None

    def ready(self, op: str, schedule: Schedule, dtype: str) -> bool:
        """Whether the method can be called on this schedule now. If not, that counts as a case not run."""
        if op in self.abandoned:
            reason = "abandoned after a crash, a hang or a protocol mistake"
        elif self.driver.holds(creation(self.subject, schedule, dtype, self.use)) or self.create(
            schedule, dtype
        ):
            return True
        else:
            reason = "the subject could not be built"
        self.seen.append(Count(op, dtype, skipped=reason))
        return False

    def call(self, calls: Calls, case: str, where: str, model: Model | None = None) -> list[Reply]:
        """A crash or a hang is recorded here, whatever the call was for, and ends the replies."""
        replies = [] if calls.method in self.abandoned else self.driver.call(calls, model)
        if replies and replies[-1].fatal:
            self.abandoned.add(calls.method)
            self.seen.append(Broke(calls.method, case, calls.dtype, replies.pop(), where))
        return replies
