"""Checks timestep lists: that each is a valid list, and that one named spacing explains them all."""

from functools import partial

import numpy as np

from ..dtypes import Array
from ..exams.exam import Exam, Symptom, digest
from ..oracle.spacings import SPACINGS, Spacing, flaw
from ..oracle.tables import Schedule
from ..reports.report import Site
from ..reproductions import reproduction
from ..subjects.messages import Calls, Reply
from .sites import ranges

REFUSED = "N refused with a clear error"
_MOST = 1000
_KEYS = ("spacing", "offset", "rounding")


def selection(exam: Exam, schedule: Schedule) -> list[int]:
    """The step counts at which loops and landings are checked: some that do not divide T, 1, 2 and T."""
    total = len(schedule)
    if exam.part.step_counts is not None and total > 12:
        return list(exam.part.step_counts)
    whole = [total] if total <= 12 or schedule in exam.swept_schedules() else []
    return list(dict.fromkeys(count for count in (*whole, 30, 50, 61, 7, 5, 2, 1) if count <= total))


def further(exam: Exam) -> list[int]:
    """More step counts for a fixed schedule, where no short one is tried at every kind of N.

    At the last two, T / N is nearer to the integer above it.
    """
    if exam.own_schedule is None or exam.part.step_counts is not None or not exam.swept_schedules():
        return []
    total, usual = len(exam.own_schedule), selection(exam, exam.own_schedule)
    return [
        n for n in dict.fromkeys((20, 3 * total // 20, 3 * total // 5)) if 1 < n < total and n not in usual
    ]


def levels(exam: Exam, schedule: Schedule, count: int) -> Array | None:
    """The subject's list of `count` steps, if it gives a valid one."""
    if (schedule.name, count) not in exam.lists:
        _fetch(exam, schedule, [count])
    return exam.lists.get((schedule.name, count))


def may_refuse(exam: Exam, total: int, count: int) -> bool:
    """A spacing can rightly refuse an N that it cannot serve, or that gives no even stride."""
    named = [
        each
        for each in SPACINGS
        if all(exam.detected.get(key, getattr(each, key)) == getattr(each, key) for key in _KEYS)
    ]
    return (
        count == 1
        or total % count != 0
        or any(flaw(each.levels(total, count), total, count) for each in named)
    )


def _fetch(exam: Exam, schedule: Schedule, counts: list[int]) -> None:
    total, dtype = len(schedule), exam.dtypes[0]
    exam.lists |= {(schedule.name, count): None for count in counts}
    if "timesteps" in exam.abandoned or not exam.select(schedule, dtype):
        return
    arguments = [{"steps": count} if exam.names("timesteps", "steps") else {} for count in counts]
    flawed: dict[int, Array] = {}
    problems: dict[int, Reply] = {}
    for count, reply in zip(counts, exam.driver.call(Calls("timesteps", dtype, arguments)), strict=False):
        steps = reply.result
        if reply.outcome == "ok" and not (isinstance(steps, tuple) or getattr(steps, "ndim", 0) == 1):
            reply = Reply("malformed", message="the result is not a list of steps")
        if reply.outcome != "ok":
            problems[count] = reply
            continue
        found = np.array(steps, dtype=np.float64) + 1 - exam.part.first_step
        exam.tally("timesteps", "").checked += max(len(found), 1)
        if list_flaw(found, total, count):
            flawed[count] = found
        else:
            exam.lists[schedule.name, count] = found.astype(np.int64)
    if len(counts) > 1 or exam.part.step_counts:
        name_spacing(exam, "timesteps", total, [exam.lists[schedule.name, count] for count in counts])
    if flawed:
        record_flaws(exam, "timesteps", schedule, flawed)
    for count, reply in problems.items():
        if reply.outcome == "unsupported" or (reply.outcome == "refused" and may_refuse(exam, total, count)):
            exam.skip("timesteps", "", reply.message if reply.outcome == "unsupported" else REFUSED)
        else:
            symptom = exam.broke("timesteps", f"{schedule.name}/{count}", "", reply, f"at N = {count}")
            symptom.reproduce = partial(reproduction.of_list, exam, schedule, count)


def list_flaw(found: Array, total: int, count: int) -> str | None:
    return (
        "holds steps that are not integers" if (found != np.round(found)).any() else flaw(found, total, count)
    )


def shown(exam: Exam, found: Array) -> str:
    steps = [f"{step:g}" for step in exam.step(found)]
    return f"[{', '.join(steps if len(steps) <= 7 else [*steps[:3], '…', *steps[-3:]])}]"


def record_flaws(exam: Exam, op: str, schedule: Schedule, flawed: dict[int, Array], tag: str = "") -> Symptom:
    total = len(schedule)
    count = min(flawed, key=lambda count: (count < 10, count))
    found = flawed[count]
    message = f"for N = {count} of T = {total} the list {list_flaw(found, total, count)}: "
    message += f"it has {len(found)} steps, "
    message += shown(exam, found) + (f". So it is for {len(flawed) - 1} other N" if len(flawed) > 1 else "")
    whole = flawed.get(total, np.empty(0))
    if len(whole) == total and len(set(shift := whole - np.arange(total, 0, -1))) == 1 and len(flawed) > 1:
        message += (
            f". If its steps count from {exam.part.first_step + shift[0]:g}, declare that as first_step"
        )
    counts = ranges(np.array(sorted(flawed)))
    site = Site(
        key="", rows=counts, clear_rows=counts, digest=digest([flawed[n].tolist() for n in sorted(flawed)])
    )
    case = f"{schedule.name}/{'all' if len(flawed) > 1 else count}{tag}"
    reproduce = partial(reproduction.of_list, exam, schedule, count, op)
    symptom = Symptom(op, case, "", "bad-timesteps", message, bad_values=len(flawed), site=site)
    symptom.reproduce, symptom.merit = reproduce, (len(flawed), total)
    return exam.record(symptom)


def name_spacing(exam: Exam, op: str, total: int, lists: list[Array | None]) -> None:
    """Detect the spacing, or enforce the declared one. A valid list need not have a name."""
    valid = [found for found in lists if found is not None and len(found) > 1]
    declared = {key: value for key, value in exam.declared(op).items() if key in _KEYS}
    if not valid or declared.get("spacing") == "custom":
        return

    def fitting(found: Array, among: list[Spacing]) -> list[Spacing]:
        return [each for each in among if each.fits(found, total)]

    survivors = [
        each for each in SPACINGS if all(getattr(each, key) == value for key, value in declared.items())
    ]
    for found in valid:
        if not (survivors := fitting(found, survivors)):
            break
    else:
        if min(map(len, valid)) < total:  # the list of all steps is the same in every spacing
            exam.detected = {
                key: getattr(survivors[0], key) for key in _KEYS if key not in declared
            } | exam.detected
        return
    names = [{each.spacing for each in fitting(each_list, list(SPACINGS))} for each_list in valid]
    if declared:
        message = (
            f"for N = {len(found)} the list is {shown(exam, found)}, which is not the declared {declared}"
        )
    elif all(names) and not set.intersection(*names):
        message = f"no one spacing explains every N: for N = {len(found)} it changes, to {shown(exam, found)}"
    else:
        exam.detected.setdefault("spacing", "custom")
        return
    site = Site(key="", digest=digest([each.tolist() for each in valid]))
    exam.record(Symptom(op, f"spacing-of-{total}", "", "bad-timesteps", message, site=site))


def check_agreement(exam: Exam, schedule: Schedule, lists: list[Array]) -> None:
    """A loop follows the subject's own list, but for ties that one spacing may settle either way (CONV-1)."""
    if any(f"{op}.{key}" in exam.part.conventions for op in ("sample", "timesteps") for key in _KEYS):
        return
    for visited in sorted(lists, key=lambda each: len(each) < 10):
        own = exam.lists.get((schedule.name, len(visited)))
        if own is None or np.array_equal(own, visited):
            continue
        if not any(each.fits(own, len(schedule)) and each.fits(visited, len(schedule)) for each in SPACINGS):
            message = (
                f"for N = {len(own)}, sample visits {shown(exam, visited)}, "
                f"but timesteps gives {shown(exam, own)}. If that is meant, declare 'sample.spacing'"
            )
            site = Site(key="", digest=digest(own.tolist(), visited.tolist()))
            exam.record(
                Symptom(
                    "sample", f"{schedule.name}/against-timesteps", "", "bad-timesteps", message, site=site
                )
            )
            return


def check_timesteps(exam: Exam) -> None:
    schedule = exam.schedule("linear")
    total = len(schedule)
    every = exam.part.step_counts or dict.fromkeys([*range(1, min(total, _MOST) + 1), total])
    _fetch(exam, schedule, list(every) if exam.names("timesteps", "steps") else [total])
