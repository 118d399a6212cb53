"""Judges a method's trials, and records each failure with its cause and its worst case."""

from functools import partial

import numpy as np

from ..cases.judge import Judgement, Trial
from ..diagnosis.causes import causes_of
from ..diagnosis.naming import Cause
from ..dtypes import ROUNDOFF, Array
from ..exams import detection
from ..exams.exam import Exam, Symptom, digest
from ..reports.report import Curve, Site, Worst, value
from ..reproductions import reproduction

_CURVE_POINTS = 125


def conclude(exam: Exam, trials: list[Trial]) -> None:
    op = trials[0].case.op
    judgements = detection.detect(exam, trials, detection.settled(exam, op.name, op.conventions))
    exam.judgements[op.name] = judgements
    for judgement in judgements:
        exam.count(judgement)
    _add_curves(exam, judgements)
    for judgement, rows, cause in causes_of(exam, judgements):
        record(exam, judgement, rows, cause)
    detection.adopt(exam, judgements)


def record(exam: Exam, judgement: Judgement, rows: Array, cause: Cause, op: str = "") -> Symptom:
    trial, case = judgement.trial, judgement.trial.case
    ratio = judgement.ratio[rows]
    index = (ratio.max(1) > 8).argmax() if cause.first_row else ratio.max(1).argmax()
    row, column = int(rows[index]), ratio[index].argmax()
    worst = float(ratio.max())
    # The example to show: clear, in an everyday dtype, and on a schedule that people use.
    everyday = case.schedule is exam.own_schedule or case.schedule.name == (
        "uneven" if exam.command else "linear"
    )
    merit = (
        not cause.folded,
        worst > 8,
        trial.standard_error is None,
        trial.dtype == "float32",
        everyday,
        case.s[row] > 0,
        worst,
    )
    return exam.record(
        Symptom(
            op or case.op.name,
            case.id,
            "" if case.op.name in ("betas", "alpha_bars") else trial.dtype,
            cause.diagnosis,
            cause.sentence(judgement, row),
            "value",
            int((ratio > 1).sum()),
            worst_case(exam, judgement, row, int(column)),
            _site(judgement, rows),
            partial(reproduction.of_value, exam, judgement, row, int(column), cause.diagnosis),
            merit,
            cause.root,
        )
    )


def worst_case(exam: Exam, judgement: Judgement, row: int, column: int) -> Worst:
    trial, case = judgement.trial, judgement.trial.case
    inputs: dict[str, float] = {}
    if "t" in case.op.others:
        inputs["t"] = exam.step(int(case.t[row]))
    if case.op.is_step:
        inputs["s"] = exam.step(int(case.s[row]))
    if case.steps is not None:
        inputs["steps"] = int(case.steps[row])
    if case.eta is not None:
        inputs["eta"] = case.eta
    if not case.op.per_row and column < case.columns:
        used = [name for name in case.inputs if name != "fraction" or exam.names(case.op.name, name)]
        inputs |= {name: float(case.inputs[name][row, column]) for name in used}
    return Worst(
        case=case.id,
        dtype=trial.dtype,
        output=trial.output_at(column),
        inputs=dict(inputs),
        got=value(trial.got[row, column]),
        want=value(judgement.want[row, column]),
        allowed=value(judgement.allowed[row, column]),
    )


def ranges(numbers: Array) -> list[tuple[int, int]]:
    """Sorted integers as inclusive runs."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return [(int(run[0]), int(run[-1])) for run in runs if len(run)]


def _site(judgement: Judgement, rows: Array) -> Site:
    """The signature projects the errors on fixed random directions; rounding moves each by under 1."""
    trial, ratio = judgement.trial, judgement.ratio
    finite = np.isfinite(trial.got)
    # A fault may amplify rounding, so a large error counts in shares of its own size, not in budgets.
    share = max(2.0**-10, 16 * ROUNDOFF[trial.dtype])
    scaled = np.where(finite & (ratio > 0), (trial.got - judgement.want) / judgement.allowed, 0)
    squashed = (np.arcsinh(share * np.nan_to_num(scaled)) / share).ravel()
    signs = np.random.RandomState(0).choice([-1.0, 1.0], (4, squashed.size))
    signature = signs @ squashed / (2 * np.sqrt(squashed.size))
    return Site(
        key="",
        rows=ranges(rows),
        clear_rows=ranges(rows[ratio[rows].max(1) > 2]),
        signature=[round(float(x), 2) for x in signature] if trial.standard_error is None else [],
        digest=digest(np.flatnonzero(np.isinf(ratio)).tolist()) if np.isinf(ratio).any() else "",
    )


def _add_curves(exam: Exam, judgements: list[Judgement]) -> None:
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
