"""Checks `q_sample` and `q_posterior` against each other, by Bayes' rule, with no golden value."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ..compare.comparison import Comparison
from ..dtypes import CONFORMANT, Array
from ..facts import Bag, Count, Failure
from ..oracle.bounds import Bounded
from ..oracle.elbo import log_normal
from ..oracle.processes import Schedule
from ..plan.case import NOISE_COLUMN, Tag
from ..plan.inputs import random_for
from ..plan.subject import Subject

_X0 = 0.5


def _weights(
    comparisons: list[Comparison], schedule: Schedule, picks: list[tuple[int, str]]
) -> list[Bounded] | None:
    """Weights at every level, each from a column that has one input, with its budget as its error."""
    sweeps = [
        j
        for j in comparisons
        if j.answers.case.schedule is schedule
        and Tag.EVERY_STEP in j.case.tags
        and not j.case.tags & {Tag.COMPILED, Tag.OWN_NOISE}
    ]
    sweeps = [
        j for j in sweeps if j.answers.dtype == sweeps[0].answers.dtype and j.answers.standard_error is None
    ]
    if sum(len(j.answers.case) for j in sweeps) != len(schedule):
        return None
    order = np.argsort(np.concatenate([j.answers.case.t for j in sweeps]))

    def weight(column: int, name: str) -> Bounded:
        def scaled(j: Comparison) -> Array:
            size = j.answers.case.inputs[name][:, column] if name else 1
            return np.array([j.answers.got[:, column] / size, j.allowed[:, column] / size])

        value, allowed = np.hstack([scaled(j) for j in sweeps])[:, order]
        return Bounded(value, table=allowed / CONFORMANT)

    return [weight(*pick) for pick in picks]


def _residuals(
    schedule: Schedule, forward: list[Bounded], posterior: list[Bounded]
) -> tuple[Bounded, Bounded]:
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


def check_bayes(subject: Subject, seen: Bag, earlier: Bag) -> Iterator[object]:
    for schedule in dict.fromkeys([subject.schedule("uneven"), *subject.swept_schedules()]):
        forward = _weights(earlier.of(Comparison, "q_sample"), schedule, [(0, "x0"), (NOISE_COLUMN, "noise")])
        posterior = _weights(
            earlier.of(Comparison, "q_posterior"), schedule, [(0, "x0"), (1, "x_t"), (-1, "")]
        )
        if forward is None or posterior is None or len(schedule) < 2:
            continue
        steps, total = _residuals(schedule, forward, posterior)
        residual = np.append(steps.value, total.value)
        allowed = 2 * CONFORMANT * np.append(steps.table_error, total.table_error)
        judged = allowed < 0.5 * np.append(np.ones(len(steps.value)), len(schedule))
        # It can be no more accurate than what it is made from.
        inaccurate = sum(each.inaccurate for each in earlier.of(Count, "q_sample", "q_posterior"))
        yield Count("bayes", "", int(judged.sum()), int((~judged).sum()), inaccurate)
        if len(bad := np.flatnonzero(judged & (abs(residual) > allowed))):
            last = bad[0] == len(schedule) - 1
            where = "in the telescoped sum" if last else f"at step {subject.step(bad[0] + 2)}"
            message = (
                f"q_sample and q_posterior break Bayes' rule by {abs(residual[bad[0]]):.3g} nats {where}"
            )
            root = next((each for each in earlier.of(Failure, "q_sample", "q_posterior") if each.worst), None)
            yield Failure("bayes", schedule.name, "", None, message, bad_values=len(bad), root=root)
