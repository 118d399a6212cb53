"""Checks lists of steps: that each is valid, that one spacing explains them all, and what was refused."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..conventions import Conventions
from ..dtypes import Array
from ..facts import Bag, Count, Failure, Merit, Shown, digest
from ..limits import EDITION
from ..observe.tables import Listed
from ..oracle.processes import Schedule
from ..oracle.schedules import OTHER_LENGTHS
from ..oracle.spacings import SPACINGS, Spacing, flaw
from ..plan.subject import Subject
from ..reports.report import Site
from ..reproductions import reproduction
from . import failures
from .sites import ranges

_KEYS = ("spacing", "offset", "rounding")


def shown(subject: Subject, levels: Array) -> str:
    steps = [f"{step:g}" for step in subject.step(levels)]
    return f"[{', '.join(steps if len(steps) <= 7 else [*steps[:3], '…', *steps[-3:]])}]"


def _edition(subject: Subject, listed: Listed) -> int:
    """Only the lists of `timesteps` on the main schedule are asked as they always were."""
    same = (
        listed.op == "timesteps"
        and listed.schedule is subject.schedule("linear")
        and subject.framework != "jax"
    )
    return 2 if same else EDITION


def check_timesteps(subject: Subject, seen: Bag, earlier: Bag) -> Iterator[object]:
    found = seen.of(Listed, "timesteps")
    for listed in found:
        yield Count("timesteps", "", len(listed.levels), counts=tuple(listed.levels))
    yield from check_lists(subject, found)


def check_lists(
    subject: Subject, found: list[Listed], named: bool = True, exact: bool = True
) -> Iterator[object]:
    """Unless `named`, the lists are not of integer steps, and only the refusals are checked.

    Unless `exact`, a named spacing need not serve every N that it could.
    """
    main = [each for each in found if each.schedule is subject.schedule("linear")]
    spacing = Bag(tuple(fact for each in main for fact in _spacing(subject, each)) if named else ())
    yield from spacing.items
    for listed in found:
        if named and (flawed := {n: x for n, x in listed.levels.items() if n not in listed.valid}):
            yield flaws(subject, listed, flawed)
        # Whether it was declared or found makes no difference.
        known = {k: x for each in spacing.of(Shown) for k, x in each.conventions.items()}
        for count, reply in listed.problems.items():
            if reply.outcome == "unsupported":
                yield Count(listed.op, "", skipped=reply.message)
            elif reply.outcome == "refused" and _may_refuse(subject, listed, count, known if exact else {}):
                yield Count(listed.op, "", skipped="N refused with a clear error")
            else:
                where = f"at N = {count}" + f" of T = {len(listed.schedule)}" * subject.has_table
                yield failures.of_reply(
                    *(
                        listed.op,
                        f"{listed.schedule.name}/{count}",
                        "",
                        reply,
                        where,
                        _edition(subject, listed),
                    ),
                    reproduce=partial(
                        reproduction.of_list, subject, listed.op, listed.schedule, count, False
                    ),
                    merit=Merit(usual_schedule=listed in main, rank=(-count,)),
                    counts=(count,),
                )


def _may_refuse(subject: Subject, listed: Listed, count: int, spacing: Conventions) -> bool:
    """An N that the spacing cannot serve or that gives no even stride; and any on zero terminal SNR."""
    total = len(listed.schedule)
    if (
        listed.schedule.ends_in_noise
        or subject.step_counts == (count,)
        or listed.schedule.name in OTHER_LENGTHS
    ):
        return True
    if not listed.levels:
        return total <= 12
    named = [each for each in SPACINGS if spacing and all(getattr(each, k) == x for k, x in spacing.items())]
    # A list that has no name may have a least and a greatest length.
    beyond = not min(listed.levels) < count < max(listed.levels)
    unfit = any(
        flaw(each.levels(total, count), total, count)
        for each in named
        if each.variant != "one more" or len(named) == 1
    )
    return count == 1 or total % count != 0 or (unfit if named else beyond)


def flaws(subject: Subject, listed: Listed, flawed: dict[int, Array]) -> Failure:
    total = len(listed.schedule)
    count = min(flawed, key=lambda count: (count < 10, count))
    levels, whole = flawed[count], flawed.get(total, np.empty(0))
    message = f"for N = {count} of T = {total} the list {flaw(levels, total, count)}: "
    message += f"it has {len(levels)} steps, {shown(subject, levels)}"
    if list(flawed) == [total] and len(listed.levels) > 1:
        message = (
            f"only when all {total} steps are taken, the list {flaw(levels, total, count)}: "
            f"{shown(subject, levels)}"
        )
    if len(whole) == total and len(set(shift := whole - np.arange(total, 0, -1))) == 1 and len(flawed) > 1:
        message += f". If its steps count from {subject.first_step + shift[0]:g}, declare that as first_step"
    runs, mark = ranges(np.array(sorted(flawed))), digest([flawed[n].tolist() for n in sorted(flawed)])
    return Failure(
        *(
            listed.op,
            f"{listed.schedule.name}/{'all' if len(flawed) > 1 else count}",
            "",
            "bad-timesteps",
            message,
        ),
        bad_values=len(flawed),
        site=Site(key="", rows=runs, clear_rows=runs, digest=mark, edition=_edition(subject, listed)),
        reproduce=partial(reproduction.of_list, subject, listed.op, listed.schedule, count, True),
        merit=Merit(usual_schedule=listed.schedule is subject.schedule("linear"), rank=(len(flawed), total)),
        counts=tuple(flawed),
    )


def _spacing(subject: Subject, listed: Listed) -> Iterator[object]:
    """Detect the spacing, or enforce the declared one. A valid list need not have a name."""
    op, total = listed.op, len(listed.schedule)
    lists = [levels for levels in listed.valid.values() if len(levels) > 1]
    declared = {key: value for key, value in subject.declared(op).items() if key in _KEYS}
    if not lists:
        return

    def fitting(levels: Array, among: list[Spacing]) -> list[Spacing]:
        return [each for each in among if each.fits(levels, total)]

    custom = declared.get("spacing") == "custom"
    survivors = [
        each for each in SPACINGS if custom or all(getattr(each, k) == x for k, x in declared.items())
    ]
    for levels in lists:
        if not (survivors := fitting(levels, survivors)):
            break
    else:
        if min(map(len, lists)) < total or declared:  # the list of all steps is the same in every spacing
            words = f"{survivors[0].spacing} steps" + ", offset by 1" * survivors[0].offset
            yield Shown(op, {key: getattr(survivors[0], key) for key in _KEYS}, words)
        return
    names = [{each.spacing for each in fitting(each_list, list(SPACINGS))} for each_list in lists]
    if declared and not custom:
        message = (
            f"for N = {len(levels)} the list is {shown(subject, levels)}, "
            f"which is not the declared {declared}"
        )
    elif all(names) and not set.intersection(*names) and not custom:
        message = (
            f"no one spacing explains every N: for N = {len(levels)} it changes, to {shown(subject, levels)}"
        )
    else:
        yield Shown(op, {"spacing": "custom"}, "steps of its own choice")
        return
    site = Site(key="", digest=digest([each.tolist() for each in lists]), edition=_edition(subject, listed))
    yield Failure(op, f"spacing-of-{total}", "", "bad-timesteps", message, site=site, counts=(len(levels),))


def check_agreement(
    subject: Subject, schedule: Schedule, visited: dict[int, Array], seen: Bag
) -> Iterator[Failure]:
    """A loop follows the subject's own list, but for ties that one spacing may settle either way (CONV-1)."""
    if any(f"{op}.{key}" in subject.conventions for op in ("sample", "timesteps") for key in _KEYS):
        return
    owns = [each.valid for each in seen.of(Listed, "timesteps") if each.schedule is schedule]
    for count in sorted(
        visited.keys() & owns[0].keys() if owns else (), key=lambda count: (count < 10, count)
    ):
        own, levels = owns[0][count], visited[count]
        tie = any(each.fits(own, len(schedule)) and each.fits(levels, len(schedule)) for each in SPACINGS)
        if not tie and not np.array_equal(own, levels):
            message = (
                f"for N = {count}, sample visits {shown(subject, levels)}, "
                f"but timesteps gives {shown(subject, own)}. If that is meant, declare 'sample.spacing'"
            )
            site = Site(key="", digest=digest(own.tolist(), levels.tolist()), edition=EDITION)
            yield Failure(
                "sample", f"{schedule.name}/against-timesteps", "", "bad-timesteps", message, site=site
            )
            return
