"""Checks that no call, in any dtype, changes the results of later calls."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..compare.comparison import Answers, Comparison, compare
from ..dtypes import Array
from ..facts import Bag, Count, Failure, Merit, digest
from ..observe.state import Repeated
from ..plan.subject import Subject
from ..reports.report import Site
from ..reproductions import reproduction
from .failures import worst_value


def _moved(first: Comparison, later: Answers | None) -> Array | None:
    """Where a later answer differs from the first by more than both budgets. No answer differs everywhere."""
    if later is None or later.got.shape != first.answers.got.shape:
        return np.ones(first.want.shape, bool)
    same = (later.got == first.answers.got) | (np.isnan(later.got) & np.isnan(first.answers.got))
    moved = ~same & ~(abs(later.got - first.answers.got) <= 2 * first.allowed)
    return moved if moved.any() else None


def check_state(subject: Subject, seen: Bag, earlier: Bag) -> Iterator[object]:
    for repeated in seen.of(Repeated):
        first = compare(repeated.first, earlier.of(Comparison, repeated.op)[0].conventions)
        yield Count("state", "", first.want.size)
        if _moved(first, repeated.later[0][1]) is not None:
            yield _failure(subject, repeated, first)


def _failure(subject: Subject, repeated: Repeated, first: Comparison) -> Failure:
    op, case = repeated.op, first.case
    together, (_, anew), *alone = repeated.later
    # Unlike state that a class shares, noise moves only the rows that add it, and those every time.
    moved = _moved(first, anew)
    if (
        subject.names(op, "noise")
        and case.op.is_step
        and moved is not None
        and (moved.any(1) == (case.s > 0)).all()
    ):
        message = f"{op} is given its noise, yet answers differently each time, even on a new object"
        spoils = lambda other: other.op == op and other.worst is not None  # noqa: E731
        return Failure(op, "repeated", subject.dtypes[0], "wrong-noise", message, spoils=spoils)
    # One call that is enough to do it, the coarsest first, or else all of them.
    culprits = [(calls, later) for calls, later in alone if _moved(first, later) is not None]
    calls, later = (culprits or [together])[0]
    call, dtype = calls[0]
    culprit = f"one call of {call}" if isinstance(call, str) else f"one {dtype} call of {call.case.op.name}"
    culprit = culprit if culprits else "other calls"
    # In the other checks each method and dtype has its own instance, so only the method itself can spoil it.
    spoilt = {
        dtype for ((call, dtype),), _ in culprits if isinstance(call, Answers) and call.case.op is case.op
    }

    def follows(other: Failure) -> bool:
        return (
            other.op == op
            and other.dtype in spoilt
            and (not other.diagnosis or other.dtype == subject.dtypes[0])
        )

    start = "state", case.id, "", "mutates-state"
    if later is None or later.got.shape != first.want.shape or (moved := _moved(first, later)) is None:
        return Failure(*start, f"after {culprit}, {op} no longer answers", spoils=follows)
    comparison = compare(later, first.conventions)
    row, column = map(int, np.unravel_index(np.where(moved, comparison.ratio + 1, 0).argmax(), moved.shape))
    message = (
        f"after {culprit}, {op} gives {later.got[row, column]:.6g} {subject.where(case, row)}, "
        f"where a new object gives {first.answers.got[row, column]:.6g}"
    )
    replayed = [(call, dtype) for call, dtype in calls if isinstance(call, Answers)]
    if not replayed and case.op.is_step:
        message += ". A step that is meant to follow the last list should name `steps`"
    script = partial(reproduction.of_value, subject, comparison, row, column, True, replayed)
    return Failure(
        *start,
        message,
        bad_values=int(moved.sum()),
        worst=worst_value(subject, comparison, row, column),
        site=Site(key="", digest=digest(culprit)),
        reproduce=script if len(replayed) == len(calls) and comparison.bad[row, column] else str,
        merit=Merit(rank=(case.op.is_step,)),
        spoils=follows,
    )
