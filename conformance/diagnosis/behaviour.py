"""Causes that show in how a whole method behaves, not in any one formula."""

from dataclasses import replace

import numpy as np

from ..cases.case import NOISE_COLUMN, spread
from ..cases.judge import Judgement, judge
from ..exams import calls, detection
from ..exams.exam import Exam
from ..ops import TABLES
from .search import is_clear


def of_whole_method(
    exam: Exam, judgements: list[Judgement], failing: list[Judgement]
) -> tuple[str | None, str] | None:
    """A diagnosis and its reason, if one covers every failure."""
    if _root_of_logarithm(judgements):
        return "log-variance-misused", "noise is scaled by the root of a log-variance"
    if _right_alone(exam, failing):
        # The first columns of every row hold the same inputs, so only a wrong step can spoil them.
        if "noise" in failing[0].trial.case.inputs and all(
            (j.ratio[:, : NOISE_COLUMN + 1] <= 1).all() for j in failing
        ):
            return "wrong-noise", "a row gets the noise of another"
        return "wrong-broadcast", "the same row is right in a batch of its own"
    if other := _other_conventions(exam, judgements, failing):
        return None, other
    return None


def _root_of_logarithm(judgements: list[Judgement]) -> bool:
    """That is NaN wherever noise is added and the variance is below 1, and nowhere else."""
    noisy = [
        j
        for j in judgements
        if j.trial.case.op.is_step and "noise" in j.trial.case.inputs and j.trial.case.eta != 0
    ]
    if not noisy:
        return False
    adds = np.concatenate([j.trial.case.s > 0 for j in noisy])
    spoilt = np.concatenate([np.isnan(j.trial.got).all(1) for j in noisy])
    return bool(adds.any() and not adds.all() and spoilt[adds].mean() > 0.9 and not spoilt[~adds].any())


def _right_alone(exam: Exam, failing: list[Judgement]) -> bool:
    clear = [each for each in failing if is_clear(each, each.bad_rows)][:2]
    for judgement in clear:
        trial = judgement.trial
        if trial.case.op.name in (*TABLES, "sample", *exam.abandoned) or not exam.select(
            trial.case.schedule, trial.dtype
        ):
            return False
        for row in spread(np.flatnonzero(judgement.ratio.max(1) > 4), 3):
            alone = calls.run(exam, replace(trial.case.rows(np.array([row])), exact_batch=True), trial.dtype)[
                1
            ]
            if alone is None or not judge(alone, judgement.conventions).passes:
                return False
    return bool(clear)


def _other_conventions(exam: Exam, judgements: list[Judgement], failing: list[Judgement]) -> str | None:
    """If the method is right under other conventions than those that bind it, say which."""
    op = failing[0].trial.case.op
    bound = detection.settled(exam, op.name, op.conventions)
    if not set(bound) - set(detection.NEVER_DETECTED):
        return None
    freed = detection.detect(exam, [failing[0].trial], {})[0]
    if not freed.passes:
        return None
    again = detection.detect(exam, [failing[0].trial, *(each.trial for each in judgements)], {})
    if not all(each.passes for each in again):
        return None
    found = {
        key: again[0].conventions[key] for each in again for key in each.trial.case.relevant(each.conventions)
    }
    differences = [key for key in bound if key in found and found[key] != bound[key]]
    reasons = [
        f"{key} = {bound[key]!r} is "
        + (f"what {exam.detected_in[key]} has" if key in exam.detected_in else "declared")
        for key in differences
    ]
    scoped = {f"{op.name}.{key}": found[key] for key in differences}
    return f"it follows another convention, where {' and '.join(reasons)}. If that is meant, declare {scoped}"
