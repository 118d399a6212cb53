"""Runs a loop under the recording model, with its draws replaced and with its own."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..dtypes import CONFORMANT, ROUNDOFF, Array
from ..errors import CannotRun
from ..facts import Note
from ..oracle.processes import Level, Schedule
from ..plan import runs
from ..plan.case import Tag
from ..plan.inputs import random_for
from ..plan.runs import PERIOD, Run
from ..subjects.messages import Calls, Injection, Reply
from ..traces.trace import Trace
from .model import Complaint, RecordingModel, levels_of
from .session import Session

_NOISE_ARGUMENTS = {"start_noise", "step_noise"}
_OPENING_CALLS, _OPENING_SIZE = 5, 24 * 1024
_MOST_REAL_CALLS = 4096  # of the run that tests real draws, whose states are too large to keep more of
_MOST_DRAWN_AHEAD = 2**24  # a loop may draw the noise of all its steps before the first


@dataclass(frozen=True)
class Ran:
    """One run. Without a trace, the reply or the complaint says why."""

    op: str
    run: Run
    trace: Trace | None
    reply: Reply
    complaint: Complaint | None = None
    scarce: str = ""  # says so if its steps draw fewer numbers than the batch has
    again: Trace | None = (
        None  # the same run on the same object after all the others; if it raised, on a new one
    )


def observe_loop(session: Session, op: str) -> None:
    subject = session.subject
    if subject.options.get("compile") and subject.framework != "numpy":
        session.seen.append(Note(f"{op} was not compiled: the recording model has to run in every step"))
    planned, found = runs.runs(subject, op), []
    given = set(subject.methods[op]) >= _NOISE_ARGUMENTS
    replaceable = given or session.driver.intercepts
    # The first run that goes through keeps its real draws, and shows the dtype that the loop works in.
    half, first = ROUNDOFF[subject.dtypes[0]] > CONFORMANT, None
    if not given or set(subject.optional[op]) >= _NOISE_ARGUMENTS:
        for run in planned:
            real = run.with_real_draws(session.driver.volume // (5 if run.steps <= 13 else 16))
            cut = run.steps > _MOST_REAL_CALLS and not subject.command
            first = _attempt(session, replace(real, stop_after=_MOST_REAL_CALLS) if cut else real, half, cut)
            if first and first.trace:
                half = ROUNDOFF[first.trace.dtype] > CONFORMANT
                break
            found += [replace(first, run=run)] if first else []
        planned = [run for run in planned if run not in [each.run for each in found]]
    else:
        planned = [run for run in planned if not run.real]
    for run in planned:
        ran, replaced = None, False
        if replaceable and not run.real:
            ran = _attempt(session, run, half or ROUNDOFF[run.dtype] > CONFORMANT)
            replaced = ran is None or ran.trace is None or _was_replaced(ran.trace)
            replaceable = replaced or any(x.trace and not x.run.real and len(x.trace) > 4 for x in found)
        if not replaced:
            scarce = ran.scarce if ran else ""
            # A short stochastic run gets the most elements, since it is the one that can show a small
            # error in σ.
            volume = session.driver.volume // (1 if run is planned[0] and run.steps <= 13 else 8)
            noisy = first is None or first.trace is None or not first.trace.exact
            ran = _attempt(session, run.with_real_draws(volume * noisy * (run.pairs == 1)), half)
            ran = ran and replace(ran, scarce=scarce)
        found += [ran] if ran else []
    if raised := next((each for each in found if each.reply.outcome == "exception"), None):
        anew = _attempt(session, raised.run, half, fresh=True)
        found[found.index(raised)] = replace(raised, again=anew.trace if anew else None)
    if lead := next((each for each in found if each.trace and each.run.steps <= 2000), None):
        # After all the others, after itself, and on a new object: what a run leaves may show in only one.
        for fresh in (False, False, True):
            again = _attempt(session, lead.run, half or ROUNDOFF[lead.run.dtype] > CONFORMANT, fresh)
            if not (
                again and again.trace and lead.trace and np.array_equal(again.trace.states, lead.trace.states)
            ):
                break
        found[found.index(lead)] = replace(lead, again=again.trace if again else None)
        found += [again] if again and (again.trace is None or again.reply.changed) else []
    if first and first.trace:
        repeated = _attempt(session, replace(first.run, stop_after=None if subject.command else 3), half)
        found.append(replace(first, again=repeated.trace if repeated else None))
        found += [repeated] if repeated and repeated.trace is None else []
        # A loop that is stopped on the way is left in that state, so these two runs come last, or on a
        # new object.
        # A long run has few elements, too few to show much of its start or of its noise's tails.
        if (
            first.trace.states[0].size < _OPENING_SIZE * 0.8
            and not subject.command
            and first.run.steps > _OPENING_CALLS
        ):
            size = min(_OPENING_SIZE, _MOST_DRAWN_AHEAD // first.run.steps)
            opening = _attempt(
                session,
                replace(first.run, volume=size * _OPENING_CALLS, stop_after=_OPENING_CALLS),
                half,
                fresh=True,
            )
            found += [opening] if opening else []
    session.seen += found


def run_aside(session: Session, schedule: Schedule, steps: int, dtype: str) -> None:
    """On the current instance, for the state that it leaves."""
    run = Run("sample", schedule, steps, 1.0 if session.subject.names("sample", "eta") else None, dtype)
    _call(session, RecordingModel(session.subject, run, *run.layout(session.subject)), False)


def _was_replaced(trace: Trace) -> bool:
    """Whether the start and each step's noise are among the draws. A small start shows the first."""
    small = abs(trace.states[0, 0]).max() < 256 * abs(trace.draws[0, 0]).max() * max(
        1, abs(trace.states[0, 1]).max()
    )
    known = np.vstack([trace.draws[:4, 0], *([] if trace.data is None else trace.data[:1])])
    start: Array = np.nan_to_num(trace.states[0, 0])
    rest = np.linalg.lstsq(known.T, start)[1]
    alike = (
        rest.sum() <= (16 * max(ROUNDOFF[trace.dtype], CONFORMANT)) ** 2 * (trace.states[0, 0] ** 2.0).sum()
    )
    return bool(small and alike and trace.exact)


