"""Checks that no call, in any dtype, changes the results of later calls."""

import contextlib
from functools import partial

import numpy as np

from ..cases.case import Case
from ..cases.judge import Judgement, Trial, judge
from ..dtypes import Array
from ..exams import calls
from ..exams.exam import Exam, Symptom, digest
from ..exams.recording import NOISE
from ..ops import TABLES
from ..oracle.tables import Schedule
from ..reports.report import Site
from ..reproductions import reproduction
from ..subjects.messages import Calls
from .loop_runs import Setting, run_once
from .verdicts import worst_case

Earlier = tuple[Case | str, str]  # a case, or the name of a method that takes a step count; and the dtype


class _NoInstance(Exception):
    """The constructor failed, so nothing can be said about state."""


def _probes(exam: Exam) -> list[tuple[Case, Judgement]]:
    """For each method, a few rows of its first case, early steps among them."""
    probes, schedule = [], exam.schedule("uneven")
    for name, judgements in exam.judgements.items():
        usable = [j for j in judgements if j.trial.case.schedule is schedule and j.trial.case.copies == 1]
        if usable and name not in (*TABLES, "sample", *exam.abandoned):
            case = usable[0].trial.case
            order = np.argsort(case.t, kind="stable")
            probes.append((case.rows(np.unique([*order[:6], order[len(order) // 2], order[-1]])), usable[0]))
    return probes


def _disturbances(exam: Exam, cases: list[Case]) -> list[Earlier]:
    # An instance that is built for one dtype is not called in another.
    dtypes = exam.dtypes[:1] if "array_dtype" in exam.part.constructor else exam.dtypes
    whole = [(name, dtypes[0]) for name in ("timesteps", "sample") if name in exam.part.methods]
    return [*whole, *((case, dtype) for dtype in dtypes for case in cases)]


def _disturb(exam: Exam, schedule: Schedule, call: Case | str, dtype: str) -> None:
    if isinstance(call, Case):
        calls.run(exam, call, dtype)
    elif call not in exam.abandoned:
        count = (
            max(len(schedule) // 2 if len(schedule) < 20 else 10, 1)
            if exam.names(call, "steps")
            else len(schedule)
        )
        if call == "sample":
            reply = run_once(
                exam, Setting(schedule, count, 1.0 if exam.names(call, "eta") else None), dtype, NOISE
            )[1]
        else:
            (reply,) = exam.driver.call(
                Calls(call, dtype, [{"steps": count} if exam.names(call, "steps") else {}])
            )
        if reply.fatal:
            exam.broke(call, "state", dtype, reply, f"with N = {count}")


def _after(exam: Exam, earlier: list[Earlier], cases: list[Case]) -> list[Trial | None]:
    """The answers to `cases` on a new instance, after the earlier calls."""
    dtype = exam.dtypes[0]
    reply = exam.driver.create(exam.creation(cases[0].schedule, dtype, fresh=True))
    if reply.outcome != "ok":
        exam.broke("constructor", "again", "", reply, "when it is called again")
        raise _NoInstance
    for call, other in earlier:
        _disturb(exam, cases[0].schedule, call, other)
    return [calls.run(exam, case, dtype)[1] for case in cases]


def _moved(first: Judgement, later: Trial | None) -> Array | None:
    """Where a later answer differs from the first by more than both budgets."""
    if later is None or later.got.shape != first.trial.got.shape:
        return None
    same = (later.got == first.trial.got) | (np.isnan(later.got) & np.isnan(first.trial.got))
    moved = ~same & ~(abs(later.got - first.trial.got) <= 2 * first.allowed)
    return moved if moved.any() else None


def check_state(exam: Exam) -> None:
    if probes := _probes(exam):
        with contextlib.suppress(_NoInstance):
            _compare(exam, probes)


def _compare(exam: Exam, probes: list[tuple[Case, Judgement]]) -> None:
    cases = [case for case, _ in probes]
    disturbances = _disturbances(exam, cases)
    firsts = [_after(exam, [], [case])[0] for case in cases]
    for (case, model), first, later in zip(probes, firsts, _after(exam, disturbances, cases), strict=True):
        if first is None:
            continue
        judgement = judge(first, model.conventions)
        exam.tally("state", "").checked += first.got.size
        if case.op.name not in exam.abandoned and (later is None or _moved(judgement, later) is not None):
            _record(exam, case, judgement, disturbances)


def _draws_beside_its_noise(exam: Exam, case: Case, first: Judgement) -> bool:
    """Unlike state that a class shares, that moves only the rows that add noise, and those every time."""
    if not exam.names(case.op.name, "noise") or not case.op.is_step or not first.trial.case.s.any():
        return False
    moved = _moved(first, _after(exam, [], [case])[0])
    return moved is not None and bool((moved.any(1) == (first.trial.case.s > 0)).all())


def _record(exam: Exam, case: Case, first: Judgement, disturbances: list[Earlier]) -> None:
    """Name one call that is enough to do it, the coarsest first, or else all of them."""
    name = case.op.name
    if _draws_beside_its_noise(exam, case, first):
        message = f"{name} is given its noise, yet answers differently each time, even on a new object"
        root = exam.record(Symptom(name, "repeated", exam.dtypes[0], "wrong-noise", message))
        for other in exam.symptoms_of(name):
            other.root = root if other.worst else other.root
        return
    for earlier in [*([each] for each in reversed(disturbances)), disturbances]:
        (later,) = _after(exam, earlier, [case])
        moved = _moved(first, later)
        if later is None or moved is not None:
            break
    else:
        return
    call, dtype = earlier[0]
    one = f"one {dtype} call of {call.op.name}" if isinstance(call, Case) else f"one call of {call}"
    culprit = one if len(earlier) == 1 else "other calls"
    symptom = Symptom("state", case.id, "", "mutates-state", f"after {culprit}, {name} no longer answers")
    if later is not None and moved is not None:
        judgement = judge(later, first.conventions)
        row, column = map(
            int, np.unravel_index(np.where(moved, judgement.ratio + 1, 0).argmax(), moved.shape)
        )
        symptom.message = (
            f"after {culprit}, {name} gives {later.got[row, column]:.6g} {exam.where(case, row)}, "
            f"where a new object gives {first.trial.got[row, column]:.6g}"
        )
        symptom.bad_values, symptom.worst = int(moved.sum()), worst_case(exam, judgement, row, column)
        symptom.site = Site(key="", digest=digest(culprit))
        replayed = [(call, dtype) for call, dtype in earlier if isinstance(call, Case)]
        if replayed:
            symptom.reproduce = partial(reproduction.of_value, exam, judgement, row, column, None, replayed)
        elif case.op.is_step:
            symptom.message += ". A step that is meant to follow the last list should name `steps`"
        symptom.merit = (case.op.is_step,)
    exam.record(symptom)
    # In the other checks each method and dtype has its own instance, so only the method itself can spoil it.
    for dtype in dict.fromkeys(other.dtype for other in exam.symptoms_of(name)):
        if _moved(first, _after(exam, [(case, dtype)], [case])[0]) is not None:
            for other in exam.symptoms_of(name):
                if other.dtype == dtype and (other.diagnosis is None or dtype == exam.dtypes[0]):
                    other.root = symptom
