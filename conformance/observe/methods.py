"""Puts one method through its cases, and takes samples of the noise that it draws itself."""

from dataclasses import dataclass, replace

import numpy as np

from ..compare.comparison import Answers
from ..dtypes import ROUNDOFF, Array, exact_in_all
from ..facts import Count, Note
from ..ops import Op
from ..plan import selection
from ..plan.case import Case, Tag, evenly
from ..plan.inputs import random_for
from ..subjects.messages import Reply
from .calls import Called, ask, invoke
from .session import Session

# In a row. With 4 rows and 4 steps, that is enough draws to count those beyond 3 σ.
_ELEMENTS = 6144


@dataclass(frozen=True)
class Answered:
    op: str
    answers: Answers


@dataclass(frozen=True)
class Drawn:
    """A method's real noise, (steps, rows, elements), and that of its first step when it is asked again."""

    op: str
    case: Case
    draws: Array
    again: Array


def observe_method(session: Session, op: Op, lists: selection.Lists) -> None:
    subject, finest = session.subject, session.subject.dtypes[0]
    main = selection.main_cases(subject, op, lists)
    side = selection.side_cases(subject, op, main) if main else []
    own = (case for case in (*main, *side) if subject.draws_noise(case) and len(_noisy_rows(case)) > 1)
    noisy = next(own, None)
    sign = _sign(session, noisy) if noisy and session.ready(op.name, noisy.schedule, finest) else None
    asked = [(case, dtype) for dtype in subject.dtypes for case in main]
    if subject.options.get("compile") and subject.framework != "numpy" and main:
        if any(map(subject.draws_noise, main)):
            session.seen.append(
                Note(f"{op.name} was not compiled: a compiler would fix the noise that it draws")
            )
        else:
            asked += [(case, dtype) for case in selection.compiled(subject, main) for dtype in subject.dtypes]
    answered = [
        case for case, dtype in (*asked, *((x, finest) for x in side)) if _put(session, case, dtype, sign)
    ]
    if (
        noisy in answered
        and noisy
        and op.name not in session.abandoned
        and session.ready(op.name, noisy.schedule, finest)
    ):
        _sample_noise(session, noisy)
        if sign is None:
            _sample_scale(session, noisy)


def _put(session: Session, case: Case, dtype: str, sign: float | None) -> bool:
    """Whether any row was answered."""
    name = case.op.name
    if not session.ready(name, case.schedule, dtype):
        return False
    called = ask(session, case, dtype, sign)
    answers, problems = called.answers(), []
    for rows, reply in {reply.outcome: (rows, reply) for rows, reply in reversed(called.problems)}.values():
        if Tag.OWN_NOISE in case.tags and reply.outcome == "refused":
            continue  # it insists on being given its noise, so its default draws none
        if reply.outcome == "unsupported" or _declined(session, called, reply):
            session.seen.append(Count(name, dtype, skipped=reply.message))
        else:
            problems.append((rows, reply))
    if answers is None and any(reply.outcome == "exception" for _, reply in problems):
        # A read past the end of a table spoils the whole batch. The other rows may show why.
        inner = np.flatnonzero((case.t > 1) & (case.t < len(case.schedule)))
        answers = (
            ask(session, case.rows(inner), dtype, sign).answers() if 0 < len(inner) < len(case) else None
        )
    if problems or called.changed or called.result_dtypes - {dtype}:
        session.seen.append(replace(called, problems=problems, values=np.empty(0)))
    session.seen += [Answered(name, answers)] if answers else []
    return answers is not None


def _declined(session: Session, called: Called, reply: Reply) -> bool:
    """A refusal of zero terminal SNR is about the schedule, so it comes again.

    A RuntimeError is no refusal.
    """
    if reply.outcome != "refused" or reply.message.startswith("RuntimeError"):
        return False
    again = (
        invoke(session, called.case, called.dtype, called.sign).problems
        if called.case.schedule.ends_in_noise
        else []
    )
    return any(each.outcome == "refused" for _, each in again)


def _noisy_rows(case: Case) -> Array:
    """Up to four rows at different steps that add noise, the latest first."""
    rows = np.flatnonzero(case.noisy)
    return evenly(rows[np.unique(case.t[rows], return_index=True)[1]][::-1], 4)


def _silent(case: Case, rows: Array) -> Case:
    """These rows with inputs of zero, so that the result is the noise alone."""
    case = case.rows(rows).tagged("", Tag.EXACT_BATCH)
    return case.given(
        **{name: np.full_like(x, 0.5 * (name == "fraction")) for name, x in case.inputs.items()}
    )


def _sign(session: Session, case: Case) -> float | None:
    """The sign with which each replaced draw reaches its own element, or None if they do not."""
    if not session.driver.intercepts:
        return None
    case, dtype = _silent(case, _noisy_rows(case)), session.subject.dtypes[0]
    noises = exact_in_all(random_for("calibration").uniform(0.5, 2, (2, len(case), case.columns)))
    noises[1] *= -1
    # The third is large, to see whether the method throws such draws away and draws again.
    runs = [invoke(session, case.given(noise=z), dtype, 1.0) for z in (*noises, 4 * noises[0])]
    if any(len(run.answered) != len(case) or run.drawn != noises[0].size for run in runs):
        return None
    scale = (runs[0].values - runs[1].values)[:, 0] / (noises[0] - noises[1])
    if np.isnan(scale).all():  # no check can get further than this
        return 1.0
    even = np.allclose(scale, scale[:, :1], rtol=1e-4 + 8 * ROUNDOFF[dtype], atol=0)
    signs = set(np.sign(scale).ravel())
    return float(signs.pop()) if even and signs in ({1}, {-1}) else None


def _sample_noise(session: Session, case: Case) -> None:
    """From separate calls at different steps, and then at the first of them again."""
    dtype, rows, draws = session.subject.dtypes[0], _noisy_rows(case), []
    for row in (*rows, rows[0]):
        called = invoke(
            session, replace(_silent(case, np.full(4, row)), copies=_ELEMENTS // case.columns), dtype
        )
        if len(called.answered) < 4:
            session.seen.append(
                Count(case.op.name, dtype, skipped="no answer on the batch that tests its noise")
            )
            return
        # Back into the order in which the elements were drawn.
        in_order = called.values.reshape(4, -1, case.columns // case.shape[-1], case.shape[-1]).swapaxes(1, 2)
        draws.append(in_order.reshape(4, -1))
    session.seen.append(Drawn(case.op.name, case, np.array(draws[:-1]), draws[-1]))


def _sample_scale(session: Session, case: Case) -> None:
    """Many draws at a few steps, to see a small error in σ. Several calls keep each message small."""
    case, dtype = _silent(case, _noisy_rows(case)).tagged("-noise-scale"), session.subject.dtypes[0]
    found = [ask(session, case, dtype, None, 2 * session.driver.volume).answers() for _ in range(10)]
    if whole := [each for each in found if each is not None and len(each.case) == len(case)]:
        errors = np.array([each.standard_error for each in whole]).mean(0) / np.sqrt(len(whole))
        got = np.mean([each.got for each in whole], axis=0)
        session.seen.append(Answered(case.op.name, replace(whole[0], got=got, standard_error=errors)))
