"""Checks the schedule itself: a fixed one against its name, and the `betas` and `alpha_bars` attributes."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

import msgspec
import numpy as np

from ..compare.comparison import Answers, Comparison, compare
from ..compare.fitting import Context
from ..conventions import DEFAULTS
from ..diagnosis.naming import Cause
from ..facts import Bag, Count, Failure, Merit, Note, Shown, digest
from ..observe.tables import Table
from ..oracle.processes import Schedule
from ..oracle.schedules import Recipe, float_betas, golden_betas, recipes
from ..plan.case import Case
from ..plan.inputs import make_case
from ..plan.subject import Subject
from ..reports.report import Site
from ..reproductions import reproduction
from ..subjects.messages import Reply
from . import failures
from .values import judged


@lru_cache(maxsize=64)
def _case(name: str, schedule: Schedule) -> Case:
    return make_case(name, schedule, "all", range(1, len(schedule) + 1))


def _answers(table: Table) -> Answers:
    dtype = "float64" if table.values.dtype == np.float64 else "float32"
    return Answers(
        _case(table.op, table.schedule), dtype, ("value",), table.values.astype(np.float64)[:, None]
    )


def check_table(op: str, subject: Subject, seen: Bag, earlier: Bag) -> Iterator[object]:
    """Of a fixed schedule's tables, the first is the schedule, and not a claim about it."""
    tables = (
        seen.of(Table, op) if not subject.fixed or (op == "alpha_bars" and seen.of(Table, "betas")) else []
    )
    for each in tables:
        if len(each.values) != len(each.schedule):
            reply = Reply(
                "malformed", message=f"it has {len(each.values)} entries, for {len(each.schedule)} steps"
            )
            yield failures.of_reply(
                op, each.schedule.name, "", reply, f"on the {each.schedule.name} schedule"
            )
    if answered := [_answers(each) for each in tables if len(each.values) == len(each.schedule)]:
        yield from judged(Context(subject, earlier, op), answered)


def check_schedule(subject: Subject, seen: Bag, earlier: Bag) -> Iterator[object]:
    if (own := subject.own_schedule) is None:
        return
    betas = own.betas
    if len(outside := np.flatnonzero(~((betas > 0) & (betas <= 1)))):
        message = f"β at step {subject.step(outside[0] + 1)} is {betas[outside[0]]:.6g}, outside (0, 1]"
        message += f", as it is at {len(outside) - 1} other steps" * (len(outside) > 1)
        yield Failure(
            *("schedule", "range", "", "wrong-schedule", message),
            bad_values=len(outside),
            site=Site(key="", digest=digest(outside.tolist())),
            reproduce=partial(reproduction.of_range, subject),
            merit=Merit(rank=(2,)),
        )
    answers = _answers(next(iter(seen.of(Table, "betas")), Table("betas", own, betas)))
    if "schedule" in subject.conventions and np.isfinite(betas).all():
        yield from _check_name(subject, answers)
    elif not len(outside) and 12 < len(own) <= 10_000 and subject.swept_schedules() and not subject.bodies:
        yield from _near_miss(answers)


def _against(answers: Answers, recipe: Recipe) -> Comparison:
    known = {"": {"value": golden_betas(recipe, len(answers.case))}}
    return compare(replace(answers, case=replace(answers.case, id="schedule/own/all", known=known)), DEFAULTS)


def _check_name(subject: Subject, answers: Answers) -> Iterator[object]:
    total, tried = len(answers.case), {}
    readings = recipes(subject.conventions["schedule"], total)
    for recipe in [
        x for x in readings if x.zero_terminal_snr == answers.case.schedule.ends_in_noise
    ] or readings:
        tried[recipe] = _against(answers, recipe)
        if tried[recipe].passes:
            yield Count("schedule", "", total, inaccurate=int(tried[recipe].inaccurate.sum()))
            yield Shown("schedule", {"schedule": msgspec.to_builtins(recipe)})
            return
    nearest = min(tried, key=lambda recipe: float(np.log1p(tried[recipe].ratio.clip(None, 1e9)).sum()))

    def sentence(comparison: Comparison, row: int) -> str:
        return (
            f"β at step {subject.step(row + 1)} is {answers.got[row, 0]:.6g}, but the nearest reading of the "
            f"declared schedule, {msgspec.to_builtins(nearest)}, gives {comparison.want[row, 0]:.6g}. "
            "If other parameters are meant, declare them"
        )

    yield Count("schedule", "", total)
    yield failures.of_values(
        subject, tried[nearest], tried[nearest].bad_rows, Cause("wrong-schedule", sentence), "schedule"
    )


def _near_miss(answers: Answers) -> Iterator[Note]:
    """A schedule that is close to a named one, and is not it, is seldom meant."""
    betas, near = answers.got[:, 0], []
    for name in ("linear", "cosine"):
        for recipe in (each for each in recipes(name, len(betas)) if not each.zero_terminal_snr):
            if np.median(abs(betas / float_betas(recipe, len(betas)) - 1)) < 0.02:
                near.append((name, _against(answers, recipe)))
    if near and not any(comparison.passes for _, comparison in near):
        name, comparison = near[0]
        row = int(comparison.ratio.argmax())
        yield Note(
            f"the schedule is close to the {name} one, but its β number {row + 1} is {betas[row]:.6g}, "
            f"not {comparison.want[row, 0]:.6g}"
        )
