"""Chooses the cases that one method can be given, from the arguments that it names."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..cases import plan, vectors
from ..cases.case import Case
from ..exams import calls
from ..exams.exam import Exam
from ..ops import Op
from ..oracle.schedules import STANDARD
from . import timesteps


def _fits(exam: Exam, case: Case) -> bool:
    """Whether the method can be given this case."""
    name, conventions = case.op.name, exam.conventions(case.op.name)
    both_ends = exam.names(name, "s") and exam.names(name, "t")
    return (
        all(conventions[key] in allowed for key, allowed in case.requires.items())
        and (both_ends or bool((abs(case.t - case.s) == 1).all()))
        and (exam.names(name, "eta") or not case.eta)
    )


def _etas(exam: Exam, op: Op) -> tuple[float, ...]:
    return () if "eta" not in op.others else plan.ETAS if exam.names(op.name, "eta") else (0.0,)


def _main_cases(exam: Exam, op: Op) -> Iterator[Case]:
    prediction, etas = exam.conventions(op.name)["prediction"], _etas(exam, op)
    if exam.names(op.name, "steps"):
        yield from _listed_cases(exam, op, prediction, etas)
        return
    own = exam.own_schedule
    strided = exam.names(op.name, "s") and exam.names(op.name, "t")
    swept = exam.swept_schedules()
    if own is None:
        left_out = set(STANDARD) - {schedule.name for schedule in swept}
        golden = (case for case in vectors.golden_cases(op.name) if case.schedule.name not in left_out)
        yield from (case for case in golden if _fits(exam, case))
        if "t" in op.others:  # for the rest, the golden vectors hold the standard schedules whole
            yield from plan.standard_sweeps(op.name, swept, prediction, strided, etas)
        return
    if swept or "t" not in op.others:  # a fixed schedule gets each η in each sweep
        yield from plan.sweeps(op.name, own, prediction, strided, etas * (1 + strided))
    yield from (case for case in plan.own_schedule_ends(op, own) if _fits(exam, case))


def _listed_cases(exam: Exam, op: Op, prediction: str, etas: tuple[float, ...]) -> Iterator[Case]:
    for schedule in dict.fromkeys(map(exam.schedule, ("uneven", "uneven-zero-snr", "linear"))):
        counts = timesteps.selection(exam, schedule)
        lists = [
            levels for count in counts if (levels := timesteps.levels(exam, schedule, count)) is not None
        ]
        for eta in etas or (None,):
            # The list of all T steps is long, so one η serves for it.
            chosen = [
                levels for levels in lists if len(levels) < 100 or eta in (None, max(etas, default=0) / 2)
            ]
            if lists:
                yield plan.listed(op, schedule, prediction, chosen or lists, eta)


def _further_cases(exam: Exam, op: Op) -> Iterator[Case]:
    prediction, etas = exam.conventions(op.name)["prediction"], _etas(exam, op)
    schedule, linear = exam.schedule("uneven"), exam.schedule("linear")
    if exam.names(op.name, "steps"):
        if lists := [
            x for n in timesteps.further(exam)[:2] if (x := timesteps.levels(exam, schedule, n)) is not None
        ]:
            eta = None if not etas else plan.SMALL_ETA if any(etas) else 0.0
            yield plan.listed(op, schedule, prediction, lists, eta, plan.FURTHER)
        # The list of all T steps is the same on any schedule, and only it is sure to reach both ends.
        whole = len(linear) in timesteps.selection(exam, linear)
        if whole and (levels := timesteps.levels(exam, linear, len(linear))) is not None:
            for other in (each for each in exam.swept_schedules() if each is not linear):
                case = plan.listed(op, other, prediction, [levels], min(etas, default=None), plan.FURTHER)
                yield case.rows(np.array([0, 1, -2, -1]))
        return
    if exam.names(op.name, "eta"):
        yield plan.small_eta(schedule, prediction, exam.names(op.name, "s"))
    if op.is_step and not exam.part.scalar_t and "noise" in op.arrays:
        case = plan.clean_first(op, schedule, prediction, max(etas, default=None))
        yield from [case] if calls.draws_noise(exam, case) else []


def to_compile(exam: Exam, cases: list[Case]) -> list[Case]:
    """Each schedule, shape and η costs a compilation, so only one schedule's longest cases get it."""
    if not exam.compile or exam.part.framework == "numpy" or not cases:
        return []
    schedule = next((case.schedule for case in cases if case.schedule.name == "linear"), cases[0].schedule)
    cases = [case for case in cases if case.schedule is schedule and not case.id.endswith(plan.FURTHER)]
    if any(calls.draws_noise(exam, case) for case in cases):
        exam.note(f"{cases[0].op.name} was not compiled: a compiler would fix the noise that it draws")
        return []
    longest = [case for case in cases if len(case) > 100] or [max(cases[::-1], key=len)]
    rows = [np.arange(min(len(case), 2) if exam.part.scalar_t else len(case)) for case in longest]
    return [
        replace(case.rows(index), id=f"{case.id}-compiled", compiled=True)
        for case, index in zip(longest, rows, strict=True)
    ]


def cases_for(exam: Exam, op: Op) -> list[Case]:
    """The golden cases and the sweeps, a schedule at a time."""
    by_schedule: dict[str, list[Case]] = {}
    for case in filter(len, [*_main_cases(exam, op), *_further_cases(exam, op)]):
        by_schedule.setdefault(case.schedule.name, []).append(case)
    return [case for group in by_schedule.values() for case in group]


def layouts_for(exam: Exam, op: Op) -> list[Case]:
    if exam.names(op.name, "steps"):
        return []
    prediction, eta = exam.conventions(op.name)["prediction"], max(_etas(exam, op), default=None)
    layouts = list(plan.layouts(op, exam.schedule("uneven"), prediction, exam.part.data_rank, eta))
    # A configuration that leaves the sweeps to another leaves most of these to it too.
    return layouts if exam.swept_schedules() else layouts[:1]
