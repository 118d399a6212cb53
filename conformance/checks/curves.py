"""Keeps the error at each step, for the report to plot."""

import numpy as np

from ..cases.judge import Judgement
from ..exams.exam import Exam
from ..reports.report import Curve, value

_CURVE_POINTS = 125


def add_curves(exam: Exam, judgements: list[Judgement]) -> None:
    schedule = exam.schedule("linear")
    shown = [j for j in judgements if j.trial.case.schedule is schedule and "t" in j.trial.case.op.others]
    for dtype in dict.fromkeys(j.trial.dtype for j in shown):
        levels = np.concatenate([j.trial.case.t for j in shown if j.trial.dtype == dtype])
        ratios = np.concatenate([j.ratio.max(1) for j in shown if j.trial.dtype == dtype])
        stretches = levels * _CURVE_POINTS // (len(schedule) + 1)
        order = np.lexsort((-ratios, stretches))
        worst = order[np.unique(stretches[order], return_index=True)[1]]
        t, ratio = exam.step(levels[worst]).tolist(), [value(float(f"{x:.3g}")) for x in ratios[worst]]
        exam.curves.append(
            Curve(op=shown[0].trial.case.op.name, dtype=dtype, schedule=schedule.name, t=t, ratio=ratio)
        )
