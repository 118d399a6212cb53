"""Checks that no call, in any dtype, changes the results of later calls."""

from functools import partial

import numpy as np

from ..cases.case import Case
from ..cases.judge import Judgement, Trial, judge
from ..dtypes import Array
from ..exams import calls
from ..exams.exam import Exam, Symptom, digest
from ..ops import TABLES
from ..reports.report import Site
from ..reproductions import reproduction
from .verdicts import worst_case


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


def _after(exam: Exam, earlier: list[tuple[Case, str]], cases: list[Case]) -> list[Trial | None]:
    """The answers to `cases` on a new instance, after the earlier calls."""
    dtype = exam.dtypes[0]
    reply = exam.driver.create(exam.creation(cases[0].schedule, dtype, fresh=True))
    if reply.outcome != "ok":
        exam.broke("constructor", "again", "", reply, "when it is called again")
        return [None] * len(cases)
    for case, other in earlier:
        calls.run(exam, case, other)
    return [calls.run(exam, case, dtype)[1] for case in cases]


def _moved(first: Judgement, later: Trial | None) -> Array | None:
    """Where a later answer differs from the first by more than both budgets."""
    if later is None or later.got.shape != first.trial.got.shape:
        return None
    same = (later.got == first.trial.got) | (np.isnan(later.got) & np.isnan(first.trial.got))
    moved = ~same & ~(abs(later.got - first.trial.got) <= 2 * first.allowed)
    return moved if moved.any() else None


def check_state(exam: Exam) -> None:
    probes = _probes(exam)
    if not probes:
        return
    cases = [case for case, _ in probes]
    # An instance that is built for one dtype is not called in another.
    dtypes = exam.dtypes[:1] if "array_dtype" in exam.part.constructor else exam.dtypes
    disturbances = [(case, dtype) for dtype in dtypes for case in cases]
    firsts = [_after(exam, [], [case])[0] for case in cases]
    for (case, model), first, later in zip(probes, firsts, _after(exam, disturbances, cases), strict=True):
        if first is None:
            continue
        judgement = judge(first, model.conventions)
        exam.tally("state", "").checked += first.got.size
        if case.op.name not in exam.abandoned and (later is None or _moved(judgement, later) is not None):
            _record(exam, case, judgement, disturbances)


def _record(exam: Exam, case: Case, first: Judgement, disturbances: list[tuple[Case, str]]) -> None:
    """Name one call that is enough to do it, the coarsest first, or else all of them."""
    for earlier in [*([each] for each in reversed(disturbances)), disturbances]:
        (later,) = _after(exam, earlier, [case])
        moved = _moved(first, later)
        if later is None or moved is not None:
            break
    else:
        return
    name = case.op.name
    culprit = f"one {earlier[0][1]} call of {earlier[0][0].op.name}" if len(earlier) == 1 else "other calls"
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
        symptom.reproduce = partial(reproduction.of_value, exam, judgement, row, column, None, earlier)
        symptom.merit = (case.op.is_step,)
    exam.record(symptom)
    # In the other checks each method and dtype has its own instance, so only the method itself can spoil it.
    for dtype in dict.fromkeys(other.dtype for other in exam.symptoms_of(name)):
        if _moved(first, _after(exam, [(case, dtype)], [case])[0]) is not None:
            for other in exam.symptoms_of(name):
                if other.dtype == dtype and (other.diagnosis is None or dtype == exam.dtypes[0]):
                    other.root = symptom