def _attempt(session: Session, run: Run, half: bool, fresh: bool = False) -> Ran | None:
    subject = session.subject
    if fresh:
        ready = (
            run.op not in session.abandoned
            and session.create(run.schedule, run.dtype, fresh=True) is not None
        )
    else:
        ready = session.ready(run.op, run.schedule, run.dtype)
    if not ready:
        return None
    shape, joined = run.layout(subject)
    model = RecordingModel(subject, run, shape, joined)
    reply = _call(session, model, half)
    if (
        reply
        and reply.outcome == "ok"
        and subject.command
        and "noise_level" in subject.methods
        and model.labels
    ):
        # A program cannot be asked in mid-loop, so its first run only shows its labels.
        asked = Calls("noise_level", "float64", [{"t": np.array(model.labels)}])
        for levels in session.call(asked, run.id, "at the labels of a run"):
            try:
                model = RecordingModel(
                    subject, run, shape, joined, known=levels_of(levels.result, model.labels)
                )
            except Complaint as error:
                raise CannotRun(levels.message or error.args[1]) from None
        reply = _call(session, model, half)
    if reply is None:
        return None
    if model.complaint and model.complaint.args[0] == "contract":
        raise CannotRun(model.complaint.args[1])
    stopped = len(model.labels) == run.stop_after and not model.complaint and reply.outcome != "ok"
    complaint = model.complaint
    if reply.outcome == "ok" and not complaint:
        if getattr(reply.result, "shape", None) != shape:
            found = (
                f"has shape {reply.result.shape}" if isinstance(reply.result, np.ndarray) else "is no array"
            )
            reply = Reply("malformed", message=f"the result {found}, where {shape} was asked for")
        elif not model.labels:
            complaint = Complaint("bad-timesteps", "it never calls the model")
        elif model.unseen:
            text = (
                f"of a batch of {shape[0]} rows, "
                f"the model is shown only {shape[0] - model.unseen} different ones"
            )
            complaint = Complaint("wrong-noise" if model.guided else "wrong-broadcast", text)
    if complaint or not (stopped or reply.outcome == "ok"):
        return Ran(run.op, run, None, reply, complaint)
    if model.drawn[0] > 2 * math.prod(shape):
        run = replace(run, tags=run.tags | {Tag.DRAWN_AHEAD})
    most, scarce = int(np.diff(model.drawn).max(initial=0)), ""
    if 0 < most < math.prod(shape) <= model.drawn[0] and not run.tags & {Tag.DRAWN_AHEAD}:
        scarce = (
            f"each step of {run.op} draws noise for {most} of the {math.prod(shape)} numbers of the batch"
        )
    return Ran(run.op, run, _trace(model, None if stopped else reply.result, half), reply, scarce=scarce)


