"""Checks `q_sample` and `q_posterior` against each other, by Bayes' rule, with no golden value."""

from typing import Any

import numpy as np

from ..cases.case import NOISE_COLUMN
from ..cases.inputs import random_for
from ..cases.judge import Judgement
from ..dtypes import CONFORMANT, Array
from ..exams.exam import Exam, Symptom
from ..oracle.elbo import log_normal
from ..oracle.rough import Rough
from ..oracle.tables import Schedule

_X0 = 0.5


def _weights(
    judgements: list[Judgement], schedule: Schedule, picks: list[tuple[int, str]]
) -> list[Rough] | None:
    """Weights at every level, each from a column that has one input, with its budget as its error."""
    sweeps = [j for j in judgements if j.trial.case.schedule is schedule and "/every-step" in j.trial.case.id]
    sweeps = [j for j in sweeps if j.trial.dtype == sweeps[0].trial.dtype and j.trial.standard_error is None]
    if sum(len(j.trial.case) for j in sweeps) != len(schedule):
        return None
    order = np.argsort(np.concatenate([j.trial.case.t for j in sweeps]))

    def weight(column: int, name: str) -> Rough:
        def scaled(j: Judgement) -> Array:
            size = j.trial.case.inputs[name][:, column] if name else 1
            return np.array([j.trial.got[:, column] / size, j.allowed[:, column] / size])

        value, allowed = np.hstack([scaled(j) for j in sweeps])[:, order]
        return Rough(value, table=allowed / CONFORMANT)

    return [weight(*pick) for pick in picks]


def _residuals(schedule: Schedule, forward: list[Rough], posterior: list[Rough]) -> tuple[Rough, Rough]:
    """Of Bayes' rule at each t ≥ 2 on one path, and of the telescoped sum."""
    path = [_X0]
    for beta, z in zip(schedule.betas, random_for("bayes").standard_normal(len(schedule)), strict=True):
        path.append(np.sqrt(1 - beta) * path[-1] + np.sqrt(beta) * z)
    x: Any = np.array(path[1:])
    (signal, std), (of_x0, of_x_t, variance) = forward, (each[1:] for each in posterior)
    alpha_root = signal[1:] / signal[:-1]
    beta = std[1:] * std[1:] - alpha_root * alpha_root * std[:-1] * std[:-1]
    marginal = log_normal(x, signal * _X0, std * std)
    step = log_normal(x[1:], alpha_root * x[:-1], beta)
    back = log_normal(x[:-1], of_x0 * _X0 + of_x_t * x[1:], variance)
    return step + marginal[:-1] - marginal[1:] - back, (step - back).sum(0) + marginal[0] - marginal[-1]


def check_bayes(exam: Exam) -> None:
    for schedule in dict.fromkeys([exam.schedule("uneven"), *exam.swept_schedules()]):
        forward = _weights(
            exam.judgements.get("q_sample", []), schedule, [(0, "x0"), (NOISE_COLUMN, "noise")]
        )
        posterior = _weights(
            exam.judgements.get("q_posterior", []), schedule, [(0, "x0"), (1, "x_t"), (-1, "")]
        )
        if forward is None or posterior is None or len(schedule) < 2:
            continue
        steps, total = _residuals(schedule, forward, posterior)
        residual = np.append(steps.value, total.value)
        allowed = 2 * CONFORMANT * np.append(steps.table_error, total.table_error)
        judged = allowed < 0.5 * np.append(np.ones(len(steps.value)), len(schedule))
        tally = exam.tally("bayes", "")
        tally.checked += int(judged.sum())
        # It can be no more accurate than what it is made from.
        tally.inaccurate = sum(
            x.inaccurate for (op, _), x in exam.tallies.items() if op in ("q_sample", "q_posterior")
        )
        tally.not_judged += int((~judged).sum())
        if len(bad := np.flatnonzero(judged & (abs(residual) > allowed))):
            where = (
                "in the telescoped sum" if bad[0] == len(schedule) - 1 else f"at step {exam.step(bad[0] + 2)}"
            )
            message = (
                f"q_sample and q_posterior break Bayes' rule by {abs(residual[bad[0]]):.3g} nats {where}"
            )
            causes = [each for each in exam.symptoms_of("q_sample", "q_posterior") if each.worst]
            symptom = exam.record(Symptom("bayes", schedule.name, "", None, message, bad_values=len(bad)))
            symptom.root = causes[0] if causes else None
