"""Checks the levels that a loop visits, and the step counts that it refuses."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..diagnosis.levels import Placed
from ..dtypes import Array
from ..facts import Bag, Failure, Merit, Note, Shown
from ..limits import EDITION
from ..observe.loops import Ran
from ..observe.tables import Listed
from ..oracle.spacings import SPACINGS
from ..plan.runs import Run
from ..plan.subject import Subject
from ..reports.report import Site
from ..reproductions import loop_scripts
from ..traces import placing, spacing
from ..traces.identifying import Reading
from ..traces.placing import Placement
from . import lists

_ON_TABLES = {each.spacing for each in SPACINGS}


def _told(subject: Subject, placement: Placement) -> Array | None:
    return placing.told_steps(placement.trace, placement.table, subject.first_step)


def usable(subject: Subject, placement: Placement, reading: Reading) -> Array:
    """Marks the steps that can be judged: those from one level of the table down to another."""
    told = _told(subject, placement)
    if told is None or placement.table is None:
        return np.ones(len(placement.trace), bool)
    inside = (told > 0.999) & (told < len(placement.table) + 0.001)
    if not reading.method.otherwise or placement.fitted:
        both_ends: Array = inside & np.append(inside[1:], True)
        return np.logical_and.accumulate(both_ends)
    descends = np.append((told[1:] < told[:-1]) & inside[1:], True)
    return np.asarray(inside & descends & np.append(np.ones(len(told) - 1, bool), (inside & descends).all()))


def check_lists(
    subject: Subject, rans: list[Ran], placed: Placed, reading: Reading | None, seen: Bag
) -> Iterator[object]:
    found: dict[object, Listed] = {}
    for ran in rans:
        listed = found.setdefault(ran.run.schedule, Listed(ran.op, ran.run.schedule, {}, {}))
        if ran.trace is None and ran.complaint is None:
            listed.problems.setdefault(ran.run.steps, ran.reply)
        elif ran.trace and reading is None:  # its levels are not read here, but it does serve this N
            listed.levels[ran.run.steps] = np.empty(0)
    visited = [(run, _steps(subject, run, each, reading)) for run, each in placed if reading]
    declared = subject.declared(rans[0].op).get("spacing", "custom") if rans else "custom"
    named = (
        bool(visited)
        and all(steps is not None for _, steps in visited)
        and declared in {*_ON_TABLES, "custom"}
        and rans[0].op == "sample"
        and not subject.recorded  # it may be part of a run, and N is not known
    )
    for run, steps in visited:
        found[run.schedule].levels[run.steps] = np.empty(0) if steps is None else steps
    facts = Bag(
        tuple(
            lists.check_lists(
                subject, list(found.values()), named, bool(reading and reading.method.otherwise)
            )
        )
    )
    yield from facts.items
    main = subject.schedule("linear")
    if named and not facts.of(Failure) and main in found:
        yield from lists.check_agreement(subject, main, found[main].valid, seen)
    elif reading and not named:
        yield from _check_levels(subject, placed, reading)


def _steps(subject: Subject, run: Run, placement: Placement, reading: Reading) -> Array | None:
    """The run's list, if it is one of whole steps of a table."""
    told = _told(subject, placement)
    if told is None or placement.fitted or (told != np.round(told)).any() or placement.table is None:
        return None
    if not reading.method.one_call:
        starts = spacing.step_starts(placement, run.steps)
        return None if starts is None else told[starts]
    # A run that ends on the table's first level has no call there.
    ends_there = (
        placement.steps is not None and placement.steps[-1] == 1 < told[-1] and len(told) == run.steps - 1
    )
    return np.append(told, 1) if ends_there else told


def _flaw(subject: Subject, placement: Placement, reading: Reading) -> str:
    levels, errors, count = (
        placement.levels.at(np.s_[:-1]),
        placement.errors.at(np.s_[:-1]),
        len(placement.trace),
    )
    doubt = 2 * (errors.signal + errors.noise) / (levels.signal + levels.noise)
    if _told(subject, placement) is not None and not usable(subject, placement, reading).all():
        return "leaves the range" if not reading.method.otherwise else "leaves the range or does not descend"
    if (np.diff(levels.share) > doubt[1:] + doubt[:-1]).any() and reading.variant.get("renewal") != "churn":
        return "does not descend"
    # The last step may be as long as a shift of 64 makes it, or twice as long as in a list that is even
    # in σ².
    if count > 4 and levels.noise[-1] > max(
        64 / (count - 1) * levels.signal[-1], 2 * levels.noise[0] / np.sqrt(count)
    ):
        return "stays near the top and then jumps to clean data"
    return ""


def _shows_list(placement: Placement) -> bool:
    """Whole labels may be rounded, and then only a run that keeps the laws shows the levels behind them."""
    return placement.lawful or bool((placement.trace.labels % 1).any())


def _check_levels(subject: Subject, placed: Placed, reading: Reading) -> Iterator[object]:
    """Of a list whose levels are not whole steps of a table."""
    op = placed[0][0].op

    def failure(run: Run, placement: Placement, flaw: str, reproduce: bool) -> Failure:
        labels = lists.shown(subject, placement.trace.labels + 1 - subject.first_step)
        return Failure(
            *(
                op,
                f"{run.schedule.name}/{run.steps}",
                "",
                "bad-timesteps",
                f"for N = {run.steps} the list {flaw}: {labels}",
            ),
            site=Site(key="", edition=EDITION),
            reproduce=partial(loop_scripts.of_range, subject, run) if reproduce else str,
            merit=Merit(usual_schedule=run.steps > 5),
            counts=(run.steps,),
        )

    runs = {(run.schedule, run.steps): (run, each) for run, each in placed[::-1]}.values()
    flawed = [(run, each, flaw) for run, each in runs if (flaw := _flaw(subject, each, reading))]
    yield from (failure(run, each, flaw, flaw == "leaves the range") for run, each, flaw in flawed)
    declared = {key: x for key, x in subject.declared(op).items() if key in spacing.KEYS}
    sound = [
        (run, each)
        for run, each in runs
        if 5 <= run.steps <= 64 and each.trace.finite and (subject.recorded or _shows_list(each))
    ]
    run, lead = min(
        sound,
        key=lambda x: (x[0].schedule is not subject.schedule("linear"), abs(x[0].steps - 20)),
        default=(None, None),
    )
    if flawed or run is None or lead is None or op != "sample":
        return
    count = (run.steps + 1) // 2 if subject.recorded and not reading.method.one_call else run.steps
    if (starts := spacing.step_starts(lead, count)) is None:
        if reading.method.one_call and subject.names(op, "steps"):
            yield Note(f"{op} calls the model {len(lead.trace)} times when it is asked for {run.steps} steps")
        return
    if reading.method.one_call and lead.levels.share[-2] == lead.levels.share[-3]:
        yield Note(f"{op} repeats its last level, which wastes a call of the model")
    if subject.recorded and _steps(subject, run, lead, reading) is not None:
        yield Shown(op, {}, f"steps {lists.shown(subject, lead.trace.labels + 1)}")
        return
    free = declared.get("spacing") in ("custom", *_ON_TABLES) or reading.variant.get("renewal") == "churn"
    if found := spacing.name(lead, starts, {} if free else declared):
        yield Shown(op, *found)
    elif declared and not free:
        yield failure(run, lead, f"is not the declared {declared}", False)
    else:
        yield Shown(op, {"spacing": "custom"}, "levels of its own choice")
