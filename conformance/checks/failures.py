"""Turns comparisons, and calls that gave no answer, into facts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..compare.comparison import POOLED_STANDARD_ERRORS, STANDARD_ERRORS, Comparison
from ..compare.statistics import Flaw
from ..diagnosis.naming import Cause
from ..dtypes import Array
from ..facts import Bag, Count, Failure, Merit, Note, digest
from ..limits import EDITION
from ..observe.session import Broke
from ..ops import TABLES
from ..plan.case import NOISE_COLUMN
from ..plan.subject import Subject
from ..reports.report import Curve, Site, Worst, value
from ..reproductions import reproduction
from ..subjects.messages import Reply
from .sites import coarse_site_of, site_of

_CURVE_POINTS = 125


def of_reply(
    op: str, case: str, dtype: str, reply: Reply, where: str, edition: int = 2, **more: Any
) -> Failure:
    kind = "exception" if reply.outcome == "refused" else reply.outcome
    forms = {"exception": "raises {what} {where}", "protocol": "breaks the protocol: {what}"}
    message = f"{op} " + forms.get(kind, "fails {where}: {what}").format(what=reply.message, where=where)
    mark = digest(kind, reply.message.partition(":")[0] if kind == "exception" else "")
    return Failure(
        op, case, dtype, None, message, kind, site=Site(key="", digest=mark, edition=edition), **more
    )


def check_breaks(subject: Subject, seen: Bag, earlier: Bag) -> Iterator[object]:
    """Crashes, hangs, and what went wrong in the constructor."""
    for each in {(x.op, x.case, x.dtype): x for x in seen.of(Broke)}.values():
        if each.reply.outcome == "ok":
            yield Failure(
                "state", each.op, "", "mutates-state", f"the constructor changes {each.reply.changed[0]}"
            )
        else:
            yield of_reply(each.op, each.case, each.dtype, each.reply, each.where)


def of_noise(op: str, dtype: str, flaw: Flaw, edition: int = EDITION, case: str = "draws") -> Failure:
    site = Site(key="", signature=[] if flaw.size is None else [round(flaw.size, 2)], edition=edition)
    return Failure(
        op,
        case,
        dtype,
        "wrong-noise",
        flaw.text,
        site=site,
        dependent=flaw.dependent,
        merit=Merit(not flaw.slight),
    )


def worst_value(subject: Subject, comparison: Comparison, row: int, column: int) -> Worst:
    answers, case = comparison.answers, comparison.case
    inputs: dict[str, float] = {}
    if "t" in case.op.others:
        inputs["t"] = subject.step(int(case.t[row]))
    if case.op.is_step:
        inputs["s"] = subject.step(int(case.s[row]))
    if case.steps is not None:
        inputs["steps"] = int(case.steps[row])
    if case.eta is not None:
        inputs["eta"] = case.eta
    if not case.op.per_row and column < case.columns:
        used = [name for name, x in case.inputs.items() if x.ndim == 2]
        used = [name for name in used if name != "fraction" or subject.names(case.op.name, name)]
        inputs |= {name: float(case.inputs[name][row, column]) for name in used}
    return Worst(
        case=case.id,
        dtype=answers.dtype,
        output=answers.output_at(column),
        inputs={name: x if isinstance(x, int) else value(x) for name, x in inputs.items()},
        got=value(answers.got[row, column]),
        want=value(comparison.want[row, column]),
        allowed=value(comparison.allowed[row, column]),
    )


def of_values(subject: Subject, comparison: Comparison, rows: Array, cause: Cause, op: str = "") -> Failure:
    answers, case = comparison.answers, comparison.case
    ratio = (comparison.ratio + comparison.biased)[rows]
    index = int((ratio.max(1) > 8).argmax() if cause.first_row else ratio.max(1).argmax())
    index = 0 if subject.recorded else index
    row, column, worst = int(rows[index]), int(ratio[index].argmax()), float(ratio.max())
    # The example to show: clear, in an everyday dtype, and on a schedule that people use.
    usual = subject.fixed or case.schedule.name == ("uneven" if subject.command else "linear")
    short = reproduction.is_short(subject, comparison, row, cause.elementwise)
    return Failure(
        op or case.op.name,
        case.id,
        "" if case.op.name in TABLES else answers.dtype,
        cause.diagnosis,
        cause.sentence(comparison, row),
        bad_values=int(comparison.bad[rows].sum()),
        worst=worst_value(subject, comparison, row, column),
        site=site_of(comparison, rows),
        coarse_site=None if answers.standard_error is None else coarse_site_of(comparison, rows),
        reproduce=partial(reproduction.of_value, subject, comparison, row, column, cause.elementwise),
        merit=Merit(worst > 8, short, answers.dtype == "float32", usual, (case.s[row] > 0, worst)),
        shown=cause.shown,
        root=cause.root,
        effect=cause.effect,
        counts=() if case.steps is None else tuple(np.unique(case.steps[rows]).tolist()),
    )


def counted(subject: Subject, comparisons: list[Comparison]) -> Iterator[object]:
    """What one method's comparisons add to the report, whether they pass or not."""
    for each in comparisons:
        judged, dtype = int(each.judged.sum()), "" if each.op in TABLES else each.answers.dtype
        counts = () if each.case.steps is None else tuple(np.unique(each.case.steps).tolist())
        yield Count(
            each.op, dtype, judged, each.judged.size - judged, int(each.inaccurate.sum()), counts=counts
        )
    yield from _curves(subject, comparisons)
    yield from _sensitivity(comparisons)
    if subject.recorded and comparisons and comparisons[0].answers.standard_error is None:
        shares = np.median(comparisons[0].allowed, 1) / comparisons[0].answers.got.std(1)
        yield Note(
            f"this run would show a step that is off by {100 * np.nanmedian(shares):.2g}% of x, "
            f"or by {100 * np.nanmax(shares):.2g}% where it is least sensitive"
        )


