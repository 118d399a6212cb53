"""Runs `bits_per_dim` under a model that records its inputs, and is off by chosen amounts."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..dtypes import Array, rounded
from ..facts import Count
from ..oracle.predictions import output_for
from ..oracle.processes import Schedule
from ..plan import training as plan
from ..subjects.messages import Calls, ModelCall, Reply
from .labels import labels_of, steps_of
from .model import Complaint
from .session import Session
from .training import Stuck

OP = "bits_per_dim"
_MOST_DRAWS = 8  # of x_t at each step, in a table of 1000 or more


@dataclass(frozen=True, eq=False)
class Summed:
    """One bound. `t`, `row`, `x_t` and `output` have an entry for each row that the model was shown."""

    schedule: Schedule
    dtype: str
    x0: Array
    t: Array
    row: Array
    x_t: Array
    output: Array
    got: Array
    changed: tuple[str, ...]


def observe_bound(session: Session) -> None:
    subject = session.subject
    dtype = subject.dtypes[0]
    for schedule in plan.schedules(subject, OP):
        if schedule.ends_in_noise and subject.assumed(OP)["prediction"] == "epsilon":
            session.seen.append(Count(OP, dtype, skipped="ε says nothing of x_0 at zero terminal SNR"))
        elif session.ready(OP, schedule, dtype):
            session.seen += _summed(session, schedule, dtype)


def _steps(session: Session, schedule: Schedule, call: ModelCall, labels: Array) -> Array:
    """With `noise_level`, the step whose level is nearest."""
    if call.level is not None:
        signal, noise = (np.broadcast_to(np.ravel(each), len(labels)) for each in call.level)
        shares = schedule.level(np.arange(1, len(schedule) + 1)).share
        return np.asarray(abs((noise / (signal + noise))[:, None] - shares).argmin(1) + 1)
    t = steps_of(session.subject, schedule, labels)
    if (t % 1).any():
        raise Complaint("contract", f"the model is told {labels[t % 1 != 0][0]:g}, which is not a step")
    return t.astype(np.int64)


def _summed(session: Session, schedule: Schedule, dtype: str) -> list[object]:
    conventions = session.subject.assumed(OP)
    shape = plan.row_shape(session.subject, 16 if len(schedule) <= 32 else 4)
    images = plan.images(shape, conventions["data_range"])
    x0, errors = images.reshape(len(images), -1), plan.errors(schedule, math.prod(shape))
    visits: Counter[int] = Counter()
    calls: list[tuple[Array, ...]] = []
    complaints: list[Complaint] = []

    def model(call: ModelCall) -> Array | None:
        try:
            t = _steps(session, schedule, call, labels_of(call, shape))
            if visits.total() > _MOST_DRAWS * len(x0) * max(len(schedule), 1000):
                raise Complaint("contract", f"it is still calling the model after {visits.total():,} rows")
        except Complaint as complaint:
            complaints.append(complaint)
            return None
        # However steps and rows are batched, the rows of one step come in their order.
        row = np.empty_like(t)
        for index, step in enumerate(t.tolist()):
            row[index] = visits[step] % len(x0)
            visits[step] += 1
        x_t = call.x_t.reshape(len(t), -1).astype(np.float64)
        output = output_for(schedule.level(t[:, None]), x_t, x0[row] + errors(t, row), conventions)
        calls.append((t, row, x_t, rounded(np.nan_to_num(output), dtype)))
        return calls[-1][-1].reshape(call.x_t.shape)

    where = f"on the {schedule.name} schedule"
    replies = session.call(Calls(OP, dtype, [{"x0": images}]), schedule.name, where, model)
    reply = next(iter(replies), None)
    if reply and reply.outcome == "ok" and not complaints:
        if np.size(reply.result) != len(x0) or not isinstance(reply.result, np.ndarray):
            reply = Reply("malformed", message=f"the result is not one number for each of {len(x0)} rows")
        elif not calls:
            complaints.append(Complaint("wrong-bound", "it never calls the model"))
        else:
            t, row, x_t, output = map(np.concatenate, zip(*calls, strict=True))
            got = reply.result.astype(np.float64).ravel()
            return [Summed(schedule, dtype, x0, t, row, x_t, output, got, reply.changed)]
    if reply and reply.outcome == "unsupported":
        return [Count(OP, dtype, skipped=reply.message)]
    return [Stuck(OP, schedule.name, dtype, reply or Reply(), *complaints[:1])] * bool(reply or complaints)