def _call(session: Session, model: RecordingModel, half: bool) -> Reply | None:
    subject, run, shape = session.subject, model.run, model.shape
    offered: dict[str, Any] = {"shape": shape, "steps": run.steps, "eta": run.eta}
    offered |= {"x0": _unfolded(run.data(half), model), "strength": run.strength}
    injections = None
    if not run.real:
        draws = _unfolded(run.draws(half), model)
        if set(subject.methods[run.op]) >= _NOISE_ARGUMENTS:
            offered |= {
                "start_noise": draws[0],
                "step_noise": draws[1 + np.arange(run.steps) % (len(draws) - 1)],
            }
        else:
            injections = [Injection(draws, most=16 * draws[0].size * (run.steps + 4))]
    elif set(subject.methods[run.op]) - set(subject.optional[run.op]) >= _NOISE_ARGUMENTS:
        draws = random_for("noise").standard_normal((1 + run.steps, *shape))
        offered |= {"start_noise": draws[0], "step_noise": draws[1:]}
    arguments = {key: value for key, value in offered.items() if subject.names(run.op, key)}
    where = f"with N = {run.steps}"
    return next(
        iter(session.call(Calls(run.op, run.dtype, [arguments], injections), run.id, where, model)), None
    )


def _unfolded(pairs: Array, model: RecordingModel) -> Array:
    """(..., 2, PERIOD) as (..., *shape)."""
    count, size = model.shape[0] // model.joined, model.joined * math.prod(model.shape[1:])
    return pairs[..., np.arange(count)[:, None] % 2, np.arange(size) % PERIOD].reshape(
        *pairs.shape[:-2], *model.shape
    )


def _trace(model: RecordingModel, result: Array | None, half: bool) -> Trace:
    run, size = model.run, model.joined * math.prod(model.shape[1:])
    count = len(model.labels) - (result is None)
    states = model.states if result is None else [*model.states, result.reshape(model.shape[0], -1)]
    # A loop chooses its own dtype. One that it does not declare is held to float32.
    seen = max(model.dtypes, key=ROUNDOFF.__getitem__)
    dtype = seen if seen in model.subject.dtypes else "float32"
    x, outputs = (
        np.array(each, "float64" if dtype == "float64" else "float32")
        for each in (states, model.outputs[:count])
    )
    x, outputs = (each.reshape(len(each), -1, size) for each in (x, outputs))
    draws = np.empty((0, 2, size))
    if run.real:  # the last rows are those that a micro-batch may lose
        rows = [(x.shape[1] - 1) // 2 * 2, x.shape[1] // 2 * 2 - 1]
        x, outputs = x[:, rows], outputs[:, rows]
    else:
        draws = run.draws(half)[..., : min(size, PERIOD)]
        x, outputs = _folded(x, outputs, draws.shape[-1])
    labels, levels = np.array(model.labels[:count]), None
    if "noise_level" in model.subject.methods:
        levels = Level(*np.transpose([model.known.get(label, (np.nan, np.nan)) for label in labels]))
    data = None if run.op == "sample" else run.data(half)[:, np.arange(x.shape[2]) % PERIOD]
    return Trace(
        labels,
        x,
        outputs,
        draws,
        dtype,
        levels,
        model.label_roundoff,
        model.guided,
        runs.TARGETS,
        size,
        data=data,
    )


def _folded(states: Array, outputs: Array, period: int) -> tuple[Array, Array]:
    """Of the elements that were given the same numbers, the one that differs most from the rest."""
    if states.shape[1:] == (2, period):
        return states, outputs
    rows, columns = np.indices(states.shape[1:]).reshape(2, -1)
    kinds, flat = rows % 2 * period + columns % period, states.reshape(len(states), -1)
    typical = flat[:, np.unique(kinds, return_index=True)[1]][:, kinds]
    order = np.lexsort((np.nan_to_num(abs(flat - typical), nan=np.inf).max(0), kinds))
    chosen = order[np.cumsum(np.bincount(kinds)) - 1].reshape(2, period)
    return flat[:, chosen], outputs.reshape(len(outputs), -1)[:, chosen]
