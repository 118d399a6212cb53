"""Shares out the failing rows of one method among as few causes as explain them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..compare.comparison import Comparison
from ..compare.fitting import Context
from ..dtypes import CONFORMANT, DTYPES, ROUNDOFF, Array
from ..plan.case import Tag
from . import behaviour, naming, search
from .naming import Cause, described

# A search that finds nothing takes longest, and two of them settle that nothing will be found.
_FRUITLESS_SEARCHES = 2

Group = tuple[Comparison, Array]


def _groups(failing: list[Comparison]) -> tuple[list[Group], list[Group]]:
    """Finite rows, with those that land on clean data apart and last; and rows that are not finite."""
    inner, clean, lost = [], [], []
    for comparison in failing:
        case, rows = comparison.case, comparison.bad_rows
        finite = np.isfinite(comparison.ratio[rows]).all(1)
        last = case.last[rows] & (case.op.is_step or case.op.name == "vlb_term")
        inner.append((comparison, rows[finite & ~last]))
        clean.append((comparison, rows[finite & last]))
        lost.append((comparison, rows[~finite]))
    return [group for group in inner + clean if len(group[1])], [group for group in lost if len(group[1])]


def _telling(comparison: Comparison) -> tuple[object, ...]:
    """Exact answers in a fine dtype, at many steps of a short schedule, tell faults apart best."""
    answers = comparison.answers
    return (
        list(DTYPES).index(answers.dtype),
        Tag.REAL_DRAWS in answers.case.tags and len(answers.case) < 4,
        answers.standard_error is not None and answers.case.past is not None,
        not search.is_clear(comparison, comparison.bad_rows),
        len(set(answers.case.t[comparison.bad_rows])) < 4,
        len(answers.case.schedule) > 12,
    )


def _single_steps_mostly_fail(comparisons: list[Comparison]) -> bool:
    cases = [(j.case, j.ratio) for j in comparisons]
    failed = np.concatenate(
        [ratio[(abs(case.t - case.s) == 1) & (case.s > 0)].max(1) > 1 for case, ratio in cases]
    )
    return bool(2 * failed.sum() > len(failed))


def _only_half_precision_fails(comparisons: list[Comparison]) -> bool:
    """And not with large β, which magnifies any fault but the rounding of a table."""
    half = [j for j in comparisons if ROUNDOFF[j.answers.dtype] > CONFORMANT]
    rows = [(j.case.schedule.beta[j.case.t] > 0.1, j.bad.any(1)) for j in half]
    if not half or len(half) == len(comparisons) or not all(j.passes for j in comparisons if j not in half):
        return False
    large, failed = np.hstack(rows)
    # A rounded table is off at most of the early steps, where a stray value is off at few.
    early = np.hstack([(j.case.schedule.alpha_bar[j.case.t] > 0.99) & (j.case.t > 0) for j in half])
    return bool(
        failed.mean() < 0.9
        and 10 * failed[large].sum() <= large.sum()
        and 8 * failed[early].sum() > early.sum()
    )


def causes_of(
    context: Context, comparisons: list[Comparison], fallback: Cause | None = None
) -> Iterator[tuple[Comparison, Array, Cause]]:
    """`fallback` is for the rows that no search explains."""
    for each in comparisons:
        if Tag.UNDEFINED in each.case.tags and not each.passes:
            yield each, each.bad_rows, naming.at_pure_noise(context)
    comparisons = [each for each in comparisons if Tag.UNDEFINED not in each.case.tags]
    failing = sorted((each for each in comparisons if not each.passes), key=_telling)
    if not failing:
        return
    if found := behaviour.of_whole_method(context, comparisons, failing):
        cause = described(context, *found)
        yield from ((comparison, comparison.bad_rows, cause) for comparison in failing)
        return
    finite, lost = _groups(failing)
    broad = _single_steps_mostly_fail(comparisons)
    slight = not any(search.is_clear(comparison, rows) for comparison, rows in finite)
    halves = _only_half_precision_fails(comparisons)
    if not halves and not lost and (clipping := naming.clipping(context, finite)):
        yield from ((comparison, rows, clipping) for comparison, rows in finite)
        return
    known: list[Cause] = []
    placed: list[tuple[Comparison, Array, Cause]] = []
    left: list[Group] = []
    fruitless = 0
    for comparison, rows in finite:
        named = next((each for each in known if each.explains(comparison, rows)), None)
        if named is None:
            named = None if halves else naming.at_a_glance(context, comparison, rows)
            first = not known and not fruitless
            # Where most steps are wrong anyway, a few rows are no ground for a second cause.
            ample = first or not broad or len(set(comparison.case.t[rows])) > 3
            if named is None and ample and fruitless < _FRUITLESS_SEARCHES:
                if search.is_clear(comparison, rows):
                    named = naming.searched(context, comparison, rows, not broad, first)
                    fruitless += named is None
                elif slight and comparison.answers.standard_error is None:
                    named = naming.slight_guard(context, comparison, rows)
                    fruitless += named is None
            known += [named] if named else []
        if named is None:
            left.append((comparison, rows))
        else:
            placed.append((comparison, rows, named))
    mostly_named = 2 * sum(len(rows) for _, rows in left) <= sum(len(rows) for _, rows in finite)
    if not mostly_named and all(comparison.answers.standard_error is not None for comparison, _, _ in placed):
        known, placed, left = [], [], finite  # some guess or other fits a few rough estimates
    yield from placed
    if known and mostly_named:
        rest = replace(described(context, known[0].diagnosis), root=known[0].root, shown=False)
    elif halves:
        rest = described(
            context, "low-precision-table", "only in 16 bits, and only where 1 − ᾱ or β is small"
        )
    else:
        rest = fallback or described(context, _fallback(left))
    yield from ((comparison, rows, rest) for comparison, rows in left)
    # A formula that is wrong at these very steps elsewhere is no less wrong where it gives NaN.
    at_the_end = bool(finite) and all(j.case.last[rows].all() for j, rows in finite + lost)
    for comparison, rows in lost:
        named = next((each for each in known if broad or at_the_end or each.explains(comparison, rows)), None)
        if named is None and left and rest.diagnosis and (broad or halves):
            named = rest
        yield comparison, rows, replace(named, shown=False) if named else described(context, "not-finite")


def _fallback(left: list[Group]) -> str | None:
    if not left:
        return None
    op = left[0][0].case.op
    if op.name == "vlb_term" and all((j.case.t[rows] == 1).all() for j, rows in left):
        return "wrong-decoder"
    return op.fallback
