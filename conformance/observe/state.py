"""Asks a few cases of a new instance, and of one that has taken other calls first."""

from dataclasses import dataclass

import numpy as np

from ..compare.comparison import Answers
from ..facts import Bag
from ..oracle.processes import Schedule
from ..subjects.messages import Calls
from . import loops
from .calls import ask
from .methods import Answered
from .session import Session

type Earlier = tuple[
    Answers | str, str
]  # a case, or the name of a method that takes a step count; and the dtype


@dataclass(frozen=True)
class Repeated:
    """One method's answers on a new instance, and after each set of earlier calls.

    Only if all the calls together change a bit is it asked again on a new instance, and after each call
    alone.
    """

    op: str
    first: Answers
    later: list[tuple[list[Earlier], Answers | None]]


def observe_state(session: Session) -> None:
    subject, schedule = session.subject, session.subject.schedule("uneven")
    probes: dict[str, Answers] = {}
    for each in Bag(tuple(session.seen)).of(Answered):
        case = each.answers.case
        if case.schedule is schedule and case.copies == 1 and each.op not in (*probes, *session.abandoned):
            order = np.argsort(case.t, kind="stable")  # a few rows, early steps among them
            probes[each.op] = each.answers.rows(np.unique([*order[:6], order[len(order) // 2], order[-1]]))
    # An instance that is built for one dtype is not called in another.
    dtypes = subject.dtypes[:1] if "array_dtype" in subject.constructor else subject.dtypes
    calls: list[Earlier] = [(name, dtypes[0]) for name in ("timesteps", "sample") if name in subject.methods]
    calls += [(probe, dtype) for dtype in dtypes for probe in probes.values()]

    def after(earlier: list[Earlier], asked: list[Answers]) -> list[Answers | None]:
        if session.create(schedule, dtypes[0], fresh=True) is None:
            return [None] * len(asked)
        for call, dtype in earlier:
            _disturb(session, schedule, call, dtype)
        return [ask(session, each.case, dtypes[0], each.sign).answers() for each in asked]

    firsts = [after([], [probe])[0] for probe in probes.values()]
    lasts = after(calls, list(probes.values())) if probes else []
    for (op, probe), first, last in zip(probes.items(), firsts, lasts, strict=True):
        if first is None or op in session.abandoned:
            continue
        later = [(calls, last)]
        if last is None or not np.array_equal(first.got, last.got, equal_nan=True):
            later += [(each, after(each, [probe])[0]) for each in ([], *([call] for call in reversed(calls)))]
        session.seen.append(Repeated(op, first, later))


def _disturb(session: Session, schedule: Schedule, call: Answers | str, dtype: str) -> None:
    if isinstance(call, Answers):
        ask(session, call.case, dtype, call.sign)
        return
    subject = session.subject
    count = min(max(len(schedule) // 2, 1), 10) if subject.names(call, "steps") else len(schedule)
    if call == "sample":
        loops.run_aside(session, schedule, count, dtype)
    else:
        arguments = {"steps": count} if subject.names(call, "steps") else {}
        session.call(Calls(call, dtype, [arguments]), "state", f"with N = {count}")
