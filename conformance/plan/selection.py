"""Chooses the cases that one method can be given, from the arguments that it names."""

from collections.abc import Iterator, Mapping

import numpy as np

from ..dtypes import Array
from ..limits import EDITION
from ..ops import Op
from ..oracle.processes import Schedule
from ..oracle.schedules import STANDARD
from . import cases, counts, vectors
from .case import Case, Tag, evenly
from .inputs import in_range, make_case
from .subject import Subject

Lists = Mapping[tuple[Schedule, int], Array]  # the subject's valid lists, by N


def _fits(subject: Subject, case: Case) -> bool:
    """Whether the method can be given this case."""
    name, conventions = case.op.name, subject.assumed(case.op.name)
    both_ends = subject.names(name, "s") and subject.names(name, "t")
    return (
        all(conventions[key] in allowed for key, allowed in case.requires.items())
        and (both_ends or bool((abs(case.t - case.s) == 1).all()))
        and (subject.names(name, "eta") or not case.eta)
    )


def _by_level(subject: Subject, op: Op, prediction: str, etas: tuple[float, ...]) -> Iterator[Case]:
    own, swept = subject.own_schedule, subject.swept_schedules()
    strided = subject.names(op.name, "s") and subject.names(op.name, "t")
    if own is None:
        left_out = set(STANDARD) - {schedule.name for schedule in swept}
        golden = (case for case in vectors.golden_cases(op.name) if case.schedule.name not in left_out)
        yield from (case for case in golden if _fits(subject, case))
        if "t" in op.others:  # for the rest, the golden vectors hold the standard schedules whole
            yield from cases.standard_sweeps(op.name, swept, prediction, strided, etas)
    else:
        if swept or "t" not in op.others:  # a fixed schedule gets each η in each sweep
            yield from cases.sweeps(op.name, own, prediction, strided, etas * (1 + strided))
        yield from (case for case in cases.own_schedule_ends(op, own) if _fits(subject, case))
        top, eta = np.array([len(own)]), min(etas, default=None)
        if (
            own.ends_in_noise
            and op.name != "ddim_inversion_step"
            and not cases.defined(op, own, top, prediction)
        ):
            yield make_case(op.name, own, "pure-noise", top, eta=eta, edition=EDITION).tagged(
                "", Tag.UNDEFINED
            )
    schedule = subject.schedule("uneven")
    if subject.names(op.name, "eta"):
        yield cases.small_eta(schedule, prediction, subject.names(op.name, "s"))
    if op.is_step and not subject.scalar_t and "noise" in op.arrays:
        case = cases.clean_first(op, schedule, prediction, max(etas, default=None))
        yield from [case] if subject.draws_noise(case) else []


def _by_list(
    subject: Subject, op: Op, prediction: str, etas: tuple[float, ...], lists: Lists
) -> Iterator[Case]:
    def of(schedule: Schedule, wanted: list[int]) -> list[Array]:
        return [lists[schedule, n] for n in wanted if (schedule, n) in lists]

    short, linear = subject.schedule("uneven"), subject.schedule("linear")
    for schedule in dict.fromkeys([short, subject.schedule("uneven-zero-snr"), linear]):
        if not (found := of(schedule, counts.usual(subject, schedule))):
            continue
        # With step counts of its own, the short schedules once had others.
        edition = EDITION if subject.step_counts and len(schedule) <= 12 else 2
        for eta in etas or (None,):
            # The list of all T steps is long, so one η serves for it.
            chosen = [each for each in found if len(each) < 100 or eta in (None, max(etas, default=0) / 2)]
            yield cases.listed(op, schedule, prediction, chosen or found, eta).tagged("", edition=edition)
        if schedule is subject.own_schedule and schedule.ends_in_noise and op.name != "ddim_inversion_step":
            top = cases.listed(op, schedule, prediction, found, min(etas, default=None), "-pure-noise", False)
            yield top.tagged("", Tag.UNDEFINED, edition=EDITION)
    if found := of(short, counts.unusual(subject)[:2]):
        eta = None if not etas else cases.SMALL_ETA if any(etas) else 0.0
        yield cases.listed(op, short, prediction, found, eta, "-further")
    # The list of all T steps is the same on any schedule, and only it is sure to reach both ends.
    if len(linear) in counts.usual(subject, linear) and (whole := of(linear, [len(linear)])):
        for other in (each for each in subject.swept_schedules() if each is not linear):
            case = cases.listed(op, other, prediction, whole, min(etas, default=None), "-further")
            yield case.rows(np.array([0, 1, -2, -1]))


def _etas(subject: Subject, op: Op) -> tuple[float, ...]:
    return () if "eta" not in op.others else cases.ETAS if subject.names(op.name, "eta") else (0.0,)


def main_cases(subject: Subject, op: Op, lists: Lists) -> list[Case]:
    """The golden cases and the sweeps, a schedule at a time. They are put in every dtype."""
    asked = subject, op, subject.assumed(op.name)["prediction"], _etas(subject, op)
    by_schedule: dict[str, list[Case]] = {}
    for case in filter(
        len, _by_list(*asked, lists) if subject.names(op.name, "steps") else _by_level(*asked)
    ):
        by_schedule.setdefault(case.schedule.name, []).append(in_range(case, subject.assumed(op.name)))
    return [case for group in by_schedule.values() for case in group]


def compiled(subject: Subject, main: list[Case]) -> list[Case]:
    """Each schedule, shape and η costs a compilation, so only one schedule's longest cases get it."""
    chosen = [case for case in main if case.schedule is subject.schedule("linear")] or main
    longest = [case for case in chosen if len(case) > 100] or [max(chosen[::-1], key=len)]
    few = [case.rows(np.arange(min(len(case), 2))) if subject.scalar_t else case for case in longest]
    return [case.tagged("-compiled", Tag.COMPILED) for case in few]


def side_cases(subject: Subject, op: Op, main: list[Case]) -> list[Case]:
    """Awkward batches, and the default of an optional `noise`. They are put in the finest dtype."""
    found = []
    if not subject.names(op.name, "steps"):
        prediction, eta = subject.assumed(op.name)["prediction"], max(_etas(subject, op), default=None)
        layouts = cases.layouts(op, subject.schedule("uneven"), prediction, subject.data_rank, eta)
        # A configuration that leaves the sweeps to another leaves most of these to it too.
        found = [in_range(case, subject.assumed(op.name)) for case in layouts]
        found = found[: None if subject.swept_schedules() else 1]
        for index, case in enumerate(found):
            if case.edition == EDITION and subject.draws_noise(case):  # then it is no matter which rows draw
                found[index] = case.given(
                    noise=np.broadcast_to(case.inputs["noise"][:1], case.inputs["noise"].shape)
                )
    if "noise" in subject.optional[op.name] and op.name != "v_target":
        noisy = [
            case for case in main if case.eta != 0 and case.schedule is main[0].schedule and case.noisy.any()
        ]
        for case in sorted(noisy, key=lambda case: (-(case.eta or 0), -len(case)))[:1]:
            case = case.rows(evenly(np.argsort(case.t), 32))
            found.append(case.tagged("-default-noise", Tag.OWN_NOISE, edition=EDITION))
    return found