def _curves(subject: Subject, comparisons: list[Comparison]) -> Iterator[Curve]:
    """The error at each step, for the report to plot."""
    schedule = subject.schedule("linear")
    shown = [each for each in comparisons if each.case.schedule is schedule and "t" in each.case.op.others]
    for dtype in dict.fromkeys(each.answers.dtype for each in shown):
        levels = np.concatenate([each.case.t for each in shown if each.answers.dtype == dtype])
        ratios = np.concatenate([each.ratio.max(1) for each in shown if each.answers.dtype == dtype])
        stretches = levels * _CURVE_POINTS // (len(schedule) + 1)
        order = np.lexsort((-ratios, stretches))
        worst = order[np.unique(stretches[order], return_index=True)[1]]
        t, ratio = subject.step(levels[worst]).tolist(), [value(float(f"{x:.3g}")) for x in ratios[worst]]
        yield Curve(op=shown[0].op, dtype=dtype, schedule=schedule.name, t=t, ratio=ratio)


def _sensitivity(comparisons: list[Comparison]) -> Iterator[Note]:
    """How small an error in σ the statistics could have seen, where no draw could be replaced."""
    each, together = [], []
    for comparison in comparisons:
        errors, std = (
            comparison.answers.standard_error,
            comparison.want[:, min(NOISE_COLUMN, comparison.case.columns - 1) :],
        )
        if errors is None:
            if comparison.case.past is not None and comparison.case.past.added.any():
                return
        elif len(
            relative := (errors[:, NOISE_COLUMN] / std[:, 0])[(std[:, 0] > 0) & (errors[:, NOISE_COLUMN] > 0)]
        ):
            each.append(STANDARD_ERRORS * np.median(relative))
            together.append(POOLED_STANDARD_ERRORS * relative.mean() / np.sqrt(len(relative)))
    if each:
        yield Note(
            f"{comparisons[0].op} has noise that is not known, so it was checked by statistics. They show a "
            f"noise scale that is off by {min(together):.2%} at all steps or by {max(each):.0%} at one, "
            f"and a mean that is off by about {5 * max(each):.2g} σ at one."
        )


def following(root: Failure, failures: Iterable[Failure]) -> list[Failure]:
    return [root, *(replace(each, root=root) for each in failures)]
