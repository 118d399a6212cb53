"""Shares out the failing rows of one method among as few causes as explain them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..cases.judge import Judgement
from ..dtypes import CONFORMANT, DTYPES, ROUNDOFF, Array
from ..exams.exam import Exam
from . import behaviour, naming, search
from .naming import Cause, plain

# A search that finds nothing takes longest, and two of them settle that nothing will be found.
_FRUITLESS_SEARCHES = 2

Group = tuple[Judgement, Array]


def _groups(failing: list[Judgement]) -> tuple[list[Group], list[Group]]:
    """Finite rows, with those that land on clean data apart and last; and rows that are not finite."""
    inner, clean, lost = [], [], []
    for judgement in failing:
        case, rows = judgement.trial.case, judgement.bad_rows
        finite = np.isfinite(judgement.ratio[rows]).all(1)
        last = (case.s[rows] == 0) & (case.op.is_step or case.op.name == "vlb_term")
        inner.append((judgement, rows[finite & ~last]))
        clean.append((judgement, rows[finite & last]))
        lost.append((judgement, rows[~finite]))
    return [group for group in inner + clean if len(group[1])], [group for group in lost if len(group[1])]


def _telling(judgement: Judgement) -> tuple[object, ...]:
    """Exact answers in a fine dtype, at many steps of a short schedule, tell faults apart best."""
    trial = judgement.trial
    return (
        list(DTYPES).index(trial.dtype),
        trial.standard_error is not None and trial.case.op.name == "sample",
        not search.is_clear(judgement, judgement.bad_rows),
        len(set(trial.case.t[judgement.bad_rows])) < 4,
        len(trial.case.schedule) > 12,
    )


def _single_steps_mostly_fail(judgements: list[Judgement]) -> bool:
    cases = [(j.trial.case, j.ratio) for j in judgements]
    failed = np.concatenate(
        [ratio[(abs(case.t - case.s) == 1) & (case.s > 0)].max(1) > 1 for case, ratio in cases]
    )
    return bool(2 * failed.sum() > len(failed))


def _only_half_precision_fails(judgements: list[Judgement]) -> bool:
    """And not with large β, which magnifies any fault but the rounding of a table."""
    half = [j for j in judgements if ROUNDOFF[j.trial.dtype] > CONFORMANT]
    rows = [(j.trial.case.schedule.beta[j.trial.case.t] > 0.1, (j.ratio > 1).any(1)) for j in half]
    if not half or len(half) == len(judgements) or not all(j.passes for j in judgements if j not in half):
        return False
    large, failed = np.hstack(rows)
    return bool(failed.mean() < 0.9 and 10 * failed[large].sum() <= large.sum())


def causes_of(exam: Exam, judgements: list[Judgement]) -> Iterator[tuple[Judgement, Array, Cause]]:
    failing = sorted((each for each in judgements if not each.passes), key=_telling)
    if not failing:
        return
    if found := behaviour.of_whole_method(exam, judgements, failing):
        cause = plain(exam, *found)
        yield from ((judgement, judgement.bad_rows, cause) for judgement in failing)
        return
    finite, lost = _groups(failing)
    broad = _single_steps_mostly_fail(judgements)
    slight = not any(search.is_clear(judgement, rows) for judgement, rows in finite)
    halves = _only_half_precision_fails(judgements)
    known: list[Cause] = []
    placed: list[tuple[Judgement, Array, Cause]] = []
    left: list[Group] = []
    fruitless = 0
    for judgement, rows in finite:
        named = next((each for each in known if each.explains(judgement, rows)), None)
        if named is None:
            named = None if halves else naming.at_a_glance(exam, judgement, rows)
            first = not known and not fruitless
            # Where most steps are wrong anyway, a few rows are no ground for a second cause.
            ample = first or not broad or len(set(judgement.trial.case.t[rows])) > 3
            if named is None and ample and fruitless < _FRUITLESS_SEARCHES:
                if search.is_clear(judgement, rows):
                    named = naming.searched(exam, judgement, rows, not broad, first)
                    fruitless += named is None
                elif slight and judgement.trial.standard_error is None:
                    named = naming.slight_guard(exam, judgement, rows)
                    fruitless += named is None
            known += [named] if named else []
        if named is None:
            left.append((judgement, rows))
        else:
            placed.append((judgement, rows, named))
    mostly_named = 2 * sum(len(rows) for _, rows in left) <= sum(len(rows) for _, rows in finite)
    if not mostly_named and all(judgement.trial.standard_error is not None for judgement, _, _ in placed):
        known, placed, left = [], [], finite  # some guess or other fits a few rough estimates
    yield from placed
    if known and mostly_named:
        rest = replace(plain(exam, known[0].diagnosis), root=known[0].root, folded=True)
    elif halves:
        rest = plain(exam, "low-precision-table", "only in 16 bits, and only where 1 − ᾱ or β is small")
    else:
        rest = plain(exam, _fallback(left))
    yield from ((judgement, rows, rest) for judgement, rows in left)
    # A formula that is wrong at these very steps elsewhere is no less wrong where it gives NaN.
    at_the_end = bool(finite) and all((j.trial.case.s[rows] == 0).all() for j, rows in finite + lost)
    for judgement, rows in lost:
        named = next((each for each in known if broad or at_the_end or each.explains(judgement, rows)), None)
        if named is None and left and rest.diagnosis and (broad or halves):
            named = rest
        yield judgement, rows, replace(named, folded=True) if named else plain(exam, "not-finite")


def _fallback(left: list[Group]) -> str | None:
    if not left:
        return None
    op = left[0][0].trial.case.op
    if op.name == "vlb_term" and all((j.trial.case.t[rows] == 1).all() for j, rows in left):
        return "wrong-decoder"
    return op.fallback
