"""Judges a method's trials, and records each failure with its cause and its worst case."""

from functools import partial

from ..cases.judge import Judgement, Trial
from ..diagnosis.causes import causes_of
from ..diagnosis.naming import Cause
from ..dtypes import Array
from ..exams import detection
from ..exams.exam import Exam, Symptom
from ..ops import TABLES
from ..reports.report import Worst, value
from ..reproductions import reproduction
from .curves import add_curves
from .sites import coarse_site_of, site_of


def conclude(exam: Exam, trials: list[Trial]) -> None:
    op = trials[0].case.op
    judgements = detection.detect(exam, trials, detection.settled(exam, op.name, op.conventions))
    exam.judgements[op.name] = judgements
    for judgement in judgements:
        exam.count(judgement)
    add_curves(exam, judgements)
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
        reproduction.is_plain(trial),
        trial.dtype == "float32",
        everyday,
        case.s[row] > 0,
        worst,
    )
    return exam.record(
        Symptom(
            op or case.op.name,
            case.id,
            "" if case.op.name in TABLES else trial.dtype,
            cause.diagnosis,
            cause.sentence(judgement, row),
            bad_values=int((ratio > 1).sum()),
            worst=worst_case(exam, judgement, row, int(column)),
            site=site_of(judgement, rows),
            coarse_site=None if trial.standard_error is None else coarse_site_of(judgement, rows),
            reproduce=partial(reproduction.of_value, exam, judgement, row, int(column), cause.diagnosis),
            merit=merit,
            root=cause.root,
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
