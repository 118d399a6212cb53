"""Causes that show in how a whole method behaves, not in any one formula."""

import itertools

import numpy as np

from ..compare.comparison import Comparison
from ..compare.fitting import NEVER_DETECTED, Context, fit
from ..facts import Shown
from ..plan.case import NOISE_COLUMN, Tag
from .search import is_clear


def of_whole_method(
    context: Context, comparisons: list[Comparison], failing: list[Comparison]
) -> tuple[str | None, str] | None:
    """A diagnosis and its reason, if one covers every failure."""
    if _root_of_logarithm(comparisons):
        return "log-variance-misused", "noise is scaled by the root of a log-variance"
    if _right_alone(comparisons):
        # The first columns of every row hold the same inputs, so only a wrong step can spoil them.
        if "noise" in failing[0].case.inputs and all(
            (j.ratio[:, : NOISE_COLUMN + 1] <= 1).all() for j in failing
        ):
            return "wrong-noise", "a row gets the noise of another"
        return "wrong-broadcast", "the same row is right in a batch of its own"
    if other := _other_conventions(context, comparisons, failing):
        return None, other
    return None


def _root_of_logarithm(comparisons: list[Comparison]) -> bool:
    """That is NaN wherever noise is added and the variance is below 1, and nowhere else."""
    noisy = [j for j in comparisons if j.case.op.is_step and "noise" in j.case.inputs and j.case.eta != 0]
    if not noisy:
        return False
    adds = np.concatenate([j.case.s > 0 for j in noisy])
    spoilt = np.concatenate([np.isnan(j.answers.got).all(1) for j in noisy])
    return bool(adds.any() and not adds.all() and spoilt[adds].mean() > 0.9 and not spoilt[~adds].any())


def _right_alone(comparisons: list[Comparison]) -> bool:
    """Whether rows that clearly fail in a batch are right when each is asked by itself."""
    for batch, alone in itertools.pairwise(comparisons):  # the one follows the other
        if Tag.ALONE in alone.case.tags and Tag.EXACT_BATCH in batch.case.tags and alone.passes:
            rows = batch.bad_rows[batch.bad_rows >= len(batch.case) - len(alone.case)]
            return (
                bool(len(rows))
                and np.array_equal(batch.case.t[-len(alone.case) :], alone.case.t)
                and is_clear(batch, rows)
            )
    return False


def _other_conventions(
    context: Context, comparisons: list[Comparison], failing: list[Comparison]
) -> str | None:
    """If the method is right under other conventions than those that bind it, say which."""
    op = failing[0].case.op
    bound = context.settled(op.conventions)
    if not set(bound) - set(NEVER_DETECTED):
        return None
    method = (
        {key: x for key, x in failing[0].conventions.items() if key not in op.conventions}
        if failing[0].case.past
        else {}
    )
    freed = fit(context, [failing[0].answers], method)[0]
    if not freed.passes:
        return None
    again = fit(context, [failing[0].answers, *(each.answers for each in comparisons)], method)
    if not all(each.passes for each in again):
        return None
    found = {key: again[0].conventions[key] for each in again for key in each.case.relevant(each.conventions)}
    differences = [key for key in bound if key in found and found[key] != bound[key]]
    sources = {
        key: f"what {each.op} has" for each in context.earlier.of(Shown)[::-1] for key in each.conventions
    }
    sources |= dict.fromkeys(context.subject.declared(op.name), "declared")
    reasons = [f"{key} = {bound[key]!r} is {sources[key]}" for key in differences]
    scoped = {f"{op.name}.{key}": found[key] for key in differences}
    return f"it follows another convention, where {' and '.join(reasons)}. If that is meant, declare {scoped}"
